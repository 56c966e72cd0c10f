"""Summaries of differences, and the paired t."""

import math
from typing import Self

import numpy as np
from msgspec import Struct
from scipy.special import stdtr, stdtrit

from heldout.stats.base import Floats, Ints


def mean(values: Floats) -> float:
    """Return the mean, whatever the order of the values, or NaN if there are none."""
    return float(np.sort(values).sum() / len(values)) if len(values) else math.nan


def tally(differences: Floats) -> tuple[int, int]:
    """Return the wins and the losses."""
    return int(np.count_nonzero(differences > 0)), int(np.count_nonzero(differences < 0))


def varies(values: Floats) -> bool:
    """Return whether the values differ by more than rounding."""
    if len(values) < 2:
        return False
    low, high = float(values.min()), float(values.max())
    return high - low > 1e-9 * max(-low, high)


class StudentT(Struct, frozen=True):
    """A mean with its standard error."""

    centre: float
    se: float
    df: float

    @classmethod
    def of(cls, differences: Floats) -> Self:
        """Return the ordinary paired t. The differences must vary."""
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


def draws(aggregate: str) -> int | None:
    """Return the K of pass@K or pass^K."""
    return int(aggregate[5:]) if aggregate.startswith("pass") else None


def totals(scores: Floats, cases: Ints, count: int) -> Floats:
    """Return each case's sum, added in order of size so that the order of rows cannot change it."""
    if (scores != np.rint(scores)).any():
        order = np.argsort(scores)
        scores, cases = scores[order], cases[order]
    return np.bincount(cases, weights=scores, minlength=count).astype(np.float64)


def reduce(aggregate: str, passes: Ints, runs: Ints) -> Floats:
    """Return each case's score from its passes and runs: all, any, majority, pass@K or pass^K."""
    k = draws(aggregate)
    if k is None:
        met = {"all": passes == runs, "any": passes > 0, "majority": 2 * passes > runs}
        return np.asarray(met[aggregate], dtype=np.float64)
    base = int(runs.max(initial=0)) + 1
    pairs, inverse = np.unique(passes * base + runs, return_inverse=True)
    scores = []
    for pair in pairs.tolist():
        passed, total = divmod(pair, base)
        ways = math.comb(total, k)
        good = ways - math.comb(total - passed, k) if "@" in aggregate else math.comb(passed, k)
        scores.append(good / ways)
    return np.array(scores, dtype=np.float64)[inverse]
