"""Spending a look. It is in the ledger before anything is known to the caller."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from msgspec import Struct, structs
from msgspec.structs import replace

from heldout import _version
from heldout.core import phrases
from heldout.core.findings import Finding, Refusal
from heldout.core.report import Evaluator, Note, ReportData, in_words
from heldout.core.wording import quoted
from heldout.engine.describe import provenance
from heldout.holdout import (
    corpus,
    evaluation,
    feasibility,
    input_loader,
    preflight,
    screening,
    status,
    verdict,
)
from heldout.holdout import state as events
from heldout.holdout.corpus import Corpus, KeyFile
from heldout.holdout.plan import flags_as_keys
from heldout.holdout.project import Project, overtaken
from heldout.holdout.state import Leak, Look, Peek, Sealing, State
from heldout.holdout.submission import Submission, differing, outcomes_digest
from heldout.holdout.verdict import Evaluated
from heldout.readers import Data
from heldout.report.objects import named_inputs
from heldout.schema.suite import Suite


def current(state: State) -> dict[int, Look]:
    """This cycle's looks that can be repeated. After a new seal the same runs get a new look."""
    sealed_at = 0 if state.phase == "closed" else len(state.entries) - len(state.since)
    return {place: look for place, look in state.looks.items() if place >= sealed_at}


def recorded(state: State, digests: dict[str, str], closing: bool) -> int | None:
    """The place of the look at the same inputs."""
    for place, look in reversed(current(state).items()):
        if (look.closed or not closing) and not differing(look.inputs, digests):
            return place
    return None


def other_baseline(state: State, given: Submission, secret: str | None) -> Iterator[Finding]:
    """In a lasting hold-out, gains add up only if each is over the candidate that last passed."""
    history = list(enumerate(map(events.of, state.entries))) if state.plan.lasting else []
    for place, look in reversed(history):
        if not (isinstance(look, Look) and look.verdict == "pass" and "outcomes" in look.inputs):
            continue
        then = state.before(place)
        if then.sealing.vaulted != state.sealing.vaulted:  # Its digests are of another kind.
            return
        if look.inputs["outcomes"] != outcomes_digest(given.baseline, then, secret):
            yield Finding("other_baseline", look=look.look, cycle=look.cycle)
        return


def state_of_look(state: State, place: int) -> State:
    then = state.before(place)
    if state.sealing.vaulted and not then.sealing.vaulted:
        raise Refusal.of("look_predates_vault")
    return then


def again(
    project: Project, state: State, place: int, given: Submission, key: KeyFile
) -> ReportData:
    """The answer to a look that is repeated.

    An open look's bit is read back where the hold-out lasts or the evaluator has changed, since
    judging the same runs by another test would be a second chance.
    """
    look, then = _look_at(state, place), state_of_look(state, place)
    if look.closed or look.report is None or not (then.plan.lasting or is_older(look)):
        return recompute(project, state, place, given, key)
    bit: verdict.BlindVerdict = "pass" if look.verdict == "pass" else "not_passed"
    found = verdict.figureless(then, look.report, bit, leaked=len(look.leaked), notes=look.notes)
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
    """The report of the look at this place in the ledger, from the submission that it records."""
    look = _look_at(state, place)
    if look.verdict == "refused":
        raise Refusal.of("look_spoilt")
    then = state_of_look(state, place)
    cases = Corpus.read(project, then, key if then.seal.vault else None)
    suite, policy = cases.checked(then)[0], then.policy(closing=look.closed)
    findings = verdict.Evaluated(
        optimize=evaluation.optimize_side(then, policy, suite, given),
        held_out=evaluation.HoldoutEvaluation.of_look(
            then, policy, suite, given, look.leaked
        ).attempt(),
        leaked=look.leaked,
        notes=look.notes,
        submitted=look.inputs,
        secret=cases.secret,
        closing=look.closed,
    ).report(then)
    same_report = findings is not None and (findings.id == look.report or is_older(look))
    if findings and same_report and (findings.verdict == look.verdict or not same_verdict):
        return findings
    cause = "the optimize cases have changed"
    remedy = "Restore them, or use the saved report."
    if is_older(look):
        cause = f"revision {look.evaluator} of the evaluator judged it otherwise than this one"
        remedy = "No look was spent, and its verdict stands: see `heldout status` or its report."
    raise Refusal.of(
        "look_not_repeatable", look=look.look, cycle=look.cycle, value=cause, remedy=remedy
    )


