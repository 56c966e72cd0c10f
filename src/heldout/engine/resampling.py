"""Bounds on a figure of the whole run, or why there can be none."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from heldout.core import phrases, progress
from heldout.core.report import ClassChange, Note, Resampling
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


def too_small(sample: Paired, alpha: float) -> Note | None:
    """Why a sample of this shape cannot be resampled, whatever its scores."""
    metric, n, count = sample.metric, len(sample.gains), units(sample)
    q = metric.quantile
    fewest = max(MIN_UNITS, math.ceil(_IN_TAIL / min(q, 1 - q)) if q else 0)
    if n < fewest:
        return Note(
            "too_few_cases",
            f"Comparing {metric.name} takes at least {fewest:,} independent cases, and the number "
            f"selected is {n:,}. Add {fewest - n:,} or more.",
        )
    if count < MIN_UNITS:
        return Note(
            "too_few_clusters",
            f"The cases fall into {phrases.count(count, 'cluster')}, and resampling {metric.name} "
            f"takes at least {MIN_UNITS}. Add cases from others.",
        )
    if not bootstrap.rank(count, alpha):
        return Note(
            "alpha_too_small",
            f"{bootstrap.RESAMPLES:,} resamples cannot bound {metric.name} at an alpha of "
            f"{alpha:g}. Only a mean can be tested at so small a level.",
        )
    return None


def _undefined(sample: Paired, figures: tuple[float, float]) -> Note | None:
    if all(map(math.isfinite, figures)):
        return None
    name = sample.metric.name
    if sample.metric.quantile:
        message = f"So many cases have no value that {name} is unknown. Rerun those cases."
    else:
        message = f"{name} has no figure for an arm with holes. Rerun those cases."
    return Note("holes_without_range", message)


def _class_sizes(sample: Paired) -> Ints:
    """Under an F1 that averages its classes, the units that expect each of them."""
    tally = sample.tallies and sample.tallies.candidate
    if not tally or not isinstance(tally.statistic, F1) or tally.statistic.micro or not tally.n:
        return np.zeros(0, dtype=np.int64)
    return tally.statistic.class_sizes(tally.rows, _units_of(tally, sample), units(sample))


def _leverage(sample: Paired) -> float:
    """What one unit that only the baseline gets right can cost F1, over its cost in a mean."""
    assert sample.tallies is not None
    swings, count = np.zeros(1), units(sample)
    for side, tally in enumerate((sample.tallies.baseline, sample.tallies.candidate)):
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


def rare_class(sample: Paired) -> Note | None:
    """Why F1 can show no gain, if one of its classes is too rare, or seems to be missing."""
    sizes, name, count = _class_sizes(sample), sample.metric.name, units(sample)
    unit = "case" if count == len(sample.gains) else "cluster"
    if rare := int((sizes < FEWEST_IN_CLASS).sum()):
        needed = math.ceil(count * FEWEST_IN_CLASS / sizes.min())
        return Note(
            "rare_class",
            f"{name} can pass only with {FEWEST_IN_CLASS} {unit}s or more of every class, and "
            f"{phrases.count(rare, 'class has', 'classes have')} fewer: the rarest has "
            f"{sizes.min():,}. Add {unit}s of those. At these shares it takes {needed:,} in all.",
        )
    if len(sizes) and count < TO_MEET_THE_RARE and _both_predict_another_class(sample):
        return Note(
            "rare_class",
            f"Both arms predict a label that none of these {count:,} {unit}s expects, so {name} "
            f"may be missing a class. Add {unit}s of it or, if it is no class, bring the suite to "
            f"{TO_MEET_THE_RARE}.",
        )
    return None


def _both_predict_another_class(sample: Paired) -> bool:
    tallies = (sample.tallies.baseline, sample.tallies.candidate) if sample.tallies else ()
    found = [t.statistic.unexpected(t.rows) for t in tallies if t and isinstance(t.statistic, F1)]
    return len(found) == 2 and bool((found[0] & found[1]).any())


def inferred(sample: Paired, alpha: float, *, share: float = 0.0) -> tuple[Inference, Note | None]:
    """The gain in a sample that has tallies, or the candidate's own figure if it has one.

    `share` of the baseline's own deviation is added to each resample, for a relative margin.
    """
    assert sample.tallies is not None
    metric, count, tallies = sample.metric, units(sample), sample.tallies
    clusters = None if sample.clusters is None else count
    before, after = sample.figures
    blocked = too_small(sample, alpha) or _undefined(sample, (before, after))
    if not blocked and metric.bounds and not metric.quantile and before == after == metric.worst:
        blocked = Note(
            "nothing_matched",
            f"{metric.name} is {after:g} throughout. Check that the outputs are written as the "
            "expected answers are.",
        )
    if not blocked:
        # The hopeful baseline is drawn now, since a pass would need the same resamples again.
        arms = [each for each in (tallies.candidate, tallies.baseline, tallies.hopeful) if each]
        advance = partial(progress.advance, f"Resampling {metric.name}")
        drawn: list[Floats] = [*bootstrap.resampled(arms, sample.clusters, advance), np.zeros(1)]
        if np.isnan(drawn[0]).any() or np.isnan(drawn[1]).any():
            message = f"{metric.name} is undefined on some resamples of the cases. Add cases."
            blocked = Note("undefined_resample", message)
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
        "paired bootstrap" if tallies.baseline else "bootstrap",
        replace(Percentile.of(gain, gains, count, width), leverage=leverage),
        Percentile.of(-gain, -gains, count, width),
        (-width, width),
        leverage,
        clusters,
        se=spread if math.isfinite(spread) else None,
    )
    return inference, None


def summary(evidence: Evidence) -> Resampling:
    metrics = (sample.metric for sample in evidence.resampled)
    signatures = {metric.name: metric.signature for metric in metrics if metric.signature}
    return Resampling(bootstrap.SEED, bootstrap.RESAMPLES, signatures)


def classes(evidence: Evidence, smallest: int) -> tuple[ClassChange, ...]:
    """Under the first F1 that is compared, the classes that moved: those that fell first."""
    for tallies in filter(None, (sample.tallies for sample in evidence.compared)):
        old, new = tallies.baseline, tallies.candidate
        if old and isinstance(old.statistic, F1) and isinstance(new.statistic, F1):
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
