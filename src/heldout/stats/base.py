"""The shape that every method shares."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from scipy.special import ndtri

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


class Bound(Protocol):
    """One-sided inference on a mean. `p(x) < alpha` exactly when `lower(alpha) > x`."""

    def p(self, threshold: float) -> float:
        """Return the p-value against "the mean is at most `threshold`"."""

    def lower(self, alpha: float) -> float:
        """Return the lower confidence bound at level 1 - alpha."""


class Weakest(Struct, frozen=True):
    """Claims only what all of its parts claim."""

    parts: tuple[Bound, ...]

    def p(self, threshold: float) -> float:
        return max(part.p(threshold) for part in self.parts)

    def lower(self, alpha: float) -> float:
        return min(part.lower(alpha) for part in self.parts)


class Strongest(Struct, frozen=True):
    """Claims what any of its parts claims."""

    parts: tuple[Bound, ...]

    def p(self, threshold: float) -> float:
        return min(part.p(threshold) for part in self.parts)

    def lower(self, alpha: float) -> float:
        return max(part.lower(alpha) for part in self.parts)


class Known(Struct, frozen=True):
    """A mean that is taken to be at least `floor`, with nothing known beyond that."""

    floor: float

    def p(self, threshold: float) -> float:
        return 0.0 if self.floor > threshold else 1.0

    def lower(self, alpha: float) -> float:
        return self.floor


UNKNOWN = Known(-np.inf)


def root(rising: Callable[[float], float], low: float, high: float) -> float:
    """Return where a rising function crosses zero, by the Illinois method.

    scipy.optimize has this, but takes longer to import than most comparisons take to run.
    """
    at_low, at_high = rising(low), rising(high)
    if at_low >= 0 or at_high <= 0:
        return low if at_low >= 0 else high
    moved = 0
    for _ in range(200):
        x = (low * at_high - high * at_low) / (at_high - at_low)
        value = rising(x)
        if abs(value) < 1e-11 or high - low < 1e-14:
            break
        if value < 0:
            low, at_low, at_high, moved = x, value, at_high / (2 if moved < 0 else 1), -1
        else:
            high, at_high, at_low, moved = x, value, at_low / (2 if moved > 0 else 1), 1
    return x


def invert(
    p: Callable[[float], float], alpha: float, centre: float, se: float, low: float, high: float
) -> float:
    """Return the threshold, between `low` and `high`, at which a p-value rises through alpha.

    On the normal scale p is nearly straight, so from a normal guess secants take about four steps.
    A search of the whole range takes a dozen, and a ranking needs thousands of bounds.
    """
    z = float(ndtri(alpha))
    x, slope, step, before = centre + z * se, 1 / max(se, 1e-300), 0.0, math.inf
    for _ in range(8):
        if not low < x < high:
            break
        off = float(ndtri(p(x))) - z
        slope = (before - off) / step if step else slope
        if not (0 < slope < math.inf and math.isfinite(off)):
            break
        step = off / slope
        x -= step
        if (not off or abs(off * before) < 1e-10) and low < x < high:  # This bounds the error.
            return x
        before = off
    width = high - low
    return low + width * root(lambda u: math.log(max(p(low + width * u), 1e-300) / alpha), 0, 1)
