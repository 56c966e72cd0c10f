"""Excel workbooks. FILE#SHEET picks a sheet, and FILE#SHEET#NAME one run in it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING

from heldout.core.findings import Finding, Refusal
from heldout.readers import limits
from heldout.readers.archive import Archive
from heldout.readers.plain import grid
from heldout.readers.plain.grid import SEARCHED, by_id, header_row
from heldout.readers.questions import Question, picks
from heldout.readers.source import Source
from heldout.readers.table import Reader, Table

if TYPE_CHECKING:
    from fastexcel import ExcelReader

_WORKBOOK = "xl/workbook.xml"
_COLUMN = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]+)[0-9]""")
_ROW = re.compile(rb"""\sr\s*=\s*["'][A-Za-z]*([0-9]{1,12})""")


def _detect(source: Source) -> bool:
    if not source.head.startswith(b"PK"):
        return False
    with source.open() as stream:
        return _WORKBOOK in Archive(stream, source.name).members


def _require_bounded(source: Source) -> None:
    """A sheet is loaded as a full rectangle, so one far-off cell could take all memory."""
    with source.open() as stream:
        archive = Archive(stream, source.name)
        for name in archive.members:
            data = archive.read(name)
            if name.endswith((".xml", ".rels")) and b"<!ENTITY" in data:
                raise Refusal.of("bad_xml.workbook", source.name)
            if b"sheetData" not in data:
                continue
            letters = {match[1].upper() for match in _COLUMN.finditer(data)}
            width = max(map(_column_number, letters), default=1)
            height = max((int(match[1]) for match in _ROW.finditer(data)), default=1)
            if width * height > limits.SHEET_CELLS:
                raise Refusal.of("too_large.sheet", source.name, limit=f"{limits.SHEET_CELLS:,}")


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters[:8])))


def _rows(book: "ExcelReader", sheet: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, as text."""
    # As text, a number has only nine decimals, so the sheet is also read as numbers.
    texts = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
    numbers = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_polars()
    for line, (text, number) in enumerate(
        zip(texts.iter_rows(), numbers.iter_rows(), strict=True), 1
    ):
        row = list(map(_cell, text, number))
        if "".join(row).strip():
            yield line, row


def _cell(text: str | None, number: float | None) -> str:
    if (
        number is not None
        and not number.is_integer()
        and text == f"{number:.9f}".rstrip("0").rstrip(".")
    ):
        return repr(number)
    return text or ""


def _sheet(book: "ExcelReader", source: Source) -> tuple[str, str | None]:
    """The sheet that is meant, and what is left of NAME."""
    for sheet in sorted(book.sheet_names, key=len, reverse=True):
        if source.pick is not None and f"{source.pick}#".casefold().startswith(
            f"{sheet}#".casefold()
        ):
            return sheet, source.pick[len(sheet) + 1 :] or None
    sheets = {sheet: [row for _, row in _rows(book, sheet)] for sheet in book.sheet_names}
    filled = sorted(filter(sheets.get, sheets), key=lambda sheet: -len(sheets[sheet]))
    if not filled:
        raise Refusal.of("empty_file.workbook", source.name)
    with_ids = [s for s in filled if by_id(sheets[s][:SEARCHED], source.options) is not None]
    first, *others = with_ids or filled
    rivals = (
        s for s in others if source.options.role == "suite" or _is_like(sheets[s], sheets[first])
    )
    if not any(rivals):
        return first, source.pick
    problem = Finding("which_sheet", sheets=[first, *others])
    if source.pick is not None:
        raise Refusal.of("which_sheet.missing", source.name, pick=source.pick, sheets=filled)
    raise Question.about(problem, source.name, picks([first, *others]))


def _is_like(rows: list[list[str]], longest: list[list[str]]) -> bool:
    """Return whether a sheet may hold cases too. A summary is much shorter, with other columns."""
    has_header = any(row in longest[:5] and sum(map(bool, row)) > 1 for row in rows[:5])
    return has_header or 2 * len(rows) >= len(longest)


def _read(source: Source) -> Table:
    import fastexcel

    _require_bounded(source)
    try:
        book = fastexcel.read_excel(source.read())
        sheet, rest = _sheet(book, source)
        rows = _rows(book, sheet)
        first = list(islice(rows, SEARCHED))
    except BaseException as error:
        # A panic in the Rust library arrives as a BaseException of a class that has no home.
        if (
            not isinstance(error, fastexcel.FastExcelError)
            and type(error).__name__ != "PanicException"
        ):
            raise
        raise Refusal.of("damaged_workbook", source.name) from None
    start = header_row([row for _, row in first], source.options) if first else 0
    if any({"Grader Reason", "Status"} <= {*row} for _, row in first):
        raise Refusal.of("promptfoo_workbook", source.name)
    builder = grid.build(chain(first[start:], rows), source, "row")
    table = grid.finished(builder.table("xlsx", unit="row"), source.options)
    under = sheet if len(book.sheet_names) > 1 and rest == source.pick else None
    return replace(grid.with_decimal_points(table, source.options), unpicked=rest, under=under)


READER = Reader("xlsx", _detect, _read, picks=True)
