"""A run on held-out cases that ended without a look, as by an outage or a killed gate.

How it ended may tell of those cases, and a system can choose how. So it is recorded beforehand, and
is free only if the same files soon finish it. Otherwise it counts as a look that did not pass.
"""

from collections.abc import Iterator, Mapping
from itertools import product

from heldout import _version
from heldout.core.findings import Finding, Refusal
from heldout.core.report import in_words
from heldout.holdout.project import Project
from heldout.holdout.state import Look, State, Unsealing
from heldout.holdout.submission import is_recorded, salted
from heldout.readers.digests import json_digest

# The same files may act differently each time, as by the clock, so every try can tell something.
TRIES = 3

# Digests of the systems' files, at several moments: the commands may write some of them.
Digests = Mapping[str, str]


def check(state: State, files: Digests) -> Iterator[Finding]:
    """Yield what running these files would do to an unfinished run. The last look is kept."""
    if _is_due(state, files):
        yield Finding("run_to_give_up")
    elif _cannot_finish(state, files):
        yield Finding("unfinished_run", tries=TRIES)


def give_up(project: Project, state: State, files: Digests) -> State:
    """Record a run that these files cannot finish as a look, and return the new state."""

    def step(now: State) -> Look | None:
        if not now.unfinished or not _is_due(now, files):
            return None
        salt = now.unfinished.inputs["salt"]
        return Look(
            cycle=now.plan.cycle,
            look=now.used + 1,
            inputs={"salt": salt},
            report=json_digest(salt),
            verdict="not_passed",
            closed=False,
            notes=in_words([Finding("run_abandoned")]),
            evaluator=_version.EVALUATOR_REVISION,
        )

    return project.record(state, step) if _is_due(state, files) else state


def begin(project: Project, state: State, files: Digests, salt: str) -> None:
    """Record that the held-out cases are about to be run, for the look with this salt."""

    def step(now: State) -> Unsealing:
        if now.unfinished != state.unfinished and _cannot_finish(now, files):
            raise Refusal.of("cycle_changed_meanwhile")
        return Unsealing(fields=(), inputs=salted(files, salt) if files else {})

    project.record(state, step)


def note_end(project: Project, state: State, files: Digests, salt: str) -> None:
    """Record the files as a failed run has left them, since it may have written a log."""
    event = Unsealing(fields=(), reason="it ended without a look", inputs=salted(files, salt))

    def step(now: State) -> Unsealing | None:
        return event if now.unfinished and now.unfinished.inputs["salt"] == salt else None

    project.record(state, step)


def _is_due(state: State, files: Digests) -> bool:
    return state.looks_left > 1 and _cannot_finish(state, files)


def _cannot_finish(state: State, files: Digests) -> bool:
    if state.unfinished is None:
        return False
    recorded = state.unfinished.inputs
    same = any(is_recorded(recorded, *pair) for pair in product(recorded, files.values()))
    return not same or state.tries >= TRIES
