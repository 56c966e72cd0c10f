"""Rows held in memory: a Polars or pandas data frame, any iterable of mappings, or bare scores."""

import dataclasses
import datetime
import enum
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from numbers import Real
from typing import Any

import polars as pl

from heldout.core.findings import Refusal
from heldout.readers import cells, limits
from heldout.readers.columns import (
    PLACE,
    POSITION,
    SPREAD,
)
from heldout.readers.source import ReadOptions, Source
from heldout.readers.table import Reader, Record, Table, TableBuilder

_JSON_TYPES = (str, int, float, bool, type(None))
_PANDAS_INDEX = "__index_level_0__"


def read(data: Any, name: str, options: ReadOptions) -> Table:
    if options.role == "run" and (table := of_scores(data, name, options)) is not None:
        return table
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    elif hasattr(data, "notna") and hasattr(data, "columns"):
        data = _from_pandas(data, name)
    elif hasattr(data, "__arrow_c_stream__") and hasattr(data, "column_names"):
        data = pl.DataFrame(data)
    try:
        if isinstance(data, pl.DataFrame):
            builder = of_polars(data, name, options)
        else:
            builder = TableBuilder(name, options).extend(enumerate(_records(data, name), 1))
    except RecursionError:
        raise Refusal.of("too_large.nesting", name, limit=limits.NESTING) from None
    return builder.table("data frame", unit="row")


def of_scores(data: Any, name: str, options: ReadOptions) -> Table | None:
    """Read a mapping from id to score, a Series, or a list of scores. None for anything else."""
    is_column = len(getattr(data, "shape", ())) == 1
    index = getattr(data, "index", None) if is_column else None  # Only a pandas Series has one.
    ids: Sequence[Any]
    if isinstance(data, Mapping):
        ids, scores, numbered = list(data), list(data.values()), False
    elif index is not None:
        ids, scores = index.tolist(), data.astype(object).where(data.notna(), None).tolist()
        numbered = ids == list(range(len(ids)))
    elif is_column or isinstance(data, list | tuple):
        ids, scores, numbered = range(len(data)), data, True
    else:
        return None
    kinds = (Real, type(None)) if numbered and not is_column else (Real, type(None), str)
    if not ids or not all(isinstance(_native(score), kinds) for score in scores):
        return None
    # A Series is usually named for its system. One named like a cost must not become a score.
    label = str(getattr(data, "name", ""))
    costly = label and options.vocabulary.may_be_cost(label)
    metric = options.measured or (label if costly else "score")
    key = "id" if options.id_field in (None, POSITION) else options.id_field
    rows = ({key: case, metric: score} for case, score in zip(ids, scores, strict=True))
    return replace(read(rows, name, options), positional=numbered)


def of_polars(frame: pl.DataFrame, name: str, options: ReadOptions) -> TableBuilder:
    """Only nested values and dates pass through Python objects."""
    limits.require_shape(frame.height, frame.width, name)
    given = [_widened(c) for c in frame if c.name not in (_PANDAS_INDEX, PLACE)]
    columns = {PLACE: pl.int_range(1, frame.height + 1, eager=True)}
    for column in chain.from_iterable(map(_spread, given)):
        if column.name in columns:
            raise Refusal.of("duplicate_column.frame", name)
        columns[column.name] = _typed(column)
    builder = TableBuilder(name, options)
    records = (
        {key: _native(value, sparse=True) for key, value in row.items()}
        for row in pl.DataFrame(given).iter_rows(named=True)
    )
    builder.add_frame(pl.DataFrame(columns), records)
    return builder


def _spread(column: pl.Series) -> list[pl.Series]:
    if column.name in SPREAD and column.dtype == pl.Object:
        values = [value if isinstance(value, Mapping) else {} for value in column.to_list()]
        keys = sorted(set().union(*values), key=str)
        return [
            cells.column_of(f"{column.name}.{key}", [_native(value.get(key)) for value in values])
            for key in keys
        ]
    if column.name in SPREAD and column.dtype == pl.Struct:
        return [_widened(c).alias(f"{column.name}.{c.name}") for c in column.struct.unnest()]
    return [column]


