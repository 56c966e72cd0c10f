"""From two scored runs to the evidence that the criteria take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from heldout.core.checks import Check, CoPrimary, Limit
from heldout.core.findings import Finding, Refusal
from heldout.core.options import ROLES
from heldout.core.policy import Policy
from heldout.core.report import Holes
from heldout.diagnostics import preferences, scales, weights
from heldout.engine.measure import Inputs, Scored, score_runs
from heldout.engine.paired import Arm, Evidence, Paired, Weights
from heldout.engine.selection import NO_VALUE, among, slice_column
from heldout.engine.units import OUTCOMES, Units, grouping
from heldout.metrics.base import MetricInfo, Scores, is_yes_no
from heldout.schema.resolve import require_directions
from heldout.stats.base import Bools, Floats

_NO_OUTPUT = (OUTCOMES.index("error"), OUTCOMES.index("absent"))
_OF_GRADING = ("answer_in_markup", "extract_unmatched", "judge_may_have_failed", "zeros")


@dataclass(frozen=True, kw_only=True)
class Measured(Scored):
    """Two scored runs and their evidence. A feature on top may add `report_fields`."""

    evidence: Evidence
    report_fields: Mapping[str, Any] = field(default_factory=dict)


def measure(inputs: Inputs, policy: Policy) -> Measured:
    """Score both runs and pair them.

    Raises:
        Refusal: If the inputs cannot be trusted.
    """
    scored = score_runs(inputs.by_role, inputs, policy)
    require_directions(scored.schema, policy)
    units, (baseline, candidate) = scored.units, scored.runs
    forfeited = units.any(among(scored.aligned.cases["id"], inputs.scope.forfeited))
    primary, findings = _paired(scored, None, policy, forfeited), scored.findings
    if baseline.main.recorded and "scale" not in policy.allow_difference:
        primary, ties = without_rounding(primary, [run.main.known for run in scored.runs])
        findings += (Finding("rounding", cases=ties),) * bool(ties)
    whole = scored.whole or scored
    lost = whole.units.any(among(whole.aligned.cases["id"], inputs.scope.forfeited))
    checks = {check: _paired(whole, check, policy, lost) for check in policy.checks}
    primaries = [primary, *(each for check, each in checks.items() if isinstance(check, CoPrimary))]
    counts_crashes = policy.rule.seeks_drop or any(each.metric.usage for each in primaries)
    holes = units.outcomes(baseline.main, 0)[0] if primary.before.best_case else Holes()
    retrieval = None
    if baseline.retrieval and candidate.retrieval:
        both = zip(baseline.retrieval, candidate.retrieval, strict=True)
        recall, reciprocal = (_folded(units, each, forfeited) for each in both)
        retrieval = recall, reciprocal
    cases, grouped = scored.aligned.cases, units.clusters
    slices = {name: cases[slice_column(name)].fill_null(NO_VALUE) for name in policy.slice_fields}
    evidence = Evidence(
        primary=primary,
        checks=checks,
        slices={name: grouping(units.shared(each, name)) for name, each in slices.items()},
        cluster_names=grouped.values if grouped else (),
        must_pass=units.any(scored.aligned.must_pass) if "must_pass" in cases.columns else None,
        retrieval=retrieval,
        trusted=_trusted(scored, primary, inputs.trusted.rows, forfeited)
        if inputs.trusted
        else None,
        unrun=_unrun(units) if holes.absent else None,
        only_crashes=not holes.absent + holes.ungraded,
        crashed=_crashed(scored) if counts_crashes else (0, 0),
        graded=baseline.main.grader.kind == "oracle" and not primary.is_pooled,
        sealed=inputs.scope.sealed,
        unused_weights=_unused_weights(scored, primary, policy),
        run_doubts=run_doubts(scored, policy),
        row_doubts=tuple(each.finding for each in whole.doubtful),
    )
    return Measured(**vars(replace(scored, findings=findings)), evidence=evidence)


def run_doubts(scored: Scored, policy: Policy) -> tuple[Finding, ...]:
    """Return the doubts that are about no particular rows, and that the policy does not accept."""
    of_rows = [each.finding for each in scored.doubtful]
    doubts = (each for each in scored.findings if each.kind == "doubt" and each not in of_rows)
    return tuple(doubt for doubt in doubts if doubt.code not in policy.accept)


def _paired(scored: Scored, check: Check | None, policy: Policy, forfeited: Bools) -> Paired:
    """Return the sample for a check or, without one, for the main metric."""
    units, main = scored.units, scored.runs[0].main
    each = [run.checks[check] if check else run.main for run in scored.runs]
    is_main = isinstance(check, CoPrimary) or (
        isinstance(check, Limit) and each[0].metric == main.metric
    )
    # "Any trial passes" would let one safe trial hide four unsafe ones from a guard.
    if check and not (is_main and each[0].metric.rate):
        units = replace(units, aggregate="mean")
    arms = arms_of(replace(scored, units=units), each, forfeited)
    units = scored.units
    metric, grouped = each[0].compared, units.clusters
    if each[0].recorded and each[0].metric == main.metric and preferences.is_duel(scored.aligned):
        metric = replace(metric, duel=True)
    sample = Paired(
        metric,
        arms[0],
        arms[1],
        grouped.codes if grouped else None,
        weighting=weights_for(scored, each[0], policy),
    )
    return sample if each[0].applies is None else sample.take(each[0].applies[units.first])


def weights_for(scored: Scored, scores: Scores, policy: Policy) -> Weights | None:
    """Return the inputs' weights. A guard on a figure of the whole run, such as p95, has none."""
    found = scored.units.weights(policy)
    if found and scores.pooling and scores is scored.runs[0].main:
        raise Refusal.of(
            "weights_not_applicable.pooled", metric=scores.compared.name, field=found.field
        )
    return None if scores.pooling else found


