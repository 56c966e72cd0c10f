"""A look's report: everything once the cycle closes, and no figure before."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from heldout import _version
from heldout.core import phrases
from heldout.core.findings import Finding
from heldout.core.report import CycleInfo, Evaluator, Lasting, Note, ReportData, Strata, in_words
from heldout.engine.describe import Evaluation
from heldout.holdout import masking, vault
from heldout.holdout.generalization import CycleVerdict, generalize
from heldout.holdout.plan import several
from heldout.holdout.state import State
from heldout.readers.digests import json_digest

# A smaller slice all but shows its cases' own results.
SMALLEST_SLICE = 5

BlindVerdict = Literal["pass", "not_passed"]


def figureless(
    state: State,
    identifier: str,
    verdict: BlindVerdict,
    reasons: tuple[Finding, ...] = (),
    *,
    leaked: int = 0,
    notes: Sequence[Note] = (),
    screened_out: bool = False,
) -> ReportData:
    """The report of a gate that leaves the cycle open. Of the held-out results it takes one bit."""
    look = state.used + (not screened_out)
    return ReportData(
        id=identifier,
        verdict=verdict,
        split="heldout",
        reasons=in_words(reasons or [_answer(state, verdict)]),
        warnings=in_words([*_history(state, leaked), *notes]),
        exposed=any(case.exposed for case in state.judged),
        cycle=_cycle(state, look, leaked, closed=False),
        lasting=Lasting(screened_out=screened_out, looks_spent=look)
        if state.plan.lasting
        else None,
        policy=state.policy().stated(),
        evaluator=Evaluator(_version.EVALUATOR_NAME, _version.EVALUATOR_REVISION),
    )


def _answer(state: State, verdict: BlindVerdict) -> Finding:
    if not state.plan.lasting:
        left = phrases.count(state.looks_left - 1, "look is", "looks are")
        return Finding("not_passed", left=left)
    if verdict == "pass":
        return Finding("passed")
    return Finding("not_passed.answer")


def _cycle(state: State, look: int, leaked: int, *, closed: bool) -> CycleInfo:
    plan = state.plan
    return CycleInfo(
        name=plan.cycle,
        look=look,
        looks=0 if plan.lasting else plan.looks,
        closed=closed,
        earlier_looks=state.earlier_looks,
        leaked=leaked,
        hypothesis=plan.hypothesis,
        expected_failures=several(plan.expected_failures),
        expected_lift=plan.expected_lift,
        conflict_of_interest=plan.conflict_of_interest,
        plan_digest=state.sealing.plan_digest,
        seal_digest=state.sealing.seal,
    )


@dataclass(frozen=True, kw_only=True)
class Evaluated:
    """Both sides of one submission.

    Attributes:
        held_out: None if it was refused for a cause that may not be told.
        notes: About the files, never about the scores.
        submitted: The digests of the runs.
    """

    held_out: Evaluation | None
    optimize: Evaluation | None
    leaked: Collection[str]
    notes: Sequence[Note]
    submitted: Mapping[str, str]
    secret: str | None
    closing: bool

    def report(self, state: State) -> ReportData | None:
        """The report of the next look in this state. None if that look is spoilt."""
        plan, look, held = state.plan, state.used + 1, self.held_out
        outcome = self._outcome(state, held) if held else None
        passed = outcome is not None and outcome.verdict == "pass"
        if plan.lasting and not self.closing:  # A refusal is one more way of not passing.
            identifier, bit = self._id(state, dict(self.submitted)), passed
        elif held is None or outcome is None:
            return None
        elif passed or plan.lasting or look >= plan.looks:
            return self._in_full(state, held, outcome)
        else:
            identifier, bit = self._id(state, held.report.id), False
        verdict: BlindVerdict = "pass" if bit else "not_passed"
        return figureless(state, identifier, verdict, leaked=len(self.leaked), notes=self.notes)

    def _outcome(self, state: State, held: Evaluation) -> CycleVerdict:
        rule = state.plan.generalization
        return generalize(
            held.decision,
            self.optimize.decision if self.optimize else None,
            (rule.ship, rule.rollback) if rule else None,
            state.plan.concentrated_gain == "hold",
        )

    def _in_full(self, state: State, evaluation: Evaluation, outcome: CycleVerdict) -> ReportData:
        held = evaluation.report
        look = state.used + 1
        found: list[Finding | Note] = [*_history(state, len(self.leaked)), *self.notes]
        slices = tuple(each for each in held.slices if each.n >= SMALLEST_SLICE)
        if small := len(held.slices) - len(slices):
            found += (Finding("small_slices", slices=small, smallest_slice=SMALLEST_SLICE),)
        shown = [each.value for each in slices]
        remarks = [masking.without_case_data(each, shown) for each in evaluation.warnings]
        return replace(
            held,
            id=self._id(state, held.id),
            verdict=outcome.verdict,
            reasons=in_words([*outcome.reasons, *evaluation.reasons]),
            warnings=in_words([*found, *outcome.warnings, *self._optimize_holes(), *remarks]),
            strata=Strata(self.optimize.report.primary if self.optimize else None, held.primary),
            slices=slices,
            exposed=any(case.exposed for case in state.judged),
            generalization=outcome.generalization,
            cycle=_cycle(state, look, len(self.leaked), closed=True),
            lasting=Lasting(screened_out=False, looks_spent=look) if state.plan.lasting else None,
        )

    def _id(self, state: State, held_out: object) -> str:
        sides, sealing = [held_out, self.optimize and self.optimize.report.id], state.sealing
        basis = [sealing.plan_digest, sealing.seal, state.used + 1, _version.EVALUATOR_REVISION]
        digest = json_digest([sides, *basis])
        return vault.keyed_digest(self.secret, digest) if self.secret else digest

    def _optimize_holes(self) -> Iterator[Finding]:
        outcomes = self.optimize.report.outcomes if self.optimize else None
        if outcomes and outcomes.baseline.total + outcomes.candidate.total:
            yield Finding(
                "optimize_holes",
                baseline=phrases.holes(outcomes.baseline),
                candidate=phrases.holes(outcomes.candidate),
            )


def _history(state: State, leaked: int) -> Iterator[Finding]:
    if exposed := sum(case.exposed for case in state.judged):
        yield Finding("exposed", exposed=exposed, looks=state.earlier_looks)
    if leaked:
        cases = phrases.count(leaked, "held-out case has", "held-out cases have")
        yield Finding("leaked", cases=cases)
    if state.altered:
        cases = phrases.count(state.altered, "held-out case was", "held-out cases were")
        yield Finding("held_out_altered.history", cases=cases)
    if state.redraws:
        times = phrases.count(state.redraws, "time")
        yield Finding("redrawn", times=times)
