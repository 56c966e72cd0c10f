"""How many cases a question needs, and how small a gain so many cases can show.

For yes/no scores, `discordant` is the share of cases on which the arms differ.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import betainc, gammaln, ndtri, xlog1py, xlogy

from heldout.stats.base import Floats, Ints, root
from heldout.stats.binary import Melded
from heldout.stats.gaffke import chance_of_no_gain

# Up to these sizes power is enumerated: for the sign test, and for any other threshold.
_EXACT_SIGN = 200_000
_EXACT_MARGIN = 5_000


def fewest_to_pass(alpha: float) -> int:
    """Return the fewest wins, with no loss, that the sign test passes."""
    return math.floor(-math.log2(alpha)) + 1


def _passes(gap: float, sd: float, reach: float, n: float, alpha: float, power: float) -> float:
    """Return a positive number if n units, `gap` over the threshold, pass with this chance.

    The test is run on an ideal sample whose mean is as unlucky as that chance allows. `reach` is
    how far under the threshold the unseen worst unit lies. The t tests have none.
    """
    seen = gap - float(ndtri(power)) * sd / math.sqrt(n)
    if not reach:
        return seen * math.sqrt(n) + float(ndtri(alpha)) * sd
    p = chance_of_no_gain(np.array([seen - sd, seen + sd, -reach]), np.array([n / 2, n / 2, 1.0]))
    return float(ndtri(alpha) - ndtri(min(max(p, 1e-300), 1 - 1e-12)))


def rough_cases(gap: float, sd: float, alpha: float, power: float = 0.8, reach: float = 0.0) -> int:
    """Return about how many independent units show a mean that is `gap` above its threshold."""
    found = root(lambda x: _passes(gap, sd, reach, math.exp(x), alpha, power), math.log(2), 35.0)
    return math.ceil(math.exp(found) - 1e-6)


def rough_gap(n: float, sd: float, alpha: float, power: float = 0.8, reach: float = 0.0) -> float:
    """Return about how far above its threshold a mean must be for n units to show it."""
    unit = (sd + reach) / math.sqrt(n) or 1.0
    return unit * root(lambda x: _passes(x * unit, sd, reach, max(n, 2), alpha, power), 0, 1e3)


def is_exact(n: float, threshold: float) -> bool:
    return n <= (_EXACT_MARGIN if threshold else _EXACT_SIGN)


def binomial(n: int, rate: float) -> tuple[Ints, Floats]:
    """Return the counts that a binomial can realistically give, and their probabilities."""
    reach = 7 * math.sqrt(n * rate * (1 - rate)) + 10
    counts = np.arange(max(0, int(n * rate - reach)), min(n, int(n * rate + reach)) + 1)
    ways = gammaln(n + 1) - gammaln(counts + 1) - gammaln(n - counts + 1)
    chances = np.exp(ways + xlogy(counts, rate) + xlog1py(n - counts, -rate))
    return counts[chances > 1e-13], chances[chances > 1e-13]


def _at_least(wins: Ints, tosses: Ints, rate: float) -> Floats:
    tail = betainc(np.maximum(wins, 1), np.maximum(tosses - wins + 1, 1), rate)
    return np.where(wins <= 0, 1.0, np.where(wins > tosses, 0.0, tail))


def _critical(changed: Ints, n: int, alpha: float, threshold: float) -> Ints:
    """Return, for each number of discordant pairs, the fewest wins among them that pass."""
    guess = (changed + n * threshold - ndtri(alpha) * np.sqrt(changed)) / 2
    wins = np.clip(guess.astype(np.int64), 0, changed + 1)
    if threshold == 0:
        while (short := _at_least(wins, changed, 0.5) >= alpha).any():
            wins += short
        while (ample := _at_least(wins - 1, changed, 0.5) < alpha).any():
            wins -= ample
        return np.asarray(wins)
    for index, (m, w) in enumerate(zip(changed.tolist(), wins.tolist(), strict=True)):
        while w <= m and Melded(w, m - w, n).p(threshold) >= alpha:
            w += 1
        while w > 0 and Melded(w - 1, m - w + 1, n).p(threshold) < alpha:
            w -= 1
        wins[index] = w
    return np.asarray(wins)


def power_curve(
    n: int, discordant: float, alpha: float, threshold: float = 0.0
) -> Callable[[float], float]:
    """Return the exact chance that n yes/no cases pass, as a function of the true gain."""
    changed, chances = binomial(n, discordant)
    critical = _critical(changed, n, alpha, threshold)

    def power(gain: float) -> float:
        share = min(1.0, (1 + gain / discordant) / 2) if discordant else 0.5
        return float(chances @ _at_least(critical, changed, share))

    return power


def cases_needed(
    gain: float, discordant: float, alpha: float, power: float = 0.8, threshold: float = 0.0
) -> int:
    """Return the fewest yes/no cases that pass with this chance."""
    sd = math.sqrt(discordant - gain**2)
    rough = rough_cases(gain - threshold, sd, alpha, power, 1 + threshold)
    if not is_exact(rough, threshold):
        return rough

    def enough(n: int) -> bool:
        return power_curve(n, discordant, alpha, threshold)(gain) >= power

    low, high = 0, rough
    while not enough(high):
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    # Power is saw-toothed in n, so a slightly smaller suite may do as well.
    return next((n for n in range(max(1, high - 8), high) if enough(n)), high)


def detectable_gain(
    n: int, discordant: float, alpha: float, power: float = 0.8, threshold: float = 0.0
) -> float | None:
    """Return the smallest true gain that n yes/no cases pass with this chance, if any."""
    if n < 1:
        return None
    if not is_exact(n, threshold):
        gain = threshold + rough_gap(n, math.sqrt(discordant), alpha, power, 1 + threshold)
        return gain if gain <= discordant else None
    curve = power_curve(n, discordant, alpha, threshold)
    if curve(discordant) < power:
        return None
    return root(lambda gain: curve(gain) - power, -discordant, discordant)
