"""What the numbers themselves show of their scale: its units, its markers and its precision."""

from collections.abc import Iterator, Sequence

import numpy as np

from heldout.core import phrases
from heldout.core.findings import Finding, Refusal
from heldout.core.options import ROLES
from heldout.diagnostics.base import Found, Inspection
from heldout.diagnostics.comparability import unless_allowed
from heldout.metrics.base import MetricInfo, Scores
from heldout.schema import directions, hints
from heldout.schema.cases import AlignedRuns
from heldout.stats.base import Bools, Floats

_MARKERS = (-1, -9, -99, -100, -999, -1000, -9999)
_FEW = 5
_NEIGHBOURS = ((1, 2), (1, 3), (3, 5), (5, 7), (5, 10))  # The tops of two usual scales of marks.
_OTHER_UNITS = 300  # Seconds against milliseconds, with room for a real change.
_FLOAT32 = 2.0**-23


def no_markers(inspection: Inspection) -> None:
    for each in (each for each in inspection.by_metric if each[0].recorded):
        _require_no_marker(inspection.aligned, each)


def same_scale(inspection: Inspection) -> Iterator[Found]:
    for place, each in enumerate(inspection.by_metric):
        stated = None if place else inspection.policy.bounds
        if each[0].recorded and (difference := _mismatch(inspection.aligned, each, stated)):
            yield from unless_allowed("scale", [difference], inspection.policy)


def _marker(scores: Floats, lower_is_better: bool) -> float | None:
    """Where less is better, a 999 is a penalty that was meant."""
    negative, high = scores[scores < 0], scores[scores > 10]
    lone = float(negative[0]) if len(negative) and np.ptp(negative) == 0 else None
    if lone and (lone in _MARKERS or (len(negative) >= _FEW and lone.is_integer())):
        return lone
    few, rest = np.unique(negative), scores[scores >= 0]
    if 1 < len(few) <= 3 and few[-1] in _MARKERS and len(rest) > len(negative):
        # A scale from -2 to 2 is even, and has its 0. Codes for kinds of failure lie apart.
        apart = few[0] < -rest.max() or (rest != np.rint(rest)).any() or rest.min() > 0
        return float(few[0]) if apart and (few == np.rint(few)).all() else None
    if 0 < 2 * len(high) < len(scores) and np.ptp(high) == 0 and not lower_is_better:
        return float(high[0]) if high[0] in (99, 999, 9999) else None
    return None


def _require_no_marker(aligned: AlignedRuns, measure: Sequence[Scores]) -> None:
    """A lone value off the scale, such as a judge's -1, says that grading failed."""
    if measure[0].metric.bounds is not None:
        return
    both = np.concatenate([scores.known for scores in measure])
    if (marker := _marker(both, measure[0].metric.lower_is_better)) is None:
        return
    arm, scores = next(
        each
        for each in zip(aligned.arms, [each.values for each in measure], strict=True)
        if marker in each[1]
    )
    row = int(np.argmax(scores == marker))
    side = "negative" if marker < 0 else "over 10"
    span = f"{min(0, both.min()):g}:{max(1, both.max()):g}"
    real = f" If it is a real score, give the range, like --range={span}."
    raise Refusal.of(
        "marker_value",
        arm.where(row),
        metric=measure[0].metric.name,
        marker=marker,
        case=arm.rows["id"][row],
        side=side,
        value="" if measure[0].metric.usage else real,
    )


def _mismatch(
    aligned: AlignedRuns, measure: Sequence[Scores], stated: tuple[float, float] | None
) -> Finding | None:
    """Why the arms' scores seem to be on two scales, if they do."""
    metric = measure[0].metric
    if metric.bounds is not None and metric.bounds[1] <= 1:
        return None
    arms = [scores.known for scores in measure]
    if not all(map(len, arms)):
        return None
    if all(metric.name in arm.table.lower_is_better for arm in aligned.arms) and all(
        (scores == np.rint(scores)).all() for scores in arms
    ):
        return None  # A harness's own count, of steps or requests, has one unit.
    if metric.usage and (problem := _unmeasured(aligned, measure)):
        return problem
    for side in (0, 1):
        low, high = arms[side], arms[1 - side]
        if low.min() >= 0 and low.max() > 0 and _apart(low, high, stated, metric):
            spans = [f"{phrases.number(a.min())} to {phrases.number(a.max())}" for a in arms]
            return Finding("differs.spans", metric=metric.name, before=spans[0], after=spans[1])
    if metric.usage:
        return None
    return _mixed(aligned, measure, np.concatenate(arms)) or _out_of_ten(metric.name, arms)


