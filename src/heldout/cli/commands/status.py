from heldout.cli import cycle_text
from heldout.render import PlainFormat


def status(*, format: PlainFormat = "text") -> int:
    """Show the cycle's state, its history and the next step.

    Example: `heldout status`

    Args:
        format: What to print.
    """
    from heldout.cycle.look.status import of
    from heldout.cycle.record.project import Project

    cycle_text.status(of(Project.find()), format)
    return 0
