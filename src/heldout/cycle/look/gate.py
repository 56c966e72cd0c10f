"""Spending a look. It is in the ledger before anything is known to the caller."""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from heldout import _version
from heldout.cycle.look import leaked, status, trial
from heldout.cycle.look.submission import Submission
from heldout.cycle.look.trial import Trial
from heldout.cycle.look.verdict import Evaluated
from heldout.cycle.record import events
from heldout.cycle.record.events import Leak, Look, Peek, Sealing
from heldout.cycle.record.plan import flags_as_keys
from heldout.cycle.record.project import Project, overtaken
from heldout.cycle.record.state import State
from heldout.cycle.screen import corpus, door
from heldout.cycle.screen.corpus import Corpus, KeyFile
from heldout.model import phrases
from heldout.model.errors import Refusal, quoted
from heldout.model.findings import Findings, Note
from heldout.readers import Data, Suite


class Readiness(Struct, frozen=True, kw_only=True):
    """Two runs that have every row that a look needs."""

    cycle: str
    judged: int
    optimize: int
    looks_left: int
    warnings: list[Note]


@dataclass(frozen=True)
class Answer:
    findings: Findings
    replayed: bool


@flags_as_keys()
def check(project: Project, baseline: Data, candidate: Data) -> Readiness:
    """Test the files without a key and without reading a held-out score. Nothing is recorded."""
    state = project.sealed()
    project.require_registered_plan(state)
    _require_look(state)
    given = Submission.read(project, state, baseline, candidate)
    given.require_coverage(state)
    if state.seal.vault is None:
        suite, notes = Corpus.read(project, state, None).checked(state)
    else:
        suite, notes = corpus.open_side(project, state), []
    notes += trial.unsealed_fields(state, suite, given)
    tuned = trial.optimize_side(state, suite, given)
    if given.runs[0].name == given.runs[1].name:
        notes.append(Note("same_run", "The baseline and the candidate are the same file."))
    return Readiness(
        cycle=state.plan.cycle,
        judged=len(state.judged),
        optimize=tuned.rows.height if tuned else 0,
        looks_left=state.plan.looks - state.used,
        warnings=notes,
    )


@flags_as_keys()
def gate(project: Project, baseline: Data, candidate: Data, key: KeyFile = None) -> Answer:
    state = project.sealed()
    project.require_registered_plan(state)
    if state.phase == "void":
        _require_look(state)
    given = Submission.read(project, state, baseline, candidate)
    cases = Corpus.read(project, state, key)
    suite, notes = cases.checked(state)
    digests = given.digests(cases.secret)
    found, evaluated = set[str](), None
    if _recorded(state, digests) is None:
        _require_look(state)
        given.require_coverage(state)
        found, gaps = leaked.scan(project, state, suite, (baseline, candidate))
        notes += [*gaps, *trial.unsealed_fields(state, suite, given)]
        evaluated = _evaluate(state, suite, given, found, notes, cases.secret)
    # What each attempt made of the ledger. A lost race for a shared one brings another attempt.
    attempts: list[Findings | None] = []

    def step(now: State) -> Look | None:
        attempts.clear()
        if _basis(now) != _basis(state):
            raise overtaken()
        if _recorded(now, digests) is not None:
            return None
        _require_look(now)
        attempts.append(evaluated.report(now) if evaluated else None)
        return _look(now, digests, attempts[0], found, notes)

    after = project.record(state, step)
    place = _recorded(after, digests)
    assert place is not None
    findings = next(iter(attempts), None) or recompute(project, after, place, given, key)
    return Answer(replace(findings, inputs=door.named(baseline, candidate)), replayed=not attempts)


def state_of_look(state: State, place: int) -> State:
    then = state.before(place)
    if state.sealing.vaulted and not then.sealing.vaulted:
        raise Refusal(
            "this look came before the vault, so its report cannot be made again: its seal was "
            "removed, since those digests could confirm a guessed answer",
            "Use the saved report. `heldout status` has its verdict.",
        )
    return then


