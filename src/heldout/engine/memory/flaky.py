"""Which losses the baseline's own repeats explain."""

import numpy as np

from heldout.engine.measure import Measured
from heldout.model.baselines import Noise
from heldout.stats.base import Bools, Floats, Ints
from heldout.stats.flakiness import Flakiness


def of(measured: Measured, alpha: float) -> tuple[Bools | None, Noise | None]:
    """A crash is a result of the system, and counts as the worst score. Other holes say nothing."""
    measure, units = measured.scoring.primary, measured.units
    if measure.pooling:
        return None, None
    counted, sign = units.arms[0], measure.metric.sign
    failed = units.pairing.arms[0].failed
    scores = sign * np.where(failed, measure.metric.worst, measure.scores[0])[counted.rows]
    scores, unit = scores[~np.isnan(scores)], counted.unit[~np.isnan(scores)]
    excused = explained(scores, unit, sign * measured.evidence.primary.candidate)
    return excused, noise(Flakiness.of(scores, unit, len(units)), alpha)


def explained(repeats: Floats, unit: Ints, candidate: Floats) -> Bools:
    """The inputs on which the repeats disagree, and the candidate is no worse than their worst."""
    worst, best = np.full(len(candidate), np.inf), np.full(len(candidate), -np.inf)
    np.minimum.at(worst, unit, repeats)
    np.maximum.at(best, unit, repeats)
    return (worst < best) & (candidate >= worst)


def noise(flakiness: Flakiness, alpha: float) -> Noise | None:
    if not (cases := int(flakiness.repeated.sum())):
        return None
    return Noise(
        cases=cases,
        flaky=int((flakiness.chance > 0).sum()),
        differ=float(flakiness.chance.sum() / cases),
        floor=flakiness.floor(alpha if alpha < 0.5 else 0.05),
        worse=flakiness.worse,
    )
