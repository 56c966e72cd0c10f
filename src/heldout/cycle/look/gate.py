"""Spending a look. It is in the ledger before anything is known to the caller."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from heldout import _version
from heldout.cycle.look import forecast, leaked, preflight, repeat, screening, status, trial
from heldout.cycle.look.submission import Submission
from heldout.cycle.look.verdict import Evaluated
from heldout.cycle.record.events import Leak, Look, Peek, Sealing
from heldout.cycle.record.plan import flags_as_keys
from heldout.cycle.record.project import Project, overtaken
from heldout.cycle.record.state import State
from heldout.cycle.screen import corpus, door
from heldout.cycle.screen.corpus import Corpus, KeyFile
from heldout.engine.evidence import origins
from heldout.model import phrases
from heldout.model.errors import Refusal, quoted
from heldout.model.findings import Findings, Note
from heldout.readers import Data, Suite


@dataclass(frozen=True, kw_only=True)
class Manner:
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
    findings: Findings
    replayed: bool = False


@dataclass(frozen=True)
class Made:
    """Of runs that the gate made itself. The candidate has seen the cases: no refusal is free.

    Attributes:
        opened: Their optimize side, on which nothing from the held-out side has left a mark.
        notes: About that side's fields.
        scan: What `leaked.scan` found before the candidate could change any file.
    """

    opened: Submission
    notes: list[Note]
    scan: tuple[set[str], list[Note]]


Source = Sequence[Data] | Made  # Where two runs came from.


@flags_as_keys()
def check(
    project: Project, baseline: Data, candidate: Data, manner: Manner = Manner()
) -> Readiness:
    """Test the files without a key and without reading a held-out score. Nothing is recorded."""
    state = _registered(project, manner)
    require_look(state)
    if state.seal.vault is None:
        suite, notes = Corpus.read(project, state, None).checked(state)
    else:
        suite, notes = corpus.open_side(project, state), []
    whole = door.grades(state.plan.policy, suite)
    given = Submission.read(project, state, baseline, candidate, whole=whole)
    policy = state.policy(closing=manner.closing)
    turned_back = screening.screened_out(state, suite, given) if manner.screens(state) else None
    if not turned_back:
        given.require_coverage(state)
    tuned = trial.optimize_side(state, policy, suite, given)
    if turned_back:
        notes += turned_back.reasons[1:]
    else:
        notes += preflight.warnings(state, policy, suite, given, tuned)
        preflight.require(state, policy, suite, given, tuned)
    notes += forecast.of(state.plan, state.independent, state.used).warnings
    return Readiness(
        cycle=state.plan.cycle,
        judged=len(state.judged),
        optimize=tuned.rows.height if tuned else 0,
        looks_left=state.looks_left,
        lasting=state.plan.lasting,
        screened_out=turned_back is not None,
        warnings=notes,
    )


@flags_as_keys()
def gate(
    project: Project,
    baseline: Data,
    candidate: Data,
    key: KeyFile = None,
    manner: Manner = Manner(),
) -> Answer:
    sitting = Sitting.of(project, key, manner)
    whole = door.grades(sitting.state.plan.policy, sitting.suite)
    given = Submission.read(project, sitting.state, baseline, candidate, whole=whole)
    answer = sitting.screen(given) or sitting.look(given, (baseline, candidate))
    findings = replace(answer.findings, inputs=door.named(baseline, candidate))
    if findings.primary:  # While figures are hidden, so is all that a run says of itself.
        metric, hidden = findings.primary.metric, sitting.secret is not None
        origin = origins.provenance(given.baseline, given.candidate, metric, hidden=hidden)
        findings = replace(findings, provenance=origin)
    return Answer(findings, answer.replayed)


@dataclass(frozen=True)
class Sitting:
    """One gate, with its cases open. `notes` are about those."""

    project: Project
    state: State
    key: KeyFile
    manner: Manner
    suite: Suite
    secret: str | None
    notes: list[Note]

    @classmethod
    def of(cls, project: Project, key: KeyFile, manner: Manner, *, records: bool = False) -> Self:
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
        known = digests | given.spelt_digests(repeat.current(state).values(), self.secret)
        evaluated = None
        if repeat.recorded(state, known, closing) is None:
            require_look(state)
            evaluated = self._evaluate(state, given, digests, source)
        # What each attempt made of the ledger. A lost race for a shared one brings another attempt.
        attempts: list[Findings | None] = []

        def step(now: State) -> Look | None:
            attempts.clear()
            if _basis(now) != _basis(state):
                raise overtaken()
            if repeat.recorded(now, known, closing) is not None:
                return None
            require_look(now)
            current = evaluated
            if current is None or now.policy() != state.policy():  # A rival's look halved alpha.
                current = self._evaluate(now, given, digests, source)
            attempts.append(current.report(now))
            return _look(now, digests, attempts[0], current)

        after = project.record(state, step)
        place = repeat.recorded(after, known, closing)
        assert place is not None
        findings = next(iter(attempts), None) or repeat.again(
            project, after, place, given, self.key
        )
        return Answer(findings, replayed=not attempts)

    def _evaluate(
        self, state: State, given: Submission, digests: dict[str, str], source: Source
    ) -> Evaluated:
        suite, policy = self.suite, state.policy(closing=self.manner.closing)
        if isinstance(source, Made):
            tuned = trial.optimize_side(state, policy, suite, source.opened)
            remarks, (found, gaps) = source.notes, source.scan
        else:
            given.require_coverage(state)
            remarks = list(trial.unsealed_fields(state, suite, given))
            tuned = trial.optimize_side(state, policy, suite, given)
            preflight.require(state, policy, suite, given, tuned)
            found, gaps = leaked.scan(self.project, state, suite, source)
        notes = [*self.notes, *gaps, *remarks, *repeat.other_baseline(state, given, self.secret)]
        held = trial.Trial.of_look(state, policy, suite, given, found)
        return Evaluated(
            held_out=held.judged(state, free=not isinstance(source, Made)),
            optimize=tuned,
            leaked=found,
            notes=notes,
            submitted=digests,
            secret=self.secret,
            closing=self.manner.closing,
        )


def _registered(project: Project, manner: Manner) -> State:
    state = project.sealed()
    project.require_registered_plan(state)
    if manner != Manner() and not state.plan.lasting:
        raise Refusal(
            "--close and --no-screen are for a lasting hold-out",
            "Leave them out: this plan has a fixed number of looks, and no screen.",
        )
    return state


def _look(
    state: State, digests: dict[str, str], findings: Findings | None, evaluated: Evaluated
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
        raise Refusal(f"a peek at held-out cases has made the cycle {name} invalid", step)
    if state.phase == "closed":
        raise Refusal(f"the cycle {name} is closed, and has no look left for other runs", step)
    if not state.looks_left:
        raise Refusal(f"the cycle {name} has no look left at a level that can be tested", step)
    if state.shortfall:
        cases = phrases.count(len(state.judged), "held-out case")
        raise Refusal(f"the cycle {name} has {cases} to judge, which is too few", step)
