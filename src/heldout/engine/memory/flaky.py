"""Which losses the baseline's own repeats explain."""

import numpy as np

from heldout.engine.measure import Measured
from heldout.model.baselines import Noise
from heldout.model.policy import Policy
from heldout.stats.base import Bools, Floats, Ints
from heldout.stats.flakiness import Flakiness


def of(measured: Measured, policy: Policy) -> tuple[Bools | None, Noise | None]:
    """A crash counts as the worst score. It may be an outage, so it excuses only on trust."""
    measure, units = measured.scoring.primary, measured.units
    if measure.pooling:
        return None, None
    counted, sign = units.arms[0], measure.metric.sign
    failed = units.pairing.arms[0].failed[counted.rows]
    scores = sign * np.where(failed, measure.metric.worst, measure.scores[0][counted.rows])
    known = ~np.isnan(scores)
    sound = known & (policy.trust_holes | ~failed)
    candidate = sign * measured.evidence.primary.candidate
    found = Flakiness.of(scores[known], counted.unit[known], len(units))
    return explained(scores[sound], counted.unit[sound], candidate), noise(found, policy.alpha)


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
