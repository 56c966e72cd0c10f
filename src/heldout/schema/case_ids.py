"""Finding things in a table by the names that people use: ids, known columns, fields."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import polars as pl

from heldout.core.findings import Refusal
from heldout.core.options import format_flag
from heldout.core.wording import listed, quoted
from heldout.readers import cells, columns, paths
from heldout.readers.columns import lookup, visible
from heldout.readers.table import Table
from heldout.schema import grades, hints, names


class NoIdField(Refusal):
    """No field of a table identifies its rows."""


def identified(table: Table) -> pl.DataFrame:
    """The rows with a text column `id` that has no blanks."""
    rows = table.rows
    _require_one_spelling(table)
    if rows.is_empty():
        return rows.with_columns(id=pl.lit(None, pl.String))
    if table.reading.id_field == columns.POSITION:
        return rows.with_columns(id=pl.int_range(1, pl.len() + 1).cast(pl.String))
    source = _id_column(table)
    ids = cells.as_ids(source).alias("id")
    if ids.has_nulls():
        raise Refusal.of(
            "blank_id",
            table.where(rows[columns.PLACE].filter(ids.is_null())[0]),
            source=source.name,
        )
    if cells.normal_name(source.name) in names.ID and source.name in rows.columns:
        rows = rows.drop(source.name)
    return rows.with_columns(ids)


def _require_one_spelling(table: Table) -> None:
    """Of `Score` and `score`, one would be read and the other silently left."""
    seen: dict[str, str] = {}
    for column in table.rows.columns if table.metrics is None else ():
        name = cells.normal_name(column)
        if name in names.KNOWN and seen.setdefault(name, column) != column:
            raise Refusal.of(
                "duplicate_column.spelling", table.name, seen=seen[name], column=column
            )


def emptied(table: Table) -> Table:
    """The table without its rows, and without the user's id field unless they had it."""
    id_field = table.reading.id_field
    found = id_field in (None, columns.POSITION) or lookup(table.rows, id_field or "") is not None
    return replace(table.by(id_field if found else None), rows=table.rows.clear())


def id_source(table: Table) -> str:
    """The name of the field that `identified` takes."""
    id_field = table.reading.id_field
    return id_field if id_field == columns.POSITION else columns.bare(_id_column(table).name)


def _id_column(table: Table) -> pl.Series:
    rows, id_field = table.rows, table.reading.id_field
    if id_field is not None and (chosen := lookup(rows, id_field)) is not None:
        return chosen
    usual = [column for name in names.ID if (column := columns.find(rows.columns, name))]
    # One --id-field serves every file of a command; the door checks that one has it.
    if usual and (len(usual) == 1 or cells.normal_name(usual[0]) == "id"):
        return rows.get_column(usual[0])
    if usual:
        best = [name for name in _likely_ids(rows) if name in usual] or usual
        remedy = f"Pick one, as in {format_flag('id_field', best[0])}."
        raise Refusal.of("several_id_fields", table.name, usual=usual, best=best[0])
    likely = _likely_ids(rows)
    if likely and hints.are_totals(cells.as_ids(rows[likely[0]].head(201)).to_list()):
        remedy = "It looks like a summary. Give the file that has a result for each case."
    elif likely:
        remedy = f"If {quoted(columns.bare(likely[0]))} identifies a case, add "
        remedy += f"{format_flag('id_field', columns.bare(likely[0]))}."
    else:
        remedy = (
            "Name the field that identifies a case with --id-field or, if both runs took the "
            f"same cases in the same order, add --id-field {columns.POSITION}."
        )
    raise NoIdField.of(
        "no_id_field", table.name, id_field=id_field or "id", rows=visible(rows), remedy=remedy
    )


def _likely_ids(rows: pl.DataFrame) -> list[str]:
    """The columns that tell rows apart, or cases that each have a few rows, the likeliest first."""
    found = []
    for column in rows:
        rank = hints.rank_as_id(column.name)
        if (
            rank is None
            or column.has_nulls()
            or rows.is_empty()
            or column.dtype in (pl.Float64, pl.Boolean)
        ):
            continue
        text = cells.as_text(column.head(200))
        if rank == hints.UNNAMED and (cells.is_numeric(column) or text[0][:1] in "[{"):
            continue
        distinct = column.n_unique()
        if distinct >= 0.95 * len(column) or (rank < hints.UNNAMED and distinct**2 >= len(column)):
            found.append((rank, -distinct, text.str.len_bytes().sum(), column.name))
    return [each[-1] for each in sorted(found)]


def standardised(
    rows: pl.DataFrame, known: Iterable[str], aliases: Mapping[str, Iterable[str]]
) -> pl.DataFrame:
    """The rows with known columns under their standard names. An alias also keeps its own."""
    for name in known:
        if column := columns.find(rows.columns, name):
            rows = rows.rename({column: name})
            continue
        others = [
            column
            for alias in aliases.get(name, ())
            if (column := columns.find(rows.columns, alias))
        ]
        if len(others) == 1:
            rows = rows.with_columns(rows.get_column(others[0]).alias(name))
    return rows


def numbers(
    table: Table, rows: pl.DataFrame, column: pl.Series, *, scores: bool = False
) -> pl.Series:
    """A column of `rows` as numbers, null where blank. Anything else in it is refused.

    `scores` says that --score-of has been applied to it, and so could settle other labels.
    """
    parsed, bad = cells.as_numbers(column)
    if bad.any():
        row = bad.arg_true()[0]
        problem, remedy = _not_a_number(str(column[row]).strip())
        if scores and not re.match(cells.NUMERAL, str(column[row]).strip()):
            remedy = grades.remedy(column.filter(bad)) or remedy
        inner = paths.leaves(paths.parsed(str(column[row])), columns.bare(column.name))
        if within := [path for path, value in inner if not isinstance(value, str)]:
            remedy = f"Name a number inside it, in the place of its own name: {listed(within)}."
        cell = "a long text" if cells.has_digests(column.slice(row, 1)) else quoted(column[row])
        raise Refusal.of(
            "not_a_number",
            table.where(rows[columns.PLACE][row]),
            column=columns.bare(column.name),
            case=rows["id"][row],
            cell=cell,
            problem=problem,
            remedy=remedy,
        )
    return parsed


def _not_a_number(cell: str) -> tuple[str, str]:
    if re.match(cells.NUMERAL, cell) and "," in cell:
        return (
            "is ambiguous: the column does not show whether a comma marks decimals or thousands",
            "Write numbers with a decimal point and without separators.",
        )
    if re.fullmatch(r"[+-]?[0-9]{1,9}(\.[0-9]+)?", cell):
        return (
            "is ambiguous in a column of percentages",
            "Write every number with a % sign, or none.",
        )
    return (
        "is not a finite number or a yes/no",
        "Correct it, or leave it empty if the case was not graded.",
    )
