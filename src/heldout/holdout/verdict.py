"""A look's report: everything once the cycle closes, and no figure before."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from heldout import _version
from heldout.core import phrases, wording
from heldout.core.findings import Finding
from heldout.core.report import CycleInfo, Evaluator, Note, ReportData, Strata, in_words
from heldout.engine.describe import Evaluation
from heldout.holdout import masking, vault
from heldout.holdout.generalization import CycleVerdict, generalize
from heldout.holdout.plan import as_tuple, key_spelling
from heldout.holdout.state import State
from heldout.readers.digests import json_digest

# A smaller slice all but shows its cases' own results.
SMALLEST_SLICE = 5

BlindVerdict = Literal["pass", "not_passed"]


def without_figures(
    state: State,
    identifier: str,
    verdict: BlindVerdict,
    reasons: tuple[Finding, ...] = (),
    *,
    leaked: int = 0,
    notes: Sequence[Note] = (),
    screened_out: bool = False,
) -> ReportData:
    """Return the report of a gate that leaves the cycle open. It holds one held-out bit."""
    look, budget = state.used + (not screened_out), state.plan.budget
    return ReportData(
        id=identifier,
        verdict=verdict,
        split="heldout",
        reasons=_in_words(reasons or [budget.answer(look, passed=verdict == "pass")]),
        warnings=_in_words([*_history(state, leaked), *notes]),
        accepted=_accepted(state, notes),
        exposed=any(case.exposed for case in state.judged),
        cycle=_cycle(state, look, leaked, closed=False),
        lasting=budget.report_field(look, screened_out=screened_out),
        policy=state.policy().stated(),
        evaluator=Evaluator(_version.EVALUATOR_NAME, _version.EVALUATOR_REVISION),
        primary=None,
        outcomes=None,
        strata=None,
        guards=(),
        slices=(),
        retrieval=None,
        holdout_digest=None,
    )


def _in_words(findings: Iterable[Finding | Note]) -> tuple[Note, ...]:
    with wording.spelling_options(key_spelling()):
        return in_words(findings)


def _accepted(state: State, notes: Iterable[Note], *codes: str) -> tuple[str, ...]:
    return tuple(sorted({*codes, *(note.code for note in notes)} & set(state.plan.policy.accept)))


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
        expected_failures=as_tuple(plan.expected_failures),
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
        """Return the report of the next look, or None if it is spent on a refusal."""
        budget, held = state.plan.budget, self.held_out
        outcome = self._outcome(state, held) if held else None
        passed = outcome is not None and outcome.verdict == "pass"
        closes = budget.closes(state.used + 1, passed=passed, asked=self.closing)
        if budget.one_bit and not closes:  # A refusal is one more way of not passing.
            identifier = self._id(state, dict(self.submitted))
        elif held is None or outcome is None:
            return None
        elif closes:
            return self._in_full(state, held, outcome)
        else:
            identifier = self._id(state, held.report.id)
        verdict: BlindVerdict = "pass" if passed else "not_passed"
        return without_figures(
            state, identifier, verdict, leaked=len(self.leaked), notes=self.notes
        )

    def _outcome(self, state: State, held: Evaluation) -> CycleVerdict:
        rule = state.plan.generalization
        return generalize(
            held.decision,
            self.optimize.decision if self.optimize else None,
            (rule.ship, rule.rollback) if rule else None,
            state.plan.concentrated_gain == "hold",
        )

    def _in_full(self, state: State, evaluation: Evaluation, outcome: CycleVerdict) -> ReportData:
        held, policy = evaluation.report, evaluation.decision.policy
        look = state.used + 1
        found: list[Finding | Note] = [*_history(state, len(self.leaked)), *self.notes]
        slices = tuple(each for each in held.slices if each.n >= SMALLEST_SLICE)
        if small := len(held.slices) - len(slices):
            found += (Finding("small_slices", slices=small, smallest_slice=SMALLEST_SLICE),)
        public = {each.value for each in slices} | {value for _, value in policy.required_slices}
        public |= {*policy.slice_fields, evaluation.decision.assessed.sample.metric.name}
        reasons, warnings = (
            [masking.without_case_data(each, public) for each in findings]
            for findings in (evaluation.reasons, evaluation.warnings)
        )
        return replace(
            held,
            id=self._id(state, held.id),
            verdict=outcome.verdict,
            reasons=_in_words([*outcome.reasons, *reasons]),
            warnings=_in_words([*found, *outcome.warnings, *self._optimize_holes(), *warnings]),
            accepted=_accepted(state, self.notes, *held.accepted),
            strata=Strata(self.optimize.report.primary if self.optimize else None, held.primary),
            slices=slices,
            exposed=any(case.exposed for case in state.judged),
            generalization=outcome.generalization,
            cycle=_cycle(state, look, len(self.leaked), closed=True),
            lasting=state.plan.budget.report_field(look),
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
        yield Finding("leaked", cases=leaked)
    if state.altered:
        yield Finding("held_out_altered.history", cases=state.altered)
    if state.redraws:
        yield Finding("redrawn", times=state.redraws)
