"""Shares the ledger through a git branch. A push that is not a fast-forward loses the race.

Commits are built from objects alone, so the user's index, work tree and branches stay as they
are, while their remotes and credentials apply.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from heldout.cycle.record import git
from heldout.cycle.record.ledger import chain
from heldout.cycle.record.ledger.chain import Entry
from heldout.model.errors import Refusal

_PART = r"[A-Za-z0-9_][A-Za-z0-9_-]*(\.[A-Za-z0-9_-]+)*(?<!\.lock)"


@dataclass(frozen=True)
class Remote:
    """A remote that the clone already has, by name, and the branch that holds the ledger."""

    name: str = "origin"
    branch: str = "heldout-ledger"

    def __post_init__(self) -> None:
        # An address could hold a password or name a program, so it is neither used nor echoed.
        if not re.fullmatch(_PART, self.name):
            raise Refusal(
                "the ledger's remote must be the name of a git remote, not an address or a path",
                "Run `git remote add NAME ADDRESS` and put NAME in the plan.",
            )
        if not re.fullmatch(f"{_PART}(/{_PART})*", self.branch) or self.branch == "HEAD":
            raise Refusal(
                "the ledger's branch is not a plain branch name",
                "Use letters, digits, '_', '-', '.' and '/', as in 'heldout-ledger'.",
            )

    def __str__(self) -> str:
        return f"branch {self.branch} of remote {self.name}"


class Branch:
    """Reads and extends a remote's ledger. `tip` is the commit that was last fetched."""

    def __init__(self, project: Path, remote: Remote) -> None:
        self.remote = remote
        self.tip: str | None = None
        self._project = project
        self._ref = f"refs/heads/{remote.branch}"
        self._entries: list[Entry] = []

    def fetch(self) -> list[Entry]:
        """The verified entries that the branch holds now; none if there is no such branch."""
        try:
            tip = self._advertised()
            if tip != self.tip:
                self._entries = self._download(tip) if tip else []
                self.tip = tip
        except git.GitFailed as failure:
            raise Refusal(
                f"the shared ledger cannot be reached: {failure}",
                f"Get `git fetch {self.remote.name}` to work without a prompt, then run the same "
                "command again.",
                str(self.remote),
            ) from None
        return list(self._entries)

    def push(self, entries: Sequence[Entry]) -> None:
        """Offer these entries on top of `tip`. Only the next fetch tells whether they landed."""
        blob = self._line("hash-object", "-w", "--stdin", stdin=chain.encode(entries))
        tree = self._line("mktree", stdin=f"100644 blob {blob}\t{chain.FILE}\n".encode())
        parent = ["-p", self.tip] if self.tip else []
        message = f"Record entry {len(entries)}\n".encode()
        commit = self._line("commit-tree", "--no-gpg-sign", *parent, tree, stdin=message)
        options = "--quiet --no-verify --no-follow-tags --no-signed --recurse-submodules=no"
        self._git("push", *options.split(), "--", self.remote.name, f"{commit}:{self._ref}")

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return git.run(self._project, *arguments, stdin=stdin)

    def _line(self, *arguments: str, stdin: bytes = b"") -> str:
        return self._git(*arguments, stdin=stdin).decode(errors="replace").strip()

    def _advertised(self) -> str | None:
        # Git would take an unknown name for a folder, and run the hooks that it found there.
        if self.tip is None and self.remote.name not in self._line("remote").split():
            raise Refusal(
                f"this clone has no git remote named {self.remote.name}",
                f"Add it with `git remote add {self.remote.name} ADDRESS`.",
                str(self._project),
            )
        listing = self._line("ls-remote", "--heads", "--", self.remote.name, self._ref)
        found = re.search(rf"^([0-9a-f]+)\t{re.escape(self._ref)}$", listing, re.MULTILINE)
        return found[1] if found else None

    def _download(self, tip: str) -> list[Entry]:
        with suppress(git.GitFailed):
            return self._verified(tip)
        options = "--quiet --no-tags --no-write-fetch-head --no-recurse-submodules --no-auto-gc"
        if self._line("rev-parse", "--is-shallow-repository") == "true":
            options += " --depth=1000000"  # --unshallow would fetch every other branch's past too.
        self._git("fetch", *options.split(), "--refmap=", "--", self.remote.name, self._ref)
        return self._verified(tip)

    def _verified(self, tip: str) -> list[Entry]:
        where = str(self.remote)
        if self._line("ls-tree", "--full-tree", "--name-only", tip) != chain.FILE:
            raise Refusal(
                f"this branch holds something other than one {chain.FILE}",
                "Give the ledger a branch of its own, or undo the commit that changed this one.",
                where,
            )
        remedy = "Have the branch put back to the last commit that heldout made."
        entries = chain.decode(self._git("cat-file", "blob", f"{tip}:{chain.FILE}"), where, remedy)
        if not entries or not self._ever_recorded(tip) <= {entry.digest for entry in entries}:
            raise Refusal("a commit removed entries from the shared ledger", remedy, where)
        return entries

    def _ever_recorded(self, tip: str) -> set[str]:
        """Branch protection allows a plain commit that drops entries; the history shows it."""
        for first in self._line("rev-list", "--max-parents=0", tip, "--").split():
            if re.match(rb"tree \w+\nparent ", self._git("cat-file", "commit", first)):
                raise git.GitFailed("only a part of the branch's history could be fetched")
        commits = self._git("rev-list", tip, "--")
        patches = self._git("diff-tree", "--stdin", "--root", "-m", "-U0", "--text", stdin=commits)
        added = re.findall(rb'^\+\{.*"digest":"([0-9a-f]{64})","format":', patches, re.MULTILINE)
        return {digest.decode() for digest in added}
