"""How much a file may hold. Each limit is far above real use, and is checked before the cost."""

from heldout.core.findings import Refusal

RECORD = 128 << 20  # Bytes in one line.
DOCUMENT = 1 << 30  # Bytes that must be parsed in one piece: a JSON document, a member of a zip.
CONTENT = 32 << 30  # Bytes from a pipe, a gzip file or a zip file.
NESTING = 200
ROWS = 100_000_000
COLUMNS = 10_000
CELLS = 1_000_000_000
SHEET_CELLS = 50_000_000
EXPANSION = 200  # Times its own size that a compressed file may unpack to,
ANY_EXPANSION = 32 << 20  # unless it stays under this many bytes.


def unpacked(packed: int) -> int:
    """The most bytes that a compressed file of this size may unpack to."""
    return min(CONTENT, max(ANY_EXPANSION, EXPANSION * packed))


def size(count: int) -> str:
    return f"{count >> 20:,} MiB"


def require_shape(rows: int, columns: int, where: str) -> None:
    found = {"rows": (rows, ROWS), "columns": (columns, COLUMNS), "cells": (rows * columns, CELLS)}
    for unit, (count, limit) in found.items():
        if count > limit:
            raise Refusal.of("too_large.table", where, limit=f"{limit:,}", unit=unit)