def _look_at(state: State, place: int) -> Look:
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
class Answer:
    findings: ReportData
    replayed: bool = False


@dataclass(frozen=True)
class ExecutedRuns:
    """Of runs that the gate made itself. The candidate has seen the cases: no refusal is free.

    Attributes:
        opened: Their optimize side, on which nothing from the held-out side has left a mark.
        notes: About that side's fields.
        scan: What `leaked.scan` found before the candidate could change any file.
    """

    opened: Submission
    notes: list[Finding]
    scan: tuple[set[str], list[Finding]]


Source = Sequence[Data] | ExecutedRuns  # Where two runs came from.


@flags_as_keys()
def check(
    project: Project, baseline: Data, candidate: Data, manner: GateOptions = GateOptions()
) -> Readiness:
    """Test the files without a key and without reading a held-out score. Nothing is recorded."""
    state = _registered(project, manner)
    require_look(state)
    if state.seal.vault is None:
        suite, notes = Corpus.read(project, state, None).checked(state)
    else:
        suite, notes = corpus.open_side(project, state), []
    whole = input_loader.grades(state.plan.policy, suite)
    given = Submission.read(project, state, baseline, candidate, whole=whole)
    policy = state.policy(closing=manner.closing)
    turned_back = screening.screened_out(state, suite, given) if manner.screens(state) else None
    if not turned_back:
        given.require_coverage(state)
    tuned = evaluation.optimize_side(state, policy, suite, given)
    if not turned_back:
        notes += preflight.warnings(state, policy, suite, given, tuned)
        preflight.require_ready(state, policy, suite, given, tuned)
    notes += feasibility.of(state.plan, state.independent, state.used).warnings
    return Readiness(
        cycle=state.plan.cycle,
        judged=len(state.judged),
        optimize=tuned.rows.height if tuned else 0,
        looks_left=state.looks_left,
        lasting=state.plan.lasting,
        screened_out=turned_back is not None,
        warnings=[*(turned_back.reasons[1:] if turned_back else ()), *in_words(notes)],
    )


@flags_as_keys()
def gate(
    project: Project,
    baseline: Data,
    candidate: Data,
    key: KeyFile = None,
    manner: GateOptions = GateOptions(),
) -> Answer:
    sitting = GateSession.of(project, key, manner)
    whole = input_loader.grades(sitting.state.plan.policy, sitting.suite)
    given = Submission.read(project, sitting.state, baseline, candidate, whole=whole)
    answer = sitting.screen(given) or sitting.look(given, (baseline, candidate))
    findings = replace(answer.findings, inputs=named_inputs(baseline, candidate))
    if findings.primary:  # While figures are hidden, so is all that a run says of itself.
        metric, hidden = findings.primary.metric, sitting.secret is not None
        origin = provenance(given.baseline, given.candidate, metric, hidden=hidden)
        findings = replace(findings, provenance=origin)
    return Answer(findings, answer.replayed)


