"""One entry to every method: paired differences in, two one-sided bounds out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from heldout.stats import clusters as clustering
from heldout.stats.base import UNKNOWN, Bound, Floats, Ints, Known, Weakest
from heldout.stats.binary import Melded, sign_test
from heldout.stats.gaffke import Gaffke
from heldout.stats.scores import StudentT, tally, varies

_SPARSE = 10
_PLAIN_DROP = 0.1


@dataclass(frozen=True)
class _Signs:
    """A sign test as a second opinion on whether a mean is above zero. It says nothing of size."""

    chance: float

    def p(self, threshold: float) -> float:
        return self.chance if threshold >= 0 else 0.0

    def lower(self, alpha: float) -> float:
        return np.inf if self.chance < alpha else 0.0


@dataclass(frozen=True)
class Inference:
    """What paired differences say about the true mean gain.

    Attributes:
        gain: The bound from below.
        loss: The same method on the negated differences.
        df: The degrees of freedom of the cluster jackknife, where it was used; `se` likewise.
        limit: Why no bound exists, if none does.
        plain_t: Whether it rests on the paired t, which makes no allowance for a rare loss.
    """

    method: str
    gain: Bound
    loss: Bound
    clusters: int | None = None
    df: float | None = None
    se: float | None = None
    limit: Literal["no_cases", "no_variance", "few_clusters"] | None = None
    plain_t: bool = False

    def above(self, threshold: float, alpha: float) -> bool:
        return self.gain.p(threshold) < alpha

    def below(self, threshold: float, alpha: float) -> bool:
        return self.loss.p(-threshold) < alpha

    def interval(self, alpha: float) -> tuple[float, float]:
        return self.gain.lower(alpha), -self.loss.lower(alpha)

    def widened(self, *others: "Inference") -> "Inference":
        """Claims only what the others claim too."""
        return replace(
            self,
            gain=Weakest((self.gain, *(other.gain for other in others))),
            loss=Weakest((self.loss, *(other.loss for other in others))),
        )


@dataclass(frozen=True)
class Method:
    """A way to bound the mean of differences.

    Attributes:
        graded: From the differences, and the width of the score range if there is one.
        signs: Whether yes/no scores take the sign test instead.
        padding: Its price on dense differences, in widths of the range, as in `rough_cases`.
        pooled: Its own way with clusters, in place of the jackknife: from their sizes and sums,
            the width, and the most cases that a cluster can have.
    """

    graded: Callable[[Floats, float | None], Inference]
    signs: bool = False
    needs_range: bool = False
    padding: int = 0
    pooled: Callable[[Floats, Floats, float, float], Inference] | None = None

    def unclustered(self, d: Floats, width: float | None, binary: bool) -> Inference:
        n = len(d)
        if n == 0:
            return Inference("none", UNKNOWN, UNKNOWN, limit="no_cases")
        if width is None or not (binary and self.signs):
            return self.graded(d, width)
        wins, losses = tally(d)
        gain, loss = Melded(wins, losses, n, width), Melded(losses, wins, n, width)
        return Inference("sign test", gain, loss)


def _t(d: Floats, width: float | None) -> Inference:
    if not varies(d):
        return Inference("none", UNKNOWN, UNKNOWN, limit="no_variance")
    return _t_of_varied(d, width)


def _t_of_varied(d: Floats, width: float | None) -> Inference:
    gain = StudentT.of(d)
    method = "paired t" if width is not None else "paired t (approximate)"
    return Inference(method, gain, gain.negated(), plain_t=True)


def _bounded(d: Floats, width: float | None) -> Inference:
    if width is None:
        return _t(d, width)
    return Inference("bounded", StudentT.bounded(d, width), StudentT.bounded(-d, width))


def _pooled(sizes: Floats, sums: Floats, width: float, largest: float) -> Inference:
    gain = Gaffke(sums, sizes, width, largest)
    return Inference("Gaffke's test", gain, replace(gain, sums=-sums))


def _gaffke(d: Floats, width: float | None) -> Inference:
    return _t(d, width) if width is None else _pooled(np.ones(len(d)), d, width, 1)


def _sparse(d: Floats) -> bool:
    return bool(np.count_nonzero(d) < _SPARSE or not varies(d))


def _usual(d: Floats, width: float | None) -> Inference:
    return (_bounded if _sparse(d) else _t_of_varied)(d, width)


def _tripwire(d: Floats, width: float | None) -> Inference:
    """A sparse drop also stands if t and the signs show it: caution would there favour a pass."""
    if width is not None and _sparse(d):
        signs = _Signs(sign_test(*tally(-d)))
        if signs.chance < _PLAIN_DROP:
            loss = Weakest((StudentT.of(-d) if varies(d) else Known(float(-d.max())), signs))
            return Inference("bounded, the drop by t and signs", StudentT.bounded(d, width), loss)
    return _usual(d, width)


def _usage(d: Floats, width: float | None) -> Inference:
    """For cost, tokens and seconds: t, or the difference itself if it never varies."""
    if len(d) > 1 and not varies(d):
        return Inference("constant difference", Known(float(d.min())), Known(float(-d.max())))
    return _t(d, width)


# Users can name those that `policy.Method` lists. The others are defaults of gates and metrics.
METHODS = {
    "t": Method(_t),
    "bounded": Method(_bounded, needs_range=True, padding=3),
    "gaffke": Method(_gaffke, needs_range=True, padding=3, pooled=_pooled),
    "usual": Method(_usual, signs=True),
    "cautious": Method(_bounded, signs=True, padding=3),
    "tripwire": Method(_tripwire, signs=True),
    "usage": Method(_usage),
}


def infer(
    differences: Floats,
    *,
    width: float | None,
    binary: bool,
    method: str = "usual",
    clusters: Ints | None = None,
    largest: int = 0,
) -> Inference:
    """Bound the mean of candidate-minus-baseline differences, where more is better.

    Args:
        differences: One per independent input.
        width: The width of the score range, if there is one.
        binary: Whether every score is an end of that range.
        method: Its name in METHODS.
        clusters: For each difference, the number of its cluster.
        largest: The size of the suite's largest cluster, if that may not be among these.
    """
    plain = METHODS[method].unclustered(differences, width, binary)
    if clusters is None or plain.limit == "no_cases":
        return plain
    sizes, sums = clustering.totals(differences, clusters)
    count = len(sizes)
    if count < clustering.MIN_CLUSTERS:
        return Inference("none", UNKNOWN, UNKNOWN, count, limit="few_clusters")
    if (pooled := METHODS[method].pooled) and width is not None:
        return replace(pooled(sizes, sums, width, max(largest, sizes.max())), clusters=count)
    if count == len(differences) or plain.limit:
        return replace(plain, clusters=count)
    gain = clustering.jackknife(sizes, sums)
    others = [plain]
    if np.count_nonzero(np.bincount(clusters[differences != 0])) < clustering.MIN_CLUSTERS:
        by_cluster = METHODS["usage" if method == "usage" else "cautious"]
        others.append(by_cluster.unclustered(sums / sizes, width, False))
    name = f"cluster jackknife, {plain.method}"
    jackknife = Inference(
        name, gain, gain.negated(), count, gain.df, gain.se, plain_t=plain.plain_t
    )
    return jackknife.widened(*others)
