"""Knowing the runs of the first release's looks, whose digests are of cells as they were read."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from heldout.cycle.look.submission import Submission, spelt_digest
from heldout.cycle.record.events import Look
from heldout.readers import Run
from heldout.readers.tables import cells, names


def as_recorded(looks: Iterable[Look], given: Submission, secret: str | None) -> Submission:
    """The runs as one of these looks had them, if they are its runs, and else as they are."""
    old = [look.inputs for look in looks if "baseline values" not in look.inputs]
    forms: list[dict[str, Run]] = [{}, {}]
    for known, run in zip(forms, given.runs if old else (), strict=False):
        for form in _forms(run):
            known.setdefault(spelt_digest(form, secret), form)
    for inputs in reversed(old):
        first, second = forms[0].get(inputs["baseline"]), forms[1].get(inputs["candidate"])
        if first and second:
            return replace(given, baseline=first, candidate=second)
    return given


def _forms(run: Run) -> Iterator[Run]:
    yield run
    if run.table.format == "Terminal-Bench" and run.rows["id"].is_unique().all():
        rows = run.rows.select(names.PLACE, "id", resolved=pl.col("is_resolved").fill_null(False))
        table = replace(  # Its two lists of ids were taken for SWE-bench's.
            run.table,
            metrics={"resolved": "resolved"},
            lower_is_better=frozenset({"api_calls"}),
            headline={},
            trials=None,
            aggregate=None,
        )
        yield Run(table, rows)
    scores = [run.rows[name] for name in run.metrics().values() if name in run.rows.columns]
    numbers = [values for values, junk in map(cells.as_numbers, scores) if not junk.any()]
    for spelling in (pl.Int64, pl.Float64, pl.Boolean):
        pairs = ((values, values.cast(spelling, strict=False)) for values in numbers)
        same = [spelt for values, spelt in pairs if spelt.cast(pl.Float64).equals(values)]
        yield replace(run, rows=run.rows.with_columns(same))
