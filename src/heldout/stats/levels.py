"""Bounds on one arm's own figure, for floors and ceilings. More is better throughout."""

from bisect import bisect_left
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtrc

from heldout.stats.base import Bound, Floats, Ints
from heldout.stats.paired import Inference, infer


@dataclass(frozen=True)
class _Shifted:
    bound: Bound
    by: float

    def p(self, threshold: float) -> float:
        return self.bound.p(threshold - self.by)

    def lower(self, alpha: float) -> float:
        return self.bound.lower(alpha) + self.by


def of_mean(
    scores: Floats, bounds: tuple[float, float] | None, clusters: Ints | None, method: str
) -> Inference:
    """Each side is a comparison with an arm that always scores that end of the range.

    On yes/no scores this is Clopper and Pearson's interval.
    """
    if bounds is None:
        plain = infer(scores, width=None, binary=False, method="usage", clusters=clusters)
        return replace(plain, method=plain.method.replace("paired ", ""))
    low, high = bounds
    if clusters is not None and len(np.unique(clusters)) < len(scores):
        method = "gaffke"  # One arm's cluster means are too skewed for the jackknife.
    binary = bool(np.isin(scores, bounds).all())
    below, above = (
        infer(gaps, width=high - low, binary=binary, method=method, clusters=clusters)
        for gaps in (scores - high, low - scores)
    )
    return replace(
        below,
        method=below.method.replace("sign test", "Clopper-Pearson"),
        gain=_Shifted(below.gain, high),
        loss=_Shifted(above.gain, -low),
    )


@dataclass(frozen=True)
class _Counted:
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
    """Exact bounds on the highest value that this share of all cases reaches."""
    ascending = np.sort(values)
    gain, loss = _Counted(ascending, share, False), _Counted(-ascending[::-1], 1 - share, True)
    return Inference("exact binomial", gain, loss)
