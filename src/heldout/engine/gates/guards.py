"""The checks beside the main one: guards, and cases that must pass."""

import math
from dataclasses import dataclass

import numpy as np

from heldout.engine.evidence.sample import Evidence, Sample
from heldout.engine.gates import regression
from heldout.engine.gates.assessment import Assessment, Ruling
from heldout.engine.gates.primary import obstacle, why_no_pass
from heldout.model import phrases
from heldout.model.asked import Guard
from heldout.model.errors import Refusal
from heldout.model.findings import Note, Verdict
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
    lenient = policy.rule.test == "tripwire"
    assessed = Assessment.of(sample, -guard.margin, alpha, policy.method)
    if lenient:
        assessed = assessed.watching_for_drops()
    if guard.relative:
        assessed = assessed.relative(guard.margin)
    verdict = own_verdict(assessed, policy.fewest_cases, tests)
    if verdict == "pass":
        return Check(assessed, verdict, None)
    metric = sample.metric
    margin = f"{100 * guard.margin:g}%" if guard.relative else assessed.size(guard.margin)
    moved = f"{metric.name} {'rose' if metric.lower_is_better else 'fell'} by"
    why = (_why_unreadable if lenient else why_no_pass)(assessed, policy.fewest_cases)
    code = "guard_inconclusive"
    if verdict == "fail":
        code = "guard_failed"
        message = (
            f"The guard on {metric.name} fails: {moved} about {assessed.size(assessed.gain)}, "
            f"beyond the margin of {margin}."
        )
    elif why or not lenient:
        message = f"The guard on {metric.name} cannot rule out a loss beyond {margin}."
        message += f" {why.message}" if why else ""
    elif regression.exceeds(-assessed.gain, -assessed.threshold):
        message = (
            f"The guard on {metric.name} does not pass: {moved} {assessed.size(assessed.gain)}, "
            f"beyond the margin of {margin}, although these cases cannot show that it is real."
        )
    else:
        message = (
            f"No loss beyond {margin} was seen in {metric.name}. {regression.missed(assessed)}"
        )
        return Check(assessed, "pass", Ruling.of("pass", "guard_held", message))
    return Check(assessed, verdict, Ruling.of(verdict, code, message + holes_in_tail(assessed)))


def _why_unreadable(assessed: Assessment, fewest: int) -> Note | None:
    """Why the arms' figures say nothing of a loss. Too few cases to resample still give figures."""
    only_small = assessed.blocked is not None and assessed.blocked.code == "too_few_cases"
    blocked = None if only_small and math.isfinite(assessed.gain) else obstacle(assessed, fewest)
    ruling = blocked or regression.nothing_scored(assessed)
    return ruling.reasons[0] if ruling else None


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
