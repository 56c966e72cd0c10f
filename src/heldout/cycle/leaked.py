"""The scan for held-out cases that a plan asks of its gate."""

from collections.abc import Sequence

from heldout import readers
from heldout.cycle.plan import several
from heldout.cycle.project import Project
from heldout.cycle.state import State
from heldout.errors import Refusal
from heldout.findings import Note
from heldout.readers import Data, Suite
from heldout.readers.source import locate


def scan(
    project: Project, state: State, suite: Suite, runs: Sequence[Data]
) -> tuple[set[str], list[Note]]:
    """The judged cases that have leaked, now or at an earlier look."""
    rule, judged = state.plan.leaks, {case.id for case in state.judged}
    found = judged & state.leaked
    if not rule.against:
        return found, []
    from heldout import leaks
    from heldout.leaks import summary

    texts = leaks.texts_of(suite, rule.field)
    own = [project.base / state.plan.cases, *filter(readers.is_path, runs)]
    scanned = leaks.scan(
        {case: text for case, text in texts.items() if case in judged},
        [project.base / path for path in several(rule.against)],
        threshold=rule.threshold or leaks.THRESHOLD,
        ignore=[locate(path)[0] for path in own],
        others=[text for case, text in texts.items() if case not in judged],
    )
    if not scanned.cases or not scanned.files:
        raise Refusal(
            "the plan's leak scan has no text to look for, or no file to look in",
            "No look was spent. Check the paths and the field under [leaks].",
            str(project.plan_path),
        )
    return found | set(scanned.ids), [Note("leak_scan", line) for line in summary.notes(scanned)]
