"""A judge's labels checked against trusted ones: agreement, and the PPI++ corrected difference."""

import math

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from scipy.special import ndtri

from heldout.stats.base import Bools, Floats, root
from heldout.stats.binary import clopper_pearson
from heldout.stats.gaffke import Gaffke
from heldout.stats.paired import Inference, infer

FEWEST_TO_COMBINE = 100


def agreement(
    trusted: Bools, judge: Bools, alpha: float
) -> tuple[float, float, float, float | None]:
    """Return the share of equal labels, its exact bounds, and Cohen's kappa if defined."""
    n, same = len(trusted), int((trusted == judge).sum())
    lower, upper = clopper_pearson(same, n, alpha)
    a, b = float(trusted.mean()), float(judge.mean())
    chance = a * b + (1 - a) * (1 - b)
    return same / n, lower, upper, (same / n - chance) / (1 - chance) if chance < 1 else None


def weight(trusted: Floats, judged: Floats, rest: Floats) -> float:
    """Return PPI++'s lambda: how far to lean on the judge's differences."""
    variance = float(np.concatenate([judged, rest]).var(ddof=1)) if len(rest) else 0.0
    if variance == 0:
        return 0.0
    covariance = float(((trusted - trusted.mean()) * (judged - judged.mean())).mean())
    return min(1.0, max(0.0, covariance / ((1 + len(trusted) / len(rest)) * variance)))


def estimate(trusted: Floats, judged: Floats, rest: Floats, lean: float) -> float:
    """Return the corrected mean. `trusted` and `judged` are of the same cases, `rest` not."""
    return float((trusted - lean * judged).mean()) + (lean * float(rest.mean()) if lean else 0.0)


class _Corrected(Struct, frozen=True):
    """Adds, in quadrature, the reach of the residuals' bound and that of the judge's own mean."""

    centre: float
    residual_mean: float
    residual: Gaffke
    rest_se: float
    worst: float

    def _at(self, residual_bound: float, alpha: float) -> float:
        reach = max(0.0, self.residual_mean - residual_bound)
        return self.centre - math.hypot(reach, min(0.0, float(ndtri(alpha))) * self.rest_se)

    def lower(self, alpha: float) -> float:
        return max(self.worst, self._at(self.residual.lower(alpha), alpha))

    def p(self, threshold: float) -> float:
        def level(bound: float) -> float:
            return max(1e-300, self.residual.p(bound))

        # The residuals' bound lies no further from their mean than the threshold from the centre.
        furthest = self.residual_mean - (self.centre - threshold)
        if furthest >= self.residual_mean:
            return level(furthest)
        bound = root(lambda x: self._at(x, level(x)) - threshold, furthest, self.residual_mean)
        return level(bound)


def correct(trusted: Floats, judged: Floats, rest: Floats, width: float) -> tuple[float, Inference]:
    """Return lambda, and inference on the trusted difference, for a range of this width."""
    span = (-width, width)
    if len(trusted) < FEWEST_TO_COMBINE or not len(rest):
        alone = infer(trusted, span, binary=bool(np.isin(trusted, (-width, 0, width)).all()))
        return 0.0, replace(alone, method=f"{alone.method} on the trusted cases")
    lean = weight(trusted, judged, rest)
    residuals = trusted - lean * judged
    centre = estimate(trusted, judged, rest, lean)
    rest_se = lean * math.sqrt(rest.var() / len(rest))
    reach = (1 + lean) * width
    test, residual_mean = Gaffke.of(residuals, -reach), float(residuals.mean())
    return lean, Inference(
        "PPI++ (Gaffke's test)",
        _Corrected(centre, residual_mean, test, rest_se, -width),
        _Corrected(-centre, -residual_mean, test.negated(reach), rest_se, -width),
        span,
        padding=(1 + lean) * (1 + len(rest) / len(trusted)),
        se=math.hypot(math.sqrt(residuals.var() / len(trusted)), rest_se),
    )
