"""Bounds on a figure of the whole run, or why there can be none."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from heldout.core import progress
from heldout.core.findings import Finding
from heldout.core.report import ClassChange, Resampling
from heldout.engine.paired import Evidence, Paired
from heldout.stats import bootstrap
from heldout.stats.base import UNKNOWN, Floats, Ints
from heldout.stats.bootstrap import MIN_UNITS, Percentile, Tally
from heldout.stats.figures import F1
from heldout.stats.paired import TO_MEET_THE_RARE, Inference

FEWEST_IN_CLASS = 5  # With fewer, over 1% of the resamples lack the class.
_LIKE_A_MEAN = 1.5  # Up to this leverage, the allowance that any figure gets holds the level.
_IN_TAIL = 10
_MOST_CLASSES = 200


def units(sample: Paired) -> int:
    return (
        len(sample.gains) if sample.clusters is None else int(sample.clusters.max(initial=-1)) + 1
    )


def too_small(sample: Paired, alpha: float) -> Finding | None:
    """Why a sample of this shape cannot be resampled, whatever its scores."""
    metric, n, count = sample.metric, len(sample.gains), units(sample)
    q = metric.quantile
    fewest = max(MIN_UNITS, math.ceil(_IN_TAIL / min(q, 1 - q)) if q else 0)
    if n < fewest:
        said = {"metric": metric.name, "fewest": fewest, "n": n, "more": fewest - n}
        return Finding("too_few_cases.resampled", **said)
    if count < MIN_UNITS:
        said = {"metric": metric.name, "fewest": MIN_UNITS, "clusters": count}
        return Finding("too_few_clusters.resampled", **said)
    if not bootstrap.rank(count, alpha):
        resamples = f"{bootstrap.RESAMPLES:,}"
        return Finding(
            "alpha_too_small", resamples=resamples, metric=metric.name, alpha=f"{alpha:g}"
        )
    return None


def _undefined(sample: Paired, figures: tuple[float, float]) -> Finding | None:
    if all(map(math.isfinite, figures)):
        return None
    variant = "quantile" if sample.metric.quantile else "function"
    return Finding(f"holes_without_range.{variant}", metric=sample.metric.name)


def _class_sizes(sample: Paired) -> Ints:
    """Under an F1 that averages its classes, the units that expect each of them."""
    tally = sample.after.tally
    if not tally or not isinstance(tally.statistic, F1) or tally.statistic.micro or not tally.n:
        return np.zeros(0, dtype=np.int64)
    return tally.statistic.class_sizes(tally.rows, _units_of(tally, sample), units(sample))


def _leverage(sample: Paired) -> float:
    """What one unit that only the baseline gets right can cost F1, over its cost in a mean."""
    swings, count = np.zeros(1), units(sample)
    for side, tally in enumerate((sample.before.tally, sample.after.tally)):
        if tally and isinstance(tally.statistic, F1):
            swings = (
                swings + tally.statistic.swings(tally.rows, _units_of(tally, sample), count)[side]
            )
    leverage = count * float(swings.max(initial=0))
    return leverage if leverage > _LIKE_A_MEAN else 1.0


def _units_of(tally: Tally, sample: Paired) -> Ints:
    return tally.input if sample.clusters is None else sample.clusters[tally.input]


def has_rare_class(sample: Paired) -> bool:
    """Whether a class is too rare for a pass. That depends on the expected answers alone."""
    return bool((_class_sizes(sample) < FEWEST_IN_CLASS).any())


def rare_class(sample: Paired) -> Finding | None:
    """Why F1 can show no gain, if one of its classes is too rare, or seems to be missing."""
    sizes, name, count = _class_sizes(sample), sample.metric.name, units(sample)
    unit = "case" if count == len(sample.gains) else "cluster"
    if rare := int((sizes < FEWEST_IN_CLASS).sum()):
        needed = math.ceil(count * FEWEST_IN_CLASS / sizes.min())
        said = {"fewest": FEWEST_IN_CLASS, "rare": rare, "rarest": sizes.min(), "needed": needed}
        return Finding("rare_class", metric=name, unit=unit, **said)
    if len(sizes) and count < TO_MEET_THE_RARE and _both_predict_another_class(sample):
        return Finding(
            "rare_class.unseen", metric=name, unit=unit, n=count, enough=TO_MEET_THE_RARE
        )
    return None


def _both_predict_another_class(sample: Paired) -> bool:
    tallies = (sample.before.tally, sample.after.tally)
    found = [t.statistic.unexpected(t.rows) for t in tallies if t and isinstance(t.statistic, F1)]
    return len(found) == 2 and bool(found[0] & found[1])


def inferred(
    sample: Paired, alpha: float, *, share: float = 0.0
) -> tuple[Inference, Finding | None]:
    """The gain in a sample that has tallies, or the candidate's own figure if it has one.

    `share` of the baseline's own deviation is added to each resample, for a relative margin.
    """
    metric, count = sample.metric, units(sample)
    clusters = None if sample.clusters is None else count
    before, after = sample.figures
    blocked = too_small(sample, alpha) or _undefined(sample, (before, after))
    if not blocked and metric.bounds and not metric.quantile and before == after == metric.worst:
        blocked = Finding("nothing_matched", metric=metric.name, figure=after)
    if not blocked:
        # The baseline's best case is drawn now, since a pass would need the same resamples again.
        every = sample.after, sample.before, sample.before.best_case
        arms = [arm.tally for arm in every if arm and arm.tally]
        advance = partial(progress.advance, f"Resampling {metric.name}")
        drawn: list[Floats] = [*bootstrap.resampled(arms, sample.clusters, advance), np.zeros(1)]
        if np.isnan(drawn[0]).any() or np.isnan(drawn[1]).any():
            blocked = Finding("undefined_resample", metric=metric.name)
    if blocked:
        few = blocked.code == "too_few_clusters"
        limit = Inference(
            "none", UNKNOWN, UNKNOWN, clusters=clusters, limit="few_clusters" if few else None
        )
        return limit, blocked
    gain = metric.sign * (after - before)
    with np.errstate(invalid="ignore"):
        gains = metric.sign * (drawn[0] - drawn[1])
        if share:
            gains += share * (drawn[1] - before)
        spread = float(gains.std())
    width, leverage = sample.width, _leverage(sample)
    inference = Inference(
        "paired bootstrap" if sample.before.tally else "bootstrap",
        replace(Percentile.of(gain, gains, count, width), leverage=leverage),
        Percentile.of(-gain, -gains, count, width),
        (-width, width),
        leverage,
        clusters,
        se=spread if math.isfinite(spread) else None,
    )
    return inference, None


def summary(resampled: Sequence[Paired]) -> Resampling | None:
    if not resampled:
        return None
    metrics = (sample.metric for sample in resampled)
    signatures = {metric.name: metric.signature for metric in metrics if metric.signature}
    return Resampling(bootstrap.SEED, bootstrap.RESAMPLES, signatures)


def classes(evidence: Evidence, smallest: int) -> tuple[ClassChange, ...]:
    """Under the first F1 that is compared, the classes that moved: those that fell first."""
    for sample in evidence.compared:
        old, new = sample.before.tally, sample.after.tally
        if old and new and isinstance(old.statistic, F1) and isinstance(new.statistic, F1):
            before, after = old.statistic.by_class(old.rows), new.statistic.by_class(new.rows)
            trials = len(old.rows) // max(1, old.n)
            moved = [
                ClassChange(label, size // trials, was, now, now - was)
                for label, (size, was) in before.items()
                if size >= smallest * trials and (now := after[label][1]) != was
            ]
            largest = sorted(moved, key=lambda each: -abs(each.delta))[:_MOST_CLASSES]
            return tuple(sorted(largest, key=lambda each: each.delta))
    return ()
