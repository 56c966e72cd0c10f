"""The work folder: what was asked, and every batch that has finished.

run.json                       the question and the order's seed, fixed before any result
ROLE/NNN/out/                  what one start of a system wrote
ROLE/NNN/done.json             the cases that it settled; written last
"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, Self, TypeVar

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct

from heldout.core.findings import Refusal
from heldout.runner.command import OUT
from heldout.storage import files, versions

FORMAT: Final = "heldout-work/v1"
_MANIFEST, _DONE, _LOCK = "run.json", "done.json", ".lock"
_Stored = TypeVar("_Stored", bound=Struct)


class LookOptions(Struct, frozen=True):
    """The options of a run that its levels depend on."""

    batches: int | None
    no_early_stop: bool
    reserve: bool
    reserve_trials: int


class Manifest(Struct, frozen=True, kw_only=True):
    """What a run was asked. Commands are kept as digests, because they may hold a key.

    Attributes:
        top_up: The digests that the one top-up was begun with.
        unjudged: The run was refused before its first look, so its question may still change.
        unread: A later look was refused, so the way of reading the results may still change.
        commit: What the repository's tracked files are compared with.
        names: For a race, each candidate's name by its role.
    """

    format: str = FORMAT
    seed: int
    policy: dict[str, Any]
    fixed: LookOptions
    arms: dict[str, str]
    digests: dict[str, str]
    ids: list[str]
    top_up: dict[str, str] | None = None
    unjudged: bool = False
    unread: bool = False
    commit: str | None = None
    names: dict[str, str] = {}


class BatchRecord(Struct, frozen=True):
    """The cases that one start of a system settled. Any that it gave no row for are holes.

    Attributes:
        used: The version of each file or variable that the system was seen to use.
        tracked: That of each tracked file which differed from the manifest's commit.
        left: The cases that it was asked for and left to a second start.
    """

    round: str
    ids: list[str]
    has_rows: bool = True
    used: dict[str, str] = {}
    tracked: dict[str, str] | None = None
    left: list[str] = []


@dataclass(frozen=True)
class Work:
    path: Path

    @contextmanager
    def locked(self) -> Iterator[Self]:
        """Lock the folder. A failed write is a refusal, after which the run can resume."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            found = {each.name for each in self.path.iterdir() if not each.name.startswith(".")}
            if found and _MANIFEST not in found:
                raise Refusal.of("work_folder_foreign", str(self.path))
            with FileLock(self.path / _LOCK, timeout=0):
                yield self
        except Timeout:
            raise Refusal.of("work_folder_busy", str(self.path)) from None
        except OSError as error:
            why = error.strerror or error
            raise Refusal.of("cannot_write.work", str(self.path), error=why) from None

    def manifest(self) -> Manifest | None:
        path = self.path / _MANIFEST
        return _read(path, Manifest) if path.is_file() else None

    def record(self, manifest: Manifest) -> None:
        self.write(self.path / _MANIFEST, msgspec.json.encode(manifest))

    def write(self, path: Path, content: bytes) -> None:
        files.replace(path, content, path.with_name(".draft"))

    def finished(self, role: str) -> Iterator[tuple[Path, BatchRecord]]:
        for folder in self._folders(role):
            if (folder / _DONE).is_file():
                yield folder, _read(folder / _DONE, BatchRecord)

    def has_batches(self) -> bool:
        return any(_read(path, BatchRecord).ids for path in self.path.glob(f"*/*/{_DONE}"))

    def new_folder(self, role: str) -> Path:
        """Return an unused path. After kill -9, a command may still write to an earlier one."""
        taken = [int(folder.name) for folder in self._folders(role)]
        return self.path / role / f"{max(taken, default=0) + 1:03d}"

    def finish(self, folder: Path, done: BatchRecord) -> None:
        for path in filter(Path.is_file, (folder / OUT).rglob("*")):
            with path.open("rb" if os.name == "posix" else "ab") as file:
                files.sync(file.fileno())
        self.write(folder / _DONE, msgspec.json.encode(done))

    def forget(self, role: str) -> None:
        for folder in self._folders(role):
            shutil.rmtree(folder)

    def _folders(self, role: str) -> list[Path]:
        numbered = (each for each in (self.path / role).glob("*") if each.name.isdecimal())
        return sorted(numbered, key=lambda folder: int(folder.name))


def digest(value: Any) -> str:
    """Return a value's digest. Work folders store these, so they must not change."""
    return hashlib.sha256(msgspec.json.encode(value, enc_hook=str, order="sorted")).hexdigest()


def _read(path: Path, kind: type[_Stored]) -> _Stored:
    try:
        if kind is Manifest:
            return versions.load(path.read_bytes(), kind, FORMAT, str(path.parent))
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (ValueError, OSError) as error:
        raise Refusal.of("work_folder_damaged", str(path), error=error) from None
