"""`power`: what a suite can show, from stated rates or from two pilot runs."""

import math
from dataclasses import dataclass, replace

import numpy as np
from msgspec import Struct
from scipy.special import ndtr, stdtrit

from heldout import engine, loader
from heldout.errors import Refusal
from heldout.evidence.pairing import Pairing
from heldout.evidence.sample import Sample
from heldout.policy import Files, Policy, Rates
from heldout.readers import Data, Suite
from heldout.readers.suite import HELD_OUT
from heldout.split import HELD_OUT_FRAC
from heldout.stats import clusters, power
from heldout.stats.base import Floats

USUAL_DISCORDANT = 0.2


class Reach(Struct, frozen=True):
    """The smallest true gain that so many independent cases detect; null if there is none."""

    cases: int
    gain: float | None


class Power(Struct, frozen=True, kw_only=True):
    """What it takes to pass with the chance `power`.

    Attributes:
        cases: The cases needed for `gain`. Null if no gain or margin was asked about.
        corpus: The size of a corpus whose held-out 20% is enough for a sealed gate.
        suite: What the whole suite detects, if its size is known; `held_out` likewise.
        threshold: What the gain must be shown to exceed: --min-delta, or minus --margin.
        discordant: For yes/no scores, the share of cases on which the arms differ.
        sd: For graded scores, the standard deviation of the differences.
        range: The width of their range. Without it, a sealed gate's caution is not allowed for.
        source: Where that came from: "stated", "pilot" or "assumed".
        design_effect: How many clustered cases are worth one independent case.
        exact: Whether the figures are enumerated, not approximated.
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
    source: str
    design_effect: float
    alpha: float
    looks: int
    power: float
    exact: bool


@dataclass(frozen=True, kw_only=True)
class _Spread:
    """How noisy the differences are. `width` is that of the score range, or 0 if there is none."""

    source: str
    discordant: float | None = None
    sd: float = 0.0
    width: float = 0.0
    icc: float = 0.0
    cluster_size: float = 1.0

    def padding(self, policy: Policy) -> float:
        """The method's price, as in `rough_cases`."""
        default = "bounded" if policy.gate == "no_worse" else "t"
        return 3 * self.width if (policy.method or default) == "bounded" else 0.0

    def design_effect(self, sizes: Floats | None = None) -> float:
        size = self.cluster_size if sizes is None else _weighted_size(sizes)
        return 1 + (size - 1) * self.icc


def _weighted_size(sizes: Floats) -> float:
    """The size of the cluster that the average case is in."""
    return float((sizes**2).sum() / sizes.sum()) if len(sizes) else 1.0


def size_up(pilots: tuple[Data, ...], files: Files, policy: Policy, rates: Rates) -> Power:
    _check(pilots, files, policy, rates)
    results = dict(zip(("baseline", "candidate"), pilots, strict=False))
    loaded = loader.load(results, files, policy)
    sample = _pilot(loaded) if pilots else None
    spread = _stated(rates, policy) if sample is None else _measured(sample, policy, rates)
    withheld = loaded.suite is not None and not loaded.suite.rows[HELD_OUT].any()
    sealed = loader.sealed_count([*pilots, files.cases]) if withheld else None
    whole, held_out = _layouts(loaded, sample, sealed, policy, rates)
    if whole is not None and policy.cluster is not None:
        spread = replace(spread, cluster_size=_weighted_size(whole))
    gain = 0.0 if rates.gain is None and policy.margin is not None else rates.gain
    cases = None if gain is None else _needed(gain, spread, policy, rates)
    as_sealed = replace(policy, method=policy.method or "bounded")
    to_hold_out = None if gain is None else _needed(gain, spread, as_sealed, rates)
    reaches = [
        None if sizes is None else _reach(sizes, spread, asked, rates)
        for sizes, asked in ((whole, policy), (held_out, as_sealed))
    ]
    largest = max([cases or 0, *(reach.cases for reach in reaches if reach)])
    independent = policy.cluster is None and rates.cluster_size is None
    return Power(
        cases=cases,
        corpus=to_hold_out and math.ceil((to_hold_out - 0.5) / HELD_OUT_FRAC),
        suite=reaches[0],
        held_out=reaches[1],
        gain=gain,
        threshold=policy.threshold,
        discordant=spread.discordant,
        sd=spread.sd if spread.discordant is None else None,
        range=spread.width if spread.width and spread.discordant is None else None,
        source=spread.source,
        design_effect=spread.design_effect(),
        alpha=policy.alpha,
        looks=rates.looks,
        power=rates.power,
        exact=spread.discordant is not None
        and independent
        and power.is_exact(largest, policy.threshold),
    )


