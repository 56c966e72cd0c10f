"""Spending a look, which is recorded in the ledger before the caller learns its answer."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from msgspec import Struct, structs
from msgspec.structs import replace

from heldout import _version
from heldout.core.findings import Finding, Refusal
from heldout.core.report import Evaluator, Note, ReportData, in_words
from heldout.engine.describe import provenance
from heldout.holdout import (
    corpus,
    evaluation,
    input_loader,
    last_pass,
    preflight,
    screening,
    status,
    verdict,
)
from heldout.holdout import state as events
from heldout.holdout.corpus import Corpus, KeyFile
from heldout.holdout.plan import flags_as_keys
from heldout.holdout.project import Project
from heldout.holdout.state import LeakFound, Look, Peek, Sealing, State
from heldout.holdout.submission import Submission, differing, new_salt, salted
from heldout.holdout.verdict import Evaluated
from heldout.readers import Data
from heldout.report.objects import named_inputs
from heldout.schema.suite import Suite


def repeatable_looks(state: State) -> dict[int, Look]:
    """Return this cycle's looks that can be repeated. A new seal gives the same runs a new look."""
    sealed_at = 0 if state.phase == "closed" else len(state.entries) - len(state.since)
    return {place: look for place, look in state.looks.items() if place >= sealed_at}


def state_of_look(state: State, place: int) -> State:
    then = state.before(place)
    if state.sealing.vaulted and not then.sealing.vaulted:
        raise Refusal.of("look_predates_vault")
    return then


def again(
    project: Project, state: State, place: int, given: Submission, key: KeyFile
) -> ReportData:
    """Return the answer to a look that is repeated."""
    return recorded_answer(state, place) or recompute(project, state, place, given, key)


def recorded_answer(state: State, place: int) -> ReportData | None:
    """Return the report of a look that left its cycle open, which the ledger holds in full."""
    look, then = look_at(state, place), state_of_look(state, place)
    if look.closed or look.report is None:
        return None
    bit: verdict.BlindVerdict = "pass" if look.verdict == "pass" else "not_passed"
    found = verdict.without_figures(
        then, look.report, bit, leaked=len(look.leaked), notes=look.notes
    )
    return structs.replace(found, evaluator=Evaluator(_version.EVALUATOR_NAME, look.evaluator))


def is_older(look: Look) -> bool:
    return look.evaluator < _version.EVALUATOR_REVISION


def recompute(
    project: Project,
    state: State,
    place: int,
    given: Submission,
    key: KeyFile,
    *,
    same_verdict: bool = True,
) -> ReportData:
    """Return the report of the look at this place in the ledger, computed again."""
    look = look_at(state, place)
    if look.verdict == "refused":
        raise Refusal.of("look_spoilt")
    then = state_of_look(state, place)
    cases = Corpus.read(project, then, key if then.seal.vault else None)
    suite, policy = cases.checked(then)[0], then.policy(closing=look.closed)
    findings = verdict.Evaluated(
        optimize=evaluation.optimize_side(then, policy, suite, given),
        held_out=evaluation.HoldoutEvaluation.of_look(
            then, policy, suite, given, look.leaked
        ).run_unless_refused(),
        leaked=look.leaked,
        notes=look.notes,
        submitted=look.inputs,
        secret=cases.secret,
        closing=look.closed,
    ).report(then)
    same_report = findings is not None and (findings.id == look.report or is_older(look))
    if findings and same_report and (findings.verdict == look.verdict or not same_verdict):
        return findings
    cause = "look_not_repeatable.evaluator" if is_older(look) else "look_not_repeatable"
    refusal = Refusal.of(cause, look=look.look, cycle=look.cycle, revision=look.evaluator)
    raise refusal.within("no_look_spent")


def look_at(state: State, place: int) -> Look:
    look = events.of(state.entries[place])
    assert isinstance(look, Look)
    return look


@dataclass(frozen=True, kw_only=True)
class GateOptions:
    """How a lasting hold-out is asked. A closing look is never screened."""

    closing: bool = False
    screen: bool = True

    def screens(self, state: State) -> bool:
        return state.plan.lasting and self.screen and not self.closing and state.looks_left > 0


class Readiness(Struct, frozen=True, kw_only=True):
    """Two runs that the gate would take. If `screened_out`, it would spend no look on them."""

    cycle: str
    judged: int
    optimize: int
    looks_left: int
    lasting: bool
    screened_out: bool
    warnings: list[Note]


@dataclass(frozen=True)
class GateAnswer:
    findings: ReportData
    replayed: bool = False


