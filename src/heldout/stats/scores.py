"""Summaries of differences, and the paired t."""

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


@dataclass(frozen=True)
class StudentT:
    """A mean with its standard error."""

    centre: float
    se: float
    df: float

    @classmethod
    def of(cls, differences: Floats) -> Self:
        """The ordinary paired t. The differences must vary."""
        n, ordered = len(differences), np.sort(differences)
        return cls(float(ordered.sum() / n), float(ordered.std(ddof=1)) / math.sqrt(n), n - 1)

    def negated(self) -> "StudentT":
        return StudentT(-self.centre, self.se, self.df)

    def p(self, threshold: float) -> float:
        if self.se == 0:
            return 0.0 if self.centre > threshold else 1.0
        return float(stdtr(self.df, (threshold - self.centre) / self.se))

    def lower(self, alpha: float) -> float:
        return self.centre + self.se * float(stdtrit(self.df, alpha))
