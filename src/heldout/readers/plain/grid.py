"""Rows of text cells under a header, as CSV files and spreadsheets hold them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from heldout.core.findings import Refusal
from heldout.readers import cells, jsontext, limits
from heldout.readers.columns import (
    PLACE,
    SPREAD,
)
from heldout.readers.source import ReadOptions, Source
from heldout.readers.table import Record, Table, TableBuilder

Rows = Iterator[tuple[int, list[str]]]

_UNNAMED = "(column "
_STRUCTURED = ("oracle", "items", *SPREAD)  # Their cells may hold JSON.
SEARCHED = 50  # Rows in which a header is looked for.


def column_names(first: Sequence[str], where: str) -> list[str]:
    limits.require_shape(1, len(first), where)
    columns = [cell.strip() or f"{_UNNAMED}{number})" for number, cell in enumerate(first, 1)]
    if repeated := [name for name, count in Counter(columns).items() if count > 1]:
        raise Refusal.of("duplicate_column", where, repeated=repeated)
    if any("\0" in name for name in columns):
        raise Refusal.of("header_not_text", where)
    return columns


def needs_records(columns: Sequence[str], options: ReadOptions) -> bool:
    return options.keep_records or any(cells.normal_name(name) in _STRUCTURED for name in columns)


def is_verbatim(column: str, options: ReadOptions) -> bool:
    """Whether a column holds ids, inputs or answers, whose spelling is never changed."""
    name, verbatim = cells.normal_name(column), options.vocabulary.verbatim
    given = [cells.normal_name(c) for role, c in options.roles.items() if role in verbatim]
    return name in {*verbatim, *id_names(options), *given} or column[:1] == "\0"


def build(rows: Rows, source: Source, unit: str) -> TableBuilder:
    """`rows` starts at the header."""
    return TableBuilder(source.name, source.options).extend(_records(rows, source, unit))


def _records(rows: Rows, source: Source, unit: str) -> Iterator[tuple[int, Record]]:
    _, first = next(rows, (1, []))
    columns = column_names(first, source.name)
    width = len(columns)
    needed = max((n for n, cell in enumerate(first, 1) if cell.strip()), default=0)
    structured = [name for name in columns if cells.normal_name(name) in _STRUCTURED]
    for number, row in rows:
        if row[0].startswith("\ufeff"):  # Files that were joined end to end.
            row[0] = row[0][1:]
        if row == first and width > 1:
            continue
        if len(row) < needed or any(row[width:]):
            raise _ragged(len(row), first, source, f"{source.name} {unit} {number}")
        record: Record = {name: cell or None for name, cell in zip(columns, row, strict=False)}
        for name in structured:
            if (record[name] or "").startswith(('{"', '["', "[{", "{}", "[]")):
                record[name] = jsontext.parse(record[name].encode(), source.name, number)
        yield number, record


def _ragged(found: int, first: list[str], source: Source, where: str) -> Refusal:
    if by_id([first], source.options) is None and source.suffix not in (
        ".csv",
        ".tsv",
    ):
        return Refusal.of("not_a_table", source.name)
    return Refusal.of("ragged_row", where, wanted=len(first), found=found)


def finished(table: Table, options: ReadOptions) -> Table:
    """The table without what spreadsheets and data frames add to it."""
    rows = table.rows
    ids = [name for name in rows.columns if cells.normal_name(name) in id_names(options)]
    surplus = [
        column.name
        for column in rows
        if column.name.startswith((_UNNAMED, "Unnamed: "))
        and column.name != options.id_field
        and (column.null_count() == len(column) or (ids and _is_index(column)))
    ]
    kept = [_one_spelling(column, options) for column in rows if column.name not in surplus]
    records = table.records
    if surplus and records is not None:
        records = [{k: v for k, v in record.items() if k not in surplus} for record in records]
    return replace(table, rows=pl.DataFrame(kept), records=records)


def with_decimal_points(table: Table, options: ReadOptions, *, semicolons: bool = False) -> Table:
    """Decimal commas respelled. Where they or semicolons are in use, 1.234 may be a thousand."""
    numeric = [
        column
        for column in table.rows
        if column.dtype == pl.String
        and not is_verbatim(column.name, options)
        and column.str.contains("[.,]").any()
        and cells.is_numeric(column)
    ]
    commas = {
        column.name
        for column in numeric
        if column.str.contains(",", literal=True).any()
        and cells.shows_decimal_commas(column.str.strip_chars())
    }
    respelled = []
    for given in numeric if commas or semicolons else ():
        column = given.str.strip_chars()
        pointed = column.str.contains(".", literal=True)
        either = column.str.contains(cells.EITHER_POINT)
        if column.name in commas or (commas and semicolons and not pointed.any()):
            respelled.append(cells.with_points(column))
        elif either.any() and either.equals(pointed):
            row = either.arg_true()[0]
            raise Refusal.of(
                "ambiguous_number",
                table.where(table.rows[PLACE][row]),
                cell=column[row],
                column=column.name,
            )
    return replace(table, rows=table.rows.with_columns(respelled))


def _is_index(column: pl.Series) -> bool:
    """Whether this is the unnamed first column of row numbers that pandas and R write."""
    numbers = column.cast(pl.Int64, strict=False)
    first = column.name in (f"{_UNNAMED}1)", "Unnamed: 0")
    return first and not numbers.has_nulls() and numbers.n_unique() == len(numbers)


def _one_spelling(column: pl.Series, options: ReadOptions) -> pl.Series:
    """TRUE and True as JSON spells them, in a column that holds nothing else."""
    if column.dtype == pl.String and not is_verbatim(column.name, options):
        for pair in (["TRUE", "FALSE"], ["True", "False"]):
            if column.head(20).is_in(pair).all() and column.is_in(pair).all():
                return column.str.to_lowercase()
    return column


def id_names(options: ReadOptions) -> set[str]:
    return {*options.vocabulary.ids, cells.normal_name(options.id_field or "id")}


def by_id(rows: Sequence[Sequence[str]], options: ReadOptions) -> int | None:
    """The first row that names an id column, unless it is data that happens to say `id`."""
    ids, widest = id_names(options), 0
    for index, row in enumerate(rows):
        filled = [cells.normal_name(cell[:200]) for cell in row if cell.strip()]
        if not ids.isdisjoint(filled):
            numbers = any(re.fullmatch(r"[\d.,%_]+", name) for name in filled)
            known = not options.vocabulary.known.isdisjoint({*filled} - ids)
            if index == 0 or (not numbers and (known or len(filled) > widest or widest == 1)):
                return index
        widest = max(widest, len(filled))
    return None


def header_row(rows: Sequence[Sequence[str]], options: ReadOptions) -> int:
    """The header among the first rows that are not empty. Those above it are titles."""
    if (index := by_id(rows, options)) is not None:
        return index
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    # One name beside an unnamed first column is how pandas writes a series.
    if filled[0] == 1 and len(rows[0]) == 2 and not rows[0][0]:
        return 0
    return next((index for index, count in enumerate(filled) if count > 1), 0)
