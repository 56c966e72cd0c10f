"""Bounds on one arm's own figure, for floors and ceilings. More is better throughout."""

from bisect import bisect_left

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from scipy.special import bdtrc

from heldout.stats.base import Floats, Ints
from heldout.stats.binary import clopper_pearson
from heldout.stats.paired import Inference, Span, infer


class _ClopperPearson(Struct, frozen=True):
    """Gaffke's test in closed form, for n scores: `passes` at `high`, and the rest at `low`."""

    passes: int
    n: int
    low: float
    high: float

    def p(self, threshold: float) -> float:
        share = (threshold - self.low) / (self.high - self.low)
        return float(bdtrc(self.passes - 1, self.n, min(1.0, share))) if share >= 0 else 0.0

    def lower(self, alpha: float) -> float:
        return self.low + (self.high - self.low) * clopper_pearson(self.passes, self.n, alpha)[0]


def of_mean(
    scores: Floats, span: Span, clusters: Ints | None, method: str | None, weights: Floats | None
) -> Inference:
    """Bound the mean of scores that lie within `span`."""
    (low, high), n = span, len(scores)
    alike = clusters is None and weights is None
    if n and low < high and alike and ((scores == low) | (scores == high)).all():
        passes = int((scores == high).sum())
        loss = _ClopperPearson(n - passes, n, -high, -low)
        return Inference("Clopper-Pearson", _ClopperPearson(passes, n, low, high), loss, span)
    found = infer(scores, span, clusters=clusters, weights=weights, method=method)
    return replace(found, method=found.method.replace("paired ", ""))


class _Counted(Struct, frozen=True):
    """The binomial test that more than `share` of the values reach a threshold, or exceed it."""

    ascending: Floats
    share: float
    strictly: bool

    def _chance(self, count: int) -> float:
        return float(bdtrc(count - 1, len(self.ascending), self.share))

    def p(self, threshold: float) -> float:
        short = np.searchsorted(self.ascending, threshold, "right" if self.strictly else "left")
        return self._chance(len(self.ascending) - int(short))

    def lower(self, alpha: float) -> float:
        n = len(self.ascending)
        needed = bisect_left(range(n + 1), True, key=lambda count: self._chance(count) < alpha)
        return float(self.ascending[n - needed]) if needed <= n else -np.inf


def of_quantile(values: Floats, share: float) -> Inference:
    """Return exact bounds on the highest value that this share of all cases reaches."""
    ascending = np.sort(values)
    gain, loss = _Counted(ascending, share, False), _Counted(-ascending[::-1], 1 - share, True)
    return Inference("exact binomial", gain, loss)
