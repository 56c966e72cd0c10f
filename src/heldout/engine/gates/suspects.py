"""Which of the cases that got worse really broke. Only fresh reruns count."""

from collections.abc import Sequence

import numpy as np

from heldout.engine.evidence.sample import Sample
from heldout.stats import reruns as exact
from heldout.stats.base import Bools, Ints


def settled(
    suspects: Sample, reruns: Sequence[Sample], alpha: float, stored: Ints | None = None
) -> Bools:
    """A rerun passes if it is nearer to the baseline's first score than to the candidate's.

    No hole clears a suspect. A baseline that cannot be rerun has so many `stored` repeats of each
    suspect. It is taken to pass always or, on a yes/no score, as often as it did in those. Fewer
    repeats than reruns cannot show that it was steadier than a candidate that passes over a fifth.
    """
    metric, count = suspects.metric, len(reruns)
    bar = metric.sign * (suspects.baseline + suspects.candidate) / 2
    before = np.sum([~(metric.sign * r.with_hope().baseline < bar) for r in reruns], axis=0)
    after = np.sum([metric.sign * r.candidate > bar for r in reruns], axis=0)
    if stored is not None and metric.rate:
        before = np.ceil(count * np.abs(suspects.with_hope().baseline - metric.worst) - 1e-9)
    passes = list(zip(before.astype(int).tolist(), after.tolist(), strict=True))
    named = np.array(exact.broken(passes, count, alpha), dtype=bool)
    return named if stored is None else named & ((5 * after <= count) | (stored >= count))
