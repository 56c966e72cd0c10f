"""Parquet files, and rows held in memory: a data frame, an iterable of mappings, or bare scores."""

import dataclasses
import datetime
import enum
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import polars as pl

from heldout.core.findings import Refusal
from heldout.readers import limits
from heldout.readers.columns import PLACE, POSITION, SPREAD
from heldout.readers.plain.json_lines import line_numbers
from heldout.readers.source import ReadOptions, Source
from heldout.readers.table import Reader, Record, Table, TableBuilder, columns_of, require_names


def read(data: Any, name: str, options: ReadOptions) -> Table:
    if options.role == "run" and (table := of_scores(data, name, options)) is not None:
        return table
    if hasattr(data, "notna") and hasattr(data, "columns"):
        data = _from_pandas(data, name)
    elif hasattr(data, "__arrow_c_stream__") and hasattr(data, "column_names"):
        data = pl.DataFrame(data)
    try:
        if isinstance(data, pl.DataFrame | pl.LazyFrame):
            builder = _build(data.lazy().collect(), name, options)
        else:
            builder = TableBuilder(name, options).extend(enumerate(_records(data, name), 1))
    except RecursionError:
        raise Refusal.of("bad_json.unicode", name) from None
    return builder.table("data frame", unit="row")


def of_scores(data: Any, name: str, options: ReadOptions) -> Table | None:
    """Read a mapping from id to score, a Series, or a list of scores. None for anything else."""
    is_column = len(getattr(data, "shape", ())) == 1
    ids: Sequence[Any]
    if isinstance(data, Mapping):
        ids, scores, numbered = list(data), list(data.values()), False
    elif is_column and hasattr(data, "notna"):
        ids, scores = data.index.tolist(), _pandas_values(data)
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
    return dataclasses.replace(read(rows, name, options), positional=numbered)


def _build(frame: pl.DataFrame, name: str, options: ReadOptions) -> TableBuilder:
    limits.require_shape(frame.height, frame.width, name)
    frame = pl.DataFrame([_widen(c) for c in frame if c.name not in ("__index_level_0__", PLACE)])
    columns = [each for column in frame for each in _as_cells(column, name, options)]
    builder = TableBuilder(name, options)
    records = (
        {key: _native(value, sparse=True) for key, value in row.items()}
        for row in frame.iter_rows(named=True)
    )
    builder.add_columns([line_numbers(1, frame.height), *columns], records)
    return builder


def _widen(column: pl.Series) -> pl.Series:
    """Return a short float as the number that it prints as: 0.1, not 0.10000000149."""
    is_short = column.dtype.is_float() and column.dtype != pl.Float64
    return column.cast(pl.String).cast(pl.Float64) if is_short else column


def _as_cells(column: pl.Series, name: str, options: ReadOptions) -> Iterator[pl.Series]:
    """Yield a column, or its entries, in the types of `cells`. Most need no Python objects."""
    if column.dtype in (pl.String, pl.Boolean, pl.Float64, pl.Null):
        yield column
    elif column.dtype.is_integer():
        narrow = column.cast(pl.Int64, strict=False)
        yield narrow if narrow.null_count() == column.null_count() else column.cast(pl.String)
    elif column.dtype in (pl.Categorical, pl.Enum) or column.dtype.is_decimal():
        yield column.cast(pl.String)
    elif column.dtype == pl.Struct and column.name in SPREAD:
        for entry in column.to_frame().unnest(column.name, separator="."):
            yield from _as_cells(_widen(entry), name, options)
    else:
        values = (_native(value, sparse=column.dtype != pl.Object) for value in column.to_list())
        yield from columns_of([{column.name: value} for value in values], name, options)


def _from_pandas(data: Any, name: str) -> pl.DataFrame:
    """Convert by column, since Polars' own way needs pyarrow and guesses at mixed types."""
    if any(data.index.names):
        data = data.reset_index(drop=bool(set(data.index.names) & set(data.columns)))
    require_names(list(map(str, data.columns)), name)
    columns = []
    for key, column in data.items():
        if type(column.dtype).__module__.startswith("numpy") and column.dtype.kind in "biuf":
            columns.append(pl.Series(str(key), column.to_numpy(), nan_to_null=True))
        else:
            values = _pandas_values(column)
            is_text = set(map(type, values)) <= {str, type(None)}
            columns.append(pl.Series(str(key), values, pl.String if is_text else pl.Object))
    return pl.DataFrame(columns)


def _pandas_values(column: Any) -> Any:
    return column.astype(object).where(column.notna(), None).tolist()


def _records(data: Any, name: str) -> Iterator[Record]:
    if isinstance(data, Mapping | bytes) or not isinstance(data, Iterable):
        raise Refusal.of("not_rows", name, kind=type(data).__name__)
    for row in data:
        if dataclasses.is_dataclass(row) and not isinstance(row, type):
            row = _of_case(row)
        if not isinstance(row, Mapping):
            raise Refusal.of("not_rows", name, kind=type(row).__name__)
        yield {str(key): _native(value) for key, value in row.items()}


def _of_case(case: Any) -> Record:
    """Return a `heldout.Case`, or any other dataclass, as the row that it was read from."""
    row = {field.name: getattr(case, field.name) for field in dataclasses.fields(case)}
    if isinstance(row.get("metadata"), Mapping) and "is_held_out" in row["metadata"]:
        row = {**row.pop("metadata"), **row, "is_held_out": None}
    return {key: value for key, value in row.items() if value is not None}


def _native(value: Any, *, sparse: bool = False) -> Any:
    """Return a value in JSON's types. `sparse` drops the nulls with which structs are padded."""
    if type(value) in (str, int, float, bool, type(None)):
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


def _read_file(source: Source) -> Table:
    try:
        with source.open() as stream:
            scan = pl.scan_parquet(stream if source.size > limits.DOCUMENT else stream.read())
            height, width = scan.select(pl.len()).collect().item(), len(scan.collect_schema())
            limits.require_shape(height, width, source.name)
            # A constant column is a few bytes in the file, however many cells it has.
            limits.require_unpacked(height * width, source.size, source.name)
            frame = scan.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError) as error:
        raise Refusal.of("damaged_parquet", source.name, error=error) from None
    return _build(frame, source.name, source.options).table("Parquet", unit="row")


READER = Reader("Parquet", lambda file: file.head[:4] == b"PAR1" and not file.is_text, _read_file)
