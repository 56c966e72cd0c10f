"""The ledger's files: one JSON object a line, each holding the digest of the one before."""

import hashlib
import json
import os
import re
import secrets
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from platformdirs import user_state_path

from heldout.core.findings import Finding, Refusal
from heldout.storage import files, versions

FILE = "ledger.jsonl"
FORMAT = "heldout-ledger/v1"
LOCK_SECONDS = 600


class LedgerEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format: str
    kind: str
    data: dict[str, Any]
    at: str  # In UTC, by the writer's clock.
    shared: bool  # Whether it was written to a git remote.
    nonce: str  # Random, so that two writers of the same event never make the same entry.
    previous: str | None  # The digest of the entry before.
    digest: str  # SHA-256 of all the other fields.


def _canonical(fields: Mapping[str, Any]) -> bytes:
    return json.dumps(fields, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def _digest(fields: Mapping[str, Any]) -> str:
    return hashlib.sha256(_canonical({k: fields[k] for k in fields if k != "digest"})).hexdigest()


def next_entry(
    entries: Sequence[LedgerEntry], kind: str, data: Mapping[str, Any], shared: bool, at: datetime
) -> LedgerEntry:
    """Return the entry that comes next, exactly as it will later be read."""
    fields = {
        "format": FORMAT,
        "kind": kind,
        "data": json.loads(json.dumps(dict(data))),
        "at": at.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "shared": shared,
        "nonce": secrets.token_hex(16),
        "previous": entries[-1].digest if entries else None,
    }
    return msgspec.convert(fields | {"digest": _digest(fields)}, LedgerEntry)


def encode(entries: Sequence[LedgerEntry]) -> bytes:
    return b"".join(_canonical(msgspec.structs.asdict(entry)) + b"\n" for entry in entries)


def decode(content: bytes, where: str, remedy: Finding) -> list[LedgerEntry]:
    """Return the verified entries. `remedy` is what to do about damage."""
    entries: list[LedgerEntry] = []
    for number, line in enumerate(content.rstrip(b"\r\n").splitlines(), 1):
        place = f"{where}, line {number}"
        entry = _intact(line)
        previous = entries[-1].digest if entries else None
        if entry is None or entry.format != FORMAT or entry.previous != previous:
            if stated := re.search(rb'"format":"(heldout-ledger/v[1-9]\d{0,8})"', line):
                versions.require_known(stated[1].decode(), FORMAT, place)
            raise Refusal.of("ledger_damaged", place, remedy=remedy)
        entries.append(entry)
    return entries


def _intact(line: bytes) -> LedgerEntry | None:
    with suppress(ValueError, RecursionError, msgspec.ValidationError):
        fields = json.loads(line)
        entry = msgspec.convert(fields, LedgerEntry)
        if _canonical(fields) == line and _digest(fields) == entry.digest:
            return entry
    return None


def extends(entries: Sequence[LedgerEntry], earlier: Sequence[LedgerEntry]) -> bool:
    """Return whether one verified chain begins with all of another."""
    return [each.digest for each in entries[: len(earlier)]] == [each.digest for each in earlier]


def is_shared(entries: Sequence[LedgerEntry]) -> bool:
    return any(entry.shared for entry in entries)


class Unwritable(Refusal):
    """A full disk, or a folder that is not ours to write."""


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        why = error.strerror or type(error).__name__
        raise Unwritable.of("cannot_write.ledger", str(path), error=why) from None


def read(path: Path) -> bytes:
    """Return a file's content; nothing if there is no such file."""
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        raise Refusal.of("cannot_write.ledger", str(path), error=error.strerror) from None


def replace(path: Path, content: bytes, scratch: Path) -> None:
    """Write a file by way of the folder `scratch`, whose lock the caller holds."""
    with _writing(path):
        files.replace(path, content, scratch / f"{path.name}.draft")
        _sync_folder(path.parent)


def write(path: Path, content: bytes, scratch: Path | None = None) -> None:
    """As `replace`, but take a lock for it. By default `scratch` is the file's own folder."""
    with locked((scratch or path.parent) / "files.lock"):
        replace(path, content, scratch or path.parent)


def _sync_folder(folder: Path) -> None:
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            files.sync(descriptor)
        finally:
            os.close(descriptor)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock that the system drops if this process dies. Git ignores its whole folder."""
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        with _writing(path):
            _make_folder(path.parent)
            ignore = path.parent / ".gitignore"
            if not read(ignore):
                ignore.write_bytes(b"*\n")
            try:
                stack.enter_context(FileLock(path, timeout=LOCK_SECONDS))
            except Timeout:
                raise Refusal.of("ledger_busy", str(path)) from None
        yield


def state_folder() -> Path:
    """Return the user's state folder. An absolute XDG_STATE_HOME counts on every system."""
    chosen = Path(os.environ.get("XDG_STATE_HOME", ""), "heldout")
    folder = chosen if chosen.is_absolute() else user_state_path("heldout", appauthor=False)
    if not folder.is_absolute():
        raise Refusal.of("no_home_folder")
    return folder


def copy_path(first_digest: str) -> Path:
    """Return the path of the user's copy. Named for the first entry, it survives a move."""
    return state_folder() / "ledgers" / f"{first_digest}.jsonl"


def read_copy(path: Path) -> list[LedgerEntry]:
    return decode(read(path), str(path), Finding("restore.copy"))


def advance(path: Path, entries: Sequence[LedgerEntry]) -> bool:
    """Bring a copy up to these entries, never back. False if it holds another history."""
    if extends(read_copy(path), entries):
        return True
    with locked(path.parent / "copy.lock"):
        kept = read_copy(path)
        if not extends(entries, kept):
            return extends(kept, entries)
        replace(path, encode(entries), path.parent)
    return True
