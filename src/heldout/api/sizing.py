"""`power`: what a suite can show, from stated rates or from two pilot runs."""

import math
from dataclasses import replace

import numpy as np
from msgspec import Struct

from heldout.api import loader
from heldout.baselines import comparison
from heldout.core.findings import Refusal
from heldout.core.options import ROLES, Files
from heldout.core.policy import Policy, PowerOptions
from heldout.core.split import HELD_OUT_FRAC
from heldout.engine.describe import evaluate
from heldout.engine.measure import Loaded
from heldout.engine.paired import Paired
from heldout.engine.power import (
    LikelyRun,
    Reach,
    cases_needed,
    likely_run,
    measured,
    reach_of,
    stated,
)
from heldout.readers import Data
from heldout.schema.cases import AlignedRuns
from heldout.schema.suite import HELD_OUT, Suite
from heldout.stats import clusters, power
from heldout.stats.base import Floats
from heldout.stats.clusters import weighted_size


def _cluster_sizes(
    loaded: Loaded,
    sample: Paired | None,
    sealed: int | None,
    policy: Policy,
    rates: PowerOptions,
) -> tuple[Floats | None, Floats | None]:
    """Return the cluster sizes of the whole suite and of its held-out side; without any, ones."""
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


def _sizes(suite: Suite, loaded: Loaded, policy: Policy) -> Floats:
    """Return each cluster's number of independent inputs."""
    aligned = AlignedRuns.of(loaded.runs, suite)
    rows = suite.rows.select("id")
    inputs = aligned.field("input_ref")
    rows = rows.with_columns(input=rows["id"] if inputs is None else inputs.fill_null(rows["id"]))
    if policy.cluster is None:
        return np.ones(rows["input"].n_unique())
    values = aligned.required_field(policy.cluster, "--cluster")
    counts = rows.with_columns(cluster=values).unique("input").group_by("cluster").len()
    return np.sort(counts["len"].to_numpy().astype(np.float64))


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
    _require_consistent(pilots, files, policy, rates)
    results = dict(zip(ROLES, pilots, strict=False))
    with loader.loading(results, files, policy) as loaded:
        sample = _pilot(loaded) if pilots else None
    spread = stated(rates, policy) if sample is None else measured(sample, policy, rates)
    withheld = loaded.suite is not None and not loaded.suite.rows[HELD_OUT].any()
    sealed = loaded.sealed_cases if withheld else None
    whole, held_out = _cluster_sizes(loaded, sample, sealed, policy, rates)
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


def _require_consistent(
    pilots: tuple[Data, ...], files: Files, policy: Policy, rates: PowerOptions
) -> None:
    noise = (rates.discordant, rates.sd, rates.icc, rates.cluster_size)
    clustered = policy.cluster is not None or rates.cluster_size is not None
    scoring = (policy.metric, policy.oracle, policy.extract, policy.trials, policy.split)
    asked = (rates.gain, policy.margin, rates.n, files.cases)
    faults = {
        "one_pilot": len(pilots) not in (0, 2),
        "noise_twice": bool(pilots) and any(value is not None for value in noise),
        "nothing_asked": not pilots and all(value is None for value in asked),
        "size_twice": rates.n is not None and files.cases is not None,
        "no_runs": not pilots and (any(scoring) or policy.trust_holes or policy.lower_is_better),
        "no_cases": policy.cluster is not None and not pilots and files.cases is None,
        "clusters_twice": policy.cluster is not None and rates.cluster_size is not None,
        "icc": not pilots and clustered != (rates.icc is not None),
    }
    for fault, found in faults.items():
        if found:
            raise Refusal.of(f"power_options.{fault}")
    if not pilots and (policy.weight or policy.balance):
        raise Refusal.of("power_weighted")


def _pilot(loaded: Loaded) -> Paired:
    """Noise is measured on the optimize side, so that sizing a hold-out does not look at it."""
    side = loaded.policy.split or ("optimize" if loaded.suite else "all")
    evaluation = evaluate(
        loaded.pair(*ROLES), replace(loaded.policy, split=side), measure=comparison.measure
    )
    sample = evaluation.decision.assessed.sample
    if sample.is_pooled:
        raise Refusal.of("power_not_a_mean", metric=sample.metric.name)
    if sample.weighting is not None:
        raise Refusal.of("power_weighted")
    if not sample.gains.any():
        raise Refusal.of("pilot_without_change")
    return sample
