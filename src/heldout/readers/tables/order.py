"""Rows in the order of their ids. Sorting text is most of what pairing two large runs costs."""

from typing import cast

import numpy as np
import polars as pl

_FEW = 20_000
_WORD = 8


def by_id(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows sorted by id. Those with the same id keep their order."""
    if rows["id"].is_sorted():
        return rows
    if rows.height <= _FEW:
        return rows.sort("id", maintain_order=True)
    rows = rows[_order(rows["id"])]
    # Gathered text stays where it was. A copy puts it in order, for all that walk through it later.
    return rows.with_columns(rows["id"] + "")


def _order(ids: pl.Series) -> pl.Series:
    """Numbers sort several times as fast as text, which then only has to break their ties."""
    lead = _leading_bytes(ids)
    distinct = cast(int, lead.approx_n_unique())
    if distinct > 0.9 * len(ids):
        order = np.argsort(numbers := lead.to_numpy())
        if np.diff(numbers[order]).all():
            return pl.Series(order)
    keys = pl.DataFrame([lead, ids] if distinct > 0.1 * len(ids) else [ids])
    return keys.select(pl.arg_sort_by(keys.columns, maintain_order=True)).to_series()


def _leading_bytes(ids: pl.Series) -> pl.Series:
    """The first bytes in which ids can differ, as a number that sorts as they do."""
    first, last = (str(end).encode() for end in (ids.min(), ids.max()))
    shared = next((n for n, byte in enumerate(first) if byte != last[n]), len(first))
    sizes = ids.str.len_bytes().to_numpy()
    start = max(0, min(shared, int(sizes.max()) - _WORD))
    text = pl.col("id") + "\0" * _WORD if sizes.min() < start + _WORD else pl.col("id")
    word = text.cast(pl.Binary).bin.slice(start, _WORD)
    lead = word.bin.reinterpret(dtype=pl.UInt64, endianness="big")
    return ids.to_frame().lazy().select(lead=lead).collect().to_series()