@dataclass(frozen=True)
class ExecutedRuns:
    """Runs made by `gate --run`. The candidate has seen the cases, so a later error spends a look.

    Attributes:
        opened: Their optimize side, on which nothing from the held-out side has left a mark.
        notes: About that side's fields.
        scan: What the leak scan found before the candidate could change any file.
        salt: That of the look, under which their results are kept.
        systems: The digest by which a repeat is known before any held-out case is run.
    """

    opened: Submission
    notes: list[Finding]
    scan: tuple[set[str], list[Finding]]
    salt: str
    systems: str | None


RunSource = Sequence[Data] | ExecutedRuns  # Where two runs came from.


@contextmanager
def before_look() -> Iterator[None]:
    """Say of any refusal that it has cost no look."""
    try:
        yield
    except Refusal as refusal:
        raise refusal.within("no_look_spent", refusal.where) from None


@flags_as_keys()
@before_look()
def check(
    project: Project, baseline: Data, candidate: Data, options: GateOptions = GateOptions()
) -> Readiness:
    """Test the files without a key and without reading a held-out score. Nothing is recorded."""
    state = _registered_state(project, options)
    require_look(state)
    if state.seal.vault is None:
        suite, notes = Corpus.read(project, state, None).checked(state)
    else:
        suite, notes = corpus.open_side(project, state), []
    whole = input_loader.grades(state.plan.policy, suite)
    given = Submission.read(project, state, baseline, candidate, whole=whole)
    policy = state.policy(closing=options.closing)
    if options.screens(state) and (screened_out := screening.screened_out(state, suite, given)):
        opened = given.covered(suite.side(False).rows["id"])
        return readiness(state, len(opened), screened_out, notes)
    optimize, found = preflight.check_files(state, suite, given, closing=options.closing)
    notes += found
    held = evaluation.HoldoutEvaluation.of_look(state, policy, suite, given, findings=notes)
    # Without the key, the held-out cases cannot be inspected.
    doubts = held.inputs.findings if held.vaulted else held.doubts_before_scoring()
    preflight.require_no_doubt(doubts, policy)
    notes += preflight.warnings(state, policy, suite, given, optimize)
    return readiness(state, optimize.rows.height if optimize else 0, notes=notes)


def readiness(
    state: State,
    optimize: int,
    screened_out: ReportData | None = None,
    notes: Iterable[Finding] = (),
) -> Readiness:
    reasons = screened_out.reasons[1:] if screened_out else ()
    return Readiness(
        cycle=state.plan.cycle,
        judged=len(state.judged),
        optimize=optimize,
        looks_left=state.looks_left,
        lasting=state.plan.lasting,
        screened_out=screened_out is not None,
        warnings=[*reasons, *in_words([*notes, *state.outlook.warnings])],
    )


@flags_as_keys()
def gate(
    project: Project,
    baseline: Data,
    candidate: Data,
    key: KeyFile = None,
    options: GateOptions = GateOptions(),
) -> GateAnswer:
    """Judge two result files, and spend a look unless they are screened out or a repeat."""
    with before_look():
        session = GateSession.of(project, key, options)
        whole = input_loader.grades(session.state.plan.policy, session.suite)
        given = Submission.read(project, session.state, baseline, candidate, whole=whole)
        answer = session.screen(given)
    answer = answer or session.look(given, (baseline, candidate))
    findings = replace(answer.findings, inputs=named_inputs(baseline, candidate))
    if findings.primary:  # While figures are hidden, so is all that a run says of itself.
        metric, hidden = findings.primary.metric, session.secret is not None
        origin = provenance(given.baseline, given.candidate, metric, hidden=hidden)
        findings = replace(findings, provenance=origin)
    return GateAnswer(findings, answer.replayed)


