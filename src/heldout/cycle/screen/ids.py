"""Case ids as a column."""

import polars as pl


def as_series(ids: list[str]) -> pl.Series:
    return pl.Series("id", ids, dtype=pl.String)
