"""All of a policy's checks, combined into one verdict."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from heldout.core import phrases
from heldout.core.policy import Policy
from heldout.core.report import (
    Agreement,
    Estimate,
    GuardResult,
    Judge,
    LimitResult,
    Note,
    SliceResult,
    Verdict,
)
from heldout.engine import criteria, explanation, gates, questions
from heldout.engine.assessment import WORST_FIRST, Assessment, Ruling
from heldout.engine.explanation import cautions
from heldout.engine.paired import Evidence, Paired
from heldout.engine.slices import Slices
from heldout.stats.scores import mean

_MOST_REASONS = 20
_OPEN = ("inconclusive", "large_drop", "too_few_cases", "too_few_clusters")
_STOPPED = ("futile", "budget")
_TESTS = {"interval": gates.interval, "tripwire": gates.decide, "signs": gates.signs}


@dataclass(frozen=True)
class Decision:
    """A verdict. Its figures are worked out only when asked for, so simulations stay quick."""

    verdict: Verdict
    reasons: tuple[Note, ...]
    assessed: Assessment
    evidence: Evidence
    policy: Policy
    guard_checks: list[criteria.Result]
    slice_checks: dict[tuple[str, str], criteria.Result]
    also_checks: list[criteria.Result]
    limit_checks: list[criteria.Result]
    rests_on_holes: bool = False
    anchored: "Decision | None" = None

    def estimate(self, sample: Paired) -> Estimate:
        """Part of the evidence, estimated as the whole was."""
        assessed = self.assessed
        return Assessment.of(
            sample, assessed.threshold, assessed.alpha, self.policy.method
        ).estimate

    def hopeful(self) -> Assessment:
        """The main assessment if every hole of the baseline had been a perfect result."""
        if not self.evidence.has_baseline_holes:
            return self.assessed
        return _assess(self.evidence.with_hope(), self.policy)

    def explained(self) -> tuple[Note, ...]:
        """The reasons and, after each question that stays open, what is known of it."""
        if self.verdict != "insufficient":
            return self.reasons
        open_checks = {
            check.ruling.reasons[0]: (check.assessed, subject)
            for subject, check in self._side_checks()
            if check.ruling and check.ruling.verdict == "insufficient"
        }
        notes, fewest = [], self.policy.fewest_cases
        for reason in self.reasons:
            notes.append(reason)
            if reason in open_checks:
                assessed, subject = open_checks[reason]
                notes += explanation.explain(assessed, fewest, subject)
            elif reason.code in _OPEN:
                notes += explanation.explain(self.assessed, fewest)
            elif reason.code in _STOPPED:  # An early look's level says nothing of a final size.
                notes += explanation.still_possible(self.assessed)
        return tuple(notes)

    def _side_checks(self) -> Iterator[tuple[str, criteria.Result]]:
        for check in (*self.also_checks, *self.guard_checks, *self.limit_checks):
            yield check.assessed.sample.metric.name, check
        for check in self.slice_checks.values():
            yield "that slice", check

    def warnings(self) -> list[Note]:
        checks = (*self.guard_checks, *self.also_checks, *self.limit_checks)
        others = [check.assessed for check in checks]
        notes = list(cautions(self.assessed, others, self.evidence, self.policy))
        if self.rests_on_holes:
            message = "This pass would not stand if the baseline's holes had been successes."
            notes.insert(0, Note("rests_on_holes", message))
        return notes

    def also(self) -> tuple[GuardResult, ...]:
        return _results(self.policy.also, self.also_checks)

    def limits(self) -> tuple[LimitResult, ...]:
        return tuple(map(criteria.result, self.policy.limits, self.limit_checks))

    def guards(self) -> tuple[GuardResult, ...]:
        return _results(self.policy.guard, self.guard_checks)

    def slices(self) -> tuple[SliceResult, ...]:
        return tuple(
            SliceResult(
                **check.assessed.fields(),
                field=name,
                value=value,
                verdict=check.verdict,
                required=f"{name}={value}" in self.policy.require_slice,
            )
            for (name, value), check in self.slice_checks.items()
        )

    def judge(self) -> Judge | None:
        trusted, judged = self.evidence.trusted, self.evidence.primary
        if trusted is None:
            return None
        from heldout.stats.judge import agreement

        known = ~np.isnan(trusted.gains)
        baseline, candidate = (
            Agreement(*agreement(a[known] >= 0.5, b[known] >= 0.5, self.assessed.alpha))
            for a, b in ((trusted.baseline, judged.baseline), (trusted.candidate, judged.candidate))
        )
        return Judge(int(known.sum()), baseline, candidate, judged.metric.sign * mean(judged.gains))


def _results(asked: tuple[str, ...], checks: list[criteria.Result]) -> tuple[GuardResult, ...]:
    return tuple(
        GuardResult(**check.assessed.fields(), guard=str(text), verdict=check.verdict)
        for text, check in zip(sorted(set(asked)), checks, strict=True)
    )


def decide(evidence: Evidence, policy: Policy, *, sealed: bool = False) -> Decision:
    """The verdict. A pass stands only if it holds with top scores in the baseline's holes."""
    metric = evidence.primary.metric
    questions.require_answerable(evidence, policy)
    decision = _decide(evidence, policy)
    if sealed or decision.verdict == "pass":  # Under a seal, a refusal must not tell the verdict.
        questions.require_direction(metric, policy)
    if decision.verdict == "pass" and (hollow := _hollow(evidence, policy)):
        return replace(decision, verdict="insufficient", reasons=(hollow,))
    if decision.verdict == "pass" and evidence.gains_by_silence:
        evidence = evidence.viewed(Paired.with_mistakes)
        if _decide(evidence, policy).verdict != "pass":
            message = (
                "The candidate passes only if its holes count as empty outputs, which can score "
                "better than wrong ones. Run those cases again."
            )
            return _resting_on_holes(decision, message)
    if decision.verdict == "pass" and _rests_on_crashes(evidence, policy):
        message = (
            "The candidate passes only with the cost or time of cases that crashed counted, and "
            "not on those that both arms completed. Run the crashed cases again."
        )
        return _resting_on_holes(decision, message)
    if decision.verdict != "pass" or not evidence.has_baseline_holes:
        return decision
    if _decide(evidence.with_hope(), policy).verdict == "pass":
        return decision
    unrun, sample = evidence.unrun, evidence.primary
    # Cases that only the candidate ran may have been added since. They must not cover up a loss.
    covers = unrun is not None and _loses(sample.take(~unrun))
    if (policy.trust_holes and not covers) or (policy.rule.test == "signs" and not sealed):
        return replace(decision, rests_on_holes=True)
    message = (
        "The candidate passes only if the cases for which the baseline has no score count as its "
        f"failures. {_filling(evidence)}"
    )
    return _resting_on_holes(decision, message)


