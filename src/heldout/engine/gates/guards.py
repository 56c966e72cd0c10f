"""The checks beside the main one: guards, and cases that must pass."""

import math
from dataclasses import dataclass

import numpy as np

from heldout.engine.evidence.sample import Evidence, Sample
from heldout.engine.gates import regression
from heldout.engine.gates.assessment import Assessment, Ruling
from heldout.engine.gates.primary import obstacle
from heldout.model import phrases
from heldout.model.asked import Guard
from heldout.model.errors import Refusal
from heldout.model.findings import Verdict
from heldout.model.policy import Policy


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
    """Under `regression` a guard too passes unless its loss is shown, or plain to see."""
    assessed, lenient = Assessment.of(sample, -guard.margin, alpha, policy.method), False
    if policy.rule.test == "tripwire":
        assessed, lenient = assessed.watching_for_drops(), True
    if guard.relative:
        assessed = assessed.relative(guard.margin)
    metric = sample.metric
    margin = f"{100 * guard.margin:g}%" if guard.relative else assessed.size(guard.margin)
    moved = f"{metric.name} {'rose' if metric.lower_is_better else 'fell'} by"
    verdict = own_verdict(assessed, policy.fewest_cases, tests)
    if verdict == "pass":
        return Check(assessed, verdict, None)
    if verdict == "fail":
        message = (
            f"The guard on {metric.name} fails: {moved} about {assessed.size(assessed.gain)}, "
            f"beyond the margin of {margin}.{holes_in_tail(assessed)}"
        )
        return Check(assessed, verdict, Ruling.of(verdict, "guard_failed", message))
    blocked = obstacle(assessed, policy.fewest_cases)
    message = f"The guard on {metric.name} cannot rule out a loss beyond {margin}."
    if lenient and assessed.blocked and assessed.blocked.code == "too_few_cases":
        blocked = blocked if not math.isfinite(assessed.gain) else None  # The figures can be read.
    if lenient and not (blocked := blocked or regression.nothing_scored(assessed)):
        if not regression.exceeds(-assessed.gain, -assessed.threshold):
            message = (
                f"No loss beyond {margin} was seen in {metric.name}. {regression.missed(assessed)}"
            )
            return Check(assessed, "pass", Ruling.of("pass", "guard_held", message))
        message = (
            f"The guard on {metric.name} does not pass: {moved} {assessed.size(assessed.gain)}, "
            f"beyond the margin of {margin}, although these cases cannot show that it is real."
        )
    elif why := blocked.reasons[0] if blocked else assessed.unproven:
        message += f" {why.message}"
    message += holes_in_tail(assessed)
    return Check(assessed, verdict, Ruling.of(verdict, "guard_inconclusive", message))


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
