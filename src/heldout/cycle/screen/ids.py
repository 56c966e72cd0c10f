"""Case ids: as a column, and whether showing them shows the cases."""

import polars as pl

from heldout.readers import Suite
from heldout.readers.tables import cells


def as_series(ids: list[str]) -> pl.Series:
    return pl.Series("id", ids, dtype=pl.String)


def ids_are_inputs(suite: Suite) -> bool:
    rows = suite.rows
    return "input" in rows.columns and cells.as_ids(rows["input"]).equals(rows["id"])
