"""The stored format: one JSON object a line, each holding the digest of the one before."""

import hashlib
import json
import re
import secrets
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from heldout.model.errors import Refusal

FILE = "ledger.jsonl"
VERSION = 1

_FORMAT = re.compile(rb'"format":"heldout-ledger/v(\d{1,9})"')


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One event.

    Attributes:
        at: When it was recorded, in UTC, by the writer's clock.
        shared: Whether it was written to a git remote.
        nonce: Random, so that two writers of the same event never make the same entry.
        previous: The digest of the entry before, or None for the first.
        digest: SHA-256 of all the other fields.
    """

    format: str
    kind: str
    data: dict[str, Any]
    at: str
    shared: bool
    nonce: str
    previous: str | None
    digest: str


def _canonical(fields: Mapping[str, Any]) -> bytes:
    return json.dumps(fields, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def _digest(fields: Mapping[str, Any]) -> str:
    return hashlib.sha256(_canonical({k: fields[k] for k in fields if k != "digest"})).hexdigest()


def following(entries: Sequence[Entry], kind: str, data: Mapping[str, Any], shared: bool) -> Entry:
    """The entry that comes next, exactly as it will later be read."""
    fields = {
        "format": f"heldout-ledger/v{VERSION}",
        "kind": kind,
        "data": json.loads(json.dumps(dict(data))),
        "at": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "shared": shared,
        "nonce": secrets.token_hex(16),
        "previous": entries[-1].digest if entries else None,
    }
    return msgspec.convert(fields | {"digest": _digest(fields)}, Entry)


def encode(entries: Sequence[Entry]) -> bytes:
    return b"".join(_canonical(msgspec.structs.asdict(entry)) + b"\n" for entry in entries)


def decode(content: bytes, where: str, remedy: str) -> list[Entry]:
    """Verified entries. `remedy` is what to do about damage."""
    entries: list[Entry] = []
    for number, line in enumerate(content.splitlines(), 1):
        place = f"{where}, line {number}"
        entry = _intact(line)
        if entry is None or entry.format != f"heldout-ledger/v{VERSION}":
            if (named := _FORMAT.search(line)) and int(named[1]) > VERSION:
                raise Refusal("a newer heldout wrote this ledger", "Upgrade heldout.", place)
            raise Refusal("this ledger entry was edited or damaged", remedy, place)
        if entry.previous != (entries[-1].digest if entries else None):
            problem = "the ledger's chain is broken: an entry was dropped, moved or rewritten"
            raise Refusal(problem, remedy, place)
        entries.append(entry)
    return entries


def _intact(line: bytes) -> Entry | None:
    try:
        fields = json.loads(line)
        entry = msgspec.convert(fields, Entry)
        return entry if _canonical(fields) == line and _digest(fields) == entry.digest else None
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None


def extends(entries: Sequence[Entry], earlier: Sequence[Entry]) -> bool:
    """Whether one verified chain begins with all of another."""
    if len(earlier) > len(entries):
        return False
    return not earlier or entries[len(earlier) - 1].digest == earlier[-1].digest


def is_shared(entries: Sequence[Entry]) -> bool:
    return any(entry.shared for entry in entries)
