"""Turns files and data frames into suites and runs.

Commands do not call these directly: `heldout.loader` does, and applies any seal.
A package that adds a format needs `Reader`, `Source`, `Table` and `TableBuilder` from here.
"""

import os
from collections.abc import Iterable
from typing import Any

from heldout.readers.files.options import ReadOptions
from heldout.readers.files.source import Source
from heldout.readers.plain import frames
from heldout.readers.registry import read_table
from heldout.readers.tables.run import Run
from heldout.readers.tables.suite import Suite
from heldout.readers.tables.table import Reader, Table, TableBuilder

# A path (with #NAME if the file holds several runs), a data frame, or an iterable of mappings.
Data = Any


def is_path(data: Data) -> bool:
    return isinstance(data, str | os.PathLike)


def read(data: Data, label: str, options: ReadOptions) -> Table:
    """The table in a file or in memory. `label` names the latter in messages."""
    if is_path(data):
        return read_table(Source(data, options))
    return frames.read(data, label, options)


def read_run(
    data: Data,
    label: str,
    *,
    id_field: str | None = None,
    metric: str | None = None,
    keep_text: bool = True,
    fields: Iterable[str] | None = None,
) -> Run:
    named = None if fields is None else tuple(fields)
    options = ReadOptions(id_field=id_field, metric=metric, keep_text=keep_text, fields=named)
    return Run.of(read(data, label, options), id_field)


def read_suite(
    data: Data,
    *,
    id_field: str | None = None,
    metric: str | None = None,
    keep_records: bool = False,
) -> Suite:
    options = ReadOptions(role="suite", id_field=id_field, metric=metric, keep_records=keep_records)
    return Suite.of(read(data, "cases", options), id_field)


__all__ = [
    "Data",
    "Reader",
    "Run",
    "Source",
    "Suite",
    "Table",
    "TableBuilder",
    "is_path",
    "read",
    "read_run",
    "read_suite",
]
