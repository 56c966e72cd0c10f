"""Gaffke's test for the mean of bounded values, which allows for one unseen worst unit.

The p-value is P(sum y E <= 0) for independent unit exponentials E, where y is each unit's total
less the threshold, with one worst possible unit added. On yes/no cases it is the sign test. A
preprint by Vlassis and Thomas (arXiv 2607.08415) reports a proof for units of equal size.
"""

import math
from typing import Self

import numpy as np
from msgspec import Struct

from heldout.stats.base import Floats, invert

_BINS = 64
_FEW = 64  # Units, up to which the recurrence is quicker than the integral.
_STEP, _FIRST_NODES, _DOUBLINGS = 0.25, 52, 8


class Gaffke(Struct, frozen=True):
    """A lower bound on the mean per case, from `counts` units of each sum and size.

    Attributes:
        worst: The least that a case can have.
        unseen: The size of the added unit, all of whose cases have that.
    """

    sums: Floats
    sizes: Floats
    counts: Floats
    worst: float
    unseen: float = 1.0

    @classmethod
    def of(cls, values: Floats, worst: float) -> Self:
        """Return the test on single cases. After one sort, its cost is the same for any n."""
        distinct, repeats = np.unique(values, return_counts=True)
        sums, counts = _merge(distinct, repeats.astype(np.float64))
        return cls(sums, np.ones(len(sums)), counts, worst)

    def negated(self, best: float) -> "Gaffke":
        """Return the test on the negated values, given the most that a case can have."""
        return Gaffke(-self.sums, self.sizes, self.counts, -best, self.unseen)

    def _centred(self, threshold: float) -> tuple[Floats, Floats]:
        y, counts = _merge(self.sums - threshold * self.sizes, self.counts)
        return np.append(y, (self.worst - threshold) * self.unseen), np.append(counts, 1.0)

    def p(self, threshold: float) -> float:
        return 0.0 if threshold < self.worst else chance_of_no_gain(*self._centred(threshold))

    def lower(self, alpha: float) -> float:
        most = float((self.sums / self.sizes).max())
        if most <= self.worst:
            return self.worst
        cases = float(self.counts @ self.sizes) + self.unseen
        centre = (float(self.counts @ self.sums) + self.worst * self.unseen) / cases
        y, counts = self._centred(centre)
        se = math.sqrt(counts @ y**2) / cases
        return invert(self.p, alpha, centre, se, self.worst, most)


def _merge(values: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Return few values that stand for many: two in each narrow bin, with its mean and variance."""
    if len(values) <= 2 * _BINS:
        return values, counts
    low, span = values.min(), np.ptp(values) or 1.0
    place = ((values - low) / span * (_BINS - 1)).astype(np.int64)
    totals = np.bincount(place, counts)
    filled, divisor = totals > 0, np.where(totals > 0, totals, 1.0)
    means = np.bincount(place, counts * values) / divisor
    spread = np.sqrt(np.bincount(place, counts * (values - means[place]) ** 2) / divisor)
    pairs = np.concatenate([(means - spread)[filled], (means + spread)[filled]])
    return pairs, np.tile(totals[filled] / 2, 2)


def chance_of_no_gain(y: Floats, counts: Floats) -> float:
    """Return P(sum y G <= 0), where each G is a sum of `counts` unit exponentials.

    This inverts the Laplace transform, prod (1 + s y)^-counts / s, along the vertical line through
    its saddlepoint. The integrand is smooth there, so the trapezoid rule is good to about 1e-9.
    """
    if y.min() >= 0:
        return 0.0 if y.max() > 0 else 1.0
    if counts.sum() <= _FEW and (counts == np.rint(counts)).all():
        return _by_recurrence(np.repeat(y, counts.astype(np.int64)).tolist())
    if counts @ y < 0:  # The smaller tail is the one that converges quickly.
        return 1 - chance_of_no_gain(-y, counts)
    y = y / -y.min()
    s = _saddlepoint(y, counts)
    height = math.exp(-float(counts @ np.log1p(s * y)))
    if not height:
        return 0.0
    slopes, counts = np.append(y / (1 + s * y), 1 / s), np.append(counts, 1.0)
    scale = math.sqrt(counts @ slopes**2)
    total, done = 0.5, 0
    for doubling in range(_DOUBLINGS):
        start, done = done, done + (_FIRST_NODES << doubling)
        angles = np.outer(np.arange(start + 1.0, done + 1), slopes * (_STEP / scale))
        moduli = np.exp(-0.5 * (np.log1p(angles * angles) @ counts))
        total += float(moduli @ np.cos(np.arctan(angles) @ counts))
        if moduli[-1] * done < 1e-10:
            break
    return min(1.0, height * total * _STEP / (math.pi * s * scale))


def _by_recurrence(y: list[float]) -> float:
    """Return the chance that the negative values' exponentials outlast the positive ones'."""
    ahead = [value for value in y if value > 0]
    chances = [1.0] + [0.0] * len(ahead)
    for behind in (-value for value in y if value < 0):
        for k, value in enumerate(ahead, 1):
            chances[k] = (value * chances[k] + behind * chances[k - 1]) / (value + behind)
    return chances[-1]


def _saddlepoint(y: Floats, counts: Floats) -> float:
    """Return roughly where the transform is least. The smallest y is -1, so that is under 1."""
    mean, variance = float(counts @ y), float(counts @ y**2)
    low, high = 0.0, 1.0
    s = min(0.5, (mean + math.sqrt(mean**2 + 4 * variance)) / (2 * variance))
    for _ in range(50):
        slopes = y / (1 + s * y)
        falling, curvature = float(counts @ slopes) + 1 / s, float(counts @ slopes**2) + 1 / s**2
        if falling**2 < 0.01 * curvature:
            break
        low, high = (s, high) if falling > 0 else (low, s)
        newton = s + falling / curvature
        s = newton if low < newton < high else (low + high) / 2
    return s
