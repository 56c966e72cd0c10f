"""A look's report: everything once the cycle closes, and no figure before."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from heldout.cycle.record import vault
from heldout.cycle.record.plan import several
from heldout.cycle.record.state import State
from heldout.cycle.screen import masking
from heldout.engine import Evaluation, identity
from heldout.engine.gates.generalization import generalize
from heldout.model import phrases
from heldout.model.findings import CycleInfo, Findings, Note, Strata

# A smaller slice all but shows its cases' own results.
SMALLEST_SLICE = 5


@dataclass(frozen=True)
class Evaluated:
    """Both sides of one submission. `notes` are about the files, never about the scores."""

    held_out: Evaluation
    optimize: Evaluation | None
    leaked: Collection[str]
    notes: Sequence[Note]
    secret: str | None

    def report(self, state: State) -> Findings:
        """The report of the next look in this state."""
        plan, held = state.plan, self.held_out.findings
        rule, look = plan.generalization, state.used + 1
        outcome = generalize(
            self.held_out.decision,
            self.optimize.decision if self.optimize else None,
            (rule.ship, rule.rollback) if rule else None,
        )
        cycle = CycleInfo(
            name=plan.cycle,
            look=look,
            looks=plan.looks,
            closed=outcome.verdict == "pass" or look >= plan.looks,
            earlier_looks=state.earlier_looks,
            leaked=len(self.leaked),
            hypothesis=plan.hypothesis,
            expected_failures=several(plan.expected_failures),
            plan_digest=state.sealing.plan_digest,
            seal_digest=state.sealing.seal,
        )
        exposed = any(case.exposed for case in state.judged)
        identifier, notes = self._id(cycle), (*self._provenance(state), *self.notes)
        if not cycle.closed:
            left = phrases.count(plan.looks - look, "look is", "looks are")
            message = f"{left} left, and no figure is shown until the cycle closes."
            return Findings(
                id=identifier,
                verdict="not_passed",
                split="heldout",
                reasons=(Note("not_passed", message),),
                warnings=notes,
                exposed=exposed,
                cycle=cycle,
                policy=held.policy,
                evaluator=held.evaluator,
            )
        slices = tuple(each for each in held.slices if each.n >= SMALLEST_SLICE)
        if small := len(held.slices) - len(slices):
            message = (
                f"{phrases.count(small, 'slice')} of under {SMALLEST_SLICE} cases "
                "counted, but cannot be shown."
            )
            notes += (Note("small_slices", message),)
        shown = [each.value for each in slices]
        remarks = [Note(n.code, masking.without_quotes(n.message, shown)) for n in held.warnings]
        return replace(
            held,
            id=identifier,
            verdict=outcome.verdict,
            # A margin chosen after the look is no option here.
            reasons=(*outcome.reasons, *(r for r in held.reasons if r.code != "smallest_margin")),
            warnings=(*notes, *outcome.warnings, *self._optimize_holes(), *remarks),
            strata=Strata(self.optimize.findings.primary if self.optimize else None, held.primary),
            slices=slices,
            exposed=exposed,
            generalization=outcome.generalization,
            cycle=cycle,
        )

    def _id(self, cycle: CycleInfo) -> str:
        sides = [side and side.findings.id for side in (self.held_out, self.optimize)]
        digest = identity.json_digest([sides, cycle.plan_digest, cycle.seal_digest, cycle.look])
        return vault.keyed_digest(self.secret, digest) if self.secret else digest

    def _optimize_holes(self) -> Iterator[Note]:
        outcomes = self.optimize.findings.outcomes if self.optimize else None
        if outcomes and outcomes.baseline.total + outcomes.candidate.total:
            yield Note(
                "optimize_holes",
                f"The optimize side has holes (baseline {phrases.holes(outcomes.baseline)}; "
                f"candidate {phrases.holes(outcomes.candidate)}), which distort its lift and the "
                "ratio.",
            )

    def _provenance(self, state: State) -> Iterator[Note]:
        if exposed := sum(case.exposed for case in state.judged):
            yield Note(
                "exposed",
                f"{exposed:,} of these cases were exposed before, with "
                f"{phrases.count(state.earlier_looks, 'earlier look')} on record, so the chance of "
                "a false pass may be above alpha.",
            )
        if self.leaked:
            cases = phrases.count(len(self.leaked), "held-out case has", "held-out cases have")
            yield Note(
                "leaked", f"{cases} leaked. They stay in n and score worst for the candidate."
            )
        if state.altered:
            cases = phrases.count(state.altered, "held-out case was", "held-out cases were")
            yield Note("held_out_altered", f"{cases} edited or removed after first being sealed.")
        if state.redraws:
            times = phrases.count(state.redraws, "time")
            yield Note("redrawn", f"The split was redrawn {times}; `heldout status` says why.")
