"""Gaffke's test by its defining recurrence, as a check on the product's integral."""

import numpy as np
from scipy import optimize


def gaffke_p(sums, threshold, worst, sizes=1):
    """The p-value for units with these totals, whose cases are at least `worst`."""
    sizes = np.broadcast_to(sizes, len(sums))
    unseen = (sizes**2).sum() / sizes.sum()
    y = np.append(np.asarray(sums) - threshold * sizes, (worst - threshold) * unseen)
    ahead, behind = y[y > 0].tolist(), (-y[y < 0]).tolist()
    row = [1.0] + [0.0] * len(ahead)
    for b in behind:
        for k, a in enumerate(ahead):
            row[k + 1] = (a * row[k + 1] + b * row[k]) / (a + b)
    return row[-1]


def gaffke_lower(sums, worst, sizes=1, alpha=0.05):
    most = (np.asarray(sums) / sizes).max()
    if most <= worst:
        return worst
    return optimize.brentq(
        lambda x: gaffke_p(sums, x, worst, sizes) - alpha, worst, most, xtol=1e-14
    )


def gaffke_interval(sums, low, high, sizes=1, alpha=0.05):
    return gaffke_lower(sums, low, sizes, alpha), -gaffke_lower(
        -np.asarray(sums), -high, sizes, alpha
    )
