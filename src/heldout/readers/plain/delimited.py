"""CSV. Every cell is read as text, so that no id is mistaken for a number."""

import csv
import io
from collections.abc import Iterator

from heldout.errors import Refusal, listed
from heldout.readers.source import Source
from heldout.readers.table import Reader, Record, TableBuilder


def rows(source: Source) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, header included, with the line on which it starts."""
    csv.field_size_limit(1 << 26)
    with source.open() as stream:
        reader = csv.reader(io.TextIOWrapper(stream, "utf-8", newline=""), strict=True)
        line = 1
        try:
            for row in reader:
                if any(cell.strip() for cell in row):
                    yield line, row
                line = reader.line_num + 1
        except (csv.Error, UnicodeDecodeError) as error:
            raise Refusal(
                f"this is not valid CSV ({error})",
                "Check that the file is whole and is saved as UTF-8.",
                f"{source.name} line {line}",
            ) from None


def _records(source: Source) -> Iterator[tuple[int, Record]]:
    lines = rows(source)
    _, header = next(lines, (1, []))
    if repeated := sorted({name for name in header if header.count(name) > 1}):
        raise Refusal(f"the header repeats {listed(repeated)}", "Rename one.", source.name)
    for line, row in lines:
        if len(row) != len(header):
            raise Refusal(
                f"this row has {len(row)} cells, but the header has {len(header)}",
                "If the file was cut off, copy it again; else quote cells that hold commas.",
                f"{source.name} line {line}",
            )
        yield line, {name: cell or None for name, cell in zip(header, row, strict=True)}


def _detect(source: Source) -> bool:
    single_column = source.options.role == "suite"
    return b"\0" not in source.head and (single_column or b"," in source.head.partition(b"\n")[0])


READER = Reader(
    "CSV",
    _detect,
    lambda source: TableBuilder(source.name, source.options).extend(_records(source)).table("CSV"),
)
