"""The tests of a mean: values in, two one-sided bounds out."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from heldout.stats import clusters as clustering
from heldout.stats.base import UNKNOWN, Bound, Floats, Ints, Known, Strongest, Weakest
from heldout.stats.binary import Melded, sign_test
from heldout.stats.gaffke import Gaffke
from heldout.stats.scores import StudentT, mean, tally, varies

Span = tuple[float, float]

TO_MEET_THE_RARE = 150  # So many units lack a kind that is 1 in 50 less than 5% of the time.
SPARSE = 10  # With fewer changed cases than this, t alone raises too many false alarms.
_PLAIN_DROP = 0.1


@dataclass(frozen=True)
class Inference:
    """What values, usually paired differences, say about their true mean.

    Attributes:
        gain: The bound from below.
        loss: The bound from below on the negated values.
        span: The least and the most that a case can have.
        padding: How many average units the unseen worst one weighs. The t tests allow for none.
        df: The degrees of freedom of the cluster jackknife, where it was used.
        se: The standard error of the mean, where the cases' own spread does not give it.
        limit: Why no bound exists, if none does.
    """

    method: str
    gain: Bound
    loss: Bound
    span: Span = (0.0, 0.0)
    padding: float = 1.0
    clusters: int | None = None
    df: float | None = None
    se: float | None = None
    limit: Literal["no_cases", "few_clusters"] | None = None

    def above(self, threshold: float, alpha: float) -> bool:
        return self.gain.p(threshold) < alpha

    def below(self, threshold: float, alpha: float) -> bool:
        return self.loss.p(-threshold) < alpha

    def interval(self, alpha: float) -> tuple[float, float]:
        return self.gain.lower(alpha), -self.loss.lower(alpha)

    def widened(self, other: "Inference") -> "Inference":
        """Claims only what the other claims too."""
        gain, loss = Weakest((self.gain, other.gain)), Weakest((self.loss, other.loss))
        ends = (*self.span, *other.span)
        return replace(self, gain=gain, loss=loss, span=(min(ends), max(ends)))


def infer(
    values: Floats,
    span: Span,
    *,
    binary: bool = False,
    clusters: Ints | None = None,
    weights: Floats | None = None,
    unseen: float = 0.0,
    method: str | None = None,
) -> Inference:
    """Bound the mean of the values, where more is better.

    Args:
        values: One per independent input.
        span: The least and the most that a value can be.
        binary: Whether they are differences of yes/no scores, which have a closed form.
        clusters: For each value, the number of its cluster.
        weights: What each value counts for, if not all count alike. Only Gaffke's test takes them.
        unseen: The size of the cluster that the suite's average case is in, if these are a part.
        method: "t" for the paired t or the jackknife, where the values vary enough for them.
    """
    if not len(values):
        return Inference("none", UNKNOWN, UNKNOWN, limit="no_cases")
    if weights is not None:
        return _weighted(values, span, weights / weights.mean(), clusters)
    by_t = method == "t" and varies(values)
    if clusters is None:
        return _paired_t(values, span) if by_t else _of_cases(values, span, binary)
    sizes, sums = clustering.totals(values, clusters)
    count = len(sizes)
    if count < clustering.MIN_CLUSTERS:
        return Inference("none", UNKNOWN, UNKNOWN, clusters=count, limit="few_clusters")
    if count == len(values) and (by_t or unseen <= 1):
        return replace(infer(values, span, binary=binary, method=method), clusters=count)
    if by_t and _changed_clusters(values, clusters) >= clustering.MIN_CLUSTERS:
        plain = _of_cases(values, span, binary) if binary else _paired_t(values, span)
        gain = clustering.jackknife(sizes, sums)
        name = f"cluster jackknife, {plain.method}"
        return Inference(name, gain, gain.negated(), span, 0, count, gain.df, gain.se).widened(
            plain
        )
    unseen = max(unseen, clustering.weighted_size(sizes))
    test = Gaffke(sums, sizes, np.ones(count), span[0], unseen)
    padding, se = unseen * count / len(values), clustering.jackknife(sizes, sums).se
    return Inference("Gaffke's test", test, test.negated(span[1]), span, padding, count, se=se)


def _weighted(values: Floats, span: Span, weights: Floats, clusters: Ints | None) -> Inference:
    """Bound a weighted mean. The unseen worst unit weighs as much as the heaviest one seen."""
    sizes, sums, count = weights, weights * values, None
    if clusters is not None:
        sizes, sums = (clustering.totals(each, clusters)[1] for each in (sizes, sums))
        if (count := len(sizes)) < clustering.MIN_CLUSTERS:
            return Inference("none", UNKNOWN, UNKNOWN, clusters=count, limit="few_clusters")
    unseen = float(sizes.max())
    units, repeats = np.unique(sums + 1j * sizes, return_counts=True)  # Equal units, once each.
    test = Gaffke(units.real, units.imag, repeats.astype(np.float64), span[0], unseen)
    se = float(np.linalg.norm(sums - sizes * sums.sum() / sizes.sum()) / sizes.sum())
    padding = unseen / float(sizes.mean())
    return Inference("Gaffke's test", test, test.negated(span[1]), span, padding, count, se=se)


def _of_cases(values: Floats, span: Span, binary: bool) -> Inference:
    if binary:
        (wins, losses), n = tally(values), len(values)
        gain, loss = Melded(wins, losses, n, span[1]), Melded(losses, wins, n, span[1])
        return Inference("sign test", gain, loss, span)
    test = Gaffke.of(values, span[0])
    return Inference("Gaffke's test", test, test.negated(span[1]), span)


def _paired_t(values: Floats, span: Span) -> Inference:
    gain = StudentT.of(values)
    return Inference("paired t", gain, gain.negated(), span, padding=0)


def _changed_clusters(values: Floats, clusters: Ints) -> int:
    return int(np.count_nonzero(np.bincount(clusters[values != 0])))


@dataclass(frozen=True)
class _Signs:
    """A sign test as a second opinion on whether a mean is above zero. It says nothing of size."""

    chance: float

    def p(self, threshold: float) -> float:
        return self.chance if threshold >= 0 else 0.0

    def lower(self, alpha: float) -> float:
        return np.inf if self.chance < alpha else 0.0


def with_drop_test(
    inference: Inference, differences: Floats, *, binary: bool, clusters: Ints | None
) -> Inference:
    """Let the paired t show a drop too, with the signs where few cases changed.

    Where a check passes unless a drop is shown, allowing for an unseen gain would favour a pass.
    """
    if inference.limit or not inference.padding or mean(differences) >= 0:
        return inference
    if inference.clusters == len(differences):  # Each case is a cluster of its own.
        clusters = None
    if binary and clusters is None:  # The sign test needs no help.
        return inference
    if clusters is not None and _changed_clusters(differences, clusters) < clustering.MIN_CLUSTERS:
        return inference
    losses = -differences
    signs = _Signs(sign_test(*tally(losses)))
    tests: list[Bound] = []
    if not binary and np.count_nonzero(losses) >= SPARSE and varies(losses):
        tests.append(_by_t(losses, clusters))
    elif signs.chance < _PLAIN_DROP:
        tests.append(Weakest((_by_t(losses, clusters), signs)))
    if signs.chance < _PLAIN_DROP:
        # One large loss can hide many small ones from t. Cutting it down only understates the drop.
        usual = max(float(differences.max()), float(np.median(np.abs(losses[losses != 0]))))
        tests.append(Weakest((_by_t(losses.clip(max=usual), clusters), signs)))
    if not tests:
        return inference
    loss = Strongest((inference.loss, *tests))
    return replace(inference, method=f"{inference.method}, the drop by t", loss=loss)


def with_weighted_drop_test(
    inference: Inference, differences: Floats, weights: Floats, clusters: Ints | None
) -> Inference:
    """Let a weighted t show a drop too. Alone it errs often, so the weighted signs must agree."""
    losses = -differences
    if inference.limit or weights @ losses <= 0:
        return inference
    signs = _Signs(_weighted(np.sign(losses), (-1, 1), weights, clusters).gain.p(0.0))
    if signs.chance >= _PLAIN_DROP:
        return inference
    units = np.arange(len(losses)) if clusters is None else clusters
    sizes, sums = (clustering.totals(each, units)[1] for each in (weights, weights * losses))
    by_t = clustering.jackknife(sizes, sums) if varies(losses) else Known(float(losses.min()))
    loss = Strongest((inference.loss, Weakest((by_t, signs))))
    return replace(inference, method=f"{inference.method}, the drop by t", loss=loss)


def _by_t(values: Floats, clusters: Ints | None) -> Bound:
    plain = StudentT.of(values) if varies(values) else Known(float(values.min()))
    if clusters is None:
        return plain
    return Weakest((plain, clustering.jackknife(*clustering.totals(values, clusters))))
