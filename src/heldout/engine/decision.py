"""The one combiner: the worst of the criteria decides, and no pass rests on a doubt."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from heldout.core import phrases
from heldout.core.findings import Finding
from heldout.core.policy import Policy
from heldout.core.report import Verdict
from heldout.engine import criteria, gates
from heldout.engine.assessment import Assessment, Result, unsettled
from heldout.engine.paired import Evidence, Paired

WORST_FIRST: tuple[Verdict, ...] = ("fail", "insufficient", "pass")

_MOST_REASONS = 20
_MOST_DOUBTFUL_USAGE = 0.1


class Criterion(Protocol):
    """Something that a feature asks of a pass beyond the policy, such as a baseline's anchor."""

    def evaluate(self, decision: "Decision") -> Iterable[Result]:
        """Return its results. `decision` has the evidence, and the earlier criteria's results."""


@dataclass(frozen=True)
class Decision:
    """A verdict. Its figures are worked out only when asked for, so simulations stay quick.

    Attributes:
        assessed: The main metric against the gate's threshold.
        side_tests: How many guards, limits and slices share alpha for failing.
        notes: What the verdict rests on, where the policy allows that.
    """

    evidence: Evidence
    policy: Policy
    assessed: Assessment
    side_tests: int = 1
    results: tuple[Result, ...] = ()
    notes: tuple[Finding, ...] = ()

    @cached_property
    def verdict(self) -> Verdict:
        return min((result.verdict for result in self.results), key=WORST_FIRST.index)

    @property
    def deciding(self) -> list[Result]:
        """The results that have something to say, the worst first."""
        said = (result for result in self.results if result.reasons)
        return sorted(said, key=lambda result: WORST_FIRST.index(result.verdict))[:_MOST_REASONS]

    @property
    def reasons(self) -> tuple[Finding, ...]:
        return tuple(reason for result in self.deciding for reason in result.reasons)

    def adding(self, criteria: Iterable[Criterion]) -> "Decision":
        """Return the decision with these criteria too. Each sees the results of those before."""
        decision = self
        for criterion in criteria:
            decision = replace(decision, results=(*decision.results, *criterion.evaluate(decision)))
        return decision

    def withheld(self, *reasons: Finding) -> "Decision":
        """Return the decision as insufficient for these reasons alone. Its figures stay."""
        silent = (
            replace(result, verdict="pass", reasons=(), own_verdict=result.shown_verdict)
            for result in self.results
        )
        return replace(self, results=(Result("insufficient", reasons), *silent), notes=())

    def best_case_baseline(self) -> Assessment:
        """Return the main assessment if every hole of the baseline had been a perfect result."""
        evidence = self.evidence.with_baseline_holes_at_best()
        return self.assessed if evidence is self.evidence else gates.assess(evidence, self.policy)


def decide(evidence: Evidence, policy: Policy) -> Decision:
    """Return the verdict. A question that could not fail, or cannot be tested, is refused."""
    gates.require_answerable(evidence, policy)
    decision = _combine(evidence, policy)
    if decision.verdict == "pass":
        decision = _check_doubts(decision)
    final = decision.adding(evidence.criteria)
    if decision.verdict == "pass" != final.verdict:  # Why it would have passed is beside the point.
        silent = (replace(result, reasons=()) for result in decision.results)
        return replace(final, results=(*silent, *final.results[len(decision.results) :]))
    return final


def _combine(evidence: Evidence, policy: Policy) -> Decision:
    """Return the results of all that the policy asks, with the main metric's first."""
    assessed = gates.assess(evidence, policy)
    slices, side_tests = criteria.judge_slices(evidence, policy, assessed.alpha)
    decision = Decision(evidence, policy, assessed, side_tests)
    if evidence.main:
        results = list(evidence.main.evaluate(decision))
    else:
        verdict, reason = gates.answer(assessed, evidence, policy)
        results = [Result(verdict, (reason,), assessed)]
    if failure := criteria.judge_must_pass(evidence):
        results.append(Result("fail", (failure,)))
    results += [criteria.judge_check(check, decision) for check in policy.checks]
    return replace(decision, results=(*results, *slices))