def _check(pilots: tuple[Data, ...], files: Files, policy: Policy, rates: Rates) -> None:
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


def _pilot(loaded: loader.Loaded) -> Sample:
    """Noise is measured on the optimize side, so that sizing a hold-out does not look at it."""
    side = loaded.policy.split or ("optimize" if loaded.suite else "all")
    evaluation = engine.evaluate(
        loaded.pair("baseline", "candidate"), replace(loaded.policy, split=side)
    )
    sample = evaluation.decision.assessed.sample
    if not sample.gains.any():
        raise Refusal(
            "the pilot runs differ on no case, so they say nothing about the noise",
            "State it with --discordant or --sd instead.",
        )
    return sample


def _at_least(discordant: float, rates: Rates) -> float:
    """A gain takes at least as many changed cases."""
    return min(1.0, max(discordant, rates.gain or 0))


def _stated(rates: Rates, policy: Policy) -> _Spread:
    spread = _Spread(source="stated", icc=rates.icc or 0, cluster_size=rates.cluster_size or 1)
    if rates.sd is not None:
        low, high = policy.bounds or (0.0, 0.0)
        return replace(spread, sd=rates.sd, width=high - low)
    if policy.range or policy.method:
        raise Refusal("--range and --method are for graded scores", "Give --sd with them.")
    if rates.discordant is None:
        return replace(spread, source="assumed", discordant=_at_least(USUAL_DISCORDANT, rates))
    return replace(spread, discordant=rates.discordant)


def _measured(sample: Sample, policy: Policy, rates: Rates) -> _Spread:
    gains = sample.gains
    sd = float(gains.std(ddof=1)) if len(gains) > 1 else 0.0
    spread = _Spread(source="pilot", sd=sd, width=sample.metric.width or 0.0)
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
    size = _weighted_size(sizes)
    effect = len(gains) * (clusters.jackknife(sizes, sums).se / sd) ** 2 if sd else 1.0
    icc = min(1.0, max(0.0, (effect - 1) / (size - 1))) if size > 1 else 0.0
    return replace(spread, icc=icc, cluster_size=size)


def _layouts(
    loaded: loader.Loaded, sample: Sample | None, sealed: int | None, policy: Policy, rates: Rates
) -> tuple[Floats | None, Floats | None]:
    """The cluster sizes of the whole suite and of its held-out side. Ones, without clusters."""
    if loaded.suite is not None:
        whole = _sizes(loaded.suite, loaded, policy)
        if sealed is None:
            return whole, _sizes(loaded.suite.side(held_out=True), loaded, policy)
        size = _weighted_size(whole)
        return _even(int(whole.sum()) + sealed, size), _even(sealed, size)
    size = rates.cluster_size or 1.0
    n = rates.n
    if sample is not None:
        own = np.ones(len(sample.gains))
        if sample.clusters is not None:
            own = clusters.totals(sample.gains, sample.clusters)[0]
        size = _weighted_size(own)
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


def _level(alpha: float, df: float) -> float:
    """The level at which a normal test is as demanding as a t test with these df."""
    return max(1e-300, float(ndtr(stdtrit(df, alpha))))


def _needed(gain: float, spread: _Spread, policy: Policy, rates: Rates) -> int:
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


def _reach(sizes: Floats, spread: _Spread, policy: Policy, rates: Rates) -> Reach:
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
