from heldout.cli import cycle_text
from heldout.render import PlainFormat


def next(name: str, /, *, key_file: str | None = None, format: PlainFormat = "text") -> int:
    """Open the next cycle, on the plan and the corpus as they are now.

    Held-out cases that went into an earlier figure are left out of it. After a lasting cycle,
    every case that a look has used joins the optimize side, and the levels start again.

    Example: `heldout next prompt-2`

    Args:
        name: The new cycle's name. It is written into heldout.toml.
        key_file: A secret key, to add to a vault. Default: HELDOUT_KEY or HELDOUT_KEY_FILE.
        format: What to print.
    """
    from heldout.cycle.record.project import Project
    from heldout.cycle.sealing import sealing
    from heldout.cycle.sealing.draft import Request

    result = sealing.open_next(Project.find(), name, Request(key=key_file))
    headline = f"Opened the cycle {result.cycle}. Commit heldout.toml and .heldout/."
    cycle_text.summary(result, format, headline)
    return 0
