"""What a saved baseline asks of a pass: small losses must not add up, nor hide in suite edits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from heldout.core.checks import CoPrimary, Guard
from heldout.core.findings import Finding
from heldout.core.policy import Policy
from heldout.core.report import Drift, Saved
from heldout.engine.assessment import Result
from heldout.engine.decision import Decision, decide
from heldout.engine.paired import Evidence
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
        policy, unseen = decision.policy, decision.evidence.primary.unseen
        evidence = self.evidence.viewed(lambda sample: replace(sample, unseen=unseen))
        said = ["pass", decision.verdict]
        if _allows_loss(policy):
            main = self._evaluate_main(evidence, policy)
            said.append(main.verdict)
            yield main
        if guards := tuple(text for text in policy.guard if Guard.parse(text) in evidence.checks):
            # A guard's margin takes the gate's own alpha, however many saves there have been.
            question = replace(anchor_policy(policy), alpha=policy.alpha, guard=guards, also=())
            alone = Evidence(
                primary=evidence.primary,
                main=_NotAsked(),
                checks={guard: evidence.checks[guard] for guard in question.guards},
                run_doubts=evidence.run_doubts,
                row_doubts=evidence.row_doubts,
            )
            made = decide(alone, replace(question, slice=(), require_slice=()))
            if made.verdict not in said:
                yield self._as_drift(made)

    def _evaluate_main(self, evidence: Evidence, policy: Policy) -> Result:
        question = anchor_policy(policy, self.save.step)
        slices = {f"{name}={value}" for name, by in evidence.slices.items() for value in by.values}
        required = tuple(text for text in question.require_slice if text in slices)
        also = tuple(text for text in question.also if CoPrimary.parse(text) in evidence.checks)
        made = decide(evidence, replace(question, guard=(), also=also, require_slice=required))
        first, fields = made.reasons[0], {"drift": drift_of(made)} if self.is_main else {}
        stops = made.verdict == "fail" or first.code in _STOPS_REGRESSION or first.kind == "doubt"
        if made.verdict == "pass" or (policy.margin is None and not stops):
            return Result("pass", report_fields=fields)
        result = replace(self._as_drift(made), report_fields=fields)
        if first.code == "inconclusive":
            return replace(result, assessed=made.assessed, subject="the anchor")
        return result

    def _as_drift(self, made: Decision) -> Result:
        save, key = self.save, "drift" if made.verdict == "fail" else "drift_inconclusive"
        said = {"anchor": save.anchor, "steps": save.step, "name": save.name}
        return Result.of(made.verdict, key, why=made.reasons[0], **said)


class _NotAsked:
    """Stands in for the main metric where only the guards are tested."""

    def evaluate(self, _: Decision) -> tuple[Result, ...]:
        return ()


@dataclass(frozen=True, kw_only=True)
class SuiteEdited:
    """What a pass must stand up to where `lost` of the baseline's `known` cases have changed.

    Attributes:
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
