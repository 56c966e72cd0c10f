"""The table of formats, ours and other packages', and the choice among them by content."""

import os
import re
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache

from heldout.core.findings import Finding, Refusal
from heldout.readers import content, harness, plain, retrieval
from heldout.readers.plain import shards
from heldout.readers.source import Source
from heldout.readers.table import Reader, Table

_GROUP = "heldout.readers"


def installed() -> list[Reader]:
    if not any(map(_may_declare, sys.path)):
        return []
    from importlib.metadata import entry_points

    found = []
    for point in sorted(entry_points(group=_GROUP), key=lambda point: point.name):
        try:
            reader = point.load()
            if not isinstance(reader, Reader):
                raise TypeError(f"{point.value} is not a heldout.readers.Reader")
        except Exception as error:
            raise Refusal.of(
                "plugin_does_not_load.reader", point=point.name, error=error
            ) from error
        found.append(reader)
    return found


def _may_declare(folder: str) -> bool:
    """A quick look, since importlib.metadata takes longer than reading a small run."""
    try:
        entries = os.listdir(folder or ".")
    except OSError:
        return os.path.isfile(folder)  # A zip file of packages.
    for entry in entries:
        if entry.lower().endswith((".dist-info", "egg-info")):
            with (
                suppress(OSError),
                open(os.path.join(folder, entry, "entry_points.txt"), "rb") as f,
            ):
                if _GROUP.encode() in f.read():
                    return True
    return False


_WRAPPED = re.compile(rb'```|(?:(?:#|//)[^\n]*\n)+\s*\[?\s*\{\s*"')
_LFS = b"version https://git-lfs"
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": Finding("unsupported_format.office"),
    b"PK\x03\x04": Finding("unsupported_format.zip"),
    b"\x1f\x8b": Finding("unsupported_format.packed", packer="gzip twice"),
    b"BZh": Finding("unsupported_format.packed", packer="bzip2"),
    b"\xfd7zXZ": Finding("unsupported_format.packed", packer="xz"),
    b"\x28\xb5\x2f\xfd": Finding("unsupported_format.packed", packer="Zstandard"),
    b"ARROW1": Finding("unsupported_format.arrow"),
    _LFS: Finding("unsupported_format.lfs"),
}


class UnknownFormat(Refusal):
    """No reader recognises a file."""


@cache
def readers() -> tuple[Reader, ...]:
    """Every reader, the most particular first."""
    return (*installed(), *harness.READERS, *retrieval.READERS, *plain.READERS)


def read_table(source: Source) -> Table:
    """Return the table in a file or folder. Its `unpicked` is left for the rows to answer."""
    try:
        if source.path.is_dir() and _reader(source) is None:
            return shards.read(source, _read)
        return _read(source)
    except OSError as error:
        raise content.unreadable(error, source.name) from None


def _reader(source: Source) -> Reader | None:
    return next((reader for reader in readers() if reader.detect(source)), None)


def _read(source: Source) -> Table:
    if not source.head and not source.path.is_dir():
        if source.path.is_file():
            raise Refusal.of("empty_file", source.name)
        raise Refusal.of("empty_file.pipe", source.name)
    if _WRAPPED.match(source.head):
        raise Refusal.of("wrapped_data", source.name)
    reader = None if source.head.startswith(_LFS) else _reader(source)
    if reader is None:
        raise _unknown(source)
    table = reader.read(source)
    return table if reader.picks else replace(table, unpicked=source.pick)


def _unknown(source: Source) -> Refusal:
    for start, finding in _UNSUPPORTED.items():
        if source.head.startswith(start):
            return Refusal.of(finding, source.name)
    formats = ", ".join(dict.fromkeys(reader.name for reader in readers()))
    return UnknownFormat.of("unknown_format", source.name, formats=formats)
