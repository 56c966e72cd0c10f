"""The folder of saves: a folder a name, and a file a save, which is never changed afterwards.

A file is called TIME-ID.json, or TIME-ID.anchor.json if it became the anchor. So names alone give
the order, two branches never write the same file, and the id, a digest, shows any damage.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

import msgspec

from heldout.baselines.save import SCHEMA, Save
from heldout.core.findings import Finding, Refusal
from heldout.storage import files, repository, versions

FOLDER = ".heldout-baselines"

_NAME = re.compile(r"\w(?:[\w.-]{0,78}\w)?")
_FILE = re.compile(r"(\d{8}T\d{6}\.\d{6}Z)-([0-9a-f]{12})(\.anchor)?\.json")
_TIME = "%Y%m%dT%H%M%S.%fZ"
_COMMIT: ContextVar[str | None] = ContextVar("commit", default=None)


@contextmanager
def reading_from(ref: str) -> Iterator[None]:
    """Read every `@NAME` from a git ref, in this thread. New saves still go to the working tree."""
    token = _COMMIT.set(repository.resolve(ref, Path.cwd()))
    try:
        for path in Path().glob("@*"):  # A real file comes first, so it would stand in for a save.
            if path.name[1:].partition(":")[0] in names():
                raise Refusal.of("save_shadowed", path.name, ref=ref)
        yield
    finally:
        _COMMIT.reset(token)


def _id(content: bytes) -> str:
    """Line ends and indentation do not count, since git and formatters change them."""
    return hashlib.sha256(msgspec.json.format(content, indent=-1)).hexdigest()[:12]


@dataclass(frozen=True)
class SaveFile:
    path: Path
    time: datetime
    id: str
    moves_anchor: bool
    blob: str | None = None  # Its content in git, to be read instead of the working tree.

    @classmethod
    def at(cls, path: Path, blob: str | None = None) -> Self:
        with suppress(ValueError):
            if parts := _FILE.fullmatch(path.name):
                return cls(path, datetime.fromisoformat(parts[1]), parts[2], bool(parts[3]), blob)
        raise Refusal.of("save_misnamed", str(path))

    def read(self) -> tuple[Save, str]:
        """Return the save, and the SHA-256 of its file."""
        try:
            whole = (
                repository.read_blob(self.blob, root().parent)
                if self.blob
                else self.path.read_bytes()
            )
            content = whole.removeprefix(b"\xef\xbb\xbf")
            save = versions.load(content, Save, SCHEMA, str(self.path), field="schema")
            if _id(content) != self.id:
                raise Refusal.of("save_damaged.changed", str(self.path))
            return save, hashlib.sha256(whole).hexdigest()
        except (OSError, ValueError, RecursionError) as error:
            why = getattr(error, "strerror", None) or error
            raise Refusal.of("save_damaged", str(self.path), why=why) from None


def root() -> Path:
    """Return the folder of saves: at the root of the repository, else in the working folder."""
    return (repository.root_of(Path.cwd()) or Path.cwd()) / FOLDER


def commits_behind(save: Save) -> int:
    """Return how many commits have changed the repository since a save was made."""
    end = _COMMIT.get() or "HEAD"
    return repository.commits_since(save.commit, end, root().parent, FOLDER) if save.commit else 0


def _list_files(folder: Path, pattern: str, commit: str | None) -> dict[Path, str | None]:
    """Return the files that match, in the working tree or else in a commit, with their blobs."""
    if commit is None:
        return dict.fromkeys(folder.glob(pattern))
    depth, found = pattern.count("/"), repository.files_at(commit, root()).items()
    return {p: blob for p, blob in found if p.match(pattern) and p.parents[depth] == folder}


def names() -> list[str]:
    found = {path.parent.name for path in _list_files(root(), "*/[!.]*.json", _COMMIT.get())}
    return sorted(filter(_NAME.fullmatch, found))


@dataclass(frozen=True)
class Baseline:
    """The saves of one name, oldest first."""

    name: str
    folder: Path
    entries: list[SaveFile]

    @classmethod
    def of(cls, name: str, commit: str | None = None) -> Self:
        if not _NAME.fullmatch(name):
            raise Refusal.of("bad_baseline_name", name=name)
        folder = root() / name
        paths = _list_files(folder, "[!.]*.json", commit)
        for path in () if commit else filter(Path.is_symlink, (folder.parent, folder, *paths)):
            raise Refusal.of("save_is_link", str(path))
        return cls(name, folder, [SaveFile.at(*each) for each in sorted(paths.items())])

    @classmethod
    def existing(cls, name: str) -> Self:
        if (found := cls.of(name, _COMMIT.get())).entries:
            return found
        known = Finding("known_baselines", names=names()) if names() else None
        place = f"commit {commit[:12]}" if (commit := _COMMIT.get()) else root()
        raise Refusal.of("no_such_baseline", f"@{name}", name=name, folder=place, known=known)

    def place(self, save: str) -> int:
        """Return the index of the save whose id starts like this."""
        found = [n for n, entry in enumerate(self.entries) if save and entry.id.startswith(save)]
        if len(found) != 1:
            key = "no_such_save.several" if found else "no_such_save"
            raise Refusal.of(key, f"@{self.name}", save=save, name=self.name)
        return found[0]

    def anchor_place(self, id: str) -> int:
        """Return the index of an anchor. Losing its file must not move it."""
        for place in (n for n, entry in enumerate(self.entries) if entry.id == id):
            return place
        raise Refusal.of("anchor_missing", f"@{self.name}", anchor=id)

    def anchor_of(self, place: int, save: Save) -> int:
        """Return the index of the anchor that a save names, or of a later one from a merge."""
        if not save.anchor and place and not self.entries[place].moves_anchor:
            # It was the first save of a branch, and a merge put others before it.
            return self.anchor_of(place - 1, self.entries[place - 1].read()[0])
        moved = (n for n in range(place + 1) if self.entries[n].moves_anchor)
        return max([self.anchor_place(save.anchor) if save.anchor else 0, *moved])

    def next_time(self) -> datetime:
        """Return now, or just after the latest save if another machine's clock was ahead."""
        after = (entry.time + timedelta(microseconds=1) for entry in self.entries[-1:])
        return max([datetime.now(UTC), *after])

    def add(self, save: Save, *, moves_anchor: bool) -> SaveFile:
        content = msgspec.json.encode(save) + b"\n"
        time, id = datetime.fromisoformat(save.saved_at).strftime(_TIME), _id(content)
        path = self.folder / f"{time}-{id}{'.anchor' * moves_anchor}.json"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            files.replace(path, content, self.folder / f".{id}-{os.getpid()}.tmp")
        except OSError as error:
            raise Refusal.of(
                "cannot_write.save", str(self.folder), error=error.strerror or error
            ) from None
        return SaveFile.at(path)
