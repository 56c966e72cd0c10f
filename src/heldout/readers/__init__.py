"""Files, or rows in memory, to a `Suite` (cases) or a `Run` (one arm's results).

Commands do not call these directly: `heldout.loader` does, and applies any seal.
"""

import os
from typing import Any

from heldout.readers.plain import frames
from heldout.readers.registry import read_table
from heldout.readers.run import Run
from heldout.readers.source import ReadOptions, Source
from heldout.readers.suite import Suite
from heldout.readers.table import Table

# A path (with #NAME if the file holds several runs), a data frame, or an iterable of mappings.
Data = Any


def is_path(data: Data) -> bool:
    return isinstance(data, str | os.PathLike)


def read(data: Data, label: str, options: ReadOptions) -> Table:
    """The table in a file or in memory. `label` names the latter in messages."""
    return read_table(Source(data, options)) if is_path(data) else frames.read(data, label, options)


def read_run(data: Data, label: str, *, id_field: str | None = None, keep_text: bool = True) -> Run:
    options = ReadOptions(id_field=id_field, keep_text=keep_text)
    return Run.of(read(data, label, options), id_field)


def read_suite(data: Data, *, id_field: str | None = None, keep_records: bool = False) -> Suite:
    options = ReadOptions(role="suite", id_field=id_field, keep_records=keep_records)
    return Suite.of(read(data, "cases", options), id_field)


__all__ = ["Data", "Run", "Suite", "is_path", "read", "read_run", "read_suite"]
