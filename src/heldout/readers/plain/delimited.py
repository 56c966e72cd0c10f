"""CSV and TSV. Every cell is read as text, so that no id is mistaken for a number."""

import importlib.util
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

from heldout.core.findings import Refusal
from heldout.readers import cells, limits
from heldout.readers.columns import PLACE
from heldout.readers.plain import grid, json_lines
from heldout.readers.plain.grid import SEARCHED, by_id, header_row
from heldout.readers.source import Source
from heldout.readers.table import Reader, Table, TableBuilder


def _own_csv() -> Any:
    """Load a copy of the csv module's core, whose limit on a cell is not the calling program's."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(limits.RECORD)
    return module


csv = _own_csv()
DECLARATION = re.compile(r'"?sep=([,;\t|])"?\s*$', re.IGNORECASE)  # A first line for Excel.

_STRAY_QUOTE = re.compile(rb'(?:^|\t)"(?!(?:[^"\t\n]|"")*+"(?:\t|\r?$))', re.MULTILINE)


@dataclass(frozen=True)
class Dialect:
    """`padded` files put a space after each delimiter. Some TSV files quote nothing."""

    delimiter: str = ","
    padded: bool = False
    quoting: bool = True


def of(source: Source) -> Dialect | None:
    """The dialect that the start of a file shows, or None if it has a single column."""
    text = source.head.decode(errors="ignore")
    declared = DECLARATION.match(text.partition("\n")[0])
    best: tuple[tuple[bool, int, int], Dialect] | None = None
    for delimiter in declared[1] if declared else ",\t;|":
        if delimiter not in text or not (rows := _sample(text, delimiter)):
            continue
        named = by_id(rows, source.options)
        first, *body = rows[header_row(rows, source.options) :]
        if len(first) < 2:
            continue
        fitting = Counter(map(len, body))[len(first)]
        if named is None and 2 * fitting < len(body) - 1:
            continue
        rank = (named is not None, fitting, len(first))
        if best is None or rank > best[0]:
            best = rank, Dialect(delimiter, all(cell.startswith(" ") for cell in first[1:]))
    if best and best[1].delimiter == "\t" and _quotes_nothing(source):
        return Dialect("\t", quoting=False)
    return best[1] if best else None


def _sample(text: str, delimiter: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(islice((row for row in reader if "".join(row).strip()), SEARCHED))
    return [[cell.replace('"', "") for cell in row] for row in rows]


def _quotes_nothing(source: Source) -> bool:
    """Whether each line is a whole row, though some cell opens a quote that it does not close."""
    if not any(b'"' in block and _STRAY_QUOTE.search(block) for _, block in source.blocks()):
        return False
    widths: set[int] = set()
    for _, block in source.blocks():
        widths.update(line.count(b"\t") for line in block.split(b"\n") if line.strip())
        if len(widths) > 1 or not block.endswith(b"\n"):
            return False
    return True


def rows(source: Source, form: Dialect | None = None) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, from the header on, with the line on which it starts."""
    found = _all_rows(source, form or of(source) or Dialect())
    first = list(islice(found, SEARCHED))
    if first:
        yield from first[header_row([row for _, row in first], source.options) :]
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
            declares = line == 1 and DECLARATION.match(form.delimiter.join(row))
            if "".join(row).strip() and not declares:
                yield line, row
            line = reader.line_num + 1
    except (csv.Error, UnicodeDecodeError) as error:
        key = "bad_csv.open_quote" if "end of data" in str(error) else "bad_csv"
        raise Refusal.of(key, f"{source.name} line {line}", error=error) from None


def _uniformly(source: Source, form: Dialect) -> TableBuilder | None:
    """The whole file through Polars, if its header is on line 1 and nothing in it needs care."""
    line, first = next(rows(source, form), (0, []))
    columns = grid.column_names(first, source.name)
    if line != 1 or form.padded or not form.quoting or grid.needs_records(columns, source.options):
        return None
    builder = TableBuilder(source.name, source.options)
    parse = partial(json_lines.delimited, columns=columns, delimiter=form.delimiter)
    for line, _, frame in json_lines.each_block(source, parse):
        if frame is None:
            return None
        frame = frame.slice(line == 1)
        if (frame[columns[0]].fill_null("") == first[0]).any():  # The header again, perhaps.
            return None
        builder.add_frame(frame)
    return builder


def _read(source: Source) -> Table:
    form = of(source) or Dialect()
    builder = _uniformly(source, form) or grid.build(rows(source, form), source, "line")
    table = grid.finished(builder.table("TSV" if form.delimiter == "\t" else "CSV"), source.options)
    _require_ending(source, form, table)
    return grid.with_decimal_points(table, source.options, semicolons=form.delimiter == ";")


def _require_ending(source: Source, form: Dialect, table: Table) -> None:
    """Refuse a last line that has no line end and stops where no other row does."""
    with source.open() as stream:
        stream.seek(max(0, source.size - 3))
        tail = stream.read().decode(errors="replace")
    if table.rows.height < 2 or not (tail.endswith(form.delimiter) or re.search(r"\d\.\Z", tail)):
        return
    last = grid.column_names(next(rows(source, form))[1], source.name)[-1]
    if last not in table.rows.columns or cells.normal_name(last) == "error":
        return
    earlier = cells.as_text(table.rows[last]).head(-1)
    if tail.endswith(form.delimiter):
        unlike = not earlier.has_nulls()
    else:
        unlike = cells.is_numeric(earlier) and not grid.is_verbatim(last, source.options)
    if unlike:
        raise Refusal.of("bad_csv.cut_off", table.where(table.rows[PLACE][-1]), last=last)


def _detect(source: Source) -> bool:
    if not source.is_text or source.head.startswith((b"<", b"#!")):
        return False
    return source.options.role == "suite" or source.suffix == ".csv" or bool(of(source))


READER = Reader("CSV", _detect, _read)
