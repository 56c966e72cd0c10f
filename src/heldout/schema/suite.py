"""The cases, which own the denominator."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from heldout.core import options
from heldout.core.findings import Refusal
from heldout.core.split import held_out_positions
from heldout.readers import cells, columns
from heldout.readers.table import Record, Table
from heldout.schema import case_ids, names, roles

HELD_OUT = "\0held_out"
ROW = "\0row"


@dataclass(frozen=True)
class Suite:
    """A row per case, sorted by id, with known columns under their standard names.

    The column HELD_OUT has each case's side of the full corpus, and ROW its index in the file.
    """

    table: Table
    rows: pl.DataFrame

    @classmethod
    def of(cls, table: Table) -> Self:
        if table.partial:
            raise Refusal.of("partial_suite", table.name, partial=table.partial)
        if table.rows.is_empty():
            raise Refusal.of("empty_suite", table.name)
        rows = case_ids.identified(table).with_row_index(ROW)
        repeats = columns.find(rows.columns, "trial") and rows["id"].is_duplicated().any()
        if table.metrics is not None or repeats:
            rows = _cases_of_run(table, rows)
            table = replace(table, records=None)
        own = {cells.normal_name(column) for column in rows.columns}
        table, rows = roles.standardised(table, rows, names.CONTRACT, names.SUITE_ALIASES)
        table = replace(table, copies=frozenset(names.CONTRACT) - own)
        rows = _distinct(table, rows).sort("id")
        sides = np.zeros(rows.height, dtype=bool)
        sides[held_out_positions(rows.height)] = True
        rows = rows.with_columns(pl.Series(HELD_OUT, sides))
        return cls(case_ids.emptied(table), rows)

    @property
    def name(self) -> str:
        return self.table.name

    def with_sides(self, held_out: pl.Series) -> Self:
        """The suite with exactly these ids held out."""
        side = pl.col("id").is_in(held_out.implode()).alias(HELD_OUT)
        return replace(self, rows=self.rows.with_columns(side))

    def only(self, ids: pl.Series) -> Self:
        return replace(self, rows=self.rows.filter(pl.col("id").is_in(ids.implode())))

    def side(self, held_out: bool) -> Self:
        return replace(self, rows=self.rows.filter(pl.col(HELD_OUT) == held_out))

    def in_file_order(self) -> pl.DataFrame:
        return self.rows.sort(ROW)

    def records(self) -> list[Record]:
        """Each row of `rows` as its file had it, if it was read with `keep_records`."""
        if self.table.records is not None:
            return [self.table.records[row] for row in self.rows[ROW].to_list()]
        records = []
        for row in self.rows.drop(self.table.copies, strict=False).iter_rows(named=True):
            record: Record = {}
            for key, value in row.items():
                if value is not None and key.startswith("metadata."):
                    record.setdefault("metadata", {})[columns.bare(key)] = value
                elif value is not None and not key.startswith("\0"):
                    record[key] = value
            records.append(record)
        return records


def _cases_of_run(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """What a file of results says about its cases, without anything about how they went."""
    results = {"trial", "error", *names.SCORE, *names.TEXT, *names.OUTPUTS, *options.USAGE}
    kept = [
        column
        for column in rows.columns
        if cells.normal_name(column) not in results
        and column not in (table.metrics or {}).values()
        and not column.startswith(("scores.", "metrics."))
        and column != "id"
    ]
    return rows.group_by("id").agg(
        pl.nth(rows.get_column_index(c)).drop_nulls().first() for c in kept
    )


def _distinct(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    if rows["id"].n_unique() == rows.height:
        return rows
    rows = rows.filter(rows.drop(columns.PLACE, ROW).hash_rows().is_first_distinct())
    twice = rows.filter(pl.col("id").is_duplicated())
    if twice.is_empty():
        return rows
    case = twice["id"][0]
    first, second = twice.filter(pl.col("id") == case)[columns.PLACE].head(2)
    raise Refusal.of("duplicate_case", table.where(second), case=case, place=table.place(first))
