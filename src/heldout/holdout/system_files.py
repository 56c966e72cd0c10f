"""The files that make up the plan's two systems, by which `gate --run` knows a repeated look.

A command may read any file, so every file of the project counts. One too many only costs a look,
whereas one too few would give a changed system the verdict of the old one.
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from heldout.core.findings import Refusal
from heldout.holdout.roots import FOLDER
from heldout.storage import repository

_LARGE = 1 << 24  # Bytes.

Versions = list[tuple[str, str]]  # Each file's path from the plan's folder, and its version.


@dataclass(frozen=True)
class SystemFiles:
    """The project's files, and whatever the commands' `words` name, less the gate's `reports`."""

    root: Path
    words: Sequence[str] = ()
    reports: Sequence[str] = ()

    def versions(self) -> Versions:
        """Return each file's digest, or its size and times if it is large or lies elsewhere."""
        top = repository.root_of(self.root)
        near, named = Path(os.path.realpath(top or self.root)), self._named()
        paths = set(self._files([self.root, *_listed_by_git(top)], _is_tooling))
        paths |= set(self._files(named, _is_cache))
        outputs, found = {os.path.realpath(path) for path in self.reports}, {}
        for path in paths:
            if (real := os.path.realpath(path)) not in outputs:
                with suppress(OSError, ValueError):
                    is_read = path in named or Path(real).is_relative_to(near)
                    found[os.path.relpath(path, self.root)] = _version(path, is_read=is_read)
        return sorted(found.items())

    def without_logs(self, before: Versions) -> Versions:
        """Return those versions, less the files that have only grown since, and that no word names.

        Any other file that the commands wrote, they may have read first.
        """
        named, logs = self._named(), set()
        for name, version in set(before) - set(self.versions()):
            if (path := self._path(name)) not in named and _starts_with(path, version):
                logs.add(name)
        return [each for each in before if each[0] not in logs]

    def _path(self, name: str) -> Path:
        return Path(os.path.normpath(self.root / name))

    def _named(self) -> list[Path]:
        paths = (self._path(word.rpartition("=")[2]) for word in self.words)
        return [path for path in paths if not self.root.is_relative_to(path)]

    def _files(self, starts: list[Path], skips: Callable[[Path], bool]) -> Iterator[Path]:
        """Yield the files at and under these paths. A link is followed unless it leads back up."""
        for start in starts:
            if os.path.isfile(start):
                yield start
            for folder, inner, names in os.walk(start, followlinks=True):
                if _leads_up(Path(folder)):
                    inner.clear()
                    continue
                inner[:] = [name for name in inner if not skips(Path(folder, name))]
                yield from filter(os.path.isfile, (Path(folder, name) for name in names))


def _version(path: Path, *, is_read: bool) -> str:
    if (stat := path.stat()).st_size > _LARGE or not is_read:
        return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    return _of_content(path.read_bytes())


def _of_content(content: bytes) -> str:
    return f"{len(content)} {hashlib.sha256(content).hexdigest()}"


def _starts_with(path: Path, version: str) -> bool:
    size = int(version.partition(" ")[0])
    with suppress(OSError), path.open("rb") as file:
        return _of_content(file.read(min(size, _LARGE))) == version
    return False


def _listed_by_git(top: Path | None) -> Iterator[Path]:
    if top:
        with suppress(repository.GitFailed, Refusal):
            listing = repository.git(top, "ls-files", "-z", "-co", "--exclude-standard")
            names = (Path(os.fsdecode(name)) for name in listing.split(b"\0") if name)
            yield from (top / name for name in names if FOLDER not in name.parts)


def _leads_up(folder: Path) -> bool:
    """Return whether this is a link to a folder that holds it, or holds the way to it."""
    if not folder.is_symlink():
        return False
    return any(each.resolve().is_relative_to(folder.resolve()) for each in folder.parents)


def _is_cache(folder: Path) -> bool:
    return folder.name in (".git", "__pycache__")


def _is_tooling(folder: Path) -> bool:
    installed = folder.name in (FOLDER, "node_modules") or os.path.exists(folder / "pyvenv.cfg")
    return installed or _is_cache(folder)
