"""How much a file may hold. Each limit is far above real use, and is checked before the cost."""

from heldout.core.findings import Refusal

RECORD = 128 << 20  # Bytes in one line.
DOCUMENT = 1 << 30  # Bytes that must be parsed in one piece: a JSON document, a member of a zip.
NESTING = 200
ROWS = 100_000_000
COLUMNS = 10_000
CELLS = 1_000_000_000
SHEET_CELLS = 50_000_000
EXPANSION = 200  # Times its own size that a compressed file may unpack to,
ANY_EXPANSION = 32 << 20  # unless it stays under this many bytes.


def require(count: int, limit: int, unit: str, where: str) -> None:
    if count > limit:
        raise Refusal.of("too_large", where, limit=limit, unit=unit)


def require_unpacked(size: int, packed: int, where: str) -> None:
    require(size, max(ANY_EXPANSION, EXPANSION * packed), "bytes once unpacked", where)


def require_shape(rows: int, columns: int, where: str) -> None:
    require(rows, ROWS, "rows", where)
    require(columns, COLUMNS, "columns", where)
    require(rows * columns, CELLS, "cells", where)
