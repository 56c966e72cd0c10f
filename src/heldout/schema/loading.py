"""From a file, or rows in memory, to a table, a run or a suite. No seal is applied here."""

from dataclasses import replace
from typing import Any

from heldout.core.options import Reading
from heldout.readers import Data, content, is_path
from heldout.readers.plain import frames
from heldout.readers.registry import read_table
from heldout.readers.source import ReadOptions, Source
from heldout.readers.table import Table
from heldout.schema import layouts, roles
from heldout.schema.run import Run
from heldout.schema.suite import Suite


def read(data: Data, label: str, options: ReadOptions) -> Table:
    """The table in a file or in memory. `label` names the latter in messages."""
    if not is_path(data):
        table = frames.read(data, label, options)
    elif options.role == "suite":
        table = read_table(Source(data, options))
    else:
        source = Source(data, options)
        with content.hashing(source.path) as digest:
            table = replace(read_table(source), sha256=digest() or source.piped)
    return roles.assigned(layouts.applied(table, options), options)


def read_run(data: Data, label: str, **options: Any) -> Run:
    """`options` are those of `ReadOptions`."""
    return Run.of(read(data, label, ReadOptions(**options)))


def read_suite(data: Data, reading: Reading = Reading(), **options: Any) -> Suite:
    return Suite.of(read(data, "cases", reading.into(ReadOptions, role="suite", **options)))
