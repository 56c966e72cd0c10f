from heldout.cli import cycle_text
from heldout.cli.cycle_text import Format


def status(*, format: Format = "text") -> int:
    """Say where the cycle stands, and what to do next.

    Example: `heldout status`

    Args:
        format: What to print.
    """
    from heldout.cycle.project import Project
    from heldout.cycle.status import of

    cycle_text.status(of(Project.find()), format)
    return 0
