"""Scores that the runs already hold."""

import numpy as np

from heldout.core.findings import Refusal
from heldout.core.report import Grader
from heldout.metrics.base import MetricInfo, Scores, is_yes_no
from heldout.readers import cells, columns
from heldout.schema import case_ids, grades
from heldout.schema.cases import AlignedRuns
from heldout.schema.failures import ungraded_by
from heldout.schema.resolve import MetricSource
from heldout.schema.run import UNSCORED, Graded, Run
from heldout.stats.base import Floats


def of_column(run: Run, source: MetricSource) -> Scores:
    """Return the scores in a run's own column. Unless declared, its range is 0 to 1 or unknown."""
    is_main = source.asked in (None, run.table.reading.measured)
    values = _values(run, source.columns[run.role], source.bounds, source.usage, primary=is_main)
    bounds = source.bounds
    if bounds is None and not source.usage and not ((values < 0) | (values > 1)).any():
        bounds = (0.0, 1.0)
    metric = MetricInfo(
        name=source.name,
        bounds=bounds,
        lower_is_better=source.lower_is_better,
        usage=source.usage,
        rate=bounds == (0, 1) and is_yes_no(values),
    )
    return Scores(metric, values, Grader("recorded", run.table.format))


def of_save(run: Run, graded: Graded, aligned: AlignedRuns) -> Scores:
    """Return the scores that heldout gave a baseline when it was saved."""
    applies = None
    if UNSCORED in run.rows.columns and run.rows[UNSCORED].any():
        applies = np.ones(aligned.cases.height, dtype=bool)
        applies[run.case[run.rows[UNSCORED].to_numpy()]] = False
    rate = graded.name.startswith(("pass rate", "Success"))
    return Scores(
        MetricInfo(name=graded.name, bounds=(0.0, 1.0), rate=rate),
        run.rows[graded.column].to_numpy(),
        graded.grader,
        applies,
        stored=True,
        method={"oracle": graded.oracle, "extract": graded.extract, **graded.versions},
        recipe={"saved": graded.versions},
    )


def _values(
    arm: Run, column: str, bounds: tuple[float, float] | None, usage: bool, *, primary: bool
) -> Floats:
    table = arm.table
    if column == "error":
        raise Refusal.of("error_is_no_metric", table.name)
    given = columns.lookup(arm.rows, column)
    if given is None:  # A scorer that the log declares, but that never ran.
        if not arm.failed.all():
            raise Refusal.of("scorer_never_ran", table.name, column=columns.bare(column))
        return np.full(arm.rows.height, np.nan)
    holes = np.zeros_like(arm.failed) if usage else arm.failed
    for flag in ungraded_by(arm.flags, arm.rows, column):
        holes = holes | flag.marks.is_not_null().to_numpy()
    if holes.any() and given.null_count() < len(given):
        given = given.clone().scatter(np.flatnonzero(holes), None)
    if usage and arm.failed.any():  # A crashed row counts, unless a 0 or the like marks no figure.
        values, junk = cells.as_numbers(given)
        unmeasured = arm.failed & (junk | (values <= 0)).fill_null(False).to_numpy()
        given = given.clone().scatter(np.flatnonzero(unmeasured), None)
    given = grades.scored(given, table.reading, numbers=primary)
    scores: Floats = case_ids.numbers(table, arm.rows, given, scores=True).to_numpy() + 0.0
    if bounds is not None:
        for row in np.flatnonzero((scores < bounds[0]) | (scores > bounds[1]))[:1].tolist():
            raise Refusal.of(
                "score_outside_range",
                arm.where(row),
                case=arm.rows["id"][row],
                score=scores[row],
                low=bounds[0],
                high=bounds[1],
            )
    return scores
