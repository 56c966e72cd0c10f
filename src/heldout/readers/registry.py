"""The table of formats, ours and other packages', and the choice among them by content."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points

from heldout.core.findings import Finding, Refusal
from heldout.readers import content, harness, plain, retrieval
from heldout.readers.plain import shards
from heldout.readers.source import Source
from heldout.readers.table import Reader, Table

_WRAPPED = rb'```|(?:(?:#|//)[^\n]*\n)+\s*\[?\s*\{\s*"'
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


def read_table(source: Source) -> Table:
    """Return the table in a file or folder. Its `unpicked` is left for the rows to answer."""
    if not source.head and not source.path.is_dir():
        raise Refusal.of("empty_file" if source.path.is_file() else "empty_file.pipe", source.name)
    if re.match(_WRAPPED, source.head):
        raise Refusal.of("wrapped_data", source.name)
    try:
        for reader in () if source.head.startswith(_LFS) else readers():
            if reader.detect(source):
                table = reader.read(source)
                return table if reader.picks else replace(table, unpicked=source.pick)
        if source.path.is_dir():
            return shards.read(source, read_table)
    except OSError as error:
        raise content.unreadable(error, source.name) from None
    for start, finding in _UNSUPPORTED.items():
        if source.head.startswith(start):
            raise Refusal.of(finding, source.name)
    formats = ", ".join(dict.fromkeys(reader.name for reader in readers()))
    raise Refusal.of("unknown_format", source.name, formats=formats)


@cache
def readers() -> tuple[Reader, ...]:
    """Return every reader, the most particular first."""
    return (*_plug_ins(), *harness.READERS, *retrieval.READERS, *plain.READERS)


def _plug_ins() -> Iterator[Reader]:
    for point in sorted(entry_points(group="heldout.readers"), key=lambda point: point.name):
        try:
            reader = point.load()
            if not isinstance(reader, Reader):
                raise TypeError(f"{point.value} is not a heldout.readers.Reader")
        except Exception as error:
            problem = Finding("plugin_does_not_load.reader", point=point.name, error=error)
            raise Refusal.of(problem) from error
        yield reader
