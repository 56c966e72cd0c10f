"""A hold-out that lasts: the level of each look, and the free screen before it.

Look j answers one bit at alpha / 2^j. Each true claim doubles the histories that an author can
reach, so no slower schedule holds the chance of any false pass to alpha.
"""

import math
from dataclasses import replace

import numpy as np

from heldout.core.findings import Refusal
from heldout.core.policy import Policy
from heldout.engine.assessment import Assessment
from heldout.engine.decision import Decision
from heldout.stats.base import root
from heldout.stats.power import is_exact, power_curve, rough_gap

_SMALLEST_LEVEL = 1e-12
SCREEN_TENTHS = 9  # A look is taken when it would pass so many times in ten.
# A year in which a change is tried each week, and kept if the optimize side rises.
_YEARLY_GAIN = 0.24
_FLIPPED_PER_GAIN = 5.0  # Kept changes flip five cases for each one that they gain.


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


def tenths(optimize: Decision, held_out_cases: int) -> int:
    """Return how many times in ten, rounded down, a look at cases like the open ones would pass.

    That is enumerated for yes/no scores, and otherwise follows from the mean and the variance.
    """
    assessed = forecast_basis(optimize)
    if not assessed.n or not held_out_cases:
        return 0
    sample, gain, threshold = assessed.sample, assessed.gain, assessed.threshold
    width, alpha = sample.width, assessed.alpha
    if sample.binary and not assessed.is_clustered and is_exact(held_out_cases, threshold):
        changed = float(np.mean(sample.gains != 0))
        chance = power_curve(held_out_cases, changed, alpha, threshold / width)(gain / width)
        return min(SCREEN_TENTHS, math.floor(10 * chance))
    spread = (sample.gains - gain) * (1.0 if sample.weights is None else sample.weights)
    if sample.clusters is not None:
        spread = np.bincount(sample.clusters, weights=spread).astype(float)
    size = assessed.n / len(spread)
    sd, units = math.sqrt(float(spread @ spread) / len(spread)) / size, held_out_cases / size
    reach = max(0.0, width + threshold)
    gaps = (rough_gap(units, sd, alpha, k / 10, reach) for k in range(1, SCREEN_TENTHS + 1))
    return sum(gain - threshold > gap for gap in gaps)


def forecast_basis(optimize: Decision) -> Assessment:
    """Return the optimize side's gain as a look would count it, where no pass rests on holes."""
    return optimize.assessed if optimize.policy.trust_holes else optimize.best_case_baseline()


def worth_a_look(optimize: Decision, held_out_cases: int) -> bool:
    """Return whether a look would pass nine times in ten, and no guard, slice or case fails."""
    return optimize.verdict != "fail" and tenths(optimize, held_out_cases) >= SCREEN_TENTHS


def releases_a_year(held_out_cases: int, alpha: float, used: int = 0) -> float:
    """Return about how many looks a year of weekly changes would pass, on yes/no scores."""
    left, releases = _YEARLY_GAIN, 0
    for look in range(used + 1, most_looks(alpha) + 1):
        needed = _gain_for_a_look(held_out_cases, level(alpha, look))
        if needed > left:  # The year's gain varies, so it may reach one more look, or one fewer.
            return max(0.0, releases + left / needed - 0.5)
        left, releases = left - needed, releases + 1
    return releases


def _gain_for_a_look(cases: int, alpha: float) -> float:
    def surplus(gain: float) -> float:
        changed = -math.expm1(-2 * _FLIPPED_PER_GAIN * gain) / 2  # A case may flip back.
        return gain - rough_gap(cases, math.sqrt(changed), alpha, SCREEN_TENTHS / 10, 1.0)

    return root(surplus, 1e-6, 1.0)
