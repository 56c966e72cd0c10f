"""Holding a saved report against the look that a ledger records."""

from typing import Any

from heldout.commands import differences
from heldout.commands.differences import Difference
from heldout.cycle.look import gate
from heldout.cycle.look.submission import Submission
from heldout.cycle.record import events
from heldout.cycle.record.project import Project
from heldout.cycle.screen import corpus
from heldout.cycle.screen.corpus import KeyFile
from heldout.model.findings import Findings


def of_look(
    project: Project, saved: Findings, document: Any, baseline: str, candidate: str, key: KeyFile
) -> list[Difference]:
    """Only the runs that a look records are ever evaluated, and only under its own plan."""
    state = project.sealed()
    for place, look in enumerate(map(events.of, state.entries)):
        if not isinstance(look, events.Look) or look.report != saved.id:
            continue
        then = gate.state_of_look(state, place)
        given = Submission.read(project, then, baseline, candidate)
        secret = then.seal.vault and corpus.open_vault(project, then.seal.vault, key)[0]
        others = [
            Difference(name, "not what this look judged, so nothing was computed")
            for name, digest in given.digests(secret).items()
            if digest != look.inputs[name]
        ]
        if others:
            return others
        made = gate.recompute(project, state, place, given, key, same_verdict=False)
        if not look.closed and made.verdict != look.verdict:
            return [Difference("verdict", "it differs now; an open look's figures stay hidden")]
        return differences.between(saved, document, made)
    return [Difference("id", "the ledger records no look with this report")]