@dataclass(frozen=True)
class GateSession:
    """One gate, with its cases open. `notes` are about those."""

    project: Project
    state: State
    key: KeyFile
    options: GateOptions
    suite: Suite
    secret: str | None
    notes: list[Finding]

    @classmethod
    def of(
        cls, project: Project, key: KeyFile, options: GateOptions, *, records: bool = False
    ) -> Self:
        state = _registered_state(project, options)
        if state.phase == "void":
            require_look(state)
        cases = Corpus.read(project, state, key, records=records)
        suite, notes = cases.checked(state)
        return cls(project, state, key, options, suite, cases.secret, notes)

    def screen(self, given: Submission) -> GateAnswer | None:
        """Return the answer for a candidate that is not worth a look."""
        if not self.options.screens(self.state):
            return None
        require_look(self.state)
        findings = screening.screened_out(self.state, self.suite, given)
        return GateAnswer(findings) if findings else None

    def look(self, given: Submission, source: RunSource) -> GateAnswer:
        """Spend a look, unless two files repeat one. Runs that the gate made never do."""
        project, state, closing = self.project, self.state, self.options.closing
        digests = given.digests(state, self.secret)
        known = digests | given.spelt_digests(repeatable_looks(state).values(), self.secret)
        if state.plan.lasting:
            digests["open"] = given.optimize_digest(state)
        executed = source if isinstance(source, ExecutedRuns) else None
        if executed and executed.systems:
            digests["systems"] = executed.systems
        digests = salted(digests, executed.salt if executed else new_salt())

        def find(now: State) -> int | None:
            for place, look in reversed(repeatable_looks(now).items()):
                # Whether executed runs equal earlier ones would be a free fact about their cases.
                same = look.inputs == digests if executed else not differing(look.inputs, known)
                if same and (look.closed or not closing):
                    return place
            return None

        evaluated = None
        if find(state) is None:
            require_look(state)
            evaluated = self._evaluate(state, given, digests, source)
        # What each attempt made of the ledger. A lost race for a shared one brings another attempt.
        attempts: list[ReportData | None] = []

        def step(now: State) -> Look | None:
            attempts.clear()
            if _dependencies(now) != _dependencies(state):
                raise Refusal.of("cycle_changed_meanwhile")
            if find(now) is not None:
                return None
            require_look(now)
            current = evaluated
            if current is None or now.policy() != state.policy():  # A rival's look halved alpha.
                current = self._evaluate(now, given, digests, source)
            attempts.append(current.report(now))
            return _look_event(now, digests, attempts[0], current)

        after = project.record(state, step)
        place = find(after)
        assert place is not None
        findings = next(iter(attempts), None) or again(project, after, place, given, self.key)
        return GateAnswer(findings, replayed=not attempts)

    @before_look()
    def _evaluate(
        self, state: State, given: Submission, digests: dict[str, str], source: RunSource
    ) -> Evaluated:
        suite, closing = self.suite, self.options.closing
        policy = state.policy(closing=closing)
        if isinstance(source, ExecutedRuns):
            optimize = evaluation.optimize_side(state, policy, suite, source.opened)
            remarks, (found, gaps) = list(source.notes), source.scan
            remarks += last_pass.check(state, optimize, closing=closing)
        else:
            optimize, remarks = preflight.check_files(state, suite, given, closing=closing)
            if not closing:
                remarks += last_pass.check_replaced(state, given, self.secret)
            found, gaps = preflight.scan(self.project, state, suite, source)
        notes = [*self.notes, *gaps, *remarks]
        held = evaluation.HoldoutEvaluation.of_look(state, policy, suite, given, found, notes)
        if isinstance(source, ExecutedRuns):
            held_out = held.run_unless_refused()
        else:
            notes += held.doubts_before_scoring()
            preflight.require_no_doubt(notes, policy)
            held_out = held.run_for_look(state)
        return Evaluated(
            held_out=held_out,
            optimize=optimize,
            leaked=found,
            notes=in_words(notes),
            submitted=digests,
            secret=self.secret,
            closing=closing,
        )


def _registered_state(project: Project, options: GateOptions) -> State:
    state = project.sealed()
    project.require_registered_plan(state)
    if options != GateOptions() and not state.plan.lasting:
        raise Refusal.of("not_lasting")
    return state


def _look_event(
    state: State, digests: dict[str, str], findings: ReportData | None, evaluated: Evaluated
) -> Look:
    number, passed = state.used + 1, findings is not None and findings.verdict == "pass"
    kept = evaluated.optimize if passed and state.plan.lasting else None
    return Look(
        cycle=state.plan.cycle,
        look=number,
        inputs=digests,
        report=findings.id if findings else None,
        verdict=findings.verdict if findings else "refused",
        closed=state.plan.budget.closes(number, passed=passed, asked=evaluated.closing),
        leaked=tuple(sorted(evaluated.leaked)),
        notes=tuple(evaluated.notes),
        evaluator=_version.EVALUATOR_REVISION,
        optimize=last_pass.scores_of(kept) if kept else None,
    )


def _dependencies(state: State) -> tuple[Sealing, list[Peek | LeakFound]]:
    """Return the events that an evaluation depends on. Other looks do not invalidate it."""
    return state.sealing, [event for event in state.since if isinstance(event, Peek | LeakFound)]


def require_look(state: State) -> None:
    """Refuse unless the cycle has a look left that a candidate could pass."""
    name, step = state.plan.cycle, status.next_step(state)
    if state.phase == "void":
        raise Refusal.of("cycle_void", name=name, step=step)
    if state.phase == "closed":
        raise Refusal.of("cycle_closed", name=name, step=step)
    if not state.looks_left:
        raise Refusal.of("no_look_left", name=name, step=step)
    if state.shortfall:
        raise Refusal.of("too_few_held_out.cycle", name=name, cases=len(state.judged), step=step)
