"""Looking at a growing sample: when, at what levels, and with what hope.

The levels are those of Lan and DeMets' alpha spending, with the spending function alpha t^2.
"""

import hashlib
import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from scipy.special import ndtr, ndtri

from heldout.stats.base import Floats, root

# A run gives up when a pass is less likely than FUTILE, unless a fail, which says more, is LIKELY.
FUTILE, LIKELY = 0.02, 0.5
_POINTS = 801


def shuffled(keys: Iterable[str], seed: int) -> list[str]:
    """Return an order that only the seed decides. Adding a key moves no other past another."""
    return sorted(keys, key=lambda key: hashlib.sha256(f"{seed}:{key}".encode()).digest())


def look_sizes(total: int, fewest: int = 20, most: int | None = None) -> tuple[int, ...]:
    """Return the units seen at each look. `most` keeps only so many looks, evenly chosen."""
    sizes, n = [], max(20, fewest, math.ceil(total / 50))
    while 10 * n <= 9 * total:
        sizes.append(n)
        n += max(10, math.ceil(n / 4))
    sizes.append(total)
    kept = min(most or len(sizes), len(sizes))
    return tuple(sizes[math.ceil(k * len(sizes) / kept) - 1] for k in range(1, kept + 1))


@lru_cache(maxsize=64)
def levels(sizes: tuple[int, ...], alpha: float) -> tuple[float, ...]:
    """Return the one-sided level of each look, such that all of them together spend alpha."""
    if len(sizes) == 1:
        return (alpha,)
    simpson = np.where(np.arange(_POINTS) % 2, 4.0, 2.0)
    simpson[[0, -1]] = 1
    found, before = [], 0.0
    at, mass = np.zeros(1), np.ones(1)  # Where the sum may be, if no look has stopped it.
    for size in sizes:
        t = size / sizes[-1]
        step, spent = math.sqrt(t - before), alpha * (t * t - before * before)
        bar = _bar(at, mass, step, spent, 10 * math.sqrt(t))
        found.append(float(ndtr(-bar / math.sqrt(t))))
        grid, gap = np.linspace(-8 * math.sqrt(t), bar, _POINTS, retstep=True)
        kernel = np.exp(-0.5 * np.minimum(((grid[:, None] - at) / step) ** 2, 400))
        density = np.einsum("ij,j->i", kernel, mass) / (step * math.sqrt(2 * math.pi))
        at, mass, before = grid, density * simpson * gap / 3, t
    return tuple(found)


def _bar(at: Floats, mass: Floats, step: float, spent: float, most: float) -> float:
    def unspent(bar: float) -> float:
        return math.log(spent / max(1e-300, float((mass * ndtr((at - bar) / step)).sum())))

    return root(unspent, 0.0, most)


def chance(
    gap: Floats | float, variance: float, width: float, n: int, total: int, level: float
) -> Floats:
    """Return the chance that the last look passes at this level, if n units are `gap` ahead."""
    needed = -ndtri(level) * math.sqrt((variance + width**2 / total) / total)
    spread = math.sqrt((variance + width**2 / n) * (1 / n - 1 / total))
    return np.asarray(ndtr((gap - needed) / spread))


def expected_units(
    sizes: Sequence[int], alpha: float, gap: float, sd: float, width: float, *, binary: bool
) -> float:
    """Return the mean number of units run at a true gain `gap` above the bar (normal model)."""
    paths = 20_000
    draws = np.random.default_rng(0)
    bars = levels(tuple(sizes), alpha)
    sums, going, total, before = np.zeros(paths), np.ones(paths, dtype=bool), 0.0, 0
    for n, level in zip(sizes, bars, strict=True):
        total += (n - before) * float(going.mean())
        if n < sizes[-1]:
            sums += draws.normal(gap * (n - before), sd * math.sqrt(n - before), paths)
            variance = sd**2 + (gap**2 if binary else width**2 / n)
            going &= np.abs(sums) - width <= -ndtri(level) * math.sqrt(n * variance)
            known = (sd**2, width, n, sizes[-1], bars[-1])
            going &= (chance(sums / n, *known) >= FUTILE) | (chance(-sums / n, *known) >= LIKELY)
        before = n
    return total
