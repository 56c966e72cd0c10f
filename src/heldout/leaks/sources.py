"""The files under some paths, as passages. Whatever is not read is named."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from heldout.core.findings import Finding, Refusal
from heldout.leaks import passages
from heldout.leaks.passages import Passage
from heldout.readers import columns
from heldout.readers.encoding import unreadable
from heldout.readers.plain import delimited, json_lines
from heldout.readers.registry import UnknownFormat, read_table
from heldout.readers.source import ReadOptions, Source, locate

_OURS = (".git", ".heldout")

_find = lru_cache(maxsize=256)(columns.find)  # Most rows have the same keys.


class Skipped(msgspec.Struct, frozen=True):
    """A path that was not searched, or not to its end. `damaged` if it should have been."""

    path: str
    reason: str
    damaged: bool = False


@dataclass
class File:
    """`unit` is what its places count. `has_field` is None unless it is a table."""

    name: str
    unit: str = "line"
    has_field: bool | None = None


def walk(
    paths: Sequence[str], ignored: Iterable[str | os.PathLike[str]], skipped: list[Skipped]
) -> Iterator[str]:
    """Yield each file once, in a fixed order, through links too."""
    seen = {_identity(locate(path)[0]) for path in ignored if locate(path)[0].exists()}
    waiting = list(reversed(paths))
    while waiting:
        name = waiting.pop()
        path, pick = locate(name)
        try:
            if pick is None and _identity(path) in seen:
                continue
            if pick is None:
                seen.add(_identity(path))
            if path.is_dir():
                inside = sorted(set(os.listdir(path)).difference(_OURS), reverse=True)
                waiting.extend(os.path.join(name, entry) for entry in inside)
            elif path.is_file() or name in paths:
                yield name
            else:
                skipped.append(Skipped(name, Finding("not_regular_file").says))
        except OSError as error:
            if name in paths:
                raise unreadable(error, name) from None
            locked = isinstance(error, PermissionError)  # A dangling link holds nothing.
            skipped.append(Skipped(name, unreadable(error, name).problem, locked))


def _identity(path: Path) -> object:
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def read(file: File, field: str | None, overlap: int) -> Iterator[Passage]:
    """Yield a table's cells, or the file as text, in blocks that share `overlap` characters."""
    source = Source(file.name, ReadOptions(role="suite"))
    if not source.is_text or source.pick is not None:
        yield from _table(source, file, field)
        return
    try:
        if source.suffix in (".csv", ".tsv"):
            yield from _delimited(source, file, field)
            return
        if source.first_record is not None and (source.suffix != ".json" or not source.document):
            batches = json_lines.batches(source)
            rows = chain.from_iterable(zip(at, rows, strict=True) for rows, at in batches)
            yield from _records(rows, file, field)
            return
        if source.suffix == ".json" and isinstance(source.document, list):
            file.unit = "row"
            yield from _records(enumerate(source.document, 1), file, field)
            return
    except Refusal:
        file.has_field = None  # A broken table is still text.
    yield from _text(source, overlap)


def _text(source: Source, overlap: int) -> Iterator[Passage]:
    carried = ""
    for line, block in source.blocks():
        text = carried + block.decode(errors="replace")
        yield from passages.of_text(
            text, line - carried.count("\n"), whole=len(block) == source.size
        )
        carried = text[text.rfind("\n", 0, max(0, len(text) - overlap)) + 1 :]


def _records(rows: Iterable[tuple[int, Any]], file: File, field: str | None) -> Iterator[Passage]:
    file.has_field = False
    for place, row in rows:
        if not isinstance(row, dict):
            cells = [row]
        elif field is not None and (named := _member(row, field)) is not None:
            cells, file.has_field = [named], True
        else:
            cells = [*row.values(), *(key for key in row if not passages.is_name(key))]
        yield from passages.of_row(cells, place)


def _member(row: Any, field: str) -> Any:
    if not isinstance(row, dict):
        return None
    if key := _find(tuple(row), field):
        return row[key]
    outer, _, inner = field.partition(".")
    return _member(row.get(outer), inner) if inner else None


def _delimited(source: Source, file: File, field: str | None) -> Iterator[Passage]:
    rows = delimited.rows(source)
    line, header = next(rows, (1, []))
    with source.open() as stream:
        titles = b"".join(islice(stream, line - 1)).decode()
    yield from passages.of_text(titles, 1, whole=False)
    yield from passages.of_row(header, line)  # The file may have no header.
    column = columns.find(header, field) if field else None
    file.has_field = column is not None
    for line, row in rows:
        if len(row) > len(header):
            row = [*row, " ".join(row)]  # An unquoted comma may have divided a case.
        elif column and len(row) == len(header):
            row = [row[header.index(column)]]
        yield from passages.of_row(row, line)


def _table(source: Source, file: File, field: str | None) -> Iterator[Passage]:
    try:
        table = read_table(source)
    except UnknownFormat:
        raise Refusal.of("leaks_unreadable", file.name) from None
    rows, places = table.rows.drop(columns.PLACE), table.rows[columns.PLACE]
    numbered = places.dtype.is_integer()
    file.unit = table.unit if numbered else "row"
    yield from passages.of_row(rows.columns, 1)
    named = columns.lookup(rows, field) if field else None
    file.has_field = named is not None
    cells = (rows if named is None else named.to_frame()).iter_rows()
    for place, row in zip(places if numbered else range(1, rows.height + 1), cells, strict=True):
        yield from passages.of_row(row, place)
