"""From a gain to the cases that it takes, and from cases to the gain that they show."""

import math

from msgspec import Struct
from scipy.special import ndtr, stdtrit

from heldout.commands.sizing.noise import Spread
from heldout.model.errors import Refusal
from heldout.model.policy import Policy, Rates
from heldout.stats import clusters, power, sequential
from heldout.stats.base import Floats
from heldout.stats.paired import METHODS


class Reach(Struct, frozen=True):
    """The smallest true gain that so many independent cases detect; null if there is none."""

    cases: int
    gain: float | None


class LikelyRun(Struct, frozen=True):
    """The mean number of cases that `run` takes at this true gain, by a normal model."""

    gain: float
    cases_run: int
    cases_total: int


def likely_run(
    gain: float, total: int, spread: Spread, policy: Policy, batches: int | None = None
) -> LikelyRun | None:
    sd, width = spread.sd, spread.width
    if spread.discordant is not None:
        sd, width = math.sqrt(max(0.0, spread.discordant - gain**2)), 1.0
    if not width or (policy.method and not METHODS[policy.method].needs_range):
        return None
    units = max(1, round(total / spread.cluster_size))
    sd *= math.sqrt(spread.design_effect() / spread.cluster_size)
    sizes = sequential.look_sizes(units, policy.fewest_cases, batches)
    binary = spread.discordant is not None and units == total
    gap = gain - policy.threshold
    taken = sequential.expected_units(sizes, policy.alpha, gap, sd, width, binary=binary)
    return LikelyRun(gain, round(total * taken / units), total)


def cases_needed(gain: float, spread: Spread, policy: Policy, rates: Rates) -> int:
    threshold, alpha = policy.threshold, policy.alpha / rates.looks
    if gain <= threshold:
        raise Refusal(
            f"a true gain of {gain:g} is not above the threshold of {threshold + 0:g}, so no "
            "number of cases would show that it is",
            "Give a larger --gain, or ask about a loss with --margin.",
        )
    if spread.discordant is not None and abs(gain) > spread.discordant:
        raise Refusal(
            f"yes/no scores cannot differ by {gain:g} if {spread.discordant:.0%} of cases change",
            "Give --gain as a share, such as 0.05 for five points, or raise --discordant.",
        )

    def cases(level: float) -> int:
        if spread.discordant is None:
            alone = power.rough_cases(
                gain - threshold, spread.sd, level, rates.power, spread.padding(policy)
            )
        else:
            alone = power.cases_needed(gain, spread.discordant, level, rates.power, threshold)
        return max(policy.fewest_cases, math.ceil(alone * spread.design_effect()))

    if spread.cluster_size == 1:
        return cases(alpha)
    # Few clusters mean few degrees of freedom, which in turn calls for more clusters.
    count = max(clusters.MIN_CLUSTERS, int(cases(alpha) / spread.cluster_size))
    while (needed := cases(_level(alpha, count - 1))) > count * spread.cluster_size:
        count += max(1, count // 50)
    return max(needed, math.ceil((count - 1) * spread.cluster_size) + 1)


def reach_of(sizes: Floats, spread: Spread, policy: Policy, rates: Rates) -> Reach:
    n, alpha = round(sizes.sum()), policy.alpha / rates.looks
    clustered = len(sizes) < n
    if n < policy.fewest_cases or (clustered and len(sizes) < clusters.MIN_CLUSTERS):
        return Reach(n, None)
    if clustered:
        alpha = _level(alpha, clusters.degrees_of_freedom(sizes))
    worth = n / spread.design_effect(sizes)
    if spread.discordant is None:
        gap = power.rough_gap(worth, spread.sd, alpha, rates.power, spread.padding(policy))
        return Reach(n, policy.threshold + gap)
    return Reach(
        n,
        power.detectable_gain(
            round(worth), spread.discordant, alpha, rates.power, policy.threshold
        ),
    )


def _level(alpha: float, df: float) -> float:
    """The level at which a normal test is as demanding as a t test with these df."""
    return max(1e-300, float(ndtr(stdtrit(df, alpha))))
