"""Scores that the runs already hold."""

from dataclasses import replace

import numpy as np
import polars as pl

from heldout.core import options
from heldout.core.findings import Refusal, listed, quoted
from heldout.core.options import format_flag
from heldout.engine.paired import Scale
from heldout.metrics.base import Measure
from heldout.readers import cells, columns
from heldout.schema import case_ids, failures, grades, hints, names, outcome
from heldout.schema.cases import Arm, Pairing
from heldout.schema.outcome import offered_by as offered_by
from heldout.stats.base import Floats


def recorded(
    pairing: Pairing, wanted: str | None, bounds: tuple[float, float] | None, lower_is_better: bool
) -> Measure:
    """A metric that both runs already hold."""
    found = [_named(arm, wanted) if wanted else _default(pairing, arm) for arm in pairing.arms]
    name = _common_name(pairing, [name for name, _ in found])
    costly = cells.normal_name(name) in options.USAGE
    usage = costly and bounds is None
    stated = [span for arm in pairing.arms if (span := arm.run.table.ranges.get(name))]
    if bounds is None and stated and not usage:
        bounds = min(low for low, _ in stated), max(high for _, high in stated)
    first, second = (
        _scores(
            arm, column, bounds, usage, primary=wanted in (None, arm.run.table.reading.measured)
        )
        for arm, (_, column) in zip(pairing.arms, found, strict=True)
    )
    both = np.concatenate([first, second])
    both = both[~np.isnan(both)]
    if bounds is None and not usage and ((both >= 0) & (both <= 1)).all():
        bounds = (0.0, 1.0)
    declared = _declared_lower(pairing, name)
    metric = Scale(
        name=name, bounds=bounds, lower_is_better=lower_is_better or costly or declared, usage=usage
    )
    rate = bounds == (0, 1) and bool(((both == 0) | (both == 1)).all())
    return Measure(replace(metric, rate=rate), (first, second), recorded=True)


def _declared_lower(pairing: Pairing, name: str) -> bool:
    """Two logs of one harness that disagree on a metric's direction hold two different metrics."""
    first, second = (arm.run.table for arm in pairing.arms)
    said = [name in table.lower_is_better for table in (first, second)]
    if said[0] != said[1] and first.format == second.format:
        lower, higher = (first, second) if said[0] else (second, first)
        raise Refusal(
            f"the runs disagree on the direction of {name}: lower is better in {lower.name}, and "
            f"higher in {higher.name}",
            f"Grade both with one version of {first.format}.",
        )
    return any(said)


def _scores(
    arm: Arm, column: str, bounds: tuple[float, float] | None, usage: bool, *, primary: bool
) -> Floats:
    table = arm.run.table
    if column == "error":
        raise Refusal(
            "the column 'error' marks cases in which the system crashed, so it is no metric",
            "If it holds a score, add --field error=@none.",
            table.name,
        )
    given = columns.lookup(arm.rows, column)
    if given is None:  # A scorer that the log declares, but that never ran.
        if not arm.failed.all():
            raise Refusal(
                f"there is no score from {quoted(columns.bare(column))} on any case",
                "Score the run first, or grade its outputs with --oracle.",
                table.name,
            )
        return np.full(arm.rows.height, np.nan)
    holes = np.zeros_like(arm.failed) if usage else arm.failed
    for flag in ungraded_by(arm, column):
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
            raise Refusal(
                f"case {quoted(arm.rows['id'][row])} scores {scores[row]:g}, outside the range "
                f"{bounds[0]:g}:{bounds[1]:g}",
                "Correct the score or --range.",
                arm.where(row),
            )
    return scores


def ungraded_by(arm: Arm, column: str) -> list[failures.Flag]:
    """The flags that void a column's scores. `judge_failed` is about `judge_score` alone."""
    found = []
    for flag in (flag for flag in arm.flags if flag.kind == "ungraded"):
        owner = hints.words(flag.column).partition("_")[0] + "_"
        own = [c for c in filter(hints.is_score, arm.rows.columns) if owner in hints.words(c)]
        elsewhere = own and column not in own and hints.words(column) not in names.SCORE
        is_measured = flag.column == columns.bare(column) and failures.is_flag(column)
        if cells.normal_name(column) not in options.USAGE and not is_measured:
            found += [flag] if flag.stated or not elsewhere else []
    return found


def holds(arm: Arm, wanted: str) -> bool:
    """Whether the run has a metric of this name."""
    declared = columns.find(arm.run.table.metrics or {}, wanted)
    return bool(declared) or columns.lookup(arm.rows, wanted) is not None


def usual_scores(arm: Arm) -> list[str]:
    """What the run itself calls a score, as opposed to any numeric column."""
    if arm.run.table.metrics is not None:
        return [
            name for name, column in arm.run.table.metrics.items() if column in arm.rows.columns
        ]
    return [name for name in columns.visible(arm.rows) if cells.normal_name(name) in names.SCORE]


def _named(arm: Arm, wanted: str) -> tuple[str, str]:
    declared = arm.run.table.metrics or {}
    if name := columns.find(declared, wanted):
        return name, declared[name]
    if column := columns.find(arm.rows.columns, wanted, spread=columns.SPREAD):
        return wanted, column
    if columns.lookup(arm.rows, wanted) is not None:
        return wanted, wanted
    usage = (name for name in options.USAGE if name in arm.rows.columns)
    choices = [*offered_by(arm), *arm.run.table.nested, *usage]
    remedy = f"Choose from {listed(choices, 30)}." if choices else "Check that the run was scored."
    role = cells.normal_name(wanted)
    for name in (
        name for name in choices if role in options.USAGE and hints.holds_usage(name, role)
    ):
        remedy = f"If {quoted(name)} holds it, add {format_flag('field', f'{role}={name}')}."
        break
    raise Refusal(f"there is no metric {quoted(wanted)}", remedy, arm.run.name)


def _default(pairing: Pairing, arm: Arm) -> tuple[str, str]:
    declared = arm.run.table.default_metric
    return outcome.chosen(pairing, arm) if declared is None else _named(arm, declared)


def require_no_answers(arm: Arm, expected: pl.Series) -> None:
    """A column picked by FILE#NAME that looks like the expected answers could be either."""
    if names.UNLABELLED not in arm.rows.columns or not cells.is_numeric(expected):
        return
    if outcome.is_share(expected) or not outcome.is_share(arm.rows["score"]):
        raise Refusal(
            "this column could hold scores, or answers like the expected ones",
            "Say which, with --metric score or with --oracle number (or exact).",
            arm.run.name,
        )


def _common_name(pairing: Pairing, found: list[str]) -> str:
    normal = {cells.normal_name(name) for name in found}
    if len(normal) == 1:
        return normal.pop() if normal <= set(names.SCORE) else found[0]
    if normal <= set(names.SCORE):
        return "score"
    baseline, candidate = pairing.arms
    raise Refusal(
        f"the runs have different metrics: {quoted(found[0])} in {baseline.run.name} and "
        f"{quoted(found[1])} in {candidate.run.name}",
        "Score both in the same way, and name that metric with --metric.",
    )
