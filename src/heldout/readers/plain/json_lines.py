"""One JSON object a line."""

from collections.abc import Iterator, Sequence

import msgspec

from heldout.readers import jsontext, names
from heldout.readers.source import Source
from heldout.readers.table import Reader, Record, Table, TableBuilder, require_object

_decode = msgspec.json.Decoder(dict).decode_lines


def batches(source: Source) -> Iterator[tuple[list[Record], Sequence[int]]]:
    """The file's records in batches, with their line numbers."""
    for first, block in source.blocks():
        try:
            records = _decode(block)
        except (ValueError, RecursionError):
            records = None
        if records is not None and len(records) == block.rstrip().count(b"\n") + 1:
            yield records, range(first, first + len(records))
            continue
        lines = {n: line for n, line in enumerate(block.split(b"\n"), first) if line.strip()}
        yield [_record(source, number, line) for number, line in lines.items()], list(lines)


def _record(source: Source, number: int, line: bytes) -> Record:
    value = jsontext.parse(line, source.name, number)
    return require_object(value, f"{source.name} line {number}")


def _detect(source: Source) -> bool:
    record = source.first_record
    if record is None:
        return False
    # A file of one line is one row if it has an id, and otherwise a JSON document.
    id_names = (*names.ID, source.options.id_field or "id")
    return source.document is None or any(names.find(record, name) for name in id_names)


def _read(source: Source) -> Table:
    builder = TableBuilder(source.name, source.options)
    for records, lines in batches(source):
        builder.add(records, lines)
    return builder.table("JSONL")


READER = Reader("JSONL", _detect, _read)
