"""Holding a saved report against the look that a ledger records."""

from typing import Any

from heldout.commands.verify import differences
from heldout.commands.verify.differences import Difference
from heldout.cycle.look import repeat, screening
from heldout.cycle.look.submission import Submission, differing
from heldout.cycle.record import events
from heldout.cycle.record.project import Project
from heldout.cycle.record.state import State
from heldout.cycle.screen import corpus
from heldout.cycle.screen.corpus import KeyFile
from heldout.model.findings import Findings


def of_look(
    project: Project, saved: Findings, document: Any, baseline: str, candidate: str, key: KeyFile
) -> list[Difference]:
    """Only the runs that a look records are ever evaluated, and only under its own plan."""
    state = project.sealed()
    if saved.lasting and saved.lasting.screened_out:
        return _of_screen(project, state, saved, document, baseline, candidate)
    for place, look in enumerate(map(events.of, state.entries)):
        if not isinstance(look, events.Look) or not _is_of(saved, look):
            continue
        then = repeat.state_of_look(state, place)
        given = Submission.read(project, then, baseline, candidate)
        secret = then.seal.vault and corpus.open_vault(project, then.seal.vault, key)[0]
        digests = given.digests(then, secret) | given.spelt_digests([look], secret)
        others = [
            Difference(name, "not what this look judged, so nothing was computed")
            for name in differing(look.inputs, digests)
        ]
        if others:
            return others
        if repeat.is_older(look) and not look.closed:
            recorded = repeat.again(project, state, place, given, key)
            return differences.between(saved, document, recorded)
        remade = look.report != saved.id
        made = repeat.recompute(project, state, place, given, key, same_verdict=remade)
        if not look.closed and made.verdict != look.verdict:
            return [Difference("verdict", "it differs now; an open look's figures stay hidden")]
        return differences.between(saved, document, made)
    return [Difference("id", "the ledger records no look with this report")]


def _is_of(saved: Findings, look: events.Look) -> bool:
    """An older evaluator's closing look has another id when its report is made again."""
    assert saved.cycle is not None
    same_look = (look.cycle, look.look) == (saved.cycle.name, saved.cycle.look)
    remade = look.closed and look.evaluator < saved.evaluator.revision
    return look.report == saved.id or (same_look and remade)


def _of_screen(
    project: Project, state: State, saved: Findings, document: Any, baseline: str, candidate: str
) -> list[Difference]:
    """A screen leaves no entry, so find the state that its report names."""
    assert saved.cycle is not None
    named = saved.cycle.plan_digest, saved.cycle.seal_digest, saved.cycle.look
    for place in range(len(state.entries), 0, -1):
        then = state.before(place)
        if (then.sealing.plan_digest, then.sealing.seal, then.used) == named and then.plan.lasting:
            given = Submission.read(project, then, baseline, candidate)
            made = screening.screened_out(then, corpus.open_side(project, then), given)
            if made is None:
                return [Difference("lasting", "these runs are not screened out")]
            return differences.between(saved, document, made)
    return [Difference("cycle", "the ledger records no such state")]
