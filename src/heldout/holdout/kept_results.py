"""The batches that `gate --run` makes, kept as heldout-results/v1 to make its report again.

The file is in the user's state folder. Its size would tell of held-out outputs, so an encrypted one
is filled with zeros to a size that follows from the optimize side.
"""

import json
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Final, Self

import msgspec
import polars as pl
from msgspec import Struct

from heldout.core.findings import Refusal
from heldout.core.options import ROLES
from heldout.holdout import ledger_files, masking, vault
from heldout.holdout.corpus import KeyFile
from heldout.holdout.filter import as_series, is_among
from heldout.holdout.project import Project
from heldout.holdout.state import Look, State
from heldout.holdout.submission import Submission, read_runs
from heldout.readers import Data, columns, is_path
from heldout.runner.joining import joined
from heldout.schema.run import Run
from heldout.storage import private, versions

FORMAT: Final = "heldout-results/v1"
_LEAST_ROOM = 1 << 16  # Bytes.
_HEADROOM = 3  # A held-out case's results may be so many times the size of an optimize case's.


@contextmanager
def temporary_files() -> Iterator[None]:
    """Refuse if the folder in which batches are run and read cannot be written."""
    try:
        yield
    except OSError as error:
        why = error.strerror or type(error).__name__
        raise Refusal.of("cannot_write.private", error=why) from None


class KeptBatch(Struct, frozen=True, omit_defaults=True):
    """What a system gave for some cases: the `files` under {out}, or a function's JSON `rows`."""

    ids: list[str]
    files: dict[str, bytes] = {}
    rows: str | None = None

    @classmethod
    def of(cls, ids: list[str], results: Data) -> Self:
        if not is_path(results):
            return cls(ids, rows=json.dumps(results, default=_plain, skipkeys=True))
        paths = filter(Path.is_file, Path(results).rglob("*"))
        return cls(ids, {p.relative_to(results).as_posix(): p.read_bytes() for p in paths})

    def read(self, read: Callable[[Data], Run]) -> Run:
        if self.rows is not None:
            return read(json.loads(self.rows))
        with private.folder() as folder:
            for name, content in self.files.items():
                if not Path(os.path.abspath(folder / name)).is_relative_to(folder):
                    raise ValueError("a kept file lies outside its folder")
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            return read(folder)


def _plain(value: Any) -> Any:
    """Return NumPy's numbers and arrays as Python's, and anything else as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


class Results(Struct, frozen=True, kw_only=True):
    """Each arm's batches. The candidate has none for the held-out cases if it broke on them."""

    format: str = FORMAT
    optimize: list[KeptBatch]
    baseline: KeptBatch
    candidate: KeptBatch | None
    baseline_again: KeptBatch | None = None  # A second try at the held-out cases that it broke on.


def _path(salt: str) -> Path:
    """The salt comes from the ledger, which others may write, so it is no file name as it is."""
    return ledger_files.state_folder() / "results" / salt.encode().hex()


def _packed(value: object) -> bytes:
    return zlib.compress(msgspec.json.encode(value), 1)


def write(state: State, salt: str, results: Results, *, closing: bool) -> None:
    """Keep the results of the look that will have this salt, encrypted as the vault is.

    A look that cannot close its cycle has its report in the ledger, so there results that are too
    large are dropped.
    """
    content, path = _packed(results), _path(salt)
    if state.seal.vault:
        tried = len(results.optimize[0].ids)
        cases = tried + _HEADROOM * len(results.baseline.ids)
        room = _LEAST_ROOM + len(_packed(results.optimize)) * cases // tried
        may_close = state.plan.budget.closes(state.used + 1, passed=True, asked=closing)
        content = content if len(content) <= room or may_close else b""
        content = vault.encrypt(content.ljust(room, b"\0"), state.seal.recipients)
    with ledger_files.locked(path.parent / "results.lock"):
        path.parent.chmod(0o700)
        ledger_files.replace(path, content, path.parent)


def exist(look: Look) -> bool:
    return _path(look.inputs["salt"]).exists()


@temporary_files()
def read(project: Project, then: State, look: Look, key: KeyFile) -> Submission:
    """Return the runs that the gate itself made for a look, which was taken in the state `then`."""
    path = _path(look.inputs.get("salt", "none"))
    if (content := ledger_files.read(path)) and then.seal.vault:
        content = vault.decrypt(content, str(path), key)

    def run_of(role: str, batch: KeptBatch) -> Run:
        with masking.refusals():
            return batch.read(partial(read_batch, project, then, role, as_series(batch.ids)))

    try:
        results = versions.load(zlib.decompress(content), Results, FORMAT, str(path))
        baseline, candidate = map(run_of, ROLES, results.optimize)
        baseline = append(baseline, run_of("baseline", results.baseline))
        if results.baseline_again:
            baseline = overwrite(baseline, run_of("baseline", results.baseline_again))
        if results.candidate is None:
            candidate = with_errors(candidate, as_series(results.baseline.ids))
        else:
            candidate = append(candidate, run_of("candidate", results.candidate))
    except (zlib.error, ValueError):
        raise Refusal.of("results_not_kept", look=look.look, cycle=look.cycle) from None
    return for_look(then, Submission.of(project, then, baseline, candidate))


def read_batch(project: Project, state: State, role: str, ids: pl.Series, data: Data) -> Run:
    (run,) = read_runs(project, state, **{role: data})
    return joined([run.only(ids)], f"the {role}")


def append(run: Run, more: Run) -> Run:
    return joined([run, more], run.name)


def overwrite(run: Run, later: Run) -> Run:
    ids = run.rows["id"]
    return append(run.only(ids.filter(~is_among(ids, later.rows["id"]))), later)


def with_errors(run: Run, ids: pl.Series) -> Run:
    rows = ids.to_frame().with_columns(pl.lit("").alias(columns.PLACE), error=pl.lit("no results"))
    return append(run, replace(run, rows=rows))


def for_look(state: State, given: Submission) -> Submission:
    """Return the runs without a short rehearsal, which is too small to give that side's lift."""
    return given if state.plan.needs_optimize_side else given.only(state.judged_ids)
