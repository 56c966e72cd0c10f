"""How much runs of one system differ, and where a series of them began to fall."""

from collections.abc import Sequence
from math import comb
from statistics import NormalDist
from typing import Self

import numpy as np
from msgspec import Struct

from heldout.stats.base import Bools, Floats, Ints
from heldout.stats.multiple import holm


class Flakiness(Struct, frozen=True):
    """Each case's repeats, taken as independent. A case with fewer than two has zeros.

    Attributes:
        chance: That two runs disagree: 2c(r - c) / (r(r - 1)) for c passes in r runs.
        variance: Of the difference of two runs. For yes/no scores it is `chance`.
    """

    repeated: Bools
    chance: Floats
    variance: Floats

    @classmethod
    def of(cls, scores: Floats, case: Ints, cases: int) -> Self:
        runs = np.bincount(case, minlength=cases)
        pairs = np.maximum(runs * (runs - 1), 1)
        values, level = np.unique(scores, return_inverse=True)
        kinds, alike = np.unique(case * len(values) + level, return_counts=True)
        agreeing = np.bincount(kinds // max(len(values), 1), alike * (alike - 1), cases)
        mean = np.bincount(case, scores, cases) / np.maximum(runs, 1)
        squares = np.bincount(case, (scores - mean[case]) ** 2, cases)
        return cls(runs > 1, (runs > 1) * (1 - agreeing / pairs), 2 * squares * runs / pairs)

    def floor(self, alpha: float) -> float:
        """Return the difference of two single runs' means that noise exceeds with chance alpha."""
        spread = np.sqrt(self.variance.sum()) / self.repeated.sum()
        return float(-NormalDist().inv_cdf(alpha) * spread)

    @property
    def worse(self) -> float:
        """How many cases get worse from one run to the next."""
        return float(self.chance.sum() / 2)


def drift_level(alpha: float, step: int) -> float:
    """Return the level of the `step`-th comparison with an anchor. Together they sum to alpha."""
    return alpha / (step * (step + 1))


def onset(series: Floats) -> int:
    """Return the first lower point in the best fit of: level, a step or a slope down, level."""
    size, centred = len(series), series - series.mean()
    best = (-np.inf, size - 1)
    for first in range(1, size):
        # For each length of slope, x runs 1/length, 2/length, ... 1 from `first`, then stays at 1.
        tail, length = centred[first:], np.arange(1.0, size - first + 1)
        after = size - first - length
        cross = np.cumsum(tail * length) / length + tail.sum() - np.cumsum(tail)
        total = (length + 1) / 2 + after
        squares = np.cumsum(length**2) / length**2 + after
        best = max(best, (float((-cross / np.sqrt(squares - total**2 / size)).max()), first))
    return best[1]


_USUAL = 10


def reruns_needed(suspects: int, alpha: float) -> int:
    """Return ten, or as many more as it takes for an always-to-never break to be named."""
    reruns = _USUAL
    while comb(2 * reruns, reruns) * alpha < suspects:
        reruns += 1
    return reruns


def fisher(baseline: int, candidate: int, reruns: int) -> float:
    """Return the chance that the baseline has so many of the passes, if the arms are alike."""
    passes = baseline + candidate
    most = min(reruns, passes)
    ways = sum(comb(reruns, i) * comb(reruns, passes - i) for i in range(baseline, most + 1))
    return ways / comb(2 * reruns, passes)


def broken(passes: Sequence[tuple[int, int]], reruns: int, alpha: float) -> list[bool]:
    """Return which suspects broke, from both arms' passes. The family's error is under alpha."""
    return [p <= alpha for p in holm([fisher(*both, reruns) for both in passes])]