def _check_doubts(decision: Decision) -> Decision:
    """Return a pass only if it holds when all that is unknown is taken at its worst.

    Each step adds to those before it, so that two doubts cannot share a pass between them.
    """
    evidence, policy = decision.evidence, decision.policy
    if stopping := [*_why_vacuous(evidence, policy), *map(unsettled, evidence.run_doubts)]:
        return decision.withheld(*stopping)
    if doubt := _doubt_unused_weights(decision):
        if doubt.code not in policy.accept:
            return decision.withheld(unsettled(doubt))
        decision = replace(decision, notes=(doubt,))
    if any(map(_has_much_usage_in_doubt, (evidence.primary, *evidence.checks.values()))):
        return decision.withheld(*map(unsettled, evidence.row_doubts))
    without_crashes = partial(Paired.without_crashes, trust_holes=policy.trust_holes)
    steps: list[tuple[Callable[[Paired], Paired], Iterable[Finding]]] = [
        (Paired.with_doubts_at_worst, map(unsettled, evidence.row_doubts)),
        (Paired.with_candidate_holes_wrong, [Finding("rests_on_holes.empty_outputs")]),
        (without_crashes, [Finding("rests_on_holes.crashes")]),
    ]
    for view, reasons in steps:
        before, evidence = evidence, evidence.viewed(view)
        if evidence is not before and not _passes_again(evidence, policy):
            return decision.withheld(*reasons)
    worse, unrun = evidence.with_baseline_holes_at_best(), evidence.unrun
    if worse is evidence or _passes_again(worse, policy):
        return decision
    # Cases that only the candidate ran may have been added since. They must not cover up a loss.
    covers = unrun is not None and _loses(evidence.primary.take(~unrun))
    if (policy.trust_holes and not covers) or (policy.rule.test == "signs" and not evidence.sealed):
        return replace(decision, notes=(*decision.notes, Finding("rests_on_holes.trusted")))
    if unrun is not None:
        return decision.withheld(Finding("rests_on_holes.unrun", cases=int(unrun.sum())))
    kind = "errors" if evidence.only_crashes else "ungraded"
    return decision.withheld(Finding(f"rests_on_holes.{kind}"))


def _why_vacuous(evidence: Evidence, policy: Policy) -> list[Finding]:
    """Return why the scores that passed say nothing of the candidate, if they do not."""
    sample, crashes = evidence.primary, gates.more_crashes(evidence, policy.alpha)
    if policy.rule.test == "signs":
        return []
    if evidence.graded and not (sample.baseline.any() or sample.candidate.any()):
        return [Finding("nothing_passed.verdict")]
    name = sample.metric.name
    return [Finding("rests_on_holes.more_crashes", crashes=crashes, metric=name)] if crashes else []


def _doubt_unused_weights(decision: Decision) -> Finding | None:
    """Return a doubt if a field that looks like a weight would put the gain on the other side."""
    weights, plain = decision.evidence.unused_weights, decision.assessed
    if weights is None or plain.is_corrected:
        return None
    evidence = Evidence(primary=replace(decision.evidence.primary, weighting=weights))
    policy = replace(decision.policy, method=None, max_broken=None)
    weighted = gates.assess(evidence, policy)
    if weighted.gain >= plain.gain or weighted.gain > min(0.0, plain.threshold):
        return None
    if policy.rule.seeks_drop and gates.answer(weighted, evidence, policy)[0] == "pass":
        return None
    before, after = (phrases.level(x, plain.sample.metric.rate) for x in weighted.sample.figures)
    return Finding("weight_unused", field=weights.field, baseline=before, candidate=after)


def _has_much_usage_in_doubt(sample: Paired) -> bool:
    """Return whether too many are doubted to leave out, since usage has no worst value."""
    if not (sample.metric.usage and sample.after.doubted):
        return False
    return bool(np.isnan(sample.with_doubts_at_worst().gains).mean() >= _MOST_DOUBTFUL_USAGE)


def _passes_again(evidence: Evidence, policy: Policy) -> bool:
    """Return whether a pass still holds. A limit on usage takes only the cases that are left."""
    checks = dict(evidence.checks)
    for limit, sample in evidence.limits.items():
        checks[limit] = sample.alone().measured() if sample.metric.usage else sample
    return _combine(replace(evidence, checks=checks), policy).verdict == "pass"


def _loses(sample: Paired) -> bool:
    if sample.is_pooled:
        return sample.metric.sign * (sample.figures[1] - sample.figures[0]) < 0
    return sample.mean(sample.gains) < 0
