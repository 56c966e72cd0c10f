"""One arm's results."""

from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from heldout.model.errors import Refusal
from heldout.readers.tables import arms, cells, columns, names, order
from heldout.readers.tables.table import Table

_KNOWN = ("trial", "error", *names.OUTPUTS, *names.USAGE, *names.CONTRACT)


@dataclass(frozen=True)
class Run:
    """A row per case and trial, with a text `id` and known columns under their standard names.

    `table` keeps what the file said about itself; its own rows are dropped. `of` sorts the rows by
    id, so that pairing need not keep a second copy of them.
    """

    table: Table
    rows: pl.DataFrame

    @classmethod
    def of(cls, table: Table) -> Self:
        if table.rows.is_empty() and table.unlisted is None:
            raise Refusal(
                "there are no results in it",
                "Check that the run finished and that it logs each case.",
                table.name,
            )
        arms.require_one_run(table)
        rows = columns.standardised(columns.identified(table), _KNOWN, names.RUN_ALIASES)
        id_field, own_ids = table.reading.id_field, table.planned or table.positional
        if id_field is not None and own_ids and not rows["id"].equals(table.rows["id"]):
            table = replace(table, planned=(), positional=id_field == names.POSITION)
        rows = _with_status(rows)
        return cls(replace(columns.emptied(table), records=None), order.by_id(rows))

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def ids(self) -> pl.Series:
        """Those of its rows, and those that it meant to run."""
        return pl.concat([self.rows["id"], pl.Series(self.table.planned, dtype=pl.String)])

    def only(self, ids: pl.Series) -> Self:
        """The run as if it had been made on these cases alone."""
        planned = pl.Series(self.table.planned, dtype=pl.String)
        table = replace(
            self.table, planned=planned.filter(planned.is_in(ids.implode())).to_list(), headline={}
        )
        return replace(self, table=table, rows=self.rows.filter(pl.col("id").is_in(ids.implode())))

    def metrics(self) -> dict[str, str]:
        """The scores on offer, by name, with their columns. Cost, tokens and seconds are not."""
        if self.table.metrics is not None:
            return dict(self.table.metrics)
        found = {}
        for column in self.rows:
            name = cells.normal_name(names.bare(column.name))
            if name in names.SCORE or (
                name not in ("id", names.PLACE, *_KNOWN, *_ALIASES) and _is_numeric(column)
            ):
                found[names.bare(column.name)] = column.name
        return found


_ALIASES = [alias for aliases in names.RUN_ALIASES.values() for alias in aliases]


def _with_status(rows: pl.DataFrame) -> pl.DataFrame:
    """A status of "error" is a crash, like a message in the column `error`."""
    if (column := names.find(rows.columns, "status")) is None:
        return rows
    status = cells.as_ids(rows[column]).str.to_lowercase()
    crashed = status.is_in(["error", "errored", "crashed"]).fill_null(False)
    if not crashed.any():
        return rows
    said = cells.as_errors(rows["error"]) if "error" in rows.columns else None
    return rows.with_columns(error=pl.coalesce(said, pl.when(crashed).then(status)))


def _is_numeric(column: pl.Series) -> bool:
    return not column.name.startswith(("\0", "metadata.")) and cells.is_numeric(column)
