"""The criteria that a policy names: the main metric, further ones, guards, limits and must-pass."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from heldout.core import phrases
from heldout.core.checks import Check, Guard, Limit
from heldout.core.findings import Finding, Refusal
from heldout.core.report import Verdict
from heldout.engine import gates
from heldout.engine.assessment import Assessment, Result
from heldout.engine.paired import Evidence
from heldout.metrics.base import MetricInfo
from heldout.stats.base import Bools, Floats

if TYPE_CHECKING:
    from heldout.engine.decision import Criterion, Decision


def of_check(check: Check) -> "Criterion":
    if isinstance(check, Guard):
        return NoWorse(check)
    return WithinLimit(check) if isinstance(check, Limit) else AlsoPasses(check)


class Main:
    """The gate's own question, about the main metric."""

    def evaluate(self, decision: "Decision") -> Iterator[Result]:
        result = gates.answer(decision.assessed, decision.evidence, decision.policy)
        yield replace(result, assessed=decision.assessed)


@dataclass(frozen=True)
class AlsoPasses:
    """The gate's own question, about a further metric."""

    check: Check

    def evaluate(self, decision: "Decision") -> Iterator[Result]:
        sample, policy = decision.evidence.checks[self.check], decision.policy
        own = Evidence(primary=sample, retrieval=decision.evidence.retrieval)
        assessed = gates.assess(own, policy)
        result = gates.answer(assessed, own, policy)
        key = {"pass": "also_passed", "fail": "also_failed"}.get(
            result.verdict, "also_inconclusive"
        )
        reason = Finding(key, metric=sample.metric.name, why=result.reasons[0])
        yield Result(result.verdict, (reason,), assessed, self.check)


@dataclass(frozen=True)
class NoWorse:
    """A guard. Under `regression` it too passes unless its loss is shown, or plain to see."""

    guard: Guard

    def evaluate(self, decision: "Decision") -> Iterator[Result]:
        guard, policy = self.guard, decision.policy
        sample, lenient = decision.evidence.checks[guard], policy.rule.seeks_drop
        assessed = Assessment.of(sample, -guard.margin, decision.assessed.alpha, policy.method)
        if lenient:
            assessed = assessed.watching_for_drops()
        if guard.relative:
            assessed = assessed.relative(guard.margin)
        verdict = _own_verdict(assessed, decision)
        if verdict == "pass":
            yield Result(verdict, (), assessed, guard)
            return
        why = (_why_unreadable if lenient else gates.why_no_pass)(assessed, policy.fewest_cases)
        if verdict == "fail":
            key = "guard_failed"
        elif why or not lenient:
            key = "guard_inconclusive"
        elif gates.exceeds(-assessed.gain, -assessed.threshold):
            key = "guard_inconclusive.plain_loss"
        else:
            verdict, key, why = "pass", "guard_held", gates.missed(assessed)
        reason = Finding(
            key,
            metric=sample.metric.name,
            moved="rose" if sample.metric.lower_is_better else "fell",
            size=assessed.size(assessed.gain),
            margin=f"{100 * guard.margin:g}%" if guard.relative else assessed.size(guard.margin),
            why=why,
            holes=_holes_in_tail(assessed),
        )
        yield Result(verdict, (reason,), assessed, guard)


@dataclass(frozen=True)
class WithinLimit:
    """A floor or a ceiling: the candidate alone, against a fixed value."""

    limit: Limit

    def evaluate(self, decision: "Decision") -> Iterator[Result]:
        limit, policy = self.limit, decision.policy
        sample = decision.evidence.checks[limit]
        assessed = Assessment.alone(sample, limit.value, decision.assessed.alpha, policy.method)
        verdict, metric = _own_verdict(assessed, decision), sample.metric
        if verdict == "pass":
            yield Result(verdict, (), assessed, limit)
            return
        figure, holes = assessed.estimate.candidate, _holes_in_tail(assessed)
        seen = Finding("seen", figure=phrases.level(figure, metric.rate), cases=assessed.n)
        cause = gates.why_no_pass(assessed, policy.fewest_cases)
        reason = Finding(
            limit.kind + ("_failed" if verdict == "fail" else "_inconclusive"),
            metric=metric.name,
            about=None if figure is None else Finding("about", figure=seen.params["figure"]),
            limit=phrases.level(limit.value, metric.rate),
            why=cause or seen,
            holes=None if cause and verdict != "fail" else holes,
        )
        yield Result(verdict, (reason,), assessed, limit)


class MustPass:
    """The candidate gets every case right that is marked must_pass."""

    def evaluate(self, decision: "Decision") -> Iterator[Result]:
        if reason := self.failure(decision.evidence):
            yield Result("fail", (reason,))

    @staticmethod
    def failure(evidence: Evidence) -> Finding | None:
        if evidence.must_pass is None:
            return None
        scores = evidence.labelled.candidate
        return must_pass_failure(evidence.primary.metric, scores, evidence.must_pass)


def must_pass_failure(metric: MetricInfo, scores: Floats, marked: Bools) -> Finding | None:
    if not marked.any():
        return None
    if metric.bounds is None or not metric.per_case:
        raise Refusal.of("must_pass_needs_range", metric=metric.name)
    failed = int((scores[marked] != metric.best).sum())
    return Finding("must_pass_failed", cases=failed) if failed else None


def _own_verdict(assessed: Assessment, decision: "Decision") -> Verdict:
    """Passing takes the full alpha, since all must pass. Failing is corrected for their number."""
    if assessed.below(decision.side_tests):
        return "fail"
    shown = assessed.above and not gates.obstacle(assessed, decision.policy.fewest_cases)
    return "pass" if shown else "insufficient"


def _holes_in_tail(assessed: Assessment) -> Finding | None:
    sample = assessed.sample
    holes = int(np.isnan(sample.candidate).sum()) if sample.metric.quantile else 0
    return Finding("holes_in_tail", cases=holes) if holes else None


def _why_unreadable(assessed: Assessment, fewest: int) -> Finding | None:
    """Return why the figures say nothing of a loss. Too few to resample still give figures."""
    only_small = assessed.blocked is not None and assessed.blocked.code == "too_few_cases"
    blocked = (
        None if only_small and math.isfinite(assessed.gain) else gates.obstacle(assessed, fewest)
    )
    return blocked or gates.nothing_scored(assessed)
