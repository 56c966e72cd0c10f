"""One verdict over several suites: their average must pass, and no suite may stand in its way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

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

_Kind = TypeVar("_Kind")


@dataclass(frozen=True)
class JudgedSuite:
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
    suites.require_averageable(measured.evidence)
    width = measured.evidence.primary.width
    margin = suites.WithinMargin((suite.margin or 0) * width, suite.required, count)
    decision = decide(held_to(margin, measured.evidence), suite.among_others(width))
    return JudgedSuite(suite, describe(inputs, measured, decision, with_text=with_text))


def held_to(main: Criterion, evidence: Evidence) -> Evidence:
    """Return the evidence with this main criterion, also where a save has it decided again."""
    criteria = []
    for each in evidence.criteria:
        if isinstance(each, Anchor):
            each = replace(each, evidence=held_to(main, each.evidence))
        elif isinstance(each, SuiteEdited) and each.with_unconfirmed:
            each = replace(each, with_unconfirmed=held_to(main, each.with_unconfirmed))
        criteria.append(each)
    return replace(evidence, main=main, criteria=tuple(criteria))


def decide_average(own: Sequence[Decision], weights: Sequence[float], policy: Policy) -> Decision:
    """Return the gate's decision on the weighted average of the suites that `own` decided."""
    policy = replace(policy, trust_holes=all(each.policy.trust_holes for each in own))
    return decide(_average([_as_declared(each, policy) for each in own], weights), policy)


def _as_declared(own: Decision, average: Policy) -> Evidence:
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
    criteria: list[Criterion] = []
    anchors = [_criterion(evidence, Anchor) for evidence in each]
    if saves := [anchor.save for anchor in anchors if anchor]:
        older = [a.evidence if a else latest for a, latest in zip(anchors, each, strict=True)]
        criteria.append(Anchor(suites.average(older, weights), max(saves, key=lambda s: s.step)))
    edits = (_criterion(evidence, SuiteEdited) for evidence in each)
    if any(doubted := [edit.with_unconfirmed if edit else None for edit in edits]):
        whole = _average([d or plain for d, plain in zip(doubted, each, strict=True)], weights)
        criteria.append(SuiteEdited(known=0, lost=0, with_unconfirmed=whole))
    return replace(suites.average(each, weights), criteria=tuple(criteria))


def _criterion(evidence: Evidence, kind: type[_Kind]) -> _Kind | None:
    return next((each for each in evidence.criteria if isinstance(each, kind)), None)
