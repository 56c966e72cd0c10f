"""`power`: what a suite can show, from stated rates or from two pilot runs."""

import math
from dataclasses import dataclass, replace

import numpy as np
from msgspec import Struct

from heldout import engine
from heldout.api import loader
from heldout.core.findings import Refusal
from heldout.core.options import ROLES, Files
from heldout.core.policy import Policy, PowerOptions
from heldout.core.split import HELD_OUT_FRAC
from heldout.engine.paired import Paired
from heldout.readers import Data
from heldout.schema.cases import Pairing
from heldout.schema.suite import HELD_OUT, Suite
from heldout.stats import clusters, power, sequential
from heldout.stats.base import Floats
from heldout.stats.clusters import weighted_size


def layouts(
    loaded: loader.Loaded,
    sample: Paired | None,
    sealed: int | None,
    policy: Policy,
    rates: PowerOptions,
) -> tuple[Floats | None, Floats | None]:
    """The cluster sizes of the whole suite and of its held-out side. Ones, without clusters."""
    if loaded.suite is not None:
        whole = _sizes(loaded.suite, loaded, policy)
        if sealed is None:
            return whole, _sizes(loaded.suite.side(held_out=True), loaded, policy)
        size = weighted_size(whole)
        return _even(int(whole.sum()) + sealed, size), _even(sealed, size)
    size = rates.cluster_size or 1.0
    n = rates.n
    if sample is not None:
        own = np.ones(len(sample.gains))
        if sample.clusters is not None:
            own = clusters.totals(sample.gains, sample.clusters)[0]
        size = weighted_size(own)
        if n is None:
            return own, _even(_held_out(len(sample.gains)), max(1, size * HELD_OUT_FRAC))
    if n is None:
        return None, None
    return _even(n, size), _even(_held_out(n), size)


def _held_out(n: int) -> int:
    return max(1, round(HELD_OUT_FRAC * n))


def _even(n: int, size: float) -> Floats:
    count = max(1, round(n / size))
    return np.full(count, n / count) if n else np.empty(0)


def _sizes(suite: Suite, loaded: loader.Loaded, policy: Policy) -> Floats:
    """Each cluster's number of independent inputs."""
    pairing = Pairing(suite.rows, (), suite)
    if loaded.runs:
        pairing = Pairing.of(loaded.runs["baseline"], loaded.runs["candidate"], suite)
    rows = suite.rows.select("id")
    inputs = pairing.field("input_ref")
    rows = rows.with_columns(input=rows["id"] if inputs is None else inputs.fill_null(rows["id"]))
    if policy.cluster is None:
        return np.ones(rows["input"].n_unique())
    values = pairing.required_field(policy.cluster, "--cluster")
    counts = rows.with_columns(cluster=values).unique("input").group_by("cluster").len()
    return np.sort(counts["len"].to_numpy().astype(np.float64))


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


def stated(rates: PowerOptions, policy: Policy) -> Spread:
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


def measured(sample: Paired, policy: Policy, rates: PowerOptions) -> Spread:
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


def _at_least(discordant: float, rates: PowerOptions) -> float:
    """A gain takes at least as many changed cases."""
    return min(1.0, max(discordant, rates.gain or 0))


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


def cases_needed(gain: float, spread: Spread, policy: Policy, rates: PowerOptions) -> int:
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


def reach_of(sizes: Floats, spread: Spread, policy: Policy, rates: PowerOptions) -> Reach:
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


class Power(Struct, frozen=True, kw_only=True):
    """What it takes to pass with the chance `power`.

    Attributes:
        cases: The cases needed for `gain`. Null if no gain or margin was asked about.
        corpus: The size of a corpus whose held-out 20% is enough for a sealed gate.
        suite: What the whole suite detects, if its size is known; `held_out` likewise.
        threshold: What the gain must be shown to exceed: --min-delta, or minus --margin.
        discordant: For yes/no scores, the share of cases on which the arms differ.
        sd: For graded scores, the standard deviation of the differences.
        range: The width of the scores' range, and `range_assumed` whether nothing stated it.
        source: Where that came from: "stated", "pilot" or "assumed".
        design_effect: How many clustered cases are worth one independent case.
        exact: Whether the figures are enumerated, not approximated.
        run: What `heldout run` would take of the suite. Null if it could not stop early.
    """

    cases: int | None
    corpus: int | None
    suite: Reach | None
    held_out: Reach | None
    gain: float | None
    threshold: float
    discordant: float | None
    sd: float | None
    range: float | None
    range_assumed: bool
    source: str
    design_effect: float
    alpha: float
    looks: int
    power: float
    exact: bool
    run: LikelyRun | None = None


