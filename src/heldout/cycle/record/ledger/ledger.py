"""Reading and appending, checked against every copy that this machine has seen.

The ledger is always written before its copies. So a copy that is behind is a crash, and catches
up, while a copy that is ahead is a rollback, and is refused.
"""

import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from heldout.cycle.record.git import GitFailed
from heldout.cycle.record.ledger import chain, copies, disk
from heldout.cycle.record.ledger.chain import Entry
from heldout.cycle.record.ledger.remote import Branch, Remote
from heldout.model.errors import Refusal

Step = Callable[[list[Entry]], tuple[str, Mapping[str, Any]] | None]

LOST_RACES = 40
FAILED_PUSHES = 4


class Ledger:
    """The ledger of a `.heldout` folder, kept there or on a branch of a git remote."""

    def __init__(self, folder: Path | str, remote: Remote | None = None) -> None:
        self._folder = Path(folder).absolute()
        self._file = self._folder / chain.FILE
        self._scratch = self._folder / "local"
        self._fetched = self._scratch / "fetched.jsonl"
        self._bookmark = copies.Bookmark(self._folder)
        self._branch = Branch(self._folder.parent, remote) if remote else None

    def read(self) -> list[Entry]:
        """All entries, verified. Without its remote, a shared ledger reads as it was last seen."""
        entries = self._load()
        with suppress(disk.Unwritable):
            self._remember(entries)
        return entries

    def transact(self, step: Step) -> list[Entry]:
        """Append the (kind, data) that `step` makes of the entries, if any, and give them all.

        `step` runs under the lock, and again whenever another clone pushed first. On return,
        every entry is on disk, in the user's state folder and on the remote.
        """
        with disk.locked(self._scratch / "ledger.lock"):
            entries = self._push(step, self._branch) if self._branch else self._append(step)
            self._remember(entries)
        return entries

    def _append(self, step: Step) -> list[Entry]:
        entries = self._load()
        if chain.is_shared(entries):
            raise Refusal(
                "this ledger is shared through a git remote, but the plan names none",
                "Put the ledger's remote back in the plan.",
                str(self._file),
            )
        if event := step(list(entries)):
            entries.append(chain.following(entries, *event, shared=False))
            disk.replace(self._file, chain.encode(entries), self._scratch)
        return entries

    def _push(self, step: Step, branch: Branch) -> list[Entry]:
        entries = self._load()
        for _ in range(LOST_RACES):
            self._remember(entries)
            if not (event := step(list(entries))):
                return entries
            offered = [*entries, chain.following(entries, *event, shared=True)]
            entries = self._offer(offered, branch)
            if chain.extends(entries, offered):
                # Committed with the seal, this tells a new clone that the branch must exist.
                if not chain.is_shared(self._stored()):
                    disk.replace(self._file, chain.encode(offered), self._scratch)
                return offered
        raise Refusal(
            f"other writers reached the shared ledger first, {LOST_RACES} times in a row",
            "Nothing was recorded. Try again.",
            str(branch.remote),
        )

    def _offer(self, offered: list[Entry], branch: Branch) -> list[Entry]:
        """Push until the branch moves, by our entry or a rival's, and give what it then holds."""
        base, taken = branch.tip, False
        for attempt in range(FAILED_PUSHES):
            cause = "the push went somewhere other than where git fetches from"
            try:
                if not taken:  # A second commit would be rejected there, and hide the cause.
                    branch.push(offered)
                    taken = True
            except GitFailed as failure:  # It may have landed all the same.
                cause = str(failure)
                time.sleep(random.uniform(0, 0.1 * 2**attempt))
            entries = self._load()
            if branch.tip != base:
                return entries
        raise Refusal(
            f"the shared ledger did not take the entry: {cause}",
            "Get the right to push to that branch, then run the same command again.",
            str(branch.remote),
        )

    def _stored(self) -> list[Entry]:
        remedy = "Restore the file from git, or from someone who has it whole."
        if first := self._bookmark.get():
            remedy = f"To restore it, copy {copies.of_ledger(first)} over it."
        return chain.decode(disk.read(self._file), str(self._file), remedy)

    def _witnesses(self, entries: list[Entry]) -> dict[Path, list[Entry]]:
        firsts = [self._bookmark.get(), entries[0].digest if entries else None]
        paths = [*(copies.of_ledger(first) for first in firsts if first), self._fetched]
        return {path: copies.read(path) for path in paths} | {self._file: self._stored()}

    def _current(self) -> list[Entry]:
        if self._branch and (entries := self._branch.fetch()):
            return entries
        stored = self._stored()
        if not chain.is_shared(stored):
            return stored
        return [] if self._branch else max(self._witnesses(stored).values(), key=len)

    def _load(self) -> list[Entry]:
        entries = self._current()
        witnesses = self._witnesses(entries)
        if not all(chain.extends(entries, seen) for seen in witnesses.values()):
            entries = self._current()  # Readers take no lock, so a writer may have come between.
        for path, seen in sorted(witnesses.items(), key=lambda witness: -len(witness[1])):
            if not chain.extends(entries, seen):
                raise self._rolled_back(entries, seen, path)
        return entries

    def _remember(self, entries: list[Entry]) -> None:
        if not entries:
            return
        paths = [copies.of_ledger(entries[0].digest)]
        if self._branch and self._folder.is_dir():
            paths.append(self._fetched)
        for path in paths:
            if not copies.advance(path, entries):
                raise self._rolled_back(entries, copies.read(path), path)
        self._bookmark.set(entries[0].digest)

    def _rolled_back(self, entries: list[Entry], seen: list[Entry], copy: Path) -> Refusal:
        if not entries:
            problem = "the ledger is gone, but this machine has seen it"
        elif chain.extends(seen, entries):
            problem = (
                f"the ledger was shortened: it ends at entry {len(entries)}, "
                f"but this machine has seen entry {len(seen)}"
            )
        else:
            problem = "the ledger was rewritten, or used in two places: this machine saw another"
        if self._branch and (self._branch.tip or chain.is_shared(seen)):
            remedy = f"Have the branch put back as it was. What was seen is in {copy}."
            return Refusal(problem, remedy, str(self._branch.remote))
        remedy = f"What was recorded still counts. To restore it, copy {copy} to this path."
        if not chain.extends(entries, seen[:1]):
            remedy += f" If this is another project, on other cases, delete {self._bookmark.path}."
        return Refusal(problem, remedy, str(self._file))
