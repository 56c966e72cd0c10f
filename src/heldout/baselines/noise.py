"""Telling flaky cases from broken ones, by the repeats that a save holds."""

from dataclasses import replace

import numpy as np

from heldout.core.policy import Policy
from heldout.core.report import Noise
from heldout.engine.paired import Evidence
from heldout.engine.pairing import Measured
from heldout.engine.units import Units
from heldout.metrics.base import Scores
from heldout.stats.base import Bools, Floats, Ints
from heldout.stats.flakiness import Flakiness


def trial_scores(units: Units, scores: Scores, *, with_crashes: bool) -> tuple[Floats, Ints]:
    """Return the first run's score on each trial, where more is better, and each trial's input.

    A crash has the worst score, or is left out.
    """
    counted, metric = units.arms[0], scores.metric
    failed = units.aligned.arms[0].failed[counted.rows]
    values = np.where(failed, metric.worst if with_crashes else np.nan, scores.values[counted.rows])
    known = ~np.isnan(values)
    return metric.sign * values[known], counted.unit[known]


def measure_flakiness(units: Units, scores: Scores) -> Flakiness:
    return Flakiness.of(*trial_scores(units, scores, with_crashes=True), len(units))


def within_repeats(repeats: Floats, unit: Ints, candidate: Floats) -> Bools:
    """Return the inputs whose repeats disagree, and the candidate is no worse than their worst."""
    worst, best = np.full(len(candidate), np.inf), np.full(len(candidate), -np.inf)
    np.minimum.at(worst, unit, repeats)
    np.maximum.at(best, unit, repeats)
    return (worst < best) & (candidate >= worst)


def with_flaky(measured: Measured, policy: Policy) -> Evidence:
    """Return the evidence with the inputs marked whose losses the baseline's repeats explain.

    A crash of the baseline may be an outage, so it explains a loss only under --trust-holes.
    """
    main, evidence = measured.runs[0].main, measured.evidence
    repeats = trial_scores(measured.units, main, with_crashes=policy.trust_holes)
    flaky = within_repeats(*repeats, main.metric.sign * evidence.primary.candidate)
    return replace(evidence, flaky=flaky)


def summarise(units: Units, scores: Scores, alpha: float) -> Noise | None:
    """Return how much two runs of the system differ, or None if no case was repeated."""
    flakiness = measure_flakiness(units, scores)
    if not (cases := int(flakiness.repeated.sum())):
        return None
    return Noise(
        cases=cases,
        flaky=int((flakiness.chance > 0).sum()),
        differ=float(flakiness.chance.sum() / cases),
        floor=flakiness.floor(alpha if alpha < 0.5 else 0.05),
        worse=flakiness.worse,
    )
