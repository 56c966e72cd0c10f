"""Bytes to tables: plain formats, and a module for each harness.

A package that adds a format needs `Reader`, `Source`, `Table` and `TableBuilder` from here.
"""

import os
from typing import Any

from heldout.readers.source import Source
from heldout.readers.table import Reader, Table, TableBuilder

__all__ = ["Data", "Reader", "Source", "Table", "TableBuilder", "is_path"]

# A path (with #NAME if the file holds several runs), a data frame, or an iterable of mappings.
Data = Any


def is_path(data: Data) -> bool:
    return isinstance(data, str | os.PathLike)
