"""Paired yes/no outcomes: the exact sign test and the melded interval that agrees with it.

Source: Fay and Lumbard (2021), as in mcnemarExactDP of the R package exact2x2. At thresholds up
to zero this is Gaffke's test in closed form, and above zero it is slightly more cautious.
"""

import math
from functools import cache, lru_cache, partial

import numpy as np
from msgspec import Struct
from scipy.special import betainc, betaincinv

from heldout.stats.base import Floats, invert

_TAIL = 1e-12
_EXACT_UP_TO = 2000


@lru_cache(maxsize=1 << 16)
def sign_test(wins: int, losses: int) -> float:
    """Return the chance of at least `wins` heads in `wins + losses` fair tosses."""
    if wins == 0:
        return 1.0
    tosses = wins + losses
    if tosses > _EXACT_UP_TO:
        return float(betainc(wins, losses + 1, 0.5))
    ways = total = 1
    for tails in range(losses):
        ways = ways * (tosses - tails) // (tails + 1)
        total += ways
    return total / (1 << tosses)


def two_sided_sign_test(wins: int, losses: int) -> float:
    return min(1.0, 2 * sign_test(max(wins, losses), min(wins, losses)))


def clopper_pearson(passes: int, n: int, alpha: float) -> tuple[float, float]:
    """Return exact bounds on a share, each at level 1 - alpha."""
    lower = float(betaincinv(passes, n - passes + 1, alpha)) if passes else 0.0
    upper = float(betaincinv(passes + 1, n - passes, 1 - alpha)) if passes < n else 1.0
    return lower, upper


class Melded(Struct, frozen=True):
    """Inference on (wins - losses) / n, times `scale`."""

    wins: int
    losses: int
    n: int
    scale: float = 1.0

    def p(self, threshold: float) -> float:
        return _p(self.wins, self.losses, self.n, threshold / self.scale)

    def lower(self, alpha: float) -> float:
        return self.scale * _lower(self.wins, self.losses, self.n, alpha)


@cache
def _nodes() -> tuple[Floats, Floats]:
    """Return Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(64)
    return (nodes + 1) / 2, weights / 2


@lru_cache(maxsize=1 << 16)
def _p(wins: int, losses: int, n: int, x: float) -> float:
    """Return P(Q (2B - 1) <= x), for the share Q of discordant pairs and the wins' part B."""
    if x == 0:
        return sign_test(wins, losses)
    if x >= 1 or (x > 0 and wins == 0):
        return 1.0
    if x < -1:
        return 0.0
    changed = wins + losses
    a, b = (changed + 1, n - changed) if x < 0 else (changed, n - changed + 1)
    if b == 0:  # Q is the constant 1.
        return float(betainc(wins, losses + 1, (1 + x) / 2)) if wins else 1.0
    if wins == 0:  # B is the constant 0.
        return float(betainc(b, a, 1 + x))
    below = float(betainc(a, b, x)) if x > 0 else 0.0
    start, stop = _span(a, b)
    if (start := max(abs(x), start)) >= stop:
        return below
    twice_q, density, total, mass = _grid(a, b, start, stop)
    inner = betainc(float(wins), losses + 1.0, 0.5 + x / twice_q)
    return min(1.0, below + mass * float(density @ inner / total))


@lru_cache(maxsize=1 << 10)
def _span(a: int, b: int) -> tuple[float, float]:
    """Return where Beta(a, b) has all of its mass but the tails."""
    return float(betaincinv(a, b, _TAIL)), 1 - float(betaincinv(b, a, _TAIL))


@lru_cache(maxsize=1 << 10)
def _grid(a: int, b: int, start: float, stop: float) -> tuple[Floats, Floats, float, float]:
    """Return doubled nodes, weights, their sum and their mass, to integrate over Beta(a, b)."""
    nodes, weights = _nodes()
    q = start + (stop - start) * nodes
    log_density = (a - 1) * np.log(q) + (b - 1) * np.log1p(-q)
    density = weights * np.exp(log_density - log_density.max())
    return 2 * q, density, density.sum(), float(betainc(b, a, 1 - start))


@lru_cache(maxsize=1 << 16)
def _lower(wins: int, losses: int, n: int, alpha: float) -> float:
    if losses == n:
        return -1.0
    # The side of zero comes from the exact test, so that the two can never disagree.
    positive = sign_test(wins, losses) < alpha
    delta = (wins - losses) / n
    reach = 10 * (math.sqrt(wins + losses + 1) + 4) / n
    low, high = (0.0, 1.0) if positive else (-1.0, 0.0)
    low, high = max(low, delta - reach), min(high, delta + reach)
    se = math.sqrt(wins + losses + 1 - n * delta**2) / n
    return invert(partial(_p, wins, losses, n), alpha, delta - 1 / n, se, low, high)
