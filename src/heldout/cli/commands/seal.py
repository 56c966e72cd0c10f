import sys
from typing import Literal

from heldout.cli import cycle_text, output
from heldout.model.errors import Refusal
from heldout.render import PlainFormat

_QUESTION = "Has anyone who will tune already studied results on these cases? [y/N]"


def seal(
    *,
    dry_run: bool = False,
    by: tuple[str, ...] = (),
    seen: bool = False,
    new_cases: Literal["split", "heldout"] = "split",
    redraw: bool = False,
    reason: str | None = None,
    recipient: tuple[str, ...] = (),
    key_file: str | None = None,
    format: PlainFormat = "text",
) -> int:
    """Register the plan, store each case's side, and open the cycle.

    Run it again when the corpus has grown: every old case keeps its side.

    Example: `heldout seal --dry-run`

    Args:
        dry_run: Show the balance of the split, and record nothing.
        by: FIELD or FIELD,FIELD; also show the balance by these. May repeat.
        seen: Someone has studied these cases' results, so mark them exposed.
        new_cases: Split the cases that are new, or hold out all whose group has no side yet.
        redraw: Draw the sides again. Cases that were open then count as exposed.
        reason: Why, for --redraw. It is recorded.
        recipient: Encrypt the held-out cases to this age or SSH public key, or file. May repeat.
        key_file: A secret key, to add to a vault. Default: HELDOUT_KEY or HELDOUT_KEY_FILE.
        format: What to print.
    """
    from heldout.cycle.record.project import Project
    from heldout.cycle.sealing import sealing
    from heldout.cycle.sealing.draft import Request

    if redraw != (reason is not None) or (reason is not None and not reason.strip()):
        raise Refusal("--redraw and --reason TEXT go together", "Give both, or neither.")
    project = Project.find()
    if not (seen or dry_run) and _on_terminal() and project.current() is None:
        output.note(_QUESTION)
        seen = sys.stdin.readline().strip().lower() in ("y", "yes")
    request = Request(
        recipients=recipient,
        key=key_file,
        seen=seen,
        redraw=reason,
        hold_new=new_cases == "heldout",
    )
    fields = [tuple(name.strip() for name in names.split(",")) for names in by]
    result = sealing.seal(project, request, dry_run=dry_run, by=fields)
    if dry_run:
        headline = f"A preview of the cycle {result.cycle}. Nothing was recorded."
    elif result.state != "open":
        ended = "is closed" if result.state == "closed" else "is invalid, and has no look left"
        done = (
            "The sides are recorded for the next." if result.recorded else "Nothing was recorded."
        )
        headline = f"The cycle {result.cycle} {ended}. {done}"
    elif result.recorded:
        headline = f"Sealed the cycle {result.cycle}. Commit heldout.toml and .heldout/."
    else:
        headline = f"The cycle {result.cycle} is already sealed. Nothing was recorded."
    cycle_text.summary(result, format, headline, fields)
    return 0


def _on_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
