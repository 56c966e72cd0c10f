"""A hold-out that lasts: the level of each look, and the free screen before it.

Look j answers one bit at alpha / 2^j. Each true claim doubles the histories that an author can
reach, so no slower schedule holds the chance of any false pass to alpha.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from heldout.core.findings import Refusal
from heldout.core.policy import Policy
from heldout.engine.decision import Decision
from heldout.stats.base import root

_SMALLEST_LEVEL = 1e-12
_SCREEN_MARGIN = 2.5  # Standard errors, since the optimize side flatters whatever was tuned on it.


def level(alpha: float, look: int, *, closing: bool = False) -> float:
    """A closing look has no look after it, so it takes all that is left."""
    return math.ldexp(alpha, closing - look)


def most_looks(alpha: float) -> int:
    return max(1, math.ceil(math.log2(alpha / _SMALLEST_LEVEL)) - 1)


def policy_of(policy: Policy, look: int, *, closing: bool = False) -> Policy:
    alpha = level(policy.alpha, min(look, most_looks(policy.alpha)), closing=closing)
    return replace(policy, alpha=alpha)


def require_valid(policy: Policy, *, corrected: bool) -> None:
    """Refuse whatever is not known to keep a small level. `corrected`: by trusted labels."""
    if policy.rule.test != "interval":
        raise Refusal.of("not_for_lasting.gate", gate=policy.gate)
    if policy.method == "t":
        raise Refusal.of("not_for_lasting.method")
    if corrected:
        raise Refusal.of("not_for_lasting.trusted")
    for metric in policy.pooled:
        raise Refusal.of("not_for_lasting.bootstrap", metric=metric)


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """What the optimize side says of a look. Gains are in the metric's units.

    Attributes:
        gain: The mean there.
        variance: That of an independent unit.
        units: The held-out ones.
        width: That of the score range.
    """

    gain: float
    variance: float
    units: float
    width: float
    threshold: float
    level: float

    @classmethod
    def of(cls, optimize: Decision, held_out_cases: int) -> "Forecast | None":
        """None if no case there has a score in both arms."""
        assessed = (
            optimize.assessed if optimize.policy.trust_holes else optimize.best_case_baseline()
        )
        if not assessed.n:
            return None
        sample, gain = assessed.sample, float(assessed.sample.gains.mean())
        spread = sample.gains - gain
        if sample.clusters is not None:
            spread = np.bincount(sample.clusters, weights=spread).astype(float)
        size = assessed.n / len(spread)
        return cls(
            gain=gain,
            variance=float(spread @ spread) / len(spread) / size**2,
            units=held_out_cases / size,
            width=sample.width,
            threshold=assessed.threshold,
            level=assessed.alpha,
        )

    def _statistic(self, gain: float) -> float:
        """For a gain that differs from this one by whole wins, which add to the variance too."""
        variance = self.variance + self.gain**2 + self.width * (gain - self.gain) - gain**2
        padded = max(variance, 0.0) + self.width**2 / self.units
        return (gain - self.threshold) * math.sqrt(self.units / max(padded, 1e-300))

    @property
    def statistic(self) -> float:
        return self._statistic(self.gain)

    @property
    def needed(self) -> float:
        return _SCREEN_MARGIN - float(ndtri(self.level))

    @property
    def promising(self) -> bool:
        return self.statistic >= self.needed

    @property
    def chance(self) -> float:
        """Roughly, that of a pass, if the whole gain carries over."""
        return float(ndtr(self.statistic + ndtri(self.level)))

    def gain_needed(self) -> float | None:
        """Return the least gain that would be promising. None if there is none."""
        if self._statistic(self.width) < self.needed:
            return None
        return root(lambda gain: self._statistic(gain) - self.needed, self.gain, self.width)


def worth_a_look(optimize: Decision, held_out_cases: int) -> bool:
    """Return the screen. A candidate that fails a guard, a slice or a must_pass case is not."""
    forecast = Forecast.of(optimize, held_out_cases)
    return forecast is not None and forecast.promising and optimize.verdict != "fail"
