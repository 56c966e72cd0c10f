"""The folder of saves: a folder a name, and a file a save, which is never changed afterwards.

A file is called TIME-ID.json, or TIME-ID.anchor.json if it became the anchor. So names alone give
the order, two branches never write the same file, and the id, a digest, shows any damage.
"""

import codecs
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec

from heldout.baselines.save import SCHEMA, Save
from heldout.core.findings import Finding, Refusal
from heldout.storage import files, repository, versions

FOLDER = ".heldout-baselines"

_NAME = r"\w(?:[\w.-]{0,78}\w)?"
_FILE = r"(\d{8}T\d{6}\.\d{6}Z)-([0-9a-f]{12})(\.anchor)?\.json"
_COMMIT: ContextVar[str | None] = ContextVar("commit", default=None)


@dataclass(frozen=True)
class SaveFile:
    """One save's file. With a `blob` it is read from git, and not from the working tree."""

    path: Path
    time: datetime
    id: str
    moves_anchor: bool
    blob: str | None = None

    @classmethod
    def at(cls, path: Path, blob: str | None = None) -> Self:
        with suppress(ValueError):
            if parts := re.fullmatch(_FILE, path.name):
                return cls(path, datetime.fromisoformat(parts[1]), parts[2], bool(parts[3]), blob)
        raise Refusal.of("save_damaged", str(path), why="this is not the name of a save")

    @property
    def save(self) -> Save:
        return self.content[0]

    @cached_property
    def content(self) -> tuple[Save, str]:
        """The save, and the SHA-256 of its file."""
        try:
            blob, path = self.blob, self.path
            whole = repository.read_blob(blob, _root().parent) if blob else path.read_bytes()
            content = whole.removeprefix(codecs.BOM_UTF8)
            save = versions.load(content, Save, SCHEMA, str(self.path), field="schema")
            if _id_of(content) != self.id:
                raise ValueError("its content is not what was saved")
            return save, hashlib.sha256(whole).hexdigest()
        except (OSError, ValueError, RecursionError) as error:
            why = getattr(error, "strerror", None) or error
            raise Refusal.of("save_damaged", str(self.path), why=why) from None


@dataclass(frozen=True)
class Baseline:
    """The saves of one name, oldest first."""

    name: str
    folder: Path
    entries: list[SaveFile]

    @classmethod
    def of(cls, name: str, commit: str | None = None) -> Self:
        if not re.fullmatch(_NAME, name):
            raise Refusal.of("bad_baseline_name", name=name)
        folder = _root() / name
        paths = _list_files(folder, "[!.]*.json", commit)
        for path in () if commit else filter(Path.is_symlink, (folder.parent, folder, *paths)):
            raise Refusal.of("save_is_link", str(path))
        return cls(name, folder, [SaveFile.at(*each) for each in sorted(paths.items())])

    @classmethod
    def existing(cls, name: str) -> Self:
        commit = _COMMIT.get()
        if (found := cls.of(name, commit)).entries:
            return found
        known = Finding("known_baselines", names=names()) if names() else None
        place = f"commit {commit[:12]}" if commit else _root()
        raise Refusal.of("no_such_baseline", f"@{name}", name=name, folder=place, known=known)

    def find(self, start: str) -> SaveFile:
        """Return the one save whose id starts like this."""
        found = [entry for entry in self.entries if start and entry.id.startswith(start)]
        if len(found) != 1:
            raise Refusal.of("no_such_save", f"@{self.name}", save=start, name=self.name)
        return found[0]

    def find_anchor(self, id: str) -> SaveFile:
        """Return an anchor by its id. Losing its file must not move it."""
        for entry in (entry for entry in self.entries if entry.id == id):
            return entry
        raise Refusal.of("anchor_missing", f"@{self.name}", anchor=id)

    def anchor_of(self, entry: SaveFile) -> tuple[SaveFile, int]:
        """Return the anchor of a save, and how many changes after it the next candidate is.

        That is the anchor which the save names, or a later one from a merge.
        """
        so_far = self.entries[: self.entries.index(entry) + 1]
        # The first save of a merged branch names none, and takes that of the saves before it.
        naming = (each for each in reversed(so_far) if each.moves_anchor or each.save.anchor)
        named = next(naming, so_far[0]).save.anchor
        moved = (n for n, each in enumerate(so_far) if each.moves_anchor)
        place = max([self.entries.index(self.find_anchor(named)) if named else 0, *moved])
        return self.entries[place], len(so_far) - place

    def other_anchors(self, entry: SaveFile, anchor: SaveFile) -> list[tuple[SaveFile, int]]:
        """Return the further anchors that are in force at a save, each with its steps."""
        save = entry.save if entry.save.anchor == anchor.id else anchor.save
        return [(self.find_anchor(id), steps) for id, steps in save.other_anchors.items()]

    def summary(self) -> dict[str, Any]:
        """Return what `baseline list` says of it."""
        latest = self.entries[-1]
        return {
            "name": self.name,
            "saves": len(self.entries),
            "anchor": self.anchor_of(latest)[0].id,
            "save": latest.id,
            "saved_at": latest.save.saved_at,
            "commit": latest.save.commit,
            "model": latest.save.facts.model,
            "cases": len(latest.save.ids),
        }

    def next_time(self) -> datetime:
        """Return now, or just after the latest save if another machine's clock was ahead."""
        after = (entry.time + timedelta(microseconds=1) for entry in self.entries[-1:])
        return max([datetime.now(UTC), *after])

    def add(self, save: Save, *, moves_anchor: bool) -> SaveFile:
        content = msgspec.json.encode(save) + b"\n"
        time, id = datetime.fromisoformat(save.saved_at), _id_of(content)
        path = self.folder / f"{time:%Y%m%dT%H%M%S.%fZ}-{id}{'.anchor' * moves_anchor}.json"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            files.replace(path, content, self.folder / f".{id}-{os.getpid()}.tmp")
        except OSError as error:
            why = error.strerror or error
            raise Refusal.of("cannot_write.save", str(self.folder), error=why) from None
        return SaveFile.at(path)


def names() -> list[str]:
    found = {path.parent.name for path in _list_files(_root(), "*/[!.]*.json", _COMMIT.get())}
    return sorted(name for name in found if re.fullmatch(_NAME, name))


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


def commits_behind(save: Save) -> int:
    """Return how many commits have changed the repository since a save was made."""
    end = _COMMIT.get() or "HEAD"
    return repository.commits_since(save.commit, end, _root().parent, FOLDER) if save.commit else 0


def _root() -> Path:
    """Return the folder of saves: at the root of the repository, else in the working folder."""
    return (repository.root_of(Path.cwd()) or Path.cwd()) / FOLDER


def _list_files(folder: Path, pattern: str, commit: str | None) -> dict[Path, str | None]:
    """Return the files that match, in the working tree or else in a commit, with their blobs."""
    if commit is None:
        return dict.fromkeys(folder.glob(pattern))
    depth, found = pattern.count("/"), repository.files_at(commit, _root()).items()
    return {p: blob for p, blob in found if p.match(pattern) and p.parents[depth] == folder}


def _id_of(content: bytes) -> str:
    """Return a save's id. Line ends and indentation do not count, since git changes them."""
    return hashlib.sha256(msgspec.json.format(content, indent=-1)).hexdigest()[:12]
