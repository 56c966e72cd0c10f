"""The checks beside the main one: guards, slices and cases that must pass."""

from dataclasses import dataclass, replace

import numpy as np

from heldout.engine.evidence.sample import Evidence, Sample
from heldout.engine.gates.assessment import Assessment, Ruling
from heldout.engine.gates.primary import obstacle
from heldout.model import phrases
from heldout.model.asked import Guard
from heldout.model.errors import Refusal, listed, quoted
from heldout.model.findings import Verdict
from heldout.model.policy import Policy
from heldout.stats.base import Ints


@dataclass(frozen=True)
class Check:
    """A guard's or a slice's own verdict, and what it means for the gate, if anything."""

    assessed: Assessment
    verdict: Verdict
    ruling: Ruling | None


def own_verdict(assessed: Assessment, fewest: int, tests: int) -> Verdict:
    """Passing takes the full alpha, since all must pass. Failing is corrected for their number."""
    if assessed.below(tests):
        return "fail"
    return "pass" if assessed.above and not obstacle(assessed, fewest) else "insufficient"


def holes_in_tail(assessed: Assessment) -> str:
    """A sentence on the candidate's holes under a quantile, if it has any."""
    sample = assessed.sample
    holes = int(np.isnan(sample.candidate).sum()) if sample.metric.quantile else 0
    cases = phrases.count(holes, "case has no value, and counts", "cases have no value, and count")
    return f" In the candidate, {cases} as the worst." if holes else ""


def check_guard(guard: Guard, sample: Sample, policy: Policy, alpha: float, tests: int) -> Check:
    assessed = Assessment.of(sample, -guard.margin, alpha, policy.method or "cautious")
    if guard.relative:
        assessed = assessed.relative(guard.margin)
    verdict = own_verdict(assessed, policy.fewest_cases, tests)
    if verdict == "pass":
        return Check(assessed, verdict, None)
    metric = sample.metric
    margin = (
        f"{100 * guard.margin:g}%" if guard.relative else phrases.amount(guard.margin, metric.rate)
    )
    if verdict == "fail":
        message = (
            f"The guard on {metric.name} fails: {metric.name} "
            f"{'rose' if metric.lower_is_better else 'fell'} by about "
            f"{phrases.amount(assessed.gain, metric.rate)}, beyond the margin of {margin}."
            + holes_in_tail(assessed)
        )
        return Check(assessed, verdict, Ruling.of(verdict, "guard_failed", message))
    blocked = obstacle(assessed, policy.fewest_cases)
    why = blocked.reasons[0].message if blocked else "Add cases, or widen the margin."
    message = f"The guard on {metric.name} cannot rule out a loss beyond {margin}. {why}"
    message += holes_in_tail(assessed)
    return Check(assessed, verdict, Ruling.of(verdict, "guard_inconclusive", message))


def check_slices(
    evidence: Evidence, policy: Policy, method: str, alpha: float, tests: int
) -> dict[tuple[str, str], Check]:
    required = policy.required_slices
    for name, value in sorted(required):
        if value not in evidence.slices[name].values:
            raise Refusal(
                f"no selected case has {name} {quoted(value)}",
                f"Give --require-slice one of {listed(evidence.slices[name].values)}.",
            )
    checks = {}
    for name, grouping in evidence.slices.items():
        for value, members in zip(grouping.values, grouping.members(), strict=True):
            needed = (name, value) in required
            threshold = policy.threshold if needed else min(0.0, policy.threshold)
            own = method if needed else policy.method or "tripwire"
            assessed, can_pass = _assess_slice(evidence, members, threshold, alpha, own)
            verdict = own_verdict(assessed, policy.fewest_cases, tests)
            if verdict == "pass" and not can_pass:
                verdict = "insufficient"
            label = f"{name} = {quoted(value)}"
            checks[name, value] = Check(
                assessed, verdict, _slice_ruling(assessed, verdict, label, needed)
            )
    return checks


def _assess_slice(
    evidence: Evidence, members: Ints, threshold: float, alpha: float, method: str
) -> tuple[Assessment, bool]:
    """A slice with few clusters or no trusted label proves no gain, but can still show a drop."""
    sample = evidence.primary.take(members)
    trusted = evidence.trusted and evidence.trusted.take(members)
    if trusted and len(trusted.measured().gains):
        return Assessment.corrected(sample, trusted, threshold, alpha), True
    assessed = Assessment.of(sample, threshold, alpha, method)
    if assessed.inference.limit == "few_clusters":
        return Assessment.of(replace(sample, clusters=None), threshold, alpha, method), False
    return assessed, trusted is None


def _slice_ruling(
    assessed: Assessment, verdict: Verdict, label: str, needed: bool
) -> Ruling | None:
    gain = phrases.amount(assessed.gain, assessed.sample.metric.rate)
    cases = phrases.count(assessed.n, "case")
    if verdict == "fail" and assessed.gain < 0:
        message = f"The slice {label} regressed, by about {gain} on {cases}."
        return Ruling.of(verdict, "slice_regressed", message)
    if needed and verdict != "pass":
        message = f"The required slice {label} does not pass on its {cases}."
        return Ruling.of(verdict, "slice_required", message)
    return None


def check_must_pass(evidence: Evidence) -> Ruling | None:
    if evidence.must_pass is None or not evidence.must_pass.any():
        return None
    metric = evidence.primary.metric
    if metric.bounds is None or not metric.per_case:
        raise Refusal(
            f"some cases are marked must_pass, but {metric.name} has no top score to reach",
            "Give --range, or compare a yes/no metric and guard this one with --guard.",
        )
    failed = int((evidence.labelled.candidate[evidence.must_pass] != metric.best).sum())
    if not failed:
        return None
    message = f"The candidate fails {phrases.count(failed, 'case')} marked must_pass."
    return Ruling.of("fail", "must_pass_failed", message)
