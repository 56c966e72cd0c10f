"""One arm's results."""

from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from heldout.errors import Refusal
from heldout.readers import arms, cells, columns, names
from heldout.readers.table import Table

_KNOWN = ("trial", "error", *names.OUTPUTS, *names.USAGE, *names.CONTRACT)


@dataclass(frozen=True)
class Run:
    """A row per case and trial, with a text `id` and known columns under their standard names.

    `table` keeps what the file said about itself; its own rows are dropped.
    """

    table: Table
    rows: pl.DataFrame

    @classmethod
    def of(cls, table: Table, id_field: str | None = None) -> Self:
        if table.rows.is_empty() and table.unlisted is None:
            raise Refusal(
                "there are no results in it",
                "Check that the run finished and that it logs each case.",
                table.name,
            )
        arms.require_one_run(table, id_field)
        rows = columns.standardised(columns.identified(table, id_field), _KNOWN, names.RUN_ALIASES)
        if id_field is not None and table.planned and not rows["id"].equals(table.rows["id"]):
            table = replace(table, planned=())  # They are ids of another kind.
        return cls(replace(columns.emptied(table, id_field), records=None), rows)

    @property
    def name(self) -> str:
        return self.table.name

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


def _is_numeric(column: pl.Series) -> bool:
    return not column.name.startswith(("\0", "metadata.")) and cells.is_numeric(column)