@dataclass(frozen=True)
class GateSession:
    """One gate, with its cases open. `notes` are about those."""

    project: Project
    state: State
    key: KeyFile
    manner: GateOptions
    suite: Suite
    secret: str | None
    notes: list[Finding]

    @classmethod
    def of(
        cls, project: Project, key: KeyFile, manner: GateOptions, *, records: bool = False
    ) -> Self:
        state = _registered(project, manner)
        if state.phase == "void":
            require_look(state)
        cases = Corpus.read(project, state, key, records=records)
        suite, notes = cases.checked(state)
        return cls(project, state, key, manner, suite, cases.secret, notes)

    def screen(self, given: Submission) -> Answer | None:
        """The answer for a candidate that is not worth a look."""
        if not self.manner.screens(self.state):
            return None
        require_look(self.state)
        findings = screening.screened_out(self.state, self.suite, given)
        return Answer(findings) if findings else None

    def look(self, given: Submission, source: Source) -> Answer:
        project, state, closing = self.project, self.state, self.manner.closing
        digests = given.digests(state, self.secret)
        known = digests | given.spelt_digests(current(state).values(), self.secret)
        evaluated = None
        if recorded(state, known, closing) is None:
            require_look(state)
            evaluated = self._evaluate(state, given, digests, source)
        # What each attempt made of the ledger. A lost race for a shared one brings another attempt.
        attempts: list[ReportData | None] = []

        def step(now: State) -> Look | None:
            attempts.clear()
            if _basis(now) != _basis(state):
                raise overtaken()
            if recorded(now, known, closing) is not None:
                return None
            require_look(now)
            current = evaluated
            if current is None or now.policy() != state.policy():  # A rival's look halved alpha.
                current = self._evaluate(now, given, digests, source)
            attempts.append(current.report(now))
            return _look(now, digests, attempts[0], current)

        after = project.record(state, step)
        place = recorded(after, known, closing)
        assert place is not None
        findings = next(iter(attempts), None) or again(project, after, place, given, self.key)
        return Answer(findings, replayed=not attempts)

    def _evaluate(
        self, state: State, given: Submission, digests: dict[str, str], source: Source
    ) -> Evaluated:
        suite, policy = self.suite, state.policy(closing=self.manner.closing)
        if isinstance(source, ExecutedRuns):
            tuned = evaluation.optimize_side(state, policy, suite, source.opened)
            remarks, (found, gaps) = source.notes, source.scan
        else:
            given.require_coverage(state)
            remarks = list(evaluation.unsealed_fields(state, suite, given))
            tuned = evaluation.optimize_side(state, policy, suite, given)
            preflight.require_ready(state, policy, suite, given, tuned)
            found, gaps = preflight.scan(self.project, state, suite, source)
        notes = [*self.notes, *gaps, *remarks, *other_baseline(state, given, self.secret)]
        held = evaluation.HoldoutEvaluation.of_look(state, policy, suite, given, found)
        return Evaluated(
            held_out=held.judged(state, free=not isinstance(source, ExecutedRuns)),
            optimize=tuned,
            leaked=found,
            notes=in_words(notes),
            submitted=digests,
            secret=self.secret,
            closing=self.manner.closing,
        )


def _registered(project: Project, manner: GateOptions) -> State:
    state = project.sealed()
    project.require_registered_plan(state)
    if manner != GateOptions() and not state.plan.lasting:
        raise Refusal.of("not_lasting")
    return state


def _look(
    state: State, digests: dict[str, str], findings: ReportData | None, evaluated: Evaluated
) -> Look:
    number, passed = state.used + 1, findings is not None and findings.verdict == "pass"
    return Look(
        cycle=state.plan.cycle,
        look=number,
        inputs=digests,
        report=findings.id if findings else None,
        verdict=findings.verdict if findings else "refused",
        closed=evaluated.closing if state.plan.lasting else passed or number >= state.plan.looks,
        leaked=tuple(sorted(evaluated.leaked)),
        notes=tuple(evaluated.notes),
        evaluator=_version.EVALUATOR_REVISION,
    )


def _basis(state: State) -> tuple[Sealing, list[Peek | Leak]]:
    """What an evaluation rests on. Other looks may come between it and its own."""
    return state.sealing, [event for event in state.since if isinstance(event, Peek | Leak)]


def require_look(state: State) -> None:
    name, step = quoted(state.plan.cycle), status.next_step(state)
    if state.phase == "void":
        raise Refusal.of("cycle_void", name=name, step=step)
    if state.phase == "closed":
        raise Refusal.of("cycle_closed", name=name, step=step)
    if not state.looks_left:
        raise Refusal.of("no_look_left", name=name, step=step)
    if state.shortfall:
        cases = phrases.count(len(state.judged), "held-out case")
        raise Refusal.of("too_few_held_out.cycle", name=name, cases=cases, step=step)
