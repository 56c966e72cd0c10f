"""How noisy the differences between the arms are: as stated, or as a pilot shows."""

from dataclasses import dataclass, replace

import numpy as np

from heldout.engine.evidence.sample import Sample
from heldout.model.errors import Refusal
from heldout.model.policy import Policy, Rates
from heldout.stats import clusters
from heldout.stats.base import Floats
from heldout.stats.paired import METHODS

USUAL_DISCORDANT = 0.2


@dataclass(frozen=True, kw_only=True)
class Spread:
    """How noisy the differences are. `width` is that of the score range, or 0 if there is none."""

    source: str
    discordant: float | None = None
    sd: float = 0.0
    width: float = 0.0
    icc: float = 0.0
    cluster_size: float = 1.0

    def padding(self, policy: Policy) -> float:
        """The method's price, as in `rough_cases`."""
        return METHODS[policy.method or policy.rule.method].padding * self.width

    def design_effect(self, sizes: Floats | None = None) -> float:
        size = self.cluster_size if sizes is None else weighted_size(sizes)
        return 1 + (size - 1) * self.icc


def weighted_size(sizes: Floats) -> float:
    """The size of the cluster that the average case is in."""
    return float((sizes**2).sum() / sizes.sum()) if len(sizes) else 1.0


def stated(rates: Rates, policy: Policy) -> Spread:
    spread = Spread(source="stated", icc=rates.icc or 0, cluster_size=rates.cluster_size or 1)
    if rates.sd is not None:
        if policy.method and METHODS[policy.method].needs_range and not policy.range:
            raise Refusal(f"--method {policy.method} needs a score range", "Give --range LOW:HIGH.")
        low, high = policy.bounds or (0.0, 0.0)
        return replace(spread, sd=rates.sd, width=high - low)
    if policy.range or policy.method:
        raise Refusal("--range and --method are for graded scores", "Give --sd with them.")
    if rates.discordant is None:
        return replace(spread, source="assumed", discordant=_at_least(USUAL_DISCORDANT, rates))
    return replace(spread, discordant=rates.discordant)


def measured(sample: Sample, policy: Policy, rates: Rates) -> Spread:
    gains = sample.gains
    sd = float(gains.std(ddof=1)) if len(gains) > 1 else 0.0
    spread = Spread(source="pilot", sd=sd, width=sample.metric.width or 0.0)
    if sample.binary and sample.metric.rate and policy.method is None:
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
    size = weighted_size(sizes)
    effect = len(gains) * (clusters.jackknife(sizes, sums).se / sd) ** 2 if sd else 1.0
    icc = min(1.0, max(0.0, (effect - 1) / (size - 1))) if size > 1 else 0.0
    return replace(spread, icc=icc, cluster_size=size)


def _at_least(discordant: float, rates: Rates) -> float:
    """A gain takes at least as many changed cases."""
    return min(1.0, max(discordant, rates.gain or 0))
