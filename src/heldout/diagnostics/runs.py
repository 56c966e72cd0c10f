"""Warnings about the runs themselves."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from heldout.core import phrases
from heldout.core.findings import Finding
from heldout.diagnostics.base import Found, Inspection, doubtful
from heldout.readers import cells, columns
from heldout.schema import failures
from heldout.schema.run import Run
from heldout.stats.base import Bools


def own_notes(inspection: Inspection) -> Iterator[Found]:
    """Yield what each file says of itself, and its rows that are no case."""
    for arm in inspection.aligned.arms:
        for note in arm.table.notes:
            yield Finding("run_note", role=arm.role, note=note)
        yield from (Finding(each.key, **each.params, role=arm.role) for each in arm.table.findings)
        if arm.unknown:
            yield Finding("unknown_ids", role=arm.role, rows=arm.unknown)
    if any(arm.table.positional for arm in inspection.aligned.arms):
        yield Finding("positional_ids")


def repeated_inputs(inspection: Inspection) -> Iterator[Found]:
    """Yield the cases that count as independent although they have the input of another."""
    cases, first = inspection.aligned.cases, inspection.aligned.arms[0]
    if inspection.policy.cluster is not None:
        return
    units = (
        cases["input_ref"].fill_null(cases["id"]) if "input_ref" in cases.columns else cases["id"]
    )
    if "input" in cases.columns:
        inputs = pl.DataFrame({"unit": units, "input": cells.as_text(cases["input"])})
    elif "input" in first.rows.columns:
        inputs = pl.DataFrame(
            {"unit": units[first.case], "input": cells.as_text(first.rows["input"])}
        )
    else:
        return
    if inputs["input"].n_unique() == inputs.height:
        return
    texts = inputs.group_by("unit").min()["input"].drop_nulls()
    if copies := len(texts) - texts.n_unique():
        yield Finding("repeated_inputs", cases=copies)


def agrees(ours: float, theirs: float) -> bool:
    """Up to the decimals to which the harness may have rounded."""
    places = next((n for n in (2, 3) if round(theirs, n) == theirs), 4)
    return abs(ours - theirs) <= 0.5 * 10.0**-places * (1 + 1e-9)


def headline(run: Run, metric: str, rate: bool, ours: float | None) -> Iterator[Finding]:
    """Hold the figure that a harness states for its own run against the rows that were read.

    `ours` is the run's figure in the report, if that covers the whole run as the log has it.
    """
    table = run.table
    theirs = table.headline.get(columns.find(table.headline, metric) or metric)
    if theirs is None or (ours is not None and abs(ours - theirs) <= 1e-9):
        return
    scored, with_holes = _means(run, metric)
    said = {"format": table.format, "theirs": phrases.level(theirs, rate), "role": run.role}
    if any(agrees(mean, theirs) for mean in scored):
        if ours is not None and not any(abs(ours - mean) <= 1e-9 for mean in scored):
            yield Finding("headline_differs.holes", ours=phrases.level(ours, rate), **said)
        return
    if ours is None and table.aggregate in (None, "mean"):
        ours = next(iter(with_holes), None)
    if ours is not None and not any(agrees(mean, theirs) for mean in (ours, *with_holes)):
        yield Finding("headline_differs", ours=phrases.level(ours, rate), **said)


def _means(run: Run, metric: str) -> tuple[list[float], list[float]]:
    """A run's mean over its cases and over its rows: without its holes, and with 0 for each."""
    declared = run.table.metrics or {}
    column = declared.get(columns.find(declared, metric) or "") or columns.find(
        run.rows.columns, metric, spread=columns.SPREAD
    )
    if column is None or column not in run.rows.columns:
        return [], []
    rows = run.rows.select("id", score=cells.as_numbers(run.rows[column])[0])
    if "error" in run.rows.columns:
        fine = cells.as_errors(run.rows["error"]).is_null()
        rows = rows.with_columns(score=pl.when(fine).then("score"))
    scored, filled = (
        [each.group_by("id").mean()["score"].mean(), each["score"].mean()]
        for each in (rows.drop_nulls(), rows.fill_null(0))
    )
    return [m for m in scored if isinstance(m, float)], [m for m in filled if isinstance(m, float)]


def marked_rows(inspection: Inspection) -> Iterator[Found]:
    """Yield the rows that a reader has marked as doubtful."""
    for arm in inspection.aligned.arms:
        for column in (column for column in arm.rows if column.name.startswith(columns.DOUBT)):
            key = column.name.removeprefix(columns.DOUBT)
            rows = column.fill_null(False).to_numpy() & ~arm.failed
            if key == failures.CACHED:
                yield from _cached(inspection, arm, rows)
            else:
                yield from doubtful(key, arm, rows)


def _cached(inspection: Inspection, arm: Run, rows: Bools) -> Iterator[Found]:
    """A cached answer is a true answer, but its time and cost are not, and it is no new trial."""
    metrics = {each[0].metric.name for each in inspection.by_metric}
    if spent := frozenset(filter(failures.is_usage, metrics)):
        yield from doubtful("cached_answer", arm, rows, spent)
    if (inspection.policy.trials or arm.table.aggregate) not in (None, "mean"):
        repeated = np.bincount(arm.case)[arm.case] > 1
        yield from doubtful("cached_answer.repeats", arm, rows & repeated)
