"""The metrics that both runs hold and nothing tests, so that nobody misses the one that fell."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from heldout.core import options
from heldout.core.policy import Policy
from heldout.core.report import OtherMetric
from heldout.engine.measure import Scored
from heldout.engine.units import Units
from heldout.readers import cells
from heldout.readers.columns import (
    bare,
)
from heldout.schema import grades, hints, names
from heldout.schema.outcome import metrics_held
from heldout.stats import scores
from heldout.stats.base import Floats

_MOST = 100
_FOR_A_TAIL = 200  # With fewer cases, p95 says little.


def other_metrics(scored: Scored, policy: Policy) -> tuple[OtherMetric, ...]:
    """Each as the mean over the cases that have it in both arms, and seconds also as its p95."""
    units, tested = scored.units, [each.compared.name for each in scored.runs[0].scores]
    grouping = policy.case_fields
    taken = {cells.normal_name(bare(name)) for name in (*tested, *grouping)}
    first, second = (metrics_held(arm) for arm in units.aligned.arms)
    if tested[0] == "score":  # The runs may call it `passed` and `correct`.
        taken |= set() if "score" in first.keys() & second.keys() else set(names.SCORE)
    found = [
        other
        for key in sorted(first.keys() & second.keys())[:_MOST]
        if key not in taken or (key == "seconds" and len(units) >= _FOR_A_TAIL)
        for other in _compared(units, first[key][0], (first[key][1], second[key][1]))
    ]
    return tuple(other for other in found if cells.normal_name(other.metric) not in taken)


def _by_input(units: Units, side: int, column: pl.Series) -> tuple[Floats, bool]:
    """Each input's mean over its measured trials, and whether those are all 0 or 1."""
    arm, counted = units.aligned.arms[side], units.arms[side]
    numbers, bad = cells.as_numbers(grades.scored(column, arm.table.reading, numbers=False))
    values = (numbers.set(bad, None) if bad.any() else numbers).to_numpy()
    rate = all(((v == 0) | (v == 1) | np.isnan(v)).all() for v in (values[:100], values))
    if arm.failed.any():
        values = np.where(arm.failed, np.nan, values)
    if len(values) == len(counted.rows) == len(units) and counted.runs.max(initial=1) == 1:
        return values, rate
    values = values[counted.rows]
    known = ~np.isnan(values)
    count = np.bincount(counted.unit[known], minlength=len(units))
    sums = scores.totals(values[known], counted.unit[known], len(units))
    return sums / np.where(count, count, np.nan), rate


def _compared(units: Units, name: str, columns: tuple[str, str]) -> Iterator[OtherMetric]:
    arms = units.aligned.arms
    (before, was_rate), (after, is_rate) = (
        _by_input(units, side, arms[side].rows[columns[side]]) for side in (0, 1)
    )
    # A case that timed out has no value, and must not vanish from the tail.
    tails = (before, after) if name == "seconds" and units.aggregate is None else ()
    if not (both := ~np.isnan(before + after)).all():
        before, after = before[both], after[both]
    if not (n := len(before)):
        return
    usage = name in options.USAGE
    lower = usage or any(name in arm.table.lower_is_better for arm in arms)
    figures = {name: (n, float(before.mean()), float(after.mean()))}
    if tails and len(units) >= _FOR_A_TAIL:
        place = -(-95 * len(units) // 100) - 1
        first, second = (float(np.partition(arm, place)[place]) for arm in tails)  # NaN goes last.
        if not np.isnan(first + second):
            figures["seconds@p95"] = len(units), first, second
    for metric, (count, baseline, candidate) in figures.items():
        yield OtherMetric(
            metric=metric,
            n=count,
            baseline=baseline,
            candidate=candidate,
            delta=candidate - baseline,
            rate=was_rate and is_rate and not usage,
            lower_is_better=True if lower else False if hints.is_score(name) else None,
        )
