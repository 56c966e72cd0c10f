"""Digests of columns and of JSON.

Columns are hashed as bytes in a fixed layout, so that no digest depends on a library's own hashing
or float formatting. Ledgers store these digests, so they must never change.
"""

import hashlib
import json
from collections.abc import Callable, Iterator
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