def _resting_on_holes(decision: Decision, message: str) -> Decision:
    return replace(decision, verdict="insufficient", reasons=(Note("rests_on_holes", message),))


def _rests_on_crashes(evidence: Evidence, policy: Policy) -> bool:
    """A baseline's timeouts, or a candidate's quick crashes, must not make up for the rest."""
    if not any(sample.completed for sample in (*evidence.compared, *evidence.limits)):
        return False
    completed = evidence.viewed(lambda sample: sample.without_crashes(policy.trust_holes))
    alone = [
        sample.alone().measured() if sample.metric.usage else sample for sample in completed.limits
    ]
    return _decide(replace(completed, limits=alone), policy).verdict != "pass"


def _hollow(evidence: Evidence, policy: Policy) -> Note | None:
    """Why the scores that passed say nothing of the candidate, if they do not."""
    if policy.rule.test == "signs":
        return None
    sample = evidence.primary
    if evidence.graded and not (sample.baseline.any() or sample.candidate.any()):
        return Note(
            "nothing_passed",
            "Every output of both arms scores 0, so no loss could have been seen. Take the answer "
            "out of each output with --extract, or grade them in another way.",
        )
    if crashes := gates.more_crashes(evidence, policy.alpha):
        message = f"{crashes} Its {sample.metric.name} says nothing of those. Run them again."
        return Note("rests_on_holes", message)
    return None


