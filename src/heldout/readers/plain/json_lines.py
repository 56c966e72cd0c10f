"""One JSON object a line."""

import codecs
import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec
import polars as pl

from heldout.readers.files import jsontext
from heldout.readers.files.source import Source
from heldout.readers.plain import uniform
from heldout.readers.tables import names
from heldout.readers.tables.table import Reader, Record, Table, TableBuilder, require_object

_decode = msgspec.json.Decoder(dict).decode


def batches(source: Source) -> Iterator[tuple[list[Record], Sequence[int]]]:
    """The file's records in batches, with their line numbers."""
    for first, block in source.blocks():
        yield _batch(source, first, block)


def _batch(source: Source, first: int, block: bytes) -> tuple[list[Record], Sequence[int]]:
    lines = block.rstrip().split(b"\n")
    try:
        records = list(map(_decode, lines))
        if jsontext.is_faithful(block, records):
            return records, range(first, first + len(records))
    except (ValueError, RecursionError):
        pass
    # Files that were joined end to end have a byte-order mark at the start of each part.
    stripped = (line.removeprefix(codecs.BOM_UTF8) for line in lines)
    filled = {number: line for number, line in enumerate(stripped, first) if line.strip()}
    return [_record(source, number, line) for number, line in filled.items()], list(filled)


def _record(source: Source, number: int, line: bytes) -> Record:
    value = jsontext.parse(line, source.name, number)
    return require_object(value, f"{source.name} line {number}")


def _detect(source: Source) -> bool:
    record = source.first_record
    if record is None:
        return False
    # A file of one line is one row if it has an id, and otherwise a JSON document.
    return source.document is None or is_row(record, source.options.id_field)


def is_row(record: Record, id_field: str | None) -> bool:
    """Whether an object is one case, and not a collection that has an id of its own."""
    key = names.id_key(record, id_field)
    holds_rows = any(
        isinstance(rows, list) and rows and type(rows[0]) is dict and is_row(rows[0], id_field)
        for name, rows in record.items()
        if name not in names.KNOWN
    )
    return key is not None and not isinstance(record[key], dict | list) and not holds_rows


def _tried(source: Source) -> Iterator[tuple[int, bytes, pl.DataFrame | None]]:
    """Each block, with what the fast path made of it."""
    if source.options.keep_records:
        return ((first, block, None) for first, block in source.blocks())
    return uniform.each_block(source, uniform.json_lines)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Decoded JSON has no cycles, and looking for them takes as long as decoding it."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _read(source: Source) -> Table:
    builder = TableBuilder(source.name, source.options)
    for first, block, frame in _tried(source):
        if frame is None:
            with _without_collection():
                builder.add(*_batch(source, first, block))
        else:
            builder.add_frame(frame)
    return builder.table("JSONL")


READER = Reader("JSONL", _detect, _read)
