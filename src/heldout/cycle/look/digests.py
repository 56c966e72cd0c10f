"""Digests of a run's rows in any order, with every cell whole even if the run has it shortened."""

from collections.abc import Sequence

import polars as pl

from heldout.engine import identity
from heldout.readers.files.aside import Aside
from heldout.readers.tables import cells, numerals


def of_columns(given: Sequence[pl.Series], aside: Aside | None = None) -> str:
    """The rows are sorted by each column in turn, in the order of the columns' names."""
    ordered = sorted(given, key=lambda column: column.name)
    keys: list[pl.Series] = []
    for column in ordered:
        keys.append(aside.ranks(column) if aside else column)
        if column.name == "id" and column.is_unique().all():
            break
    rows = pl.DataFrame(ordered)
    if rows.height:
        rows = rows[rows.select(pl.arg_sort_by(keys)).to_series()]
    return identity.frame_digest(rows, aside.pieces) if aside else identity.frame_digest(rows)


def numbers_of(column: pl.Series, aside: Aside | None = None) -> pl.Series | None:
    """A column as numbers, if no cell is anything else. Text is not read further than need be."""
    read = []
    for piece in aside.pieces(column) if aside else [column]:
        first = cells.as_ids(piece.drop_nulls().head(20))
        if (cells.as_numbers(first)[1] & ~first.str.contains(numerals.NUMERAL)).any():
            return None
        read.append(piece)
    found, junk = cells.as_numbers(pl.concat(read))
    return None if junk.any() else found