def _loses(sample: Paired) -> bool:
    if sample.tallies:
        return sample.metric.sign * (sample.figures[1] - sample.figures[0]) < 0
    return bool(sample.gains.sum() < 0)


def _filling(evidence: Evidence) -> str:
    """What to do about the baseline's holes. Only its own crashes can be taken for failures."""
    if evidence.unrun is not None:
        return (
            f"It has no row for {phrases.count(int(evidence.unrun.sum()), 'case')}. If they were "
            "added since, run it on them too, or give --cases with the cases that both ran."
        )
    if not evidence.only_crashes:
        return "Run or grade those cases again."
    return (
        "Rerun those cases. Only if the errors are the baseline's own fault, and not a rate limit "
        "or an outage, count them with --trust-holes."
    )


def _assess(evidence: Evidence, policy: Policy) -> Assessment:
    # The sign gates test against zero, and may be set past what an interval can show.
    threshold = 0.0 if policy.rule.test == "signs" else policy.threshold
    alpha = policy.alpha if 1e-12 < policy.alpha < 0.5 else Policy.alpha
    if evidence.trusted is not None:
        assessed = Assessment.corrected(evidence.primary, evidence.trusted, threshold, alpha)
    else:
        assessed = Assessment.of(evidence.primary, threshold, alpha, policy.method)
    if policy.rule.test == "tripwire":
        assessed = assessed.watching_for_drops()
    return replace(assessed, primaries=1 + len(evidence.also)) if evidence.also else assessed


def _check_also(sample: Paired, evidence: Evidence, policy: Policy) -> criteria.Result:
    own = Evidence(primary=sample, also=evidence.also, retrieval=evidence.retrieval)
    assessed = _assess(own, policy)
    ruling = _TESTS[policy.rule.test](assessed, own, policy)
    code = {"pass": "also_passed", "fail": "also_failed"}.get(ruling.verdict, "also_inconclusive")
    said = ruling.reasons[0].message
    message = f"On {sample.metric.name}: {said}"
    return criteria.Result(assessed, ruling.verdict, Ruling.of(ruling.verdict, code, message))


def _decide(evidence: Evidence, policy: Policy) -> Decision:
    assessed = _assess(evidence, policy)
    main = _TESTS[policy.rule.test](assessed, evidence, policy)
    slices = Slices.of(evidence, policy, assessed.alpha)
    tests = slices.tests[0]
    also_checks = [_check_also(sample, evidence, policy) for sample in evidence.also]
    limit_checks = [
        criteria.check(limit, sample, policy, assessed.alpha, tests)
        for limit, sample in zip(policy.limits, evidence.limits, strict=True)
    ]
    guard_checks = [
        criteria.check_guard(guard, sample, policy, assessed.alpha, tests)
        for guard, sample in zip(policy.guards, evidence.guards, strict=True)
    ]
    slice_checks = slices.checks()
    checks = (*also_checks, *guard_checks, *limit_checks, *slice_checks.values())
    others = [check.ruling for check in checks]
    rulings: list[Ruling] = [r for r in (main, criteria.check_must_pass(evidence), *others) if r]
    rulings.sort(key=lambda ruling: WORST_FIRST.index(ruling.verdict))
    reasons = tuple(reason for ruling in rulings[:_MOST_REASONS] for reason in ruling.reasons)
    return Decision(
        rulings[0].verdict,
        reasons,
        assessed,
        evidence,
        policy,
        guard_checks,
        slice_checks,
        also_checks,
        limit_checks,
    )


__all__ = ["Decision", "decide"]