def recompute(
    project: Project,
    state: State,
    place: int,
    given: Submission,
    key: KeyFile,
    *,
    same_verdict: bool = True,
) -> Findings:
    """The report of the look at this place in the ledger, from the submission that it records."""
    look = events.of(state.entries[place])
    assert isinstance(look, Look)
    if look.verdict == "refused":
        raise _spoiled()
    then = state_of_look(state, place)
    cases = Corpus.read(project, then, key if then.seal.vault else None)
    suite = cases.checked(then)[0]
    evaluated = _evaluate(then, suite, given, look.leaked, look.notes, cases.secret)
    findings = evaluated.report(then) if evaluated else None
    if (
        findings
        and findings.id == look.report
        and (findings.verdict == look.verdict or not same_verdict)
    ):
        return findings
    cause = "the optimize cases or the version of heldout have changed"
    remedy = "Restore them, or use the saved report."
    if look.evaluator < _version.EVALUATOR_REVISION:
        cause = f"it came from an older evaluator (revision {look.evaluator})"
        if findings is None or findings.id != look.report:
            cause += ", or the optimize cases have changed"
        remedy = "No look was spent. `heldout verify` on the saved report says what differs."
    raise Refusal(
        f"these runs had look {look.look} of {quoted(look.cycle)}, but its report cannot be "
        f"made again: {cause}",
        remedy,
    )


def _evaluate(
    state: State,
    suite: Suite,
    given: Submission,
    found: Collection[str],
    notes: Collection[Note],
    secret: str | None,
) -> Evaluated | None:
    """None if the runs are refused only because of the vault's answers."""
    tuned = trial.optimize_side(state, suite, given)
    held = Trial.of_look(state, suite, given, found)
    evaluation = held.rehearse()
    trial.require_decidable(state, evaluation)
    if held.vaulted:
        try:
            evaluation = held.run()
        except Refusal:
            return None
    return Evaluated(evaluation, tuned, found, list(notes), secret)


def _look(
    state: State,
    digests: dict[str, str],
    findings: Findings | None,
    found: Collection[str],
    notes: Collection[Note],
) -> Look:
    number = state.used + 1
    return Look(
        cycle=state.plan.cycle,
        look=number,
        inputs=digests,
        report=findings.id if findings else None,
        verdict=findings.verdict if findings else "refused",
        closed=number >= state.plan.looks or (findings is not None and findings.verdict == "pass"),
        leaked=tuple(sorted(found)),
        notes=tuple(notes),
        evaluator=_version.EVALUATOR_REVISION,
    )


def _basis(state: State) -> tuple[Sealing, list[Peek | Leak]]:
    """What an evaluation rests on. Other looks may come between it and its own."""
    return state.sealing, [event for event in state.since if isinstance(event, Peek | Leak)]


def _recorded(state: State, digests: dict[str, str]) -> int | None:
    """The place of this cycle's look at the same inputs. After a new seal they get a new look."""
    sealed_at = len(state.entries) - len(state.since)
    for place, look in reversed(state.looks.items()):
        if look.inputs == digests and (place >= sealed_at or state.phase == "closed"):
            return place
    return None


def _require_look(state: State) -> None:
    name, step = quoted(state.plan.cycle), status.next_step(state)
    if state.phase == "void":
        raise Refusal(f"a peek at held-out cases has made the cycle {name} invalid", step)
    if state.phase == "closed":
        raise Refusal(f"the cycle {name} is closed, and has no look left for other runs", step)
    if state.shortfall:
        cases = phrases.count(len(state.judged), "held-out case")
        raise Refusal(f"the cycle {name} has {cases} to judge, which is too few", step)


def _spoiled() -> Refusal:
    return Refusal(
        "these runs cannot be graded against the held-out answers. The cause could confirm a guess "
        "at them, so it is not shown, and a look was spent",
        "Whoever holds the key can check the cases with `age -d`. See `heldout status`.",
    )
