"""Cases that depend on each other: their totals, and the jackknife (CR3, Bell-McCaffrey df)."""

import math

import numpy as np

from heldout.stats.base import Floats, Ints
from heldout.stats.scores import StudentT

MIN_CLUSTERS = 5


def totals(differences: Floats, clusters: Ints) -> tuple[Floats, Floats]:
    """Return the size and the sum of each cluster that has a case."""
    sizes = np.bincount(clusters)
    sums = np.bincount(clusters, weights=differences)
    return sizes[sizes > 0].astype(np.float64), sums[sizes > 0].astype(np.float64)


def weighted_size(sizes: Floats) -> float:
    """Return the size of the cluster that the average case is in."""
    return float((sizes**2).sum() / sizes.sum()) if len(sizes) else 1.0


def degrees_of_freedom(sizes: Floats) -> float:
    share = sizes / sizes.sum()
    c = share**2 / (1 - share)
    return float(1 / ((share**2).sum() + c.sum() ** 2 - (c**2).sum()))


def jackknife(sizes: Floats, sums: Floats) -> StudentT:
    """Return inference on the mean over new clusters. It needs at least two."""
    n = sizes.sum()
    centre = float(sums.sum() / n)
    se = math.sqrt((((sums - sizes * centre) / (n - sizes)) ** 2).sum())
    return StudentT(centre, se, degrees_of_freedom(sizes))
