"""What a saved baseline asks of a pass: small losses must not add up, nor hide in suite edits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from heldout.core.checks import CoPrimary, Guard
from heldout.core.findings import Finding
from heldout.core.policy import Policy
from heldout.core.report import Drift, Saved
from heldout.engine.assessment import Result
from heldout.engine.criteria import NoWorse
from heldout.engine.decision import Decision, decide
from heldout.engine.paired import Evidence, Paired
from heldout.stats.flakiness import drift_level

_LEAST_ALPHA = 2e-12
_STOPS_REGRESSION = ("rests_on_holes", "large_drop")  # Even if no drift is shown.


@dataclass(frozen=True)
class Anchor:
    """The candidate against an earlier save. Only the main anchor gives a report its `drift`."""

    evidence: Evidence
    save: Saved
    is_main: bool = True

    def evaluate(self, decision: Decision) -> Iterator[Result]:
        unseen = decision.evidence.primary.unseen
        evidence = self.evidence.viewed(lambda sample: replace(sample, unseen=unseen))
        if _allows_loss(decision.policy):
            yield self._evaluate_main(evidence, decision.policy)
        elif decision.verdict == "pass" and evidence.run_doubts:
            yield self._in_doubt(evidence.run_doubts[0])
        yield from self._evaluate_guards(evidence, decision)

    def _evaluate_main(self, evidence: Evidence, policy: Policy) -> Result:
        question = anchor_policy(policy, self.save.step)
        slices = {f"{name}={value}" for name, by in evidence.slices.items() for value in by.values}
        required = tuple(text for text in question.require_slice if text in slices)
        also = tuple(text for text in question.also if CoPrimary.parse(text) in evidence.checks)
        question = replace(question, guard=(), also=also, require_slice=required)
        made = decide(evidence, question)
        fields = {"drift": drift_of(made)} if self.is_main else {}
        first = made.reasons[0]
        unshown = (
            made.verdict == "insufficient"
            and first.code not in _STOPS_REGRESSION
            and first.kind != "doubt"
        )
        if made.verdict == "pass" or (unshown and policy.margin is None):
            return Result("pass", report_fields=fields)
        result = self._as_drift(Result(made.verdict, made.reasons))
        if first.code == "inconclusive":
            result = replace(result, assessed=made.assessed, subject="the anchor")
        return replace(result, report_fields=fields)

    def _evaluate_guards(self, evidence: Evidence, decision: Decision) -> Iterator[Result]:
        """A guard's margin takes the gate's own alpha, however many saves there have been."""
        policy = decision.policy
        latest = {result.subject: result.shown_verdict for result in decision.results}
        doubted = evidence.viewed(Paired.with_doubts_at_worst)
        worst = doubted.viewed(lambda each: each.without_crashes(policy.trust_holes))
        worst = worst if policy.trust_holes else worst.with_baseline_holes_at_best()

        def evaluate(guard: Guard, seen: Evidence) -> Result:
            alone = replace(decision, evidence=seen, side_tests=len(policy.guards))
            (result,) = NoWorse(guard).evaluate(alone)
            return result

        for guard in (each for each in policy.guards if each in evidence.checks):
            if (result := evaluate(guard, evidence)).verdict != "pass":
                if result.verdict != latest[guard]:
                    yield self._as_drift(result)
            elif doubted is not evidence and evaluate(guard, doubted).verdict != "pass":
                yield self._in_doubt(evidence.row_doubts[0])
            elif worst is not doubted and evaluate(guard, worst).verdict != "pass":
                reason = Finding("rests_on_holes.anchor", metric=guard.metric)
                yield self._as_drift(Result("insufficient", (reason,)))

    def _in_doubt(self, doubt: Finding) -> Result:
        return self._as_drift(Result.of("insufficient", "unsettled", cause=doubt, code=doubt.code))

    def _as_drift(self, result: Result) -> Result:
        save, key = self.save, "drift" if result.verdict == "fail" else "drift_inconclusive"
        said = {"anchor": save.anchor, "steps": save.step, "name": save.name}
        return Result.of(result.verdict, key, why=result.reasons[0], **said)


@dataclass(frozen=True, kw_only=True)
class SuiteEdited:
    """What a pass must stand up to where the suite has changed since the baseline ran.

    Attributes:
        known: How many cases the baseline had.
        lost: How many of those were edited or removed.
        with_lost_cases: The evidence if the candidate had failed those.
        must_pass: The candidate's failure on must_pass cases that were left out.
        unknown_slice: A slice field that nothing gives for some of the candidate's holes.
    """

    known: int
    lost: int
    with_lost_cases: Evidence | None = None
    must_pass: Finding | None = None
    unknown_slice: str | None = None

    def evaluate(self, decision: Decision) -> Iterator[Result]:
        policy, passed = decision.policy, decision.verdict == "pass"
        if self.must_pass:
            yield Result.of("fail", "among_left_out", cause=self.must_pass)
        if passed and self.unknown_slice:
            yield Result.of("insufficient", "rests_on_holes.unplaced", field=self.unknown_slice)
        if 2 * self.lost > self.known and policy.min_cases is None:
            left = self.known - self.lost
            yield Result.of("insufficient", "too_few_remain", left=left, known=self.known)
        doubted = None if "rests_on_edits" in policy.accept else self.with_lost_cases
        if passed and doubted and decide(doubted, policy).verdict != "pass":
            doubt = Finding("rests_on_edits")
            yield Result.of("insufficient", "unsettled", cause=doubt, code=doubt.code)


def _allows_loss(policy: Policy) -> bool:
    return policy.margin is not None or policy.rule.seeks_drop


def losses_can_add_up(policy: Policy) -> bool:
    """Return whether this gate or a guard lets a loss pass, so that losses could add up."""
    return _allows_loss(policy) or bool(policy.guard)


def anchor_policy(policy: Policy, step: int = 1) -> Policy:
    """Return what is asked of the anchor: the gate's own question, and whatever has a margin."""
    policy = replace(policy, floor=(), ceiling=())
    if policy.margin is None:
        policy = replace(policy, slice=(), require_slice=())
    if not policy.rule.seeks_drop:
        return policy
    alpha = max(drift_level(policy.alpha, step), _LEAST_ALPHA)
    return replace(policy, max_broken=None, alpha=alpha)


def drift_of(anchored: Decision) -> Drift:
    e = anchored.assessed.estimate
    return Drift(
        n=e.n,
        anchor=e.baseline,
        candidate=e.candidate,
        delta=e.delta,
        lower=e.lower,
        upper=e.upper,
        alpha=e.alpha,
        verdict=anchored.verdict,
    )