def _unused_weights(scored: Scored, primary: Paired, policy: Policy) -> Weights | None:
    if policy.balance or primary.weighting or primary.is_pooled:
        return None
    found = weights.find_unused(scored.aligned, primary.gains[scored.units.of_case])
    return Weights.of(found[0], found[1][scored.units.first]) if found else None


def _folded(units: Units, each: tuple[Scores, Scores], forfeited: Bools) -> Paired:
    arms = units.fold(each[0], 0), units.fold(each[1], 1, forfeited, each[1].metric.worst)
    applies = each[0].applies
    sample = Paired(each[0].metric, *arms)
    return sample if applies is None else sample.take(applies[units.first])


def arms_of(scored: Scored, each: Sequence[Scores], forfeited: Bools | None = None) -> list[Arm]:
    """Return every run's arm on one metric. The last run loses the `forfeited` inputs."""
    metric, units = each[0].metric, scored.units
    ends = metric.best, metric.worst
    if metric.bounds is None and (scored.doubtful or (forfeited is not None and forfeited.any())):
        seen = np.concatenate([np.zeros(1), *(scores.known for scores in each)])
        ends = (seen.min(), seen.max()) if metric.lower_is_better else (seen.max(), seen.min())
    arms = []
    for side, scores in enumerate(each):
        lost = forfeited if side == len(each) - 1 else None
        arm = units.fold(scores, side, lost, ends[1])
        doubts = [d for d in scored.doubtful if d.concerns(scored.runs[side].run, metric)]
        if doubts:
            rows = np.logical_or.reduce([doubt.rows for doubt in doubts])
            # Usage has no worst value, and a pooled figure has stand-ins for its holes.
            fills = (np.nan, np.nan) if metric.usage or scores.pooling else ends
            filled = (replace(scores, values=np.where(rows, x, scores.values)) for x in fills)
            best, worst = (units.fold(one, side, lost, ends[1]) for one in filled)
            if scores.pooling:
                best = best.best_case or best
            arm = replace(arm, doubted=(best, worst))
        arms.append(arm)
    return arms


