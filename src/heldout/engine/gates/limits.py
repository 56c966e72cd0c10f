"""Floors and ceilings: the candidate alone, against a fixed value."""

import math

from heldout.engine.evidence.sample import Sample
from heldout.engine.gates.assessment import Assessment, Ruling
from heldout.engine.gates.guards import Check, holes_in_tail, own_verdict
from heldout.engine.gates.primary import why_no_pass
from heldout.model import phrases
from heldout.model.asked import Limit
from heldout.model.errors import Refusal
from heldout.model.metrics import LimitResult
from heldout.model.policy import Policy


def require_answerable(limit: Limit, sample: Sample) -> None:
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


def check(limit: Limit, sample: Sample, policy: Policy, alpha: float, tests: int) -> Check:
    assessed = Assessment.alone(sample, limit.value, alpha, policy.method)
    verdict = own_verdict(assessed, policy.fewest_cases, tests)
    if verdict == "pass":
        return Check(assessed, verdict, None)
    metric = sample.metric
    figure, value = (
        phrases.level(each, metric.rate) for each in (assessed.estimate.candidate, limit.value)
    )
    good, bad = ("under", "over") if limit.lower_is_better else ("above", "below")
    if verdict == "fail":
        about = "" if assessed.estimate.candidate is None else f" about {figure},"
        message = f"The candidate's {metric.name} is{about} {bad} the {limit.kind} of {value}."
        message += holes_in_tail(assessed)
        return Check(assessed, verdict, Ruling.of(verdict, f"{limit.kind}_failed", message))
    cause = why_no_pass(assessed, policy.fewest_cases)
    why = f"It is {figure} on {phrases.count(assessed.n, 'case')}.{holes_in_tail(assessed)}"
    message = (
        f"The candidate's {metric.name} is not shown to be {good} the {limit.kind} of {value}. "
        + (cause.message if cause else why)
    )
    return Check(assessed, verdict, Ruling.of(verdict, f"{limit.kind}_inconclusive", message))


def result(limit: Limit, checked: Check) -> LimitResult:
    figures = checked.assessed.fields()
    shared = {name: figures[name] for name in LimitResult.__struct_fields__ if name in figures}
    low, high = checked.assessed.sample.metric.bounds or (-math.inf, math.inf)
    shared |= {end: shared[end] and min(high, max(low, shared[end])) for end in ("lower", "upper")}
    return LimitResult(**shared, kind=limit.kind, limit=limit.value, verdict=checked.verdict)
