"""The one combiner: the worst of the criteria decides, and no pass rests on a doubt."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from heldout.core import phrases
from heldout.core.checks import Check
from heldout.core.findings import Finding
from heldout.core.policy import Policy
from heldout.core.report import Verdict
from heldout.engine import criteria, gates
from heldout.engine.assessment import Assessment, Result
from heldout.engine.paired import Evidence, Paired
from heldout.engine.slices import Slices

WORST_FIRST: tuple[Verdict, ...] = ("fail", "insufficient", "pass")

_MOST_REASONS = 20
_MOST_DOUBTFUL_USAGE = 0.1


class Criterion(Protocol):
    """One thing that must hold for a pass: the main metric, a guard, the slices, the anchor."""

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
        decision = self
        for criterion in criteria:
            if results := tuple(criterion.evaluate(decision)):
                decision = replace(decision, results=decision.results + results)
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
    """Return the verdict.

    Raises:
        Refusal: If the policy asks what could not fail, or cannot be tested on these scores.
    """
    gates.require_answerable(evidence, policy)
    decision = _combine(evidence, policy)
    if decision.verdict == "pass":
        decision = _unless_doubted(decision)
    final = decision.adding(evidence.criteria)
    if decision.verdict == "pass" != final.verdict:  # Why it would have passed is beside the point.
        silent = (replace(result, reasons=()) for result in decision.results)
        return replace(final, results=(*silent, *final.results[len(decision.results) :]))
    return final


def _combine(evidence: Evidence, policy: Policy) -> Decision:
    assessed = gates.assess(evidence, policy)
    slices = Slices.of(evidence, policy, assessed.alpha)
    asked: tuple[Criterion, ...] = (
        evidence.main or criteria.Main(),
        criteria.MustPass(),
        *map(criteria.of_check, policy.checks),
        slices,
    )
    return Decision(evidence, policy, assessed, slices.tests[0]).adding(asked)


def _unless_doubted(decision: Decision) -> Decision:
    """Return a pass only if it holds when all that is unknown is taken at its worst.

    Each step adds to those before it, so that two doubts cannot share a pass between them.
    """
    evidence, policy = decision.evidence, decision.policy
    if stopping := [*_vacuous(evidence, policy), *map(_unsettled, evidence.run_doubts)]:
        return decision.withheld(*stopping)
    if doubt := _unused_weight(decision):
        if doubt.code not in policy.accept:
            return decision.withheld(_unsettled(doubt))
        decision = replace(decision, notes=(doubt,))
    if _too_much_usage_in_doubt(evidence):
        return decision.withheld(*map(_unsettled, evidence.row_doubts))
    steps: list[tuple[Callable[[Paired], Paired], Iterable[Finding]]] = [
        (Paired.with_doubts_at_worst, map(_unsettled, evidence.row_doubts)),
        (Paired.with_candidate_holes_wrong, [Finding("rests_on_holes.empty_outputs")]),
        (
            lambda each: each.without_crashes(policy.trust_holes),
            [Finding("rests_on_holes.crashes")],
        ),
    ]
    for view, reasons in steps:
        if (worse := evidence.viewed(view)) is not evidence:
            evidence = replace(worse, trusted=worse.trusted and view(worse.trusted))
            if _combine(_with_limits_measured(evidence), policy).verdict != "pass":
                return decision.withheld(*reasons)
    worse = evidence.with_baseline_holes_at_best()
    if worse is evidence or _combine(_with_limits_measured(worse), policy).verdict == "pass":
        return decision
    unrun = evidence.unrun
    # Cases that only the candidate ran may have been added since. They must not cover up a loss.
    covers = unrun is not None and _loses(evidence.primary.take(~unrun))
    if (policy.trust_holes and not covers) or (policy.rule.test == "signs" and not evidence.sealed):
        return replace(decision, notes=(*decision.notes, Finding("rests_on_holes.trusted")))
    if unrun is not None:
        return decision.withheld(Finding("rests_on_holes.unrun", cases=int(unrun.sum())))
    kind = "errors" if evidence.only_crashes else "ungraded"
    return decision.withheld(Finding(f"rests_on_holes.{kind}"))


def _unsettled(doubt: Finding) -> Finding:
    return Finding("unsettled", cause=doubt, code=doubt.code)


def _unused_weight(decision: Decision) -> Finding | None:
    """Return a doubt if a field that looks like a weight would put the gain on the other side."""
    weights, plain = decision.evidence.unused_weights, decision.assessed
    if weights is None or plain.is_corrected:
        return None
    evidence = Evidence(primary=replace(decision.evidence.primary, weighting=weights))
    policy = replace(decision.policy, method=None, max_broken=None)
    weighted = gates.assess(evidence, policy)
    if weighted.gain >= plain.gain or weighted.gain > min(0.0, plain.threshold):
        return None
    if policy.rule.seeks_drop and gates.answer(weighted, evidence, policy).verdict == "pass":
        return None
    before, after = (phrases.level(x, plain.sample.metric.rate) for x in weighted.sample.figures)
    return Finding("weight_unused", field=weights.field, baseline=before, candidate=after)


def _too_much_usage_in_doubt(evidence: Evidence) -> bool:
    """Cost and time have no worst value, so a pass may leave out only a few of the candidate's."""
    for sample in (evidence.primary, *evidence.checks.values()):
        if sample.metric.usage and sample.after.doubted:
            left_out = np.isnan(sample.with_doubts_at_worst().gains)
            if left_out.mean() >= _MOST_DOUBTFUL_USAGE:
                return True
    return False


def _with_limits_measured(evidence: Evidence) -> Evidence:
    """A limit on cost or time that has passed is tested again on the cases that are left."""
    limits = evidence.limits
    kept: dict[Check, Paired] = {
        limit: each.alone().measured() for limit, each in limits.items() if each.metric.usage
    }
    return replace(evidence, checks={**evidence.checks, **kept}) if kept else evidence


def _vacuous(evidence: Evidence, policy: Policy) -> Iterator[Finding]:
    """Yield why the scores that passed say nothing of the candidate, if they do not."""
    if policy.rule.test == "signs":
        return
    sample = evidence.primary
    if evidence.graded and not (sample.baseline.any() or sample.candidate.any()):
        yield Finding("nothing_passed.verdict")
    elif crashes := gates.more_crashes(evidence, policy.alpha):
        yield Finding("rests_on_holes.more_crashes", crashes=crashes, metric=sample.metric.name)


def _loses(sample: Paired) -> bool:
    if sample.is_pooled:
        return sample.metric.sign * (sample.figures[1] - sample.figures[0]) < 0
    return bool(len(sample.gains) and sample.mean(sample.gains) < 0)
