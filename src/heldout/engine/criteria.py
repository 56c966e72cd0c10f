"""The checks beside the main one: guards, and cases that must pass."""

import math
from dataclasses import dataclass

import numpy as np

from heldout.core import phrases
from heldout.core.checks import Guard, Limit
from heldout.core.findings import Refusal
from heldout.core.policy import Policy
from heldout.core.report import LimitResult, Note, Verdict
from heldout.engine import gates
from heldout.engine.assessment import Assessment, Ruling
from heldout.engine.gates import obstacle, why_no_pass
from heldout.engine.paired import Evidence, Paired


@dataclass(frozen=True)
class Result:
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


def check_guard(guard: Guard, sample: Paired, policy: Policy, alpha: float, tests: int) -> Result:
    """Under `regression` a guard too passes unless its loss is shown, or plain to see."""
    lenient = policy.rule.test == "tripwire"
    assessed = Assessment.of(sample, -guard.margin, alpha, policy.method)
    if lenient:
        assessed = assessed.watching_for_drops()
    if guard.relative:
        assessed = assessed.relative(guard.margin)
    verdict = own_verdict(assessed, policy.fewest_cases, tests)
    if verdict == "pass":
        return Result(assessed, verdict, None)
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
    elif gates.exceeds(-assessed.gain, -assessed.threshold):
        message = (
            f"The guard on {metric.name} does not pass: {moved} {assessed.size(assessed.gain)}, "
            f"beyond the margin of {margin}, although these cases cannot show that it is real."
        )
    else:
        message = f"No loss beyond {margin} was seen in {metric.name}. {gates.missed(assessed)}"
        return Result(assessed, "pass", Ruling.of("pass", "guard_held", message))
    return Result(assessed, verdict, Ruling.of(verdict, code, message + holes_in_tail(assessed)))


def _why_unreadable(assessed: Assessment, fewest: int) -> Note | None:
    """Why the arms' figures say nothing of a loss. Too few cases to resample still give figures."""
    only_small = assessed.blocked is not None and assessed.blocked.code == "too_few_cases"
    blocked = None if only_small and math.isfinite(assessed.gain) else obstacle(assessed, fewest)
    ruling = blocked or gates.nothing_scored(assessed)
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


def require_answerable(limit: Limit, sample: Paired) -> None:
    metric, asked = sample.metric, f"--{limit.kind} {limit.metric}:{limit.value:g}"
    if metric.bounds and not metric.bounds[0] < limit.value < metric.bounds[1]:
        low, high = metric.bounds
        raise Refusal(
            f"{metric.name} runs from {low:g} to {high:g}, so no cases could test {asked}",
            "Give a value between the two, in the metric's own units. For cases that must all "
            "pass, mark them must_pass.",
        )
    if metric.bounds == (0, 100) and limit.kind == "floor" and limit.value < 1:
        raise Refusal(
            f"{metric.name} runs from 0 to 100, so nearly anything would pass {asked}",
            f"Give it in those units, like --floor {limit.metric}:{100 * limit.value:g}.",
        )
    if metric.quantile and sample.tallies:
        repeated = len(sample.tallies.candidate.rows) > len(sample.gains)
        if repeated or sample.clusters is not None:
            raise Refusal(
                f"{asked} has no valid test with {'repeats' if repeated else 'clusters'}",
                f"Compare the arms instead, as with --guard {limit.metric}:10%.",
            )


def check(limit: Limit, sample: Paired, policy: Policy, alpha: float, tests: int) -> Result:
    assessed = Assessment.alone(sample, limit.value, alpha, policy.method)
    verdict = own_verdict(assessed, policy.fewest_cases, tests)
    if verdict == "pass":
        return Result(assessed, verdict, None)
    metric = sample.metric
    figure, value = (
        phrases.level(each, metric.rate) for each in (assessed.estimate.candidate, limit.value)
    )
    good, bad = ("under", "over") if limit.lower_is_better else ("above", "below")
    if verdict == "fail":
        about = "" if assessed.estimate.candidate is None else f" about {figure},"
        message = f"The candidate's {metric.name} is{about} {bad} the {limit.kind} of {value}."
        message += holes_in_tail(assessed)
        return Result(assessed, verdict, Ruling.of(verdict, f"{limit.kind}_failed", message))
    cause = why_no_pass(assessed, policy.fewest_cases)
    why = f"It is {figure} on {phrases.count(assessed.n, 'case')}.{holes_in_tail(assessed)}"
    message = (
        f"The candidate's {metric.name} is not shown to be {good} the {limit.kind} of {value}. "
        + (cause.message if cause else why)
    )
    return Result(assessed, verdict, Ruling.of(verdict, f"{limit.kind}_inconclusive", message))


def result(limit: Limit, checked: Result) -> LimitResult:
    figures = checked.assessed.fields()
    shared = {name: figures[name] for name in LimitResult.__struct_fields__ if name in figures}
    low, high = checked.assessed.sample.metric.bounds or (-math.inf, math.inf)
    shared |= {end: shared[end] and min(high, max(low, shared[end])) for end in ("lower", "upper")}
    return LimitResult(**shared, kind=limit.kind, limit=limit.value, verdict=checked.verdict)
