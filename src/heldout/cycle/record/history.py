"""What git knows of a project."""

from pathlib import Path

from heldout.cycle.record.ledger import git
from heldout.model.errors import Refusal
from heldout.readers.files import encoding


def _ask(folder: Path, *arguments: str) -> bytes | None:
    try:
        return git.run(folder, *arguments)
    except (git.GitFailed, Refusal):
        return None


def commit(folder: Path) -> str | None:
    head = _ask(folder, "rev-parse", "--verify", "HEAD")
    return head.decode().strip() if head else None


def is_committed(path: Path) -> bool:
    """Whether the last commit holds this text, whatever the index has been told to overlook."""
    stored = _ask(path.parent, "cat-file", "blob", f"HEAD:./{path.name}")
    return bool(stored) and encoding.decode(stored or b"", str(path)) == encoding.read_text(path)
