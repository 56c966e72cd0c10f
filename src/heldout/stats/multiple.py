"""Allowing for the number of tests."""

from collections.abc import Sequence

import numpy as np


def holm(p_values: Sequence[float]) -> list[float]:
    """Return Holm's adjusted p-values, which hold the family's error under any dependence."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.minimum(1, np.maximum.accumulate(scaled))
    return list(adjusted.tolist())


def tarone(least: Sequence[float], alpha: float) -> int:
    """Return how many tests to correct for, given the least p-value that each could have had.

    That is the smallest k for which at most k of them could reach alpha / k (Tarone, 1990).
    """
    ascending = sorted(least)
    return next((k for k, p in enumerate(ascending) if p >= alpha / max(k, 1)), len(ascending))
