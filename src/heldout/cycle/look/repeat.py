"""Runs that have had a look: knowing them again, and making their report again."""

from collections.abc import Iterator

from msgspec import structs

from heldout import _version
from heldout.cycle.look import trial, verdict
from heldout.cycle.look.submission import Submission, differing, outcomes_digest
from heldout.cycle.record import events
from heldout.cycle.record.events import Look
from heldout.cycle.record.project import Project
from heldout.cycle.record.state import State
from heldout.cycle.screen.corpus import Corpus, KeyFile
from heldout.model.errors import Refusal, quoted
from heldout.model.findings import Evaluator, Findings, Note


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


def other_baseline(state: State, given: Submission, secret: str | None) -> Iterator[Note]:
    """In a lasting hold-out, gains add up only if each is over the candidate that last passed."""
    history = list(enumerate(map(events.of, state.entries))) if state.plan.lasting else []
    for place, look in reversed(history):
        if not (isinstance(look, Look) and look.verdict == "pass" and "outcomes" in look.inputs):
            continue
        then = state.before(place)
        if then.sealing.vaulted != state.sealing.vaulted:  # Its digests are of another kind.
            return
        if look.inputs["outcomes"] != outcomes_digest(given.baseline, then, secret):
            yield Note(
                "other_baseline",
                f"The baseline's results are not those that passed look {look.look} of "
                f"{quoted(look.cycle)}. Unless it is that system run again, this is no verdict on "
                "a gain over what last passed.",
            )
        return


def state_of_look(state: State, place: int) -> State:
    then = state.before(place)
    if state.sealing.vaulted and not then.sealing.vaulted:
        raise Refusal(
            "this look came before the vault, so its report cannot be made again: its seal was "
            "removed, since those digests could confirm a guessed answer",
            "Use the saved report. `heldout status` has its verdict.",
        )
    return then


def again(project: Project, state: State, place: int, given: Submission, key: KeyFile) -> Findings:
    """The answer to a look that is repeated.

    An open look's bit is read back where the hold-out lasts or the evaluator has changed, since
    judging the same runs by another test would be a second chance.
    """
    look, then = _look_at(state, place), state_of_look(state, place)
    if look.closed or look.report is None or not (then.plan.lasting or is_older(look)):
        return recompute(project, state, place, given, key)
    bit: verdict.Bit = "pass" if look.verdict == "pass" else "not_passed"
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
) -> Findings:
    """The report of the look at this place in the ledger, from the submission that it records."""
    look = _look_at(state, place)
    if look.verdict == "refused":
        raise Refusal(
            "these runs cannot be graded on the held-out side. The cause could tell of its answers "
            "or results, so it is not shown, and a look was spent",
            "Whoever holds the key can check a vault's cases with `age -d`. See `heldout status`.",
        )
    then = state_of_look(state, place)
    cases = Corpus.read(project, then, key if then.seal.vault else None)
    suite, policy = cases.checked(then)[0], then.policy(closing=look.closed)
    findings = verdict.Evaluated(
        optimize=trial.optimize_side(then, policy, suite, given),
        held_out=trial.Trial.of_look(then, policy, suite, given, look.leaked).attempt(),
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
    raise Refusal(
        f"these runs had look {look.look} of {quoted(look.cycle)}, but its report cannot be "
        f"made again: {cause}",
        remedy,
    )


def _look_at(state: State, place: int) -> Look:
    look = events.of(state.entries[place])
    assert isinstance(look, Look)
    return look
