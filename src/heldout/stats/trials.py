"""Repeats of one case, reduced to one score."""

import math

import numpy as np

from heldout.stats.base import Floats, Ints


def draws(aggregate: str) -> int | None:
    """The K of pass@K or pass^K."""
    return int(aggregate[5:]) if aggregate.startswith("pass") else None


def totals(scores: Floats, cases: Ints, count: int) -> Floats:
    """Each case's sum, added in order of size so that the order of rows cannot change it."""
    if (scores != np.rint(scores)).any():
        order = np.argsort(scores)
        scores, cases = scores[order], cases[order]
    return np.bincount(cases, weights=scores, minlength=count).astype(np.float64)


def reduce(aggregate: str, passes: Ints, runs: Ints) -> Floats:
    """One score per case from its passes and runs, by all, any, majority, pass@K or pass^K."""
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
