"""Warnings about the runs themselves."""

from collections.abc import Iterator

import polars as pl

from heldout.core import phrases
from heldout.core.policy import Policy
from heldout.core.report import Note, Outcomes
from heldout.engine.units import Units
from heldout.readers import cells, columns
from heldout.schema.run import Run


def remarks(units: Units, outcomes: Outcomes, policy: Policy) -> Iterator[Note]:
    pairing = units.pairing
    for arm, holes in zip(pairing.arms, (outcomes.baseline, outcomes.candidate), strict=True):
        for note in arm.run.table.notes:
            yield Note("run_note", f"In the {arm.role}, {note}")
        if holes.unknown:
            yield Note(
                "unknown_ids",
                f"The {arm.role} has {phrases.count(holes.unknown, 'row')} for ids outside the "
                "suite. They are not scored.",
            )
    if any(arm.run.table.positional for arm in pairing.arms):
        yield Note(
            "positional_ids",
            "The ids are only positions, so the pairs are right only if both runs took the same "
            "cases in the same order.",
        )
    if policy.cluster is None and (copies := _copies(units)):
        yield Note(
            "repeated_inputs",
            f"{phrases.count(copies, 'case has', 'cases have')} the same input text as another, "
            "yet each counts as independent. Give copies one input_ref, or use --cluster input.",
        )


def _copies(units: Units) -> int:
    baseline = units.pairing.arms[0]
    if "input" in units.pairing.cases.columns:
        inputs = units.column("input")
    elif "input" in baseline.rows.columns:
        counted = units.arms[0]
        text = cells.as_text(baseline.rows["input"].gather(counted.rows))
        inputs = pl.DataFrame({"unit": counted.unit, "input": text}).group_by("unit").min()["input"]
    else:
        return 0
    inputs = cells.as_text(inputs).drop_nulls()
    return len(inputs) - inputs.n_unique()


def agrees(ours: float, theirs: float) -> bool:
    """Up to the decimals to which the harness may have rounded."""
    places = next((n for n in (2, 3) if round(theirs, n) == theirs), 4)
    return abs(ours - theirs) <= 0.5 * 10.0**-places * (1 + 1e-9)


def check(run: Run, role: str, metric: str, rate: bool, ours: float | None) -> Iterator[Note]:
    """`ours` is the run's figure in the report, if that covers the whole run as the log has it."""
    table = run.table
    theirs = table.headline.get(columns.find(table.headline, metric) or metric)
    if theirs is None or (ours is not None and abs(ours - theirs) <= 1e-9):
        return
    scored, with_holes = _means(run, metric)
    stated = f"{table.format} reports {phrases.level(theirs, rate)} for the {role}"
    if any(agrees(mean, theirs) for mean in scored):
        if ours is not None and not any(abs(ours - mean) <= 1e-9 for mean in scored):
            yield Note(
                "headline_differs",
                f"{stated} because it leaves out trials with no score. Here they count as "
                f"failures, which gives {phrases.level(ours, rate)}.",
            )
        return
    if ours is None and table.aggregate in (None, "mean"):
        ours = next(iter(with_holes), None)
    if ours is not None and not any(agrees(mean, theirs) for mean in (ours, *with_holes)):
        yield Note(
            "headline_differs",
            f"{stated}, but its rows give {phrases.level(ours, rate)}. Find out why before you "
            "rely on this: the log may be edited or incomplete, or the harness counts otherwise.",
        )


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