def without_rounding(sample: Paired, stored: Sequence[Floats]) -> tuple[Paired, int]:
    """Return the sample with differences that rounding explains as ties, and how many those are.

    Rounding can lean one way, and a test would find that. `stored` has each run's own numbers.
    """
    if sample.metric.rate or sample.is_pooled:
        return sample, 0
    noise = scales.rounding_noise(sample.gains, sample.baseline, stored)
    if noise is None:
        return sample, 0
    after = replace(sample.after, scores=np.where(noise, sample.baseline, sample.candidate))
    return replace(sample, after=after), int(noise.sum())


def _crashed(scored: Scored) -> tuple[int, int]:
    """Cases that the baseline never ran must not offset the candidate's crashes."""
    outcomes = [scored.units.outcomes(run.main, side)[1] for side, run in enumerate(scored.runs)]
    before, after = (np.isin(each, _NO_OUTPUT) for each in outcomes)
    errors = outcomes[0] == OUTCOMES.index("error")
    return int((errors & ~after).sum()), int((after & ~before).sum())


def _unrun(units: Units) -> Bools | None:
    aligned = units.aligned
    if aligned.suite is not None:
        return None
    planned = units.any(among(aligned.cases["id"], aligned.arms[0].table.planned))
    unrun = (np.bincount(units.arms[0].unit, minlength=len(units)) == 0) & ~planned
    return unrun if unrun.any() else None


def _trusted(scored: Scored, judged: Paired, labels: pl.DataFrame, forfeited: Bools) -> Paired:
    """Return trusted labels by input. A crash stays a hole under them."""
    metric, units = judged.metric, scored.units
    if judged.is_pooled:
        raise Refusal.of("trusted_needs_mean", metric=metric.name)
    if metric.bounds is None or judged.clusters is not None:
        raise Refusal.of("trusted_needs_range")
    by_case = scored.aligned.cases.select("id").join(labels, "id", "left", maintain_order="left")
    baseline, candidate = (
        units.shared(by_case[role].cast(pl.Float64), "trusted labels").to_numpy().copy()
        for role in ROLES
    )
    known = ~np.isnan(baseline + candidate)
    if not known.any():
        raise Refusal.of("trusted_unmatched")
    given, (low, high) = np.append(baseline[known], candidate[known]), metric.bounds
    if given.min() < low or given.max() > high or (high > 2 and is_yes_no(given)):
        spans = {"low": low, "high": high, "least": given.min(), "most": given.max()}
        raise Refusal.of("trusted_on_other_scale", metric=metric.name, **spans)
    outcomes = (units.outcomes(run.main, side)[1] for side, run in enumerate(scored.runs))
    holes = [known & np.isin(each, _NO_OUTPUT) for each in outcomes]
    candidate[holes[1] | (known & forfeited)] = metric.worst
    best_case = np.where(holes[0], metric.best, baseline) if holes[0].any() else None
    sample = Paired.of(metric, baseline, candidate, best_case)
    before, after = (
        _with_doubts(scored, side, arm, metric)
        for side, arm in enumerate((sample.before, sample.after))
    )
    return replace(sample, before=before, after=after)


def _with_doubts(scored: Scored, side: int, labels: Arm, metric: MetricInfo) -> Arm:
    """A trusted label settles a doubt about the grading, but none about the output it was given."""
    run, cases = scored.runs[side].run, np.zeros(scored.aligned.cases.height, dtype=bool)
    for doubt in scored.doubtful:
        if doubt.concerns(run, metric) and doubt.finding.code not in _OF_GRADING:
            cases[run.case[doubt.rows]] = True
    if not (inputs := scored.units.any(cases) & ~np.isnan(labels.scores)).any():
        return labels
    best, worst = (Arm(np.where(inputs, end, labels.scores)) for end in (metric.best, metric.worst))
    return replace(labels, doubted=(best, worst))
