from typing import Annotated

from cyclopts import Parameter

from heldout.cli import output
from heldout.model import phrases
from heldout.model.errors import Refusal
from heldout.render import PlainFormat


def peek(
    baseline: str,
    candidate: str,
    /,
    *,
    reason: str,
    case: Annotated[tuple[str, ...], Parameter(consume_multiple=True)] = (),
    all: bool = False,
    key_file: str | None = None,
    format: PlainFormat = "text",
) -> int:
    """Show held-out results. This is recorded, and makes an open cycle invalid.

    The cases seen, with their groups, are on the optimize side from then on.

    Example: `heldout peek old.jsonl new.jsonl --case q17 --reason "the grader may be broken"`

    Args:
        baseline: The results of the system as it was.
        candidate: The results of the changed system.
        reason: Why you need to see them.
        case: The ids of held-out cases. May repeat.
        all: Show every held-out case.
        key_file: A secret key for the vault. Default: HELDOUT_KEY or HELDOUT_KEY_FILE.
        format: What to print.
    """
    from heldout.cycle.look import peek as peeks
    from heldout.cycle.record.project import Project

    if all == bool(case):
        raise Refusal("peek takes either --case ID or --all", "Give one of them.")
    project = Project.find([baseline, candidate])
    seen = peeks.peek(project, baseline, candidate, reason=reason, ids=case or None, key=key_file)
    rows = [
        (c.id, _score(c.baseline, c.baseline_outcome), _score(c.candidate, c.candidate_outcome))
        for c in seen.cases
    ]
    void = f" The cycle {seen.cycle} is invalid." if seen.state == "void" else ""
    moved = phrases.count(seen.opened, "case is", "cases are")
    output.show(
        seen,
        format,
        output.table([("case", "baseline", "candidate"), *rows]),
        [f"The peek is recorded, and {moved} now on the optimize side.{void}"],
        [f"Next: {seen.next}"],
    )
    return 0


def _score(score: float | None, outcome: str) -> str:
    return phrases.level(score, False) if outcome == "scored" else outcome
