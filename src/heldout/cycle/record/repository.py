"""What git knows of a folder."""

import os
from pathlib import Path

from heldout.cycle.record import git
from heldout.model.errors import Refusal
from heldout.readers.files import encoding

_LEDGER = ".heldout/ledger.jsonl"
_NEAR_ROOT = 3


def _ask(folder: Path, *arguments: str) -> bytes | None:
    try:
        return git.run(folder, *arguments)
    except (git.GitFailed, Refusal):
        return None


def root_of(start: Path) -> Path | None:
    return next((up for up in (start, *start.parents) if os.path.exists(up / ".git")), None)


def commit(folder: Path) -> str | None:
    head = _ask(folder, "rev-parse", "--verify", "HEAD")
    return head.decode().strip() if head else None


def sealed_beside(start: Path) -> list[Path]:
    """The sealed folders of the repository that `start` is in.

    Those count that lie near its root, or directly in a folder above `start`. Deeper ones are
    likely to be samples, or vendored.
    """
    if (root := root_of(start)) is None:
        return []
    ledgers = [f":(glob){'*/' * depth}{_LEDGER}" for depth in range(1, _NEAR_ROOT + 1)]
    listing = _ask(root, "ls-files", "-z", "--cached", "--", *ledgers) or b""
    found = [root / os.fsdecode(name) for name in listing.split(b"\0") if name]
    folders = [start, *start.parents]
    for folder in filter(os.path.isdir, folders[: folders.index(root) + 1]):
        found += folder.glob(f"*/{_LEDGER}")
    return sorted({path.parents[1] for path in found if os.path.isfile(path)})


def is_committed(path: Path) -> bool:
    """Whether the last commit holds this text, whatever the index has been told to overlook."""
    stored = _ask(path.parent, "cat-file", "blob", f"HEAD:./{path.name}")
    return bool(stored) and encoding.decode(stored or b"", str(path)) == encoding.read_text(path)
