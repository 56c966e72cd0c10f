"""An arm's raw outputs, in the types that oracles and rank measures take."""

import math
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import polars as pl

from heldout.core.findings import Refusal, listed, quoted
from heldout.readers import cells, columns
from heldout.schema import case_ids
from heldout.schema.cases import Arm, Pairing
from heldout.stats.base import Bools

_ITEMS = msgspec.json.Decoder(list[str | int] | None)


def has(arm: Arm, name: str) -> bool:
    return name in arm.rows.columns and arm.rows[name].null_count() < arm.rows.height


def require(pairing: Pairing, name: str, reader: str) -> None:
    """Refuse a flag that reads a field which neither run has, unless nothing ran at all."""
    working = [arm for arm in pairing.arms if not arm.failed.all()]
    if working and not any(name in arm.rows.columns for arm in pairing.arms):
        raise Refusal(
            f"{reader} reads {quoted(name)}, which is not among the fields "
            f"{listed(columns.visible(working[0].rows))}",
            f"Give each row its output as {name}, or name its column with --field {name}=COLUMN.",
            working[0].run.name,
        )


def field(arm: Arm, name: str, wanted: Bools) -> list[Any]:
    """An output field of each row. None where it is missing or the row is not `wanted`."""
    if name == "items":
        return rankings(arm, wanted).to_list()
    column = _column(arm, name, wanted)
    if name == "text":
        return _texts(arm, column)
    if name == "value":
        return [_value(arm, column, row, cell) for row, cell in enumerate(column.to_list())]
    numbers = case_ids.numbers(arm.run.table, arm.rows, column)
    if name == "turns":
        return numbers.to_list()
    for row in (~numbers.is_in([0.0, 1.0])).arg_true().head(1):
        raise _malformed(arm, column, row, "true or false")
    return numbers.cast(pl.Boolean).to_list()


def rankings(arm: Arm, wanted: Bools) -> pl.Series:
    """Each row's `items` as a list of text."""
    column = _column(arm, "items", wanted)
    if (
        column.dtype == pl.List(pl.String)
        and not column.list.eval(pl.element().is_null()).list.any().any()
    ):
        return column
    lists: list[list[str] | None] = []
    for row, cell in enumerate(cells.as_text(column).to_list()):
        try:
            items = _ITEMS.decode(cell or "null")
        except msgspec.DecodeError:
            raise _malformed(arm, column, row, 'a list of ids, like ["d7", "d2"]') from None
        lists.append(None if items is None else list(map(str, items)))
    return pl.Series("items", lists, pl.List(pl.String))


def _column(arm: Arm, name: str, wanted: Bools) -> pl.Series:
    if name not in arm.rows.columns:
        return pl.repeat(None, arm.rows.height, dtype=pl.String, eager=True).alias(name)
    if wanted.all():
        return arm.rows[name]
    index = pl.Series(np.arange(len(wanted))).set(pl.Series(~wanted), None)
    return arm.rows[name].gather(index)


def _texts(arm: Arm, column: pl.Series) -> list[Any]:
    text = cells.as_text(column)
    if cells.has_digests(text):
        raise Refusal(
            "its outputs were read without their text, so they cannot be graded",
            "Give the cases and their oracles with --cases.",
            arm.run.name,
        )
    return text.to_list()


def _value(arm: Arm, column: pl.Series, row: int, cell: Any) -> float | None:
    """Whole numbers stay whole, since a float would round a large one across a bound."""
    if isinstance(cell, str):
        for number in (int, float):
            with suppress(ValueError):
                return _value(arm, column, row, number(cell.strip() or "nan"))
    elif type(cell) is float:
        return None if math.isnan(cell) else cell
    elif cell is None or type(cell) is int:
        return cell
    raise _malformed(arm, column, row, "a number")


def _malformed(arm: Arm, column: pl.Series, row: int, wanted: str) -> Refusal:
    return Refusal(
        f"{column.name} of case {quoted(arm.rows['id'][row])} is "
        f"{quoted(cells.as_text(column.slice(row, 1))[0])}",
        f"Write {wanted}, or leave it out.",
        arm.where(row),
    )
