"""The scan for held-out cases that a plan asks of its gate."""

from collections.abc import Collection, Sequence

from heldout import readers
from heldout.cycle.record import events
from heldout.cycle.record.plan import several
from heldout.cycle.record.project import Project
from heldout.cycle.record.state import State
from heldout.model.errors import Refusal
from heldout.model.findings import Note
from heldout.readers import Data, Suite
from heldout.readers.files.source import locate


def scan(
    project: Project, state: State, suite: Suite, runs: Sequence[Data]
) -> tuple[set[str], list[Note]]:
    """The judged cases that have leaked, now or earlier."""
    known = {case.id for case in state.judged if case.leaked}
    found, notes = _search(project, state, suite, set(state.judged_ids), runs)
    return known | found, notes


def record(project: Project, suite: Suite, suspects: Collection[str]) -> set[str]:
    """Record the suspects that the plan's own scan finds. Gives all that now count as leaked."""
    state = project.sealed()
    held_out = set(state.seal.ids(held_out=True))
    found = _search(project, state, suite, held_out, ())[0] & set(suspects)
    known = {case.id for case in state.seal.live if case.leaked}
    if found - known:
        project.record_after(state, events.Leak(cases=tuple(sorted(found - known))))
    return (found | known) & set(suspects)


def _search(
    project: Project, state: State, suite: Suite, ids: set[str], runs: Sequence[Data]
) -> tuple[set[str], list[Note]]:
    rule = state.plan.leaks
    if not rule.against:
        return set(), []
    from heldout import leaks
    from heldout.leaks import summary

    texts = leaks.texts_of(suite, rule.field)
    own = [project.base / state.plan.cases, *filter(readers.is_path, runs)]
    scanned = leaks.scan(
        {case: text for case, text in texts.items() if case in ids},
        [project.base / path for path in several(rule.against)],
        threshold=rule.threshold or leaks.THRESHOLD,
        ignore=[locate(path)[0] for path in own],
        others=[text for case, text in texts.items() if case not in ids],
    )
    if not scanned.cases or not scanned.files:
        raise Refusal(
            "the plan's leak scan has no text to look for, or no file to look in",
            "No look was spent. Check the paths and the field under [leaks].",
            str(project.plan_path),
        )
    return set(scanned.ids), [Note("leak_scan", line) for line in summary.notes(scanned)]
