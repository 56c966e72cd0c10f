"""A judge's labels checked against trusted ones: agreement, and the PPI++ corrected difference."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from heldout.stats.base import Bools, Floats, root
from heldout.stats.binary import clopper_pearson
from heldout.stats.paired import Inference, infer
from heldout.stats.scores import StudentT

FEWEST_TO_COMBINE = 100


def agreement(
    trusted: Bools, judge: Bools, alpha: float
) -> tuple[float, float, float, float | None]:
    """The share of equal labels, its Clopper-Pearson bounds, and Cohen's kappa if defined."""
    n, same = len(trusted), int((trusted == judge).sum())
    lower, upper = clopper_pearson(same, n, alpha)
    a, b = float(trusted.mean()), float(judge.mean())
    chance = a * b + (1 - a) * (1 - b)
    return same / n, lower, upper, (same / n - chance) / (1 - chance) if chance < 1 else None


def weight(trusted: Floats, judged: Floats, rest: Floats) -> float:
    """PPI++'s lambda: how far to lean on the judge's differences."""
    variance = float(np.concatenate([judged, rest]).var(ddof=1)) if len(rest) else 0.0
    if variance == 0:
        return 0.0
    covariance = float(((trusted - trusted.mean()) * (judged - judged.mean())).mean())
    return min(1.0, max(0.0, covariance / ((1 + len(trusted) / len(rest)) * variance)))


def estimate(trusted: Floats, judged: Floats, rest: Floats, lean: float) -> float:
    """The corrected mean. `trusted` and `judged` are of the same cases, `rest` of the others."""
    return float((trusted - lean * judged).mean()) + (lean * float(rest.mean()) if lean else 0.0)


@dataclass(frozen=True)
class _Corrected:
    centre: float
    residual_mean: float
    residual: StudentT
    rest_se: float

    def lower(self, alpha: float) -> float:
        reach = self.residual_mean - self.residual.lower(alpha)
        return max(-1.0, self.centre - math.hypot(reach, float(ndtri(alpha)) * self.rest_se))

    def p(self, threshold: float) -> float:
        if self.lower(0.5) <= threshold:
            se = math.hypot(self.residual.se, self.rest_se) or 1.0
            return max(0.5, float(ndtr((threshold - self.centre) / se)))
        return math.exp(root(lambda x: self.lower(math.exp(x)) - threshold, -36.0, math.log(0.5)))


def correct(trusted: Floats, judged: Floats, rest: Floats) -> tuple[float, Inference]:
    """Lambda, and inference on the trusted difference, from differences that lie in [-1, 1]."""
    if len(trusted) < FEWEST_TO_COMBINE or not len(rest):
        binary = bool(np.isin(trusted, (-1, 0, 1)).all())
        alone = infer(trusted, width=1.0, binary=binary, method="cautious")
        return 0.0, Inference(f"{alone.method} on the trusted cases", alone.gain, alone.loss)
    lean = weight(trusted, judged, rest)
    residuals = trusted - lean * judged
    centre = estimate(trusted, judged, rest, lean)
    rest_se = lean * math.sqrt(rest.var() / len(rest))
    gain, loss = (
        _Corrected(
            sign * centre,
            sign * float(residuals.mean()),
            StudentT.bounded(sign * residuals, 1 + lean),
            rest_se,
        )
        for sign in (1, -1)
    )
    return lean, Inference("PPI++ (bounded)", gain, loss)
