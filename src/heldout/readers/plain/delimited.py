"""CSV. Every cell is read as text, so that no id is mistaken for a number."""

import csv
import io
from collections.abc import Iterator
from itertools import chain, islice

from heldout.errors import Refusal, listed
from heldout.readers.plain import dialect, header
from heldout.readers.plain.dialect import Dialect
from heldout.readers.source import Source
from heldout.readers.table import Reader, Record, TableBuilder


def rows(source: Source, form: Dialect | None = None) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, from the header on, with the line on which it starts."""
    found = _all_rows(source, form or dialect.of(source) or Dialect())
    first = list(islice(found, header.SEARCHED))
    if first:
        yield from first[header.find([row for _, row in first], source.options.id_field) :]
        yield from found


def _all_rows(source: Source, form: Dialect) -> Iterator[tuple[int, list[str]]]:
    lines = chain.from_iterable(
        io.StringIO(block.decode(), newline="\n") for _, block in source.blocks()
    )
    reader = csv.reader(
        lines,
        delimiter=form.delimiter,
        skipinitialspace=form.padded,
        quoting=csv.QUOTE_MINIMAL if form.quoting else csv.QUOTE_NONE,
        strict=True,
    )
    line = 1
    try:
        for row in reader:
            declares = line == 1 and dialect.DECLARATION.match(form.delimiter.join(row))
            if "".join(row).strip() and not declares:
                yield line, row
            line = reader.line_num + 1
    except (csv.Error, UnicodeDecodeError) as error:
        cut = "end of data" in str(error)
        raise Refusal(
            "the file is cut off inside a quoted cell"
            if cut
            else f"this is not valid CSV ({error})",
            "Check that the file is whole, and that quotes inside a quoted cell are doubled.",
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
    return source.is_text and (single_column or dialect.of(source) is not None)


READER = Reader(
    "CSV",
    _detect,
    lambda source: TableBuilder(source.name, source.options).extend(_records(source)).table("CSV"),
)
