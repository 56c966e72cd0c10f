"""The tests of a mean: values in, two one-sided bounds out."""

from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from heldout.stats import clusters as clustering
from heldout.stats.base import UNKNOWN, Bound, Floats, Ints, Known, Strongest, Weakest
from heldout.stats.binary import Melded, sign_test
from heldout.stats.gaffke import Gaffke
from heldout.stats.scores import StudentT, mean, tally, varies

Span = tuple[float, float]
Limit = Literal["no_cases", "few_clusters"]

TO_MEET_THE_RARE = 150  # So many units lack a kind that is 1 in 50 less than 5% of the time.
SPARSE = 10  # With fewer changed cases than this, t alone raises too many false alarms.
_PLAIN_DROP = 0.1


class Inference(Struct, frozen=True):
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
    limit: Limit | None = None

    def above(self, threshold: float, alpha: float) -> bool:
        return self.gain.p(threshold) < alpha

    def below(self, threshold: float, alpha: float) -> bool:
        return self.loss.p(-threshold) < alpha

    def interval(self, alpha: float) -> tuple[float, float]:
        return self.gain.lower(alpha), -self.loss.lower(alpha)

    def widened(self, other: "Inference") -> "Inference":
        """Return an inference that claims only what the other claims too."""
        gain, loss = Weakest((self.gain, other.gain)), Weakest((self.loss, other.loss))
        ends = (*self.span, *other.span)
        return replace(self, gain=gain, loss=loss, span=(min(ends), max(ends)))


def unbounded(limit: Limit | None, clusters: int | None = None) -> Inference:
    return Inference("none", UNKNOWN, UNKNOWN, clusters=clusters, limit=limit)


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
        return unbounded("no_cases")
    if weights is not None:
        return _weighted(values, span, weights / weights.mean(), clusters)
    by_t = method == "t" and varies(values)
    if clusters is None:
        return _paired_t(values, span) if by_t else _of_cases(values, span, binary)
    sizes, sums = clustering.totals(values, clusters)
    count = len(sizes)
    if count < clustering.MIN_CLUSTERS:
        return unbounded("few_clusters", count)
    if count == len(values) and (by_t or unseen <= 1):
        return replace(infer(values, span, binary=binary, method=method), clusters=count)
    if by_t and _changed_clusters(values, clusters) >= clustering.MIN_CLUSTERS:
        plain = _of_cases(values, span, binary) if binary else _paired_t(values, span)
        gain = clustering.jackknife(sizes, sums)
        name = f"cluster jackknife, {plain.method}"
        clustered = Inference(name, gain, gain.negated(), span, 0, count, gain.df, gain.se)
        return clustered.widened(plain)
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
            return unbounded("few_clusters", count)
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


class _Signs(Struct, frozen=True):
    """A sign test as a second opinion on whether a mean is above zero. It says nothing of size."""

    chance: float

    def p(self, threshold: float) -> float:
        return self.chance if threshold >= 0 else 0.0

    def lower(self, alpha: float) -> float:
        return np.inf if self.chance < alpha else 0.0


def with_drop_test(
    inference: Inference,
    differences: Floats,
    clusters: Ints | None,
    weights: Floats | None,
    binary: bool = False,
) -> Inference:
    """Return the inference with t tests that may show a drop too.

    Where a check passes unless a drop is shown, allowing for an unseen gain would favour a pass.
    """
    tests: list[Bound] = []
    if weights is not None and not inference.limit:
        tests = _weighted_drop_tests(-differences, weights, clusters)
    elif not inference.limit and inference.padding and mean(differences) < 0:
        each_alone = inference.clusters == len(differences)
        tests = _drop_tests(-differences, None if each_alone else clusters, binary)
    if not tests:
        return inference
    loss = Strongest((inference.loss, *tests))
    return replace(inference, method=f"{inference.method}, the drop by t", loss=loss)


def _drop_tests(losses: Floats, clusters: Ints | None, binary: bool) -> list[Bound]:
    """Return the paired t, with which the signs must agree where few cases changed."""
    if binary and clusters is None:  # The sign test needs no help.
        return []
    if clusters is not None and _changed_clusters(losses, clusters) < clustering.MIN_CLUSTERS:
        return []
    signs = _Signs(sign_test(*tally(losses)))
    by_t = _by_t(losses, clusters)
    stands_alone = not binary and np.count_nonzero(losses) >= SPARSE and varies(losses)
    if signs.chance >= _PLAIN_DROP:
        return [by_t] if stands_alone else []
    # One large loss can hide many small ones from t. Cutting it down only understates the drop.
    usual = max(-float(losses.min()), float(np.median(np.abs(losses[losses != 0]))))
    clipped = Weakest((_by_t(losses.clip(max=usual), clusters), signs))
    return [by_t if stands_alone else Weakest((by_t, signs)), clipped]


def _weighted_drop_tests(losses: Floats, weights: Floats, clusters: Ints | None) -> list[Bound]:
    """Return a weighted t. Alone it errs often, so the weighted signs must agree."""
    if weights @ losses <= 0:
        return []
    signs = _Signs(_weighted(np.sign(losses), (-1, 1), weights, clusters).gain.p(0.0))
    units = np.arange(len(losses)) if clusters is None else clusters
    sizes, sums = (clustering.totals(each, units)[1] for each in (weights, weights * losses))
    by_t = clustering.jackknife(sizes, sums) if varies(losses) else Known(float(losses.min()))
    return [Weakest((by_t, signs))] if signs.chance < _PLAIN_DROP else []


def _by_t(values: Floats, clusters: Ints | None) -> Bound:
    plain = StudentT.of(values) if varies(values) else Known(float(values.min()))
    if clusters is None:
        return plain
    return Weakest((plain, clustering.jackknife(*clustering.totals(values, clusters))))
