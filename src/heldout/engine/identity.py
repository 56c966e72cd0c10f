"""Digests of what a report was made from. They show consistency, not who made the data.

Columns are hashed as bytes in a fixed layout, so that no digest depends on a library's own
hashing or float formatting.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from heldout.core import options
from heldout.metrics.base import Scoring
from heldout.readers import cells, columns
from heldout.schema.cases import CASE, Pairing
from heldout.schema.suite import ROW

_FEW = 2000  # Cases, for which starting threads costs more than it saves.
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


def _cases_digest(cases: pl.DataFrame) -> str:
    content = (column for column in cases if column.name not in (columns.PLACE, ROW))
    return frame_digest(
        pl.DataFrame([c if c.dtype == pl.List else cells.comparable(c) for c in content])
    )


def _arm_digest(pairing: Pairing, scoring: Scoring, side: int) -> str:
    arm = pairing.arms[side]
    outputs = scoring.outputs(arm, side).hstack([arm.rows[CASE]])
    if arm.failed.any():
        outputs = outputs.with_columns(error=arm.errors)
    for name in arm.rows.columns:
        if name in options.USAGE:
            outputs = outputs.with_columns(cells.as_numbers(arm.rows[name])[0])
        elif name == "input":
            outputs = outputs.with_columns(cells.shortened(arm.rows[name]))
    if (arm.case[1:] == arm.case[:-1]).any():
        outputs = outputs.sort(CASE, *sorted(set(outputs.columns) - {CASE}))
    return frame_digest(outputs)


def report_id(pairing: Pairing, scoring: Scoring, context: Mapping[str, Any]) -> str:
    """Binds the selected cases, each arm's outputs to its role, and the JSON in `context`."""
    with ThreadPoolExecutor(2) as threads:  # Polars and hashlib both release the interpreter.
        each = threads.map if pairing.cases.height > _FEW else map
        digests = each(partial(_arm_digest, pairing, scoring), (0, 1))
        cases = _cases_digest(pairing.cases)
        arms = dict(zip(options.ROLES, digests, strict=True))
    return json_digest({"cases": cases, "arms": arms, **context})
