"""The stored save, heldout-baseline/v1, and the run that it stands for."""

from dataclasses import dataclass
from typing import Annotated, Any, Final, Literal

import numpy as np
import polars as pl
from msgspec import Meta, Struct, structs

from heldout.baselines.edits import Digests
from heldout.core.report import Saved
from heldout.readers import Table, cells, columns
from heldout.schema.run import Graded, Run
from heldout.stats.base import Ints


@dataclass(frozen=True, kw_only=True)
class SavedRun(Run):
    """A saved baseline as a run.

    Attributes:
        less_is_better: The metric that was saved with --lower-is-better.
        anchor: The anchor's run, unless this save is the anchor.
        settled: The caller has dealt with the suite's edits, and asks nothing of the anchor.
    """

    save: Saved
    digests: Digests
    less_is_better: str | None = None
    anchor: Run | None = None
    settled: bool = False


def saved(run: Run) -> SavedRun | None:
    return run if isinstance(run, SavedRun) else None


SCHEMA: Final = "heldout-baseline/v1"

_Index = Annotated[int, Meta(ge=0)]


class Coded(Struct, frozen=True):
    """A column as its distinct values and, unless there is only one, each row's index of them."""

    values: list[Any]
    codes: list[_Index] | None = None

    @classmethod
    def of(cls, column: pl.Series) -> "Coded":
        plain = (cells.as_text(column) if column.dtype.is_nested() else column).to_list()
        index = {value: code for code, value in enumerate(dict.fromkeys(plain))}
        return cls(list(index), [index[value] for value in plain] if len(index) > 1 else None)

    def column(self, name: str, rows: int) -> pl.Series:
        return cells.column_of(name, self.values).gather(self.codes or [0] * rows)


class Log(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the runs said of themselves, under the names that `Table` has for it."""

    format: str
    model: str | None = None
    graders: dict[str, str] = {}
    tasks: dict[str, str] = {}
    metrics: dict[str, str] | None = None
    default_metric: str | None = None
    lower_is_better: list[str] = []
    ranges: dict[str, tuple[float, float]] = {}
    trials: int | None = None
    aggregate: str | None = None
    partial: str | None = None
    positional: bool = False
    lost: int = 0


class Shown(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How the save was measured, which is how its history is."""

    metric: str | None
    range: tuple[float, float] | None = None
    lower_is_better: bool = False
    higher_is_better: bool = False
    cluster: str | None = None


class Save(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One system's results. A row is one trial of one case.

    Attributes:
        anchor: The id of the anchor when this was saved. None if this save became it.
        ids: Every case that the runs owed. One with no row is a hole.
        case: Each row's index of `ids`. None if each case has one row.
        errors: The rows in which the system crashed.
        scores: Each row's scores and usage. None is a hole.
        fields: Whatever else each row needs: its trial, its grader and, on request, its output.
        digests: Of each case's parts, in the order of `ids`, or the key of an equal list.
    """

    schema: Literal["heldout-baseline/v1"]
    saved_at: str
    commit: str | None
    anchor: str | None
    runs: int
    log: Log
    shown: Shown
    graded: Graded | None = None
    ids: Annotated[list[str], Meta(min_length=1)]
    case: list[_Index] | None = None
    errors: list[_Index] = []
    scores: dict[str, list[int | float | None]]
    fields: dict[str, Coded] = {}
    digests: dict[str, list[str | None] | str] = {}

    @property
    def cases(self) -> Ints:
        return np.arange(len(self.ids)) if self.case is None else np.array(self.case, np.int64)

    def digests_by_id(self) -> Digests:
        found = {}
        for key, held in self.digests.items():
            each = zip(self.ids, self.digests[held] if isinstance(held, str) else held, strict=True)
            found[key] = {case: digest for case, digest in each if digest}
        return found

    def table(self, name: str, sha256: str) -> Table:
        case, ids = self.cases, pl.Series("id", self.ids, pl.String)
        size = len(case)
        rows = [ids.gather(case), pl.Series(columns.PLACE, np.arange(1, size + 1))]
        rows += [coded.column(key, size) for key, coded in self.fields.items()]
        rows += [
            pl.Series((self.log.metrics or {}).get(key, key), held, pl.Float64, strict=False)
            for key, held in self.scores.items()
        ]
        if self.errors:
            rows.append(pl.Series("error", [None] * size, pl.String).scatter(self.errors, "error"))
        log = structs.asdict(self.log)
        log["lower_is_better"] = frozenset(self.log.lower_is_better)
        return Table(
            **log,
            name=name,
            rows=pl.DataFrame(rows),
            unit="row",
            planned=ids.filter(np.bincount(case, minlength=len(ids)) == 0).to_list(),
            sha256=sha256,
        )

    def as_run(self, run: Run, save: Saved) -> SavedRun:
        """Return the run of this save's `table`, with all else that the save remembers."""
        return SavedRun(
            run.table,
            run.rows,
            is_saved=True,
            save=save,
            digests=self.digests_by_id(),
            graded=self.graded,
            less_is_better=self.shown.metric if self.shown.lower_is_better else None,
        )


def packed(digests: Digests, ids: list[str]) -> dict[str, list[str | None] | str]:
    """`Save.digests`."""
    found: dict[str, list[str | None] | str] = {}
    for key, by_id in digests.items():
        held = [by_id.get(case) for case in ids]
        found[key] = next((other for other in found if found[other] == held), held)
    return found
