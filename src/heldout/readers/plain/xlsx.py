"""Excel workbooks. FILE#SHEET picks a sheet, and FILE#SHEET#NAME one run in it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

import polars as pl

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
_REFERENCE = r"""\sr\s*=\s*["'][A-Za-z]*[0-9]{1,12}"""  # Of a cell, such as r="B7", or of a row.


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
            text = pl.Series([data.decode(errors="replace")])
            places = text.str.extract_all(_REFERENCE).explode().drop_nulls()
            letters = places.str.extract("([A-Za-z]*)[0-9]+$").str.to_uppercase().unique()
            width = max([1, *map(_column_number, letters)])
            height = max(places.str.extract("([0-9]+)$").cast(pl.Int64).unique(), default=1)
            if width * height > limits.SHEET_CELLS:
                raise Refusal.of("too_large.sheet", source.name, limit=f"{limits.SHEET_CELLS:,}")


def _column_number(letters: str) -> int:
    return sum((ord(each) - 64) * 26**place for place, each in enumerate(reversed(letters[:8])))


def _rows(book: "ExcelReader", sheet: str) -> list[tuple[int, list[str]]]:
    """The rows that are not empty, as text, with their numbers."""
    load = partial(book.load_sheet, sheet, header_row=None, skip_rows=0)
    texts, numbers = load(dtypes="string").to_polars(), load(dtypes="float").to_polars()
    rows = zip(*map(_in_full, texts, numbers), strict=True)
    return [(line, list(row)) for line, row in enumerate(rows, 1) if "".join(row).strip()]


def _in_full(texts: pl.Series, numbers: pl.Series) -> list[str]:
    """A column as text, with the digits that its numbers have beyond the ninth decimal."""
    column: list[str] = texts.fill_null("").to_list()
    is_cut = (texts.cast(pl.Float64, strict=False) != numbers) | (numbers.abs() < 1e-4)
    places = (is_cut & (numbers != numbers.floor())).arg_true()
    for place, number in zip(places, numbers.gather(places), strict=True):
        if column[place] == f"{number:.9f}".rstrip("0").rstrip("."):
            column[place] = repr(number)
    return column


def _sheet(
    book: "ExcelReader", rows: Callable[[str], list[tuple[int, list[str]]]], source: Source
) -> tuple[str, str | None]:
    """The sheet that is meant, and what is left of NAME."""
    for sheet in sorted(book.sheet_names, key=len, reverse=True):
        if source.pick is not None and f"{source.pick}#".casefold().startswith(
            f"{sheet}#".casefold()
        ):
            return sheet, source.pick[len(sheet) + 1 :] or None
    sheets = {sheet: [row for _, row in rows(sheet)] for sheet in book.sheet_names}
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
        rows_of = cache(partial(_rows, book))
        sheet, rest = _sheet(book, rows_of, source)
        rows = rows_of(sheet)
    except BaseException as error:
        # A panic in the Rust library arrives as a BaseException of a class that has no home.
        if (
            not isinstance(error, fastexcel.FastExcelError)
            and type(error).__name__ != "PanicException"
        ):
            raise
        raise Refusal.of("damaged_workbook", source.name) from None
    first = rows[:SEARCHED]
    start = header_row([row for _, row in first], source.options) if first else 0
    if any({"Grader Reason", "Status"} <= {*row} for _, row in first):
        raise Refusal.of("promptfoo_workbook", source.name)
    builder = grid.build(iter(rows[start:]), source, "row")
    table = grid.finished(builder.table("xlsx", unit="row"), source.options)
    under = sheet if len(book.sheet_names) > 1 and rest == source.pick else None
    return replace(grid.with_decimal_points(table, source.options), unpicked=rest, under=under)


READER = Reader("xlsx", _detect, _read, picks=True)