def _widened(column: pl.Series) -> pl.Series:
    """A short float as the number that it prints as: 0.1, not 0.10000000149."""
    if column.dtype.is_float() and column.dtype != pl.Float64:
        return column.cast(pl.String).cast(pl.Float64)
    return column


def _typed(column: pl.Series) -> pl.Series:
    if column.dtype in (pl.String, pl.Boolean, pl.Int64, pl.Float64, pl.Null):
        return column
    if column.dtype.is_integer():
        narrow = column.cast(pl.Int64, strict=False)
        return narrow if narrow.null_count() == column.null_count() else column.cast(pl.String)
    if column.dtype in (pl.Categorical, pl.Enum) or column.dtype.is_decimal():
        return column.cast(pl.String)
    sparse = column.dtype != pl.Object
    return cells.column_of(column.name, [_native(v, sparse=sparse) for v in column.to_list()])


def _from_pandas(data: Any, name: str) -> pl.DataFrame:
    """Column by column, since Polars' own conversion needs pyarrow and guesses at mixed types."""
    if any(data.index.names):
        data = data.reset_index(drop=bool(set(data.index.names) & set(data.columns)))
    if len(set(map(str, data.columns))) < len(data.columns):
        raise Refusal.of("duplicate_column.frame", name)
    columns = []
    for key, column in data.items():
        if type(column.dtype).__module__.startswith("numpy") and column.dtype.kind in "biuf":
            columns.append(pl.Series(str(key), column.to_numpy(), nan_to_null=True))
            continue
        values = column.astype(object).where(column.notna(), None).tolist()
        if set(map(type, values)) <= {str, type(None)}:
            columns.append(pl.Series(str(key), values, pl.String))
        else:
            columns.append(pl.Series(str(key), values, pl.Object))
    return pl.DataFrame(columns)


def _records(data: Any, name: str) -> Iterator[Record]:
    single = isinstance(data, Mapping | bytes) or not isinstance(data, Iterable)
    for row in [None] if single else data:
        if dataclasses.is_dataclass(row) and not isinstance(row, type):
            row = _of_case(row)
        if not isinstance(row, Mapping):
            kind = type(data if single else row).__name__
            raise Refusal.of("not_rows", name, kind=kind)
        yield {str(key): _native(value) for key, value in row.items()}


def _of_case(case: Any) -> Record:
    """A `heldout.Case`, or any other dataclass, as the row that it was read from."""
    row = {field.name: getattr(case, field.name) for field in dataclasses.fields(case)}
    if isinstance(row.get("metadata"), Mapping) and "is_held_out" in row["metadata"]:
        row = {**row.pop("metadata"), **row, "is_held_out": None}
    return {key: value for key, value in row.items() if value is not None}


def _native(value: Any, *, sparse: bool = False) -> Any:
    """A value in JSON's types. `sparse` drops the nulls with which structs are padded."""
    if type(value) in _JSON_TYPES:
        return value
    if isinstance(value, Mapping):
        pairs = (pair for pair in value.items() if not sparse or pair[1] is not None)
        return {str(key): _native(item, sparse=sparse) for key, item in pairs}
    if isinstance(value, list | tuple):
        return [_native(item, sparse=sparse) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_native, value), key=str)
    if isinstance(value, enum.Enum):
        return _native(value.value)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if hasattr(value, "tolist") and type(plain := value.tolist()) is not type(value):
        return _native(plain, sparse=sparse)
    return float(value) if isinstance(value, float) else str(value)


def _read(source: Source) -> Table:
    try:
        with source.open() as stream:
            scan = pl.scan_parquet(stream if source.size > limits.DOCUMENT else stream.read())
            height = scan.select(pl.len()).collect().item()
            width = len(scan.collect_schema())
            limits.require_shape(height, width, source.name)
            # A constant column is a few bytes in the file, however many cells it has.
            if height * width > (most := limits.unpacked(source.size)):
                raise Refusal.of(
                    "too_large.unpacked",
                    source.name,
                    limit=limits.size(most),
                    kind="this Parquet file",
                )
            frame = scan.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError) as error:
        raise Refusal.of("damaged_parquet", source.name, error=error) from None
    return of_polars(frame, source.name, source.options).table("Parquet", unit="row")


READER = Reader(
    "Parquet", lambda source: source.head.startswith(b"PAR1") and not source.is_text, _read
)
