"""Digests of columns and of JSON, and the long text that a table holds only as digests.

Columns are hashed as bytes in a fixed layout, so that no digest depends on a library's own hashing
or float formatting. Ledgers store these digests, so they must never change.
"""

import hashlib
import json
import weakref
from collections.abc import Callable, Iterator
from functools import cmp_to_key
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
import polars as pl

from heldout.readers import cells

_SLICE, _SLICE_BYTES = 1 << 16, 1 << 22


Parts = Callable[[pl.Series], Iterator[pl.Series]]


def _slices(column: pl.Series) -> Iterator[pl.Series]:
    size = min(_SLICE, 1 + _SLICE_BYTES * len(column) // int(1 + column.estimated_size()))
    return (column.slice(start, size) for start in range(0, len(column), size))


def _joined(text: pl.Series, separator: str = "") -> Iterator[bytes]:
    for later, part in enumerate(_slices(text)):
        if later:
            yield separator.encode()
        yield part.str.join(separator).cast(pl.Binary).item()


def ids_digest(sorted_ids: pl.Series) -> str:
    """SHA-256 of ids joined by line feeds."""
    digest = hashlib.sha256()
    for piece in _joined(sorted_ids, "\n"):
        digest.update(piece)
    return digest.hexdigest()


def _zeroed(column: pl.Series, dtype: str) -> bytes:
    """Numbers as bytes, with 0 for null and for -0."""
    values = (column.fill_null(0) if column.has_nulls() else column).to_numpy()
    return np.asarray(values + 0, dtype).tobytes()


def _pieces(column: pl.Series, parts: Parts = _slices) -> Iterator[bytes]:
    nulls = column.is_null().to_numpy() if column.has_nulls() else np.zeros(len(column), bool)
    yield np.packbits(nulls).tobytes()
    if column.dtype == pl.List:
        yield b"list" + _zeroed(column.list.len(), "<u4")
        yield from _pieces(column.explode(empty_as_null=False, keep_nulls=False))
    elif column.dtype == pl.String:
        yield b"text"
        for part in parts(column):
            yield _zeroed(part.str.len_bytes(), "<u4")
        for part in parts(column):
            yield from _joined(part)
    else:
        yield b"real"
        for part in _slices(column):
            yield _zeroed(part.cast(pl.Float64), "<f8")


def frame_digest(frame: pl.DataFrame, parts: Parts = _slices) -> str:
    """A digest of rows in their order. Column order, and columns with no value, do not matter.

    `parts` gives the cells of a column of text.
    """
    digests = []
    for column in frame:
        if column.null_count() < len(column):
            digest = hashlib.sha256()
            for piece in _pieces(column, parts):
                digest.update(piece)
            digests.append([cells.normal_name(column.name), digest.hexdigest()])
    return json_digest([frame.height, sorted(digests)])


def json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, allow_nan=False).encode()).hexdigest()


_PIECE = 1 << 21  # Bytes of text in memory at a time.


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
        """Whether a column may have digests to restore. One that is a case's id stays its id."""
        is_text = column.dtype == pl.String and column.name != "id"
        return bool(self._places) and is_text and column.str.contains("\0", literal=True).any()

    def whole(self, cell: str) -> str:
        if (place := self._places.get(digest := cell.strip())) is None:
            return cell
        self._file.seek(place[0])
        return cell.replace(digest, self._file.read(place[1]).decode())

    def frames(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """The rows as the file had them, a few at a time if they are long."""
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
        """What to sort by, to have the rows in the order of the column's whole text."""
        if not self.holds(column):
            return column

        def order(first: str, second: str) -> int:
            return -1 if self.whole(first) < self.whole(second) else 1

        distinct = sorted(column.drop_nulls().unique(), key=cmp_to_key(order))
        return column.replace_strict(distinct, range(len(distinct)), default=None)