def size_up(pilots: tuple[Data, ...], files: Files, policy: Policy, rates: PowerOptions) -> Power:
    _check(pilots, files, policy, rates)
    results = dict(zip(ROLES, pilots, strict=False))
    loaded = loader.load(results, files, policy)
    sample = _pilot(loaded) if pilots else None
    spread = stated(rates, policy) if sample is None else measured(sample, policy, rates)
    withheld = loaded.suite is not None and not loaded.suite.rows[HELD_OUT].any()
    sealed = len(loaded.seal.state.judged) if withheld and loaded.seal else None
    whole, held_out = layouts(loaded, sample, sealed, policy, rates)
    if whole is not None and policy.cluster is not None:
        spread = replace(spread, cluster_size=weighted_size(whole))
    gain = 0.0 if rates.gain is None and policy.margin is not None else rates.gain
    cases = None if gain is None else cases_needed(gain, spread, policy, rates)
    reaches = [
        None if sizes is None else reach_of(sizes, spread, policy, rates)
        for sizes in (whole, held_out)
    ]
    largest = max([cases or 0, *(reach.cases for reach in reaches if reach)])
    to_run = cases if whole is None else round(whole.sum()) - (sealed or 0)
    independent = policy.cluster is None and rates.cluster_size is None
    return Power(
        cases=cases,
        corpus=cases and math.ceil((cases - 0.5) / HELD_OUT_FRAC),
        suite=reaches[0],
        held_out=reaches[1],
        gain=gain,
        threshold=policy.threshold,
        discordant=spread.discordant,
        sd=spread.sd if spread.discordant is None else None,
        range=spread.width if spread.discordant is None else None,
        range_assumed=spread.assumed,
        source=spread.source,
        design_effect=spread.design_effect,
        alpha=policy.alpha,
        looks=rates.looks,
        power=rates.power,
        exact=spread.discordant is not None
        and independent
        and power.is_exact(largest, policy.threshold),
        run=likely_run(gain or 0.0, to_run, spread, policy) if to_run else None,
    )


def _check(pilots: tuple[Data, ...], files: Files, policy: Policy, rates: PowerOptions) -> None:
    noise = (rates.discordant, rates.sd, rates.icc, rates.cluster_size)
    clustered = policy.cluster is not None or rates.cluster_size is not None
    scoring = (policy.metric, policy.oracle, policy.extract, policy.trials, policy.split)
    asked = (rates.gain, policy.margin, rates.n, files.cases)
    faults = {
        ("a pilot is a pair of runs", "Give a baseline and a candidate, or neither."): (
            len(pilots) not in (0, 2)
        ),
        ("pilot runs measure the noise, so it cannot be stated too", "Leave out one."): (
            bool(pilots) and any(value is not None for value in noise)
        ),
        ("there is nothing to work out", "Give --gain, --margin, --n, --cases or pilot runs."): (
            not pilots and all(value is None for value in asked)
        ),
        ("--n and --cases both give the suite's size", "Leave out one."): (
            rates.n is not None and files.cases is not None
        ),
        ("flags that pick scores apply to pilot runs only", "Leave them out, or give the runs."): (
            not pilots and (any(scoring) or policy.trust_holes or policy.lower_is_better)
        ),
        (
            "--cluster names a field of cases",
            "Give --cases or pilot runs, or use --cluster-size.",
        ): (policy.cluster is not None and not pilots and files.cases is None),
        ("--cluster and --cluster-size both give the clusters", "Leave out one."): (
            policy.cluster is not None and rates.cluster_size is not None
        ),
        (
            "clusters need both their size and how alike their cases are",
            "Give --icc (such as 0.05) with --cluster or --cluster-size, or give pilot runs.",
        ): not pilots and clustered != (rates.icc is not None),
    }
    for (problem, remedy), found in faults.items():
        if found:
            raise Refusal(problem, remedy)


def _pilot(loaded: loader.Loaded) -> Paired:
    """Noise is measured on the optimize side, so that sizing a hold-out does not look at it."""
    side = loaded.policy.split or ("optimize" if loaded.suite else "all")
    evaluation = engine.evaluate(loaded.pair(*ROLES), replace(loaded.policy, split=side))
    sample = evaluation.decision.assessed.sample
    if sample.tallies is not None:
        raise Refusal(
            f"{sample.metric.name} is no mean of the cases' scores, so its power is not known",
            "Size the suite on a metric that each case has.",
        )
    if not sample.gains.any():
        raise Refusal(
            "the pilot runs differ on no case, so they say nothing about the noise",
            "State it with --discordant or --sd instead.",
        )
    return sample
