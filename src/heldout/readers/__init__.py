"""Turns files and data frames into suites and runs.

Commands do not call these directly: they go through the door, which applies any seal.
A package that adds a format needs `Reader`, `Source`, `Table` and `TableBuilder` from here.
"""

import os
from dataclasses import replace
from typing import Any

from heldout.model.files import Reading
from heldout.readers.files import digests
from heldout.readers.files.options import ReadOptions
from heldout.readers.files.source import Source
from heldout.readers.harness import layouts
from heldout.readers.plain import frames
from heldout.readers.registry import read_table
from heldout.readers.tables import roles
from heldout.readers.tables.run import Run
from heldout.readers.tables.suite import Suite
from heldout.readers.tables.table import Reader, Table, TableBuilder

# A path (with #NAME if the file holds several runs), a data frame, or an iterable of mappings.
Data = Any


def is_path(data: Data) -> bool:
    return isinstance(data, str | os.PathLike)


def read(data: Data, label: str, options: ReadOptions) -> Table:
    """The table in a file or in memory. `label` names the latter in messages."""
    if not is_path(data):
        table = frames.read(data, label, options)
    elif options.role == "suite":
        table = read_table(Source(data, options))
    else:
        source = Source(data, options)
        with digests.hashing(source.path) as digest:
            table = replace(read_table(source), sha256=digest() or source.piped)
    return roles.assigned(layouts.applied(table, options), options)


def read_run(data: Data, label: str, **options: Any) -> Run:
    """`options` are those of `ReadOptions`."""
    return Run.of(read(data, label, ReadOptions(**options)))


def read_suite(data: Data, reading: Reading = Reading(), **options: Any) -> Suite:
    return Suite.of(read(data, "cases", reading.into(ReadOptions, role="suite", **options)))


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
