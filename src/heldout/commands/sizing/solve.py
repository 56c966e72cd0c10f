"""From a gain to the cases that it takes, and from cases to the gain that they show."""

import math

from msgspec import Struct

from heldout.commands.sizing.noise import Spread
from heldout.model.errors import Refusal
from heldout.model.policy import Policy, Rates
from heldout.stats import clusters, power, sequential
from heldout.stats.base import Floats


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
    if spread.assumed or policy.method == "t":
        return None
    units = max(1, round(total / spread.cluster_size))
    sd, width = spread.of_units(spread.cluster_size, gain), spread.width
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
    size, gap = spread.cluster_size, gain - threshold
    if spread.discordant is not None and size == 1:
        cases = power.cases_needed(gain, spread.discordant, alpha, rates.power, threshold)
        return max(policy.fewest_cases, cases)
    sd = spread.of_units(size, gain)
    units = power.rough_cases(gap, sd, alpha, rates.power, spread.reach(policy))
    if size > 1:
        units = max(units, clusters.MIN_CLUSTERS)
    return max(policy.fewest_cases, math.ceil(units * size))


def reach_of(sizes: Floats, spread: Spread, policy: Policy, rates: Rates) -> Reach:
    n, alpha, threshold = round(sizes.sum()), policy.alpha / rates.looks, policy.threshold
    clustered = len(sizes) < n
    if n < policy.fewest_cases or (clustered and len(sizes) < clusters.MIN_CLUSTERS):
        return Reach(n, None)
    if spread.discordant is not None and not clustered:
        return Reach(n, power.detectable_gain(n, spread.discordant, alpha, rates.power, threshold))
    size = clusters.weighted_size(sizes)
    sd = spread.of_units(size, 0.0)
    gain = threshold + power.rough_gap(n / size, sd, alpha, rates.power, spread.reach(policy))
    most = spread.width if spread.discordant is None else spread.discordant
    return Reach(n, gain if gain <= most or policy.method == "t" else None)
