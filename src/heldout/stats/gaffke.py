"""Gaffke's test for the mean of bounded values. Its level is measured, not proved.

The p-value is P(sum y E <= 0) for independent unit exponentials E, where y is each unit's total
less the threshold, with one worst possible unit added. On yes/no cases it is the sign test.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from heldout.stats.base import Floats, root

_EXACT_UP_TO = 3_000


@dataclass(frozen=True)
class Gaffke:
    """Units with these sums over so many cases. No unit, seen or not, has more than `largest`."""

    sums: Floats
    sizes: Floats
    width: float
    largest: float

    def p(self, threshold: float) -> float:
        if threshold < -self.width:
            return 0.0
        worst = (-self.width - threshold) * self.largest
        y = np.sort(np.append(self.sums - threshold * self.sizes, worst)) / self.width
        ahead, behind = y[y > 0], -y[y < 0]
        if not len(ahead) or not len(behind):
            return 0.0 if len(ahead) else 1.0
        if len(ahead) + len(behind) > _EXACT_UP_TO:
            return saddlepoint(y[y != 0])
        return race(ahead, behind)

    def lower(self, alpha: float) -> float:
        most = float((self.sums / self.sizes).max())
        return root(lambda x: math.log(max(self.p(x), 1e-300) / alpha), -self.width, most)


def race(ahead: Floats, behind: Floats) -> float:
    """The chance that exponentials with the means `behind` outlast those with the means `ahead`.

    A[j, k] = (Y[k] A[j - 1, k] + b[j] A[j, k - 1]) / (Y[k] + b[j]), a diagonal at a time.
    """
    count, others = len(ahead), len(behind)
    chance, backwards = np.zeros(count + 1), behind[::-1].copy()
    chance[0] = 1.0
    for diagonal in range(count + others - 1):
        low, high = max(0, diagonal - others + 1), min(count, diagonal + 1)
        shift = others - 1 - diagonal
        y, b = ahead[low:high], backwards[low + shift : high + shift]
        chance[low + 1 : high + 1] = (y * chance[low + 1 : high + 1] + b * chance[low:high]) / (
            y + b
        )
    return float(chance[-1])


def saddlepoint(y: Floats) -> float:
    """The same chance, to within 3% of itself, for many values of both signs."""
    low, high = -1 / float(y.max()), -1 / float(y.min())
    for _ in range(60):  # The slope has a pole at each end, which suits only bisection.
        s = (low + high) / 2
        low, high = (s, high) if (y / (1 + s * y)).sum() > 0 else (low, s)
    r = math.copysign(math.sqrt(max(0.0, 2 * float(np.log1p(s * y).sum()))), s)
    if abs(r) < 1e-4:
        return 0.5
    w = s * math.sqrt(((y / (1 + s * y)) ** 2).sum())
    return float(ndtr(-r - math.log(w / r) / r))
