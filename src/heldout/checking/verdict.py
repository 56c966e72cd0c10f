"""One verdict over several suites: their average must pass, and no suite may stand in its way."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from heldout.baselines import comparison
from heldout.baselines.anchor import Anchor, SuiteEdited
from heldout.checking.config import SuitePolicy
from heldout.core.findings import Finding
from heldout.core.policy import Policy
from heldout.engine import suites
from heldout.engine.assessment import Result
from heldout.engine.decision import Criterion, Decision, decide
from heldout.engine.describe import Evaluation, describe
from heldout.engine.measure import Inputs
from heldout.engine.paired import Evidence


class JudgedSuite(NamedTuple):
    """A suite and its own decision, which is one criterion of the check."""

    suite: SuitePolicy
    evaluation: Evaluation

    def evaluate(self, _: Decision) -> Iterator[Result]:
        if (verdict := self.evaluation.decision.verdict) != "pass":
            first, *others = (r for r in self.evaluation.reasons if r.code != suites.HELD)
            yield Result(verdict, (Finding("in_suite", name=self.suite.name, cause=first), *others))


def judge_suite(suite: SuitePolicy, inputs: Inputs, count: int, *, with_text: bool) -> JudgedSuite:
    """Judge one of `count` suites as `compare` would, with its margin in place of the gate."""
    measured = comparison.measure(inputs, suite.among_others())
    decision = decide_suite(suite, measured.evidence, count)
    return JudgedSuite(suite, describe(inputs, measured, decision, with_text=with_text))


def decide_suite(suite: SuitePolicy, evidence: Evidence, count: int) -> Decision:
    suites.require_averageable(evidence)
    width = evidence.primary.width
    margin = suites.WithinMargin((suite.margin or 0) * width, suite.required, count)
    return decide(_hold_to(margin, evidence), suite.among_others(width))


def _hold_to(main: Criterion, evidence: Evidence) -> Evidence:
    """Return the evidence with this main criterion, also where a save has it decided again."""
    criteria = []
    for each in evidence.criteria:
        if isinstance(each, Anchor):
            each = replace(each, evidence=_hold_to(main, each.evidence))
        elif isinstance(each, SuiteEdited) and each.with_lost_cases:
            each = replace(each, with_lost_cases=_hold_to(main, each.with_lost_cases))
        criteria.append(each)
    return replace(evidence, main=main, criteria=tuple(criteria))


def decide_average(own: Sequence[Decision], weights: Sequence[float], policy: Policy) -> Decision:
    """Return the gate's decision on the weighted average of the suites that `own` decided."""
    policy = replace(policy, trust_holes=all(each.policy.trust_holes for each in own))
    return decide(_average([_drop_accepted(each, policy) for each in own], weights), policy)


def _drop_accepted(own: Decision, average: Policy) -> Evidence:
    """Return a suite's evidence without what its policy, unlike the average's, calls harmless."""
    evidence, policy = own.evidence, own.policy
    if "weight_unused" in policy.accept:
        evidence = replace(evidence, unused_weights=None)
    if "rests_on_edits" in policy.accept:
        kept = (each for each in evidence.criteria if not isinstance(each, SuiteEdited))
        evidence = replace(evidence, criteria=tuple(kept))
    if policy.trust_holes and not average.trust_holes and evidence.unrun is None:
        return evidence.viewed(lambda s: replace(s, before=replace(s.before, best_case=None)))
    return evidence


def _average(each: Sequence[Evidence], weights: Sequence[float]) -> Evidence:
    """Return the average, which must also hold against the suites' anchors and their edits."""
    criteria: list[Criterion] = [*_average_anchors(each, weights)]
    edits = ((c.with_lost_cases for c in e.criteria if isinstance(c, SuiteEdited)) for e in each)
    if any(doubted := [next(found, None) for found in edits]):
        whole = _average([d or plain for d, plain in zip(doubted, each, strict=True)], weights)
        criteria.append(SuiteEdited(known=0, lost=0, with_lost_cases=whole))
    return replace(suites.average(each, weights), criteria=tuple(criteria))


def _average_anchors(each: Sequence[Evidence], weights: Sequence[float]) -> Iterator[Anchor]:
    """Yield the average against the suites' main anchors, then against any further ones.

    Where a suite has no such anchor, its latest save stands in.
    """
    found = [[c for c in evidence.criteria if isinstance(c, Anchor)] for evidence in each]
    main = [next((a for a in own if a.is_main), None) for own in found]
    further = zip_longest(*([a for a in own if not a.is_main] for own in found))
    for anchors in (main, *further):
        if oldest := max(filter(None, anchors), key=lambda a: a.save.step, default=None):
            older = [a.evidence if a else latest for a, latest in zip(anchors, each, strict=True)]
            yield replace(oldest, evidence=suites.average(older, weights))
