"""Copies of the ledger that git does not manage, against which a rollback shows."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from platformdirs import user_state_path

from heldout.cycle.record.ledger import chain, disk
from heldout.cycle.record.ledger.chain import Entry
from heldout.model.errors import Refusal


def state_folder() -> Path:
    """The user's folder for state: under an absolute XDG_STATE_HOME on every system, if set."""
    chosen = Path(os.environ.get("XDG_STATE_HOME", ""), "heldout")
    folder = chosen if chosen.is_absolute() else user_state_path("heldout", appauthor=False)
    if not folder.is_absolute():
        raise Refusal(
            "there is no home folder in which to keep a copy of the ledger",
            "Set XDG_STATE_HOME to the full path of a folder that lasts.",
        )
    return folder


def of_ledger(first_digest: str) -> Path:
    """The user's copy. It is named for the first entry, so it follows a project that moves."""
    return state_folder() / "ledgers" / f"{first_digest}.jsonl"


def read(path: Path) -> list[Entry]:
    remedy = "This is only a copy: delete it, and it is made again from the ledger."
    return chain.decode(disk.read(path), str(path), remedy)


def advance(path: Path, entries: Sequence[Entry]) -> bool:
    """Bring a copy up to these entries, never back. False if it holds another history."""
    if chain.extends(read(path), entries):
        return True
    with disk.locked(path.parent / "copy.lock"):
        kept = read(path)
        if not chain.extends(entries, kept):
            return chain.extends(kept, entries)
        disk.replace(path, chain.encode(entries), path.parent)
    return True


class Bookmark:
    """Which ledger was last seen in a folder, so that deleting the folder is noticed."""

    def __init__(self, folder: Path) -> None:
        name = hashlib.sha256(os.fsencode(os.path.normcase(folder.resolve()))).hexdigest()
        self.path = state_folder() / "folders" / name

    def get(self) -> str | None:
        content = disk.read(self.path).strip()
        return content.decode() if re.fullmatch(rb"[0-9a-f]{64}", content) else None

    def set(self, first_digest: str) -> None:
        if self.get() != first_digest:
            with disk.locked(self.path.parent / "bookmark.lock"):
                disk.replace(self.path, f"{first_digest}\n".encode(), self.path.parent)
