"""Rows held in memory: a Polars or pandas data frame, or any iterable of mappings."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from heldout.errors import Refusal
from heldout.readers.source import ReadOptions
from heldout.readers.table import Record, Table, TableBuilder


def _native(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _records(data: Any, name: str) -> Iterable[Record]:
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    if isinstance(data, pl.DataFrame):
        yield from data.iter_rows(named=True)
        return
    if hasattr(data, "to_dict") and hasattr(data, "notna"):
        if any(data.index.names):
            data = data.reset_index(drop=set(data.index.names) <= set(data.columns))
        if not data.columns.is_unique:
            raise Refusal("two columns have the same name", "Rename one.", name)
        data = data.astype(object).where(data.notna(), None).to_dict("records")
    for row in data if isinstance(data, Iterable) else [data]:
        if not isinstance(row, Mapping):
            raise Refusal(
                f"expected rows with named fields, but found a {type(row).__name__}",
                "Pass a path, a data frame or a list of dicts.",
                name,
            )
        yield {str(key): _native(value) for key, value in row.items()}


def read(data: Any, name: str, options: ReadOptions) -> Table:
    builder = TableBuilder(name, options).extend(enumerate(_records(data, name), 1))
    return builder.table("data frame", unit="row")
