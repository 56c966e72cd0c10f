"""The work folder: what was asked, and every batch that has finished.

run.json                       the question and the order's seed, fixed before any result
ROLE/NNN/out/                  what one start of an arm wrote
ROLE/NNN/done.json             the cases that it settled; written last
"""

import json
import os
import secrets
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final, TypeVar

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct, structs

from heldout.core.findings import Refusal
from heldout.core.options import Reading, RunOptions, flag
from heldout.core.policy import Policy
from heldout.runner.command import OUT
from heldout.runner.looks import MOST_GROWTH
from heldout.runner.order import Material
from heldout.storage import files

FORMAT: Final = "heldout-work/v1"
_MANIFEST, _DONE, _LOCK = "run.json", "done.json", ".lock"
_Stored = TypeVar("_Stored", bound=Struct)


class Fixed(Struct, frozen=True):
    """The options of a run that its levels depend on."""

    batches: int | None
    no_early_stop: bool
    reserve: bool
    reserve_trials: int


class Manifest(Struct, frozen=True, kw_only=True):
    """Commands are kept as digests, because they may hold a key.

    Attributes:
        top_up: The digests that the one top-up was begun with.
        unjudged: The run was refused before its first look, so its question may still change.
        unread: A later look was refused, so the way of reading the results may still change.
    """

    format: str = FORMAT
    seed: int
    policy: dict[str, Any]
    fixed: Fixed
    arms: dict[str, str]
    digests: dict[str, str]
    ids: list[str]
    top_up: dict[str, str] | None = None
    unjudged: bool = False
    unread: bool = False


class Done(Struct, frozen=True):
    """The cases that one start of an arm settled. Any that it gave no row for are holes.

    `used` has the version of each file or variable that the system was seen to use.
    """

    round: str
    ids: list[str]
    has_rows: bool = True
    used: dict[str, str] = {}


class _Versioned(Struct):
    format: str


@dataclass(frozen=True)
class Work:
    path: Path

    @contextmanager
    def held(self) -> Iterator[None]:
        """For this process alone. A failed write is a refusal, after which the run can resume."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            found = {each.name for each in self.path.iterdir() if not each.name.startswith(".")}
            if found and _MANIFEST not in found:
                raise Refusal.of("work_folder_foreign", str(self.path))
            with FileLock(self.path / _LOCK, timeout=0):
                yield
        except Timeout:
            raise Refusal.of("work_folder_busy", str(self.path)) from None
        except OSError as error:
            raise Refusal.of(
                "cannot_write.work", str(self.path), error=error.strerror or error
            ) from None

    def manifest(self) -> Manifest | None:
        path = self.path / _MANIFEST
        if not path.is_file():
            return None
        if (stated := _read(path, _Versioned).format) != FORMAT:
            raise Refusal.of("newer_format.work", str(self.path), stated=stated, format=FORMAT)
        return _read(path, Manifest)

    def record(self, manifest: Manifest) -> None:
        self.write(self.path / _MANIFEST, msgspec.json.encode(manifest))

    def write(self, path: Path, content: bytes) -> None:
        files.replace(path, content, path.with_name(".draft"))

    def finished(self, role: str) -> Iterator[tuple[Path, Done]]:
        for folder in self._folders(role):
            if (folder / _DONE).is_file():
                yield folder, _read(folder / _DONE, Done)

    def has_batches(self) -> bool:
        return any(self.path.glob(f"*/*/{_DONE}"))

    def new_folder(self, role: str) -> Path:
        """Never an earlier one: after kill -9, its command may still be writing there."""
        taken = [int(folder.name) for folder in self._folders(role)]
        return self.path / role / f"{max(taken, default=0) + 1:03d}"

    def finish(self, folder: Path, done: Done) -> None:
        for path in filter(Path.is_file, (folder / OUT).rglob("*")):
            with path.open("rb" if os.name == "posix" else "ab") as file:
                files.sync(file.fileno())
        self.write(folder / _DONE, msgspec.json.encode(done))

    def forget(self, role: str) -> None:
        for folder in self._folders(role):
            shutil.rmtree(folder)

    def _folders(self, role: str) -> list[Path]:
        numbered = (each for each in (self.path / role).glob("*") if each.name.isdecimal())
        return sorted(numbered, key=lambda folder: int(folder.name))


def _read(path: Path, kind: type[_Stored]) -> _Stored:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (msgspec.DecodeError, OSError) as error:
        raise Refusal.of("work_folder_damaged", str(path), error=error) from None


_NEW = "Repeat the first command, or give --work a new folder."
# What the remedy for a batch that cannot be read or compared may ask for.
_REMEDIES = ("--score-of", "--field", "--allow-difference")


def draw_seed(how: RunOptions) -> int:
    return secrets.randbelow(10**9) if how.order_seed is None else how.order_seed


def admitted(
    work: Work, found: Manifest | None, material: Material, arms: Mapping[str, str], how: RunOptions
) -> Manifest:
    """What the folder was made for, which a new one is made for now."""
    if how.top_up and (found is None or not found.fixed.reserve):
        raise Refusal.of("top_up_not_reserved", str(work.path))
    ids = found.ids if found and how.top_up else material.cases["id"].to_list()
    if how.top_up:
        _require_kept(material, ids)
    ours = Manifest(
        seed=found.seed if found and how.order_seed is None else draw_seed(how),
        policy=json.loads(json.dumps(material.policy.stated())),
        fixed=Fixed(how.batches, how.no_early_stop, how.reserve, how.reserve_trials),
        arms=dict(arms),
        digests=material.digests(ids),
        ids=ids,
    )
    if found is not None and (how.top_up or not found.unjudged):
        free = _REMEDIES if found.unread and not how.top_up else ()
        _require_same(found, _inheriting(ours, found) if how.top_up else ours, work, free)
        if found.top_up is not None and not how.top_up:
            raise Refusal.of("top_up_final", str(work.path))
        if how.top_up:
            return found
    for role, system in found.arms.items() if found else ():
        if found and (system != arms.get(role) or found.digests["cases"] != ours.digests["cases"]):
            work.forget(role)
    work.record(ours)
    return ours


def _inheriting(ours: Manifest, found: Manifest) -> Manifest:
    """A top-up need not repeat the first run's options, but may not change its trials."""
    trials = found.fixed.reserve_trials if ours.fixed.reserve_trials == 1 else None
    fixed = structs.replace(found.fixed, reserve_trials=trials or ours.fixed.reserve_trials)
    return structs.replace(ours, fixed=fixed)


