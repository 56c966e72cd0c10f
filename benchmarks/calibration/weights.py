"""Weighted means: groups of unequal size that count equally, and weights with a long tail."""

from dataclasses import replace

import numpy as np

from benchmarks.calibration.rig import Row, flips, passes, rates, sample_of, sign_test_passes
from heldout.core.policy import Policy
from heldout.engine.decision import decide
from heldout.engine.paired import Evidence, Weights

REGRESSION = Policy(gate="regression")


def _weighted(differences, weights):
    return replace(sample_of(differences), weighting=Weights.of("weight", weights))


def _equally(sizes):
    return np.repeat(1 / np.array(sizes), sizes)


def weighted(rng, trials):
    for sizes in ((10, 100), (20, 500), (300, 1000)):
        weights = _equally(sizes)

        def cancelling(sizes=sizes, weights=weights):
            d = np.append(flips(rng, 0.0, 0.1, sizes[0]), flips(rng, 0.12, 0.02, sizes[1]))
            return passes(_weighted(d, weights)), sign_test_passes(d)

        name = f"Groups of {sizes[0]} and {sizes[1]:,}: one loses the 10 points that one gains"
        yield Row(name, "false pass", *rates(trials, cancelling), "cases pooled", trials)

    def long_tail():
        weights = rng.lognormal(0, 1.5, 200)
        heavy = weights > np.quantile(weights, 0.95)
        loss = 0.1 * weights[~heavy].sum() / weights[heavy].sum()
        d = np.where(heavy, flips(rng, 0, min(1, loss), 200), flips(rng, 0.1, 0, 200))
        return passes(_weighted(d, weights)), sign_test_passes(d)

    name = "Long-tailed weights: the heaviest 5% lose what the rest gain, n = 200"
    yield Row(name, "false pass", *rates(trials, long_tail), "weights ignored", trials)
    weights = _equally((30, 300))

    def gain():
        return [passes(_weighted(flips(rng, 0.2, 0.05, 330), weights))]

    yield Row(
        "Groups of 30 and 300, both 15 points up", "power", *rates(trials, gain), trials=trials
    )

    def equal():
        d = rng.normal(0, 0.1, 330).clip(-1, 1)
        verdict = decide(Evidence(primary=_weighted(d, weights)), REGRESSION).verdict
        return verdict == "fail", d @ weights < 0

    name = "`regression` on equal systems, graded scores, groups of 30 and 300"
    yield Row(name, "false alarm", *rates(trials, equal), "any drop", trials)
