"""How noisy the differences between the arms are: as stated, or as a pilot shows."""

import math
from dataclasses import dataclass, replace

import numpy as np

from heldout.engine.evidence.sample import Sample
from heldout.model.errors import Refusal
from heldout.model.policy import Policy, Rates
from heldout.stats import clusters

USUAL_DISCORDANT = 0.2


@dataclass(frozen=True, kw_only=True)
class Spread:
    """How noisy the differences are. `width` is that of the score range, which may be `assumed`."""

    source: str
    discordant: float | None = None
    sd: float = 0.0
    width: float = 1.0
    assumed: bool = False
    icc: float = 0.0
    cluster_size: float = 1.0

    def reach(self, policy: Policy) -> float:
        """How far under the threshold the unseen worst case lies. The t test allows for none."""
        return 0.0 if policy.method == "t" else max(0.0, self.width + policy.threshold)

    def of_units(self, size: float, gain: float) -> float:
        """The standard deviation of the mean of a cluster of this size, at this true gain."""
        variance = self.sd**2 if self.discordant is None else max(0.0, self.discordant - gain**2)
        return math.sqrt(variance * (1 + (size - 1) * self.icc) / size)

    @property
    def design_effect(self) -> float:
        return 1 + (self.cluster_size - 1) * self.icc


def stated(rates: Rates, policy: Policy) -> Spread:
    spread = Spread(source="stated", icc=rates.icc or 0, cluster_size=rates.cluster_size or 1)
    if rates.sd is not None:
        largest = max(rates.sd, abs(rates.gain or 0), abs(policy.threshold))
        low, high = policy.bounds or (0.0, 1.0 if largest <= 0.5 else 6 * largest)
        return replace(spread, sd=rates.sd, width=high - low, assumed=policy.range is None)
    if policy.range or policy.method == "t":
        raise Refusal("--range and --method are for graded scores", "Give --sd with them.")
    if rates.discordant is None:
        return replace(spread, source="assumed", discordant=_at_least(USUAL_DISCORDANT, rates))
    return replace(spread, discordant=rates.discordant)


def measured(sample: Sample, policy: Policy, rates: Rates) -> Spread:
    gains = sample.gains
    sd = float(gains.std(ddof=1)) if len(gains) > 1 else 0.0
    spread = Spread(source="pilot", sd=sd, width=sample.width, assumed=not sample.metric.bounds)
    if sample.binary and sample.metric.rate and policy.method != "t":
        discordant = np.count_nonzero(gains) / len(gains)
        spread = replace(spread, discordant=_at_least(float(discordant), rates))
    if sample.clusters is None:
        return spread
    sizes, sums = clusters.totals(gains, sample.clusters)
    if len(sizes) < clusters.MIN_CLUSTERS:
        raise Refusal(
            f"the pilot has {len(sizes)} clusters, too few to measure how alike their cases are",
            f"Pilot at least {clusters.MIN_CLUSTERS}, or state --icc instead.",
        )
    size = clusters.weighted_size(sizes)
    effect = len(gains) * (clusters.jackknife(sizes, sums).se / sd) ** 2 if sd else 1.0
    icc = min(1.0, max(0.0, (effect - 1) / (size - 1))) if size > 1 else 0.0
    return replace(spread, icc=icc, cluster_size=size)


def _at_least(discordant: float, rates: Rates) -> float:
    """A gain takes at least as many changed cases."""
    return min(1.0, max(discordant, rates.gain or 0))