def as_begun(how: RunOptions, manifest: Manifest) -> RunOptions:
    """The options of the run that a top-up extends."""
    return replace(how, top_up=False, **structs.asdict(manifest.fixed))


def begin_top_up(work: Work, manifest: Manifest, material: Material) -> None:
    """Record the one top-up before any of it is run."""
    ids = material.cases["id"].to_list()
    digests = material.digests(ids)
    if manifest.top_up not in (None, digests):
        raise Refusal.of("top_up_final.other_cases", str(work.path))
    can_rerun = "baseline" in manifest.arms and material.policy.trials == "mean"
    if len(ids) == len(manifest.ids) and not can_rerun:
        raise Refusal.of("top_up_adds_nothing")
    if len(ids) > MOST_GROWTH * len(manifest.ids):
        raise Refusal.of(
            "top_up_too_large",
            most_growth=MOST_GROWTH,
            other_most_growth=MOST_GROWTH * len(manifest.ids),
        )
    work.record(structs.replace(manifest, top_up=digests, unjudged=False))


def require_material(manifest: Manifest, material: Material, how: RunOptions) -> None:
    """For reading a folder again: the files must be those that its run was given."""
    before = (manifest.top_up if how.top_up else None) or manifest.digests
    now = material.digests(material.cases["id"].to_list())
    _refuse_changes(_named(before), _named(now), "Give the files that the run was given.", how.work)


def _require_kept(material: Material, ids: list[str]) -> None:
    for case in sorted(set(ids).difference(material.cases["id"]))[:1]:
        raise Refusal.of("top_up_lost_case", case=case)


def _require_same(found: Manifest, ours: Manifest, work: Work, free: Collection[str]) -> None:
    def facts(manifest: Manifest) -> dict[str, object]:
        policy = Policy.of(manifest.policy).stated()  # It may lack options that came later.
        options = policy | structs.asdict(manifest.fixed) | {"order_seed": manifest.seed}
        arms = {f"the {role}": system for role, system in manifest.arms.items()}
        return arms | {flag(k): value for k, value in options.items()} | _named(manifest.digests)

    _refuse_changes(facts(found), facts(ours), _NEW, str(work.path), free)


def _named(digests: Mapping[str, str]) -> dict[str, object]:
    ways = Reading.__dataclass_fields__
    return {flag(name) if name in ways else f"the {name}": each for name, each in digests.items()}


def _refuse_changes(
    before: dict[str, object],
    now: dict[str, object],
    remedy: str,
    where: str | None,
    free: Collection[str] = (),
) -> None:
    if changed := [k for k in before | now if before.get(k) != now.get(k) and k not in free]:
        raise Refusal.of("work_folder_other_run", where, changed=", ".join(changed), remedy=remedy)
