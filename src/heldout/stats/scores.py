"""Graded differences: the paired t, and a bounded variant that allows for a rare collapse."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtr, stdtrit

from heldout.stats.base import Floats


def mean(values: Floats) -> float:
    """The mean, whatever the order of the values."""
    return float(np.sort(values).sum() / len(values))


def tally(differences: Floats) -> tuple[int, int]:
    """The wins and the losses."""
    return int(np.count_nonzero(differences > 0)), int(np.count_nonzero(differences < 0))


def varies(values: Floats) -> bool:
    """Whether the values differ by more than rounding."""
    if len(values) < 2:
        return False
    low, high = float(values.min()), float(values.max())
    return high - low > 1e-9 * max(-low, high)


def moments(values: Floats) -> tuple[float, float, float]:
    """The mean, and the sums of squared and of cubed deviations from it."""
    ordered = np.sort(values)
    centre = float(ordered.sum() / len(values))
    ordered -= centre
    squares = ordered * ordered
    return centre, float(squares.sum()), float((squares * ordered).sum())


def skewness(values: Floats) -> float:
    _, squares, cubes = moments(values)
    return math.sqrt(len(values)) * cubes / squares**1.5 if squares**1.5 > 0 else 0.0


@dataclass(frozen=True)
class StudentT:
    """A mean with its standard error. `skew` bends the quantile; `floor` is the least possible."""

    centre: float
    se: float
    df: float
    skew: float = 0.0
    floor: float = -math.inf

    @classmethod
    def of(cls, differences: Floats) -> Self:
        """The ordinary paired t. The differences must vary."""
        n = len(differences)
        centre, squares, _ = moments(differences)
        return cls(centre, math.sqrt(squares / (n * (n - 1))), n - 1)

    @classmethod
    def bounded(cls, differences: Floats, width: float) -> Self:
        """A paired t with one worst possible case added, corrected for skew to the left.

        The construction is ours: its level is measured (`make calibrate`), not proved.
        """
        n = len(differences)
        centre, squares, cubes = moments(np.append(differences / width, -1.0))
        skew = max(0.0, -cubes / (3 * squares**1.5)) if squares > 0 else 0.0
        return cls(width * centre, width * math.sqrt(squares / ((n + 1) * n)), n, skew, -width)

    def negated(self) -> "StudentT":
        """The same on the negated differences. Only for one with no skew and no floor."""
        return StudentT(-self.centre, self.se, self.df)

    def p(self, threshold: float) -> float:
        if threshold < self.floor:
            return 0.0
        if self.se == 0:
            return 0.0 if self.centre > threshold else 1.0
        z = (self.centre - threshold) / self.se
        if self.skew > 1e-9:
            z = self.skew + (math.cbrt(1 + 3 * self.skew * z) - 1) / self.skew
        return float(stdtr(self.df, -z))

    def lower(self, alpha: float) -> float:
        t = -float(stdtrit(self.df, alpha)) - self.skew
        u = self.skew * t
        return max(self.floor, self.centre - self.se * t * (1 + u + u * u / 3))
