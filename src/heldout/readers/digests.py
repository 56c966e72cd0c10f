"""Digests of columns and of JSON, and the long text that a table holds only as digests.

Columns are hashed as bytes in a fixed layout, so that no digest depends on a library's own hashing
or float formatting. Ledgers store these digests, so they must never change.
"""

import hashlib
import json
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cmp_to_key
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
import polars as pl

from heldout.readers import cells

Parts = Callable[[pl.Series], Iterable[pl.Series]]

_PIECE = 1 << 21  # Bytes of text that are copied at a time.


def json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, allow_nan=False).encode()).hexdigest()


def ids_digest(sorted_ids: pl.Series) -> str:
    """Return the SHA-256 of ids joined by line feeds."""
    return hashlib.sha256(sorted_ids.str.join("\n").cast(pl.Binary).item()).hexdigest()


def frame_digest(frame: pl.DataFrame, parts: Parts | None = None) -> str:
    """Return a digest of rows in their order. Column order, and empty columns, do not matter.

    `parts` gives the cells of a column of text, where the column has only their digests.
    """
    digests = []
    for column in frame:
        if column.null_count() < len(column):
            digest = hashlib.sha256()
            for piece in _layout(column, parts or _slices):
                digest.update(piece)
            digests.append([cells.normal_name(column.name), digest.hexdigest()])
    return json_digest([frame.height, sorted(digests)])


def _layout(column: pl.Series, parts: Parts) -> Iterator[bytes]:
    nulls = column.is_null().to_numpy() if column.has_nulls() else np.zeros(len(column), bool)
    yield np.packbits(nulls).tobytes()
    if column.dtype == pl.List:
        yield b"list" + _as_bytes(column.list.len(), "<u4")
        yield from _layout(column.explode(empty_as_null=False, keep_nulls=False), _slices)
    elif column.dtype == pl.String:
        yield b"text"
        yield from (_as_bytes(part.str.len_bytes(), "<u4") for part in parts(column))
        for part in parts(column):
            yield from (piece.str.join().cast(pl.Binary).item() for piece in _slices(part))
    else:
        yield b"real"
        yield from (_as_bytes(part.cast(pl.Float64), "<f8") for part in _slices(column))


def _slices(column: pl.Series) -> Iterator[pl.Series]:
    size = 1 + _PIECE * len(column) // int(1 + column.estimated_size())
    return (column.slice(start, size) for start in range(0, len(column), size))


def _as_bytes(numbers: pl.Series, dtype: str) -> bytes:
    """Return numbers as bytes, with 0 for null and for -0."""
    values = (numbers.fill_null(0) if numbers.has_nulls() else numbers).to_numpy()
    return np.asarray(values + 0, dtype).tobytes()


class TextSpool:
    """The text behind each digest of `cells.shortened`, in a temporary file with no name."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_PIECE)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: dict[str, tuple[int, int]] = {}
        self._size = 0

    def keep(self, short: pl.Series, whole: pl.Series) -> None:
        self._file.seek(self._size)
        replaced = short != whole
        for digest, text in zip(short.filter(replaced), whole.filter(replaced), strict=True):
            if digest.strip() not in self._places:
                size = self._file.write(text.strip().encode())
                self._places[digest.strip()] = self._size, size
                self._size += size

    def holds(self, column: pl.Series) -> bool:
        """Return whether a column may have digests to restore. An id stays as it is."""
        is_text = column.dtype == pl.String and column.name != "id"
        return bool(self._places) and is_text and column.str.contains("\0", literal=True).any()

    def whole(self, cell: str) -> str:
        if (place := self._places.get(digest := cell.strip())) is None:
            return cell
        self._file.seek(place[0])
        return cell.replace(digest, self._file.read(place[1]).decode())

    def frames(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Yield the rows as the file had them, a few at a time if they are long."""
        if not (shortened := [column.name for column in rows if self.holds(column)]):
            yield rows
            return
        for part in rows.iter_slices(1 + _PIECE * len(self._places) // self._size):
            yield part.with_columns(
                pl.Series(name, [cell and self.whole(cell) for cell in part[name]], pl.String)
                for name in shortened
            )

    def pieces(self, column: pl.Series) -> Iterator[pl.Series]:
        return (part.to_series() for part in self.frames(column.to_frame()))

    def ranks(self, column: pl.Series) -> pl.Series:
        """Return what to sort by, to have the rows in the order of the column's whole text."""
        if not self.holds(column):
            return column

        def order(first: str, second: str) -> int:
            return -1 if self.whole(first) < self.whole(second) else 1

        distinct = sorted(column.drop_nulls().unique(), key=cmp_to_key(order))
        return column.replace_strict(distinct, range(len(distinct)), default=None)
