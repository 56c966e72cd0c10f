"""Reading and appending to the ledger, checked against every copy that this machine has seen.

The ledger is always written before its copies. So a copy that is behind is a crash, and catches
up, while a copy that is ahead is a rollback, and is refused.

A shared ledger lives on a git branch, and a push that is not a fast-forward loses the race. Commits
are built from objects alone, so the user's index, work tree and branches stay as they are.
"""

import os
import random
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any

from msgspec import Struct

from heldout.core.findings import Finding, Refusal
from heldout.holdout import ledger_files
from heldout.holdout.ledger_files import LedgerEntry, extends, is_shared
from heldout.storage import repository
from heldout.storage.repository import GitFailed

LOST_RACES = 40
FAILED_PUSHES = 4
Step = Callable[[list[LedgerEntry]], tuple[str, Mapping[str, Any]] | None]

_AUTHOR = "heldout <heldout@invalid>"
_PART = r"[A-Za-z0-9_][A-Za-z0-9_-]*(\.[A-Za-z0-9_-]+)*(?<!\.lock)"


class Remote(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A plan's [ledger]: the name of a remote that the clone has, and the ledger's branch."""

    remote: str = "origin"
    branch: str = "heldout-ledger"

    def __post_init__(self) -> None:
        # An address could hold a password or name a program, so it is neither used nor echoed.
        is_branch = re.fullmatch(f"{_PART}(/{_PART})*", self.branch) and self.branch != "HEAD"
        if not (is_branch and re.fullmatch(_PART, self.remote)):
            raise Refusal.of("ledger_remote_name")

    def __str__(self) -> str:
        return f"branch {self.branch} of remote {self.remote}"


class Branch:
    """Reads and extends a remote's ledger. `tip` is the commit that was last fetched."""

    def __init__(self, project: Path, remote: Remote) -> None:
        self.remote = remote
        self.tip: str | None = None
        self._project, self._name = project, remote.remote
        self._ref = f"refs/heads/{remote.branch}"
        self._entries: list[LedgerEntry] = []

    def fetch(self) -> list[LedgerEntry]:
        """Return the verified entries that the branch holds now, if it exists."""
        try:
            tip = self._advertised()
            if tip != self.tip:
                self._entries = self._download(tip) if tip else []
                self.tip = tip
        except GitFailed as failure:
            where = str(self.remote)
            raise Refusal.of("ledger_unreachable", where, why=failure, remote=self._name) from None
        return list(self._entries)

    def push(self, entries: Sequence[LedgerEntry]) -> None:
        """Offer these entries on top of `tip`. Only the next fetch tells whether they landed."""
        blob = self._line("hash-object", "-w", "--stdin", stdin=ledger_files.encode(entries))
        tree = self._line("mktree", stdin=f"100644 blob {blob}\t{ledger_files.FILE}\n".encode())
        # The commit bears the entry's time, so that it does not show how long a gate took.
        seconds = int(datetime.fromisoformat(entries[-1].at).timestamp())
        parent, us = f"parent {self.tip}\n" if self.tip else "", f"{_AUTHOR} {seconds} +0000"
        text = f"tree {tree}\n{parent}author {us}\ncommitter {us}\n\nRecord entry {len(entries)}\n"
        commit = self._line("hash-object", "-t", "commit", "-w", "--stdin", stdin=text.encode())
        options = "--quiet --no-verify --no-follow-tags --no-signed --recurse-submodules=no"
        self._git("push", *options.split(), "--", self._name, f"{commit}:{self._ref}")

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return repository.git(self._project, *arguments, stdin=stdin)

    def _line(self, *arguments: str, stdin: bytes = b"") -> str:
        return self._git(*arguments, stdin=stdin).decode(errors="replace").strip()

    def _advertised(self) -> str | None:
        # Git would take an unknown name for a folder, and run the hooks that it found there.
        if self.tip is None and self._name not in self._line("remote").split():
            raise Refusal.of("ledger_remote_missing", str(self._project), remote=self._name)
        listing = self._line("ls-remote", "--heads", "--", self._name, self._ref)
        found = re.search(rf"^([0-9a-f]+)\t{re.escape(self._ref)}$", listing, re.MULTILINE)
        return found[1] if found else None

    def _download(self, tip: str) -> list[LedgerEntry]:
        with suppress(GitFailed):
            return self._verified(tip)
        options = "--quiet --no-tags --no-write-fetch-head --no-recurse-submodules --no-auto-gc"
        if self._line("rev-parse", "--is-shallow-repository") == "true":
            options += " --depth=1000000"  # --unshallow would fetch every other branch's past too.
        self._git("fetch", *options.split(), "--refmap=", "--", self._name, self._ref)
        return self._verified(tip)

    def _verified(self, tip: str) -> list[LedgerEntry]:
        where = str(self.remote)
        if self._line("ls-tree", "--full-tree", "--name-only", tip) != ledger_files.FILE:
            raise Refusal.of("ledger_branch_foreign", where, file=ledger_files.FILE)
        content = self._git("cat-file", "blob", f"{tip}:{ledger_files.FILE}")
        entries = ledger_files.decode(content, where, Finding("restore.branch"))
        # Branch protection allows a plain commit that drops entries, but the history shows it.
        for first in self._line("rev-list", "--max-parents=0", tip, "--").split():
            if re.match(rb"tree \w+\nparent ", self._git("cat-file", "commit", first)):
                raise GitFailed("only a part of the branch's history could be fetched")
        commits = self._git("rev-list", tip, "--")
        patches = self._git("diff-tree", "--stdin", "--root", "-m", "-U0", "--text", stdin=commits)
        added = re.findall(rb'^\+\{.*"digest":"([0-9a-f]{64})","format":', patches, re.MULTILINE)
        if not entries or not set(added) <= {entry.digest.encode() for entry in entries}:
            raise Refusal.of("ledger_rolled_back.commit", where)
        return entries


class Ledger:
    """The ledger of a `.heldout` folder, kept there or on a branch of a git remote."""

    def __init__(
        self, folder: Path | str, remote: Remote | None = None, at: datetime | None = None
    ) -> None:
        self._at = at or datetime.now(UTC)  # The time of any new entry.
        self._folder = Path(folder).absolute()
        self._file = self._folder / ledger_files.FILE
        self._scratch = self._folder / "local"
        self._fetched = self._scratch / "fetched.jsonl"
        # It names the ledger that was last seen here, so that deleting the folder is noticed.
        name = sha256(os.fsencode(os.path.normcase(self._folder.resolve()))).hexdigest()
        self._bookmark = ledger_files.state_folder() / "folders" / name
        self._branch = Branch(self._folder.parent, remote) if remote else None

    def read(self) -> list[LedgerEntry]:
        """Return all entries, verified. Without its remote, a shared ledger is as last seen."""
        entries = self._load()
        with suppress(ledger_files.Unwritable):
            self._remember(entries)
        return entries

    def transact(self, step: Step) -> list[LedgerEntry]:
        """Append the (kind, data) that `step` makes of the entries, if any, and return them all.

        `step` runs under the lock, and again whenever another clone pushed first. On return,
        every entry is on disk, in the user's state folder and on the remote.
        """
        with ledger_files.locked(self._scratch / "ledger.lock"):
            entries = self._push(step, self._branch) if self._branch else self._append(step)
            self._remember(entries)
        return entries

    def _append(self, step: Step) -> list[LedgerEntry]:
        entries = self._load()
        if is_shared(entries):
            raise Refusal.of("ledger_remote_unnamed", str(self._file))
        if event := step(list(entries)):
            entries.append(ledger_files.next_entry(entries, *event, shared=False, at=self._at))
            ledger_files.replace(self._file, ledger_files.encode(entries), self._scratch)
        return entries

    def _push(self, step: Step, branch: Branch) -> list[LedgerEntry]:
        entries = self._load()
        for _ in range(LOST_RACES):
            self._remember(entries)
            if not (event := step(list(entries))):
                return entries
            offered = [*entries, ledger_files.next_entry(entries, *event, shared=True, at=self._at)]
            entries = self._offer(offered, branch)
            if extends(entries, offered):
                # Committed with the seal, this tells a new clone that the branch must exist.
                if not is_shared(self._stored()):
                    ledger_files.replace(self._file, ledger_files.encode(offered), self._scratch)
                return offered
        raise Refusal.of("ledger_busy", str(branch.remote))

    def _offer(self, offered: list[LedgerEntry], branch: Branch) -> list[LedgerEntry]:
        """Push until the branch moves, by our entry or a rival's, and return its entries."""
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
        raise Refusal.of("ledger_push_rejected", str(branch.remote), failure=cause)

    def _last_seen(self) -> str | None:
        content = ledger_files.read(self._bookmark).strip()
        return content.decode() if re.fullmatch(rb"[0-9a-f]{64}", content) else None

    def _stored(self) -> list[LedgerEntry]:
        remedy = Finding("restore.file")
        if first := self._last_seen():
            remedy = Finding("restore.from_copy", copy=ledger_files.copy_path(first))
        return ledger_files.decode(ledger_files.read(self._file), str(self._file), remedy)

    def _copies(self, entries: list[LedgerEntry]) -> dict[Path, list[LedgerEntry]]:
        firsts = [self._last_seen(), entries[0].digest if entries else None]
        paths = [*(ledger_files.copy_path(first) for first in firsts if first), self._fetched]
        return {path: ledger_files.read_copy(path) for path in paths} | {self._file: self._stored()}

    def _current(self) -> list[LedgerEntry]:
        if self._branch and (entries := self._branch.fetch()):
            return entries
        stored = self._stored()
        if not is_shared(stored):
            return stored
        return [] if self._branch else max(self._copies(stored).values(), key=len)

    def _load(self) -> list[LedgerEntry]:
        entries = self._current()
        copies = self._copies(entries)
        if not all(extends(entries, seen) for seen in copies.values()):
            entries = self._current()  # Readers take no lock, so a writer may have come between.
        for path, seen in sorted(copies.items(), key=lambda copy: -len(copy[1])):
            if not extends(entries, seen):
                raise self._rolled_back(entries, seen, path)
        return entries

    def _remember(self, entries: list[LedgerEntry]) -> None:
        if not entries:
            return
        paths = [ledger_files.copy_path(entries[0].digest)]
        if self._branch and self._folder.is_dir():
            paths.append(self._fetched)
        for path in paths:
            if not ledger_files.advance(path, entries):
                raise self._rolled_back(entries, ledger_files.read_copy(path), path)
        if self._last_seen() != entries[0].digest:
            ledger_files.write(self._bookmark, f"{entries[0].digest}\n".encode())

    def _rolled_back(
        self, entries: list[LedgerEntry], seen: list[LedgerEntry], copy: Path
    ) -> Refusal:
        how = "rewritten" if not extends(seen, entries) else "shortened" if entries else "gone"
        if self._branch and (self._branch.tip or is_shared(seen)):
            where = str(self._branch.remote)
            return Refusal.of("ledger_rolled_back.shared", where, how=how, copy=copy)
        related = extends(entries, seen[:1])
        other = None if related else Finding("if_other_project", bookmark=self._bookmark)
        return Refusal.of("ledger_rolled_back", str(self._file), how=how, copy=copy, other=other)