def _apart(
    low: Floats, high: Floats, stated: tuple[float, float] | None, metric: MetricInfo
) -> bool:
    """Whether `low` stays within a usual scale that `high` plainly leaves."""
    typical = float(np.median(low[low > 0]))
    if stated is None and len(low) >= _FEW and np.median(high) > _OTHER_UNITS * typical:
        return True
    if metric.usage or (stated is not None and stated[1] <= 10 and (low == np.rint(low)).all()):
        return False
    top = float(low.max())
    # A count of steps or errors may well go from at most 3 to at most 5.
    counts = directions.is_costly(metric.name) or hints.is_no_score(metric.name)
    # A longer scale is used to its bottom too. A real gain of that size leaves the bottom behind.
    tops = _NEIGHBOURS[-1:] if counts or high.min() > low.min() else _NEIGHBOURS
    neighbours = stated is None and len(low) >= _FEW and (top, high.max()) in tops
    if neighbours and (high > top).sum() > min(9, len(high) / 4):
        return True
    if top <= 1:
        beyond = high[high > 1]
        most = 2 * len(beyond) > np.count_nonzero(high)
        return bool(len(beyond) and np.median(beyond) >= (2 if most else 4))
    if len(low) < _FEW or high.max() > 100:
        return False
    return bool(top <= 10 and (high > 10).mean() > 0.5 and np.median(high) >= 4 * typical)


def _by_case(aligned: AlignedRuns, measure: Sequence[Scores]) -> list[Floats]:
    """Each case's largest score in each arm."""
    found = [np.full(aligned.cases.height, np.nan) for _ in measure]
    for largest, arm, scores in zip(
        found, aligned.arms, [each.values for each in measure], strict=True
    ):
        np.fmax.at(largest, arm.case, scores)
    return found


def _mixed(aligned: AlignedRuns, measure: Sequence[Scores], both: Floats) -> Finding | None:
    """Shares that pile up under 1, a gap above it, and percentages beyond, all in one column."""
    shares, gap = ((both > 0) & (both < 1)).sum(), ((both > 1) & (both < 4)).sum()
    if both.min() < 0 or not 4 <= both.max() <= 100 or shares < max(_FEW, 4 * gap):
        return None
    if 4 * gap > (both >= 4).sum():  # A long tail thins out. It does not jump.
        return None
    before, after = _by_case(aligned, measure)
    low, high = np.minimum(before, after), np.maximum(before, after)
    for case in np.flatnonzero((low > 0) & (low <= 1) & (high >= 4))[:1].tolist():
        name, id = measure[0].metric.name, aligned.cases["id"][case]
        return Finding(
            "differs.shares", metric=name, case=id, before=before[case], after=after[case]
        )
    return None


def _out_of_ten(name: str, arms: list[Floats]) -> Finding | None:
    """Marks out of 10 in both arms, and in one of them a few that are plainly out of 100."""
    for role, own, other in zip(ROLES, arms, arms[::-1], strict=True):
        beyond = own[own > 10]
        marks = other.min() >= 0 and 5 <= other.max() <= 10 and len(other) >= _FEW
        if marks and len(beyond) > 1 and np.isin(beyond, range(30, 101, 5)).all():
            return Finding(
                "differs.out_of_ten", metric=name, rows=len(beyond), role=role, top=own.max()
            )
    return None


def _unmeasured(aligned: AlignedRuns, measure: Sequence[Scores]) -> Finding | None:
    """Harnesses write a cost of 0 where they did not measure it."""
    if not any((scores == 0).any() for scores in [each.values for each in measure]):
        return None
    arms = _by_case(aligned, measure)
    for role, own, other in zip(ROLES, arms, arms[::-1], strict=True):
        spent = (other > 0) & ~np.isnan(own)
        free = int((spent & (own == 0)).sum())
        if free > spent.sum() / 5 and 4 * (other == 0).sum() < free:
            name, cases = measure[0].metric.name, int(spent.sum())
            return Finding("differs.unmeasured", role=role, metric=name, free=free, cases=cases)
    return None


def rounding_noise(gains: Floats, baseline: Floats, stored: Sequence[Floats]) -> Bools | None:
    """Return the gains that come from one run's numbers being stored less exactly, if most do."""
    gaps = np.abs(np.nan_to_num(gains))
    changed = gaps > 0
    if not changed.any() or gaps[changed].min() > 0.01 * np.nanmax(np.abs(baseline)):
        return None
    size = max(np.abs(scores).max(initial=0) for scores in stored)
    if 2 * np.count_nonzero(gaps > 0.02 * size) > changed.sum():  # Wider than any resolution.
        return None
    noise = changed & (gaps <= _resolution(stored, baseline))
    return None if 2 * noise.sum() < changed.sum() else noise


def _resolution(arms: Sequence[Floats], scores: Floats) -> Floats:
    """How far rounding, to decimals or to 32 bits, can have moved each of the scores."""
    if all((arm == np.rint(arm)).all() for arm in arms):
        return np.zeros(len(scores))
    fewer, more = sorted(map(_decimals, arms))
    step, size = 0.5 * 10.0**-fewer, max(float(np.abs(arm).max()) for arm in arms)
    coarser = more > fewer + 1 and step <= 0.01 * size
    return np.asarray(_FLOAT32 * np.abs(scores) + (step if coarser else 0.0))


def _decimals(scores: Floats) -> int:
    """Sums such as 0.1 + 0.2 are off in their last digits, which does not count."""
    exact = (n for n in range(12) if np.allclose(scores, scores.round(n), rtol=1e-14, atol=0))
    return next(exact, 17)
