"""An arm's raw outputs, in the types that oracles and rank measures take."""

import math
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import polars as pl

from heldout.core.findings import Finding, Refusal
from heldout.readers import cells, columns
from heldout.schema import case_ids
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import Run
from heldout.stats.base import Bools

_ITEMS = msgspec.json.Decoder(list[str | int] | None)


def require(aligned: AlignedRuns, name: str, reader: str | Finding) -> None:
    """Refuse a flag that reads a field which neither run has, unless nothing ran at all."""
    working = [arm for arm in aligned.arms if not arm.failed.all()]
    if working and not any(name in arm.rows.columns for arm in aligned.arms):
        raise Refusal.of(
            "output_field_missing",
            working[0].name,
            reader=reader,
            name=name,
            fields=columns.visible(working[0].rows),
        )


def field(arm: Run, name: str, wanted: Bools) -> list[Any]:
    """An output field of each row. None where it is missing or the row is not `wanted`."""
    if name == "items":
        return rankings(arm, wanted).to_list()
    column = _column(arm, name, wanted)
    if name == "text":
        return _texts(arm, column)
    if name == "value":
        return [_value(arm, column, row, cell) for row, cell in enumerate(column.to_list())]
    numbers = case_ids.numbers(arm.table, arm.rows, column)
    if name == "turns":
        return numbers.to_list()
    for row in (~numbers.is_in([0.0, 1.0])).arg_true().head(1):
        raise _malformed(arm, column, row, "yes_no")
    return numbers.cast(pl.Boolean).to_list()


def rankings(arm: Run, wanted: Bools) -> pl.Series:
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
            raise _malformed(arm, column, row, "items") from None
        lists.append(None if items is None else list(map(str, items)))
    return pl.Series("items", lists, pl.List(pl.String))


def _column(arm: Run, name: str, wanted: Bools) -> pl.Series:
    if name not in arm.rows.columns:
        return pl.repeat(None, arm.rows.height, dtype=pl.String, eager=True).alias(name)
    if wanted.all():
        return arm.rows[name]
    index = pl.Series(np.arange(len(wanted))).set(pl.Series(~wanted), None)
    return arm.rows[name].gather(index)


def _texts(arm: Run, column: pl.Series) -> list[Any]:
    text = cells.as_text(column)
    if cells.has_digests(text):
        raise Refusal.of("outputs_not_kept", arm.name)
    return text.to_list()


def _value(arm: Run, column: pl.Series, row: int, cell: Any) -> float | None:
    """Whole numbers stay whole, since a float would round a large one across a bound."""
    if isinstance(cell, str):
        for number in (int, float):
            with suppress(ValueError):
                return _value(arm, column, row, number(cell.strip() or "nan"))
    elif type(cell) is float:
        return None if math.isnan(cell) else cell
    elif cell is None or type(cell) is int:
        return cell
    raise _malformed(arm, column, row, "number")


def _malformed(arm: Run, column: pl.Series, row: int, wanted: str) -> Refusal:
    return Refusal.of(
        f"malformed_output.{wanted}",
        arm.where(row),
        column=column.name,
        case=arm.rows["id"][row],
        cell=cells.as_text(column.slice(row, 1))[0],
    )
