"""One JSON object a line.

The fast path: blocks of text whose rows all have one simple shape.

Polars' parsers are quick but forgiving: they coerce types, keep one of two equal keys and pad short
rows. So a block reaches them only after a regular expression has proved that there is nothing to
forgive. Any other block gives None, and is read by the careful path, which also words refusals.
"""

import codecs
import gc
import io
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import Any

import msgspec
import polars as pl

from heldout.readers import jsontext
from heldout.readers.columns import (
    PLACE,
    SPREAD,
    bare,
)
from heldout.readers.source import ReadOptions, Source
from heldout.readers.table import Reader, Record, Table, TableBuilder, require_object

_SMALLEST = 1 << 17  # Below this many bytes, compiling the expression costs more than it saves.
_PARALLEL = 1 << 22
_WIDEST = 60
_SAMPLED = 40

_HEX = "[0-9a-fA-F]"
_UNICODE = (
    rf"[0-9a-cA-CefEF]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}"
    rf"|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
)
_WHOLE = r"(?:0|-?[1-9][0-9]{0,17})"
_VALUES = {
    str: (rf'"(?:[^"\\\x00-\x1f]|\\(?:["\\/bfnrt]|u(?:{_UNICODE})))*"', pl.String),
    bool: ("true|false", pl.Boolean),
    int: (_WHOLE, pl.Int64),
    float: (
        rf"(?:-0|{_WHOLE})(?:\.[0-9]+(?:[eE][+-]?[0-9]{{1,2}})?|[eE][+-]?[0-9]{{1,2}})",
        pl.Float64,
    ),
}
_KEY = re.compile(r"[\w .@/-]+", re.ASCII)


def each_block(
    source: Source, parse: Callable[[bytes, int], pl.DataFrame | None]
) -> Iterator[tuple[int, bytes, pl.DataFrame | None]]:
    """Each block in order, with its first line and its frame. Several are parsed at a time."""
    blocks = source.blocks()
    if source.size < _PARALLEL:
        yield from ((first, block, parse(block, first)) for first, block in blocks)
        return
    workers = min(4, pl.thread_pool_size())
    with ThreadPoolExecutor(workers) as pool:
        started = ((first, block, pool.submit(parse, block, first)) for first, block in blocks)
        window = deque(islice(started, workers))
        while window:
            first, block, frame = window.popleft()
            window.extend(islice(started, 1))
            yield first, block, frame.result()


def looks_packed(block: bytes) -> bool:
    """Whether Polars would try to unpack this text. Of its marks, only zlib's are valid UTF-8."""
    return block.startswith((b"x\x01", b"x^", b"x\xda"))


def json_lines(block: bytes, first: int) -> pl.DataFrame | None:
    """JSON objects, one a line, with their keys in one order and one type under each key."""
    if len(block) < _SMALLEST:
        return None
    try:
        sample = [msgspec.json.decode(line) for line in islice(io.BytesIO(block), _SAMPLED)]
    except (ValueError, RecursionError):
        return None
    frame = _parsed(block, sample)
    if frame is None:
        return None
    # The careful path has no type for a column without values, and sorts the keys.
    typed = (c if c.null_count() < len(c) else pl.Series(c.name, [None] * len(c)) for c in frame)
    return _placed(pl.DataFrame(sorted(typed, key=lambda c: c.name.split(".", 1))), first)


def _parsed(block: bytes, sample: Sequence[Any]) -> pl.DataFrame | None:
    shape = _object(sample, nested=False)
    if shape is None or not _every_line(block, shape[0]):
        return None
    columns = []
    for column in pl.read_ndjson(io.BytesIO(block), schema=shape[1]):
        if column.dtype == pl.Struct:
            columns += [c.alias(f"{column.name}.{c.name}") for c in column.struct.unnest()]
        else:
            columns.append(column)
    return pl.DataFrame(columns)


def _member(key: str, value: str) -> str:
    return '"' + key.replace(".", r"\.") + f'": ?(?:{value})'


def _object(sample: Sequence[Any], *, nested: bool) -> tuple[str, dict[str, Any]] | None:
    """An expression for objects like these, and their schema. Only the first key is required."""
    if not sample or any(type(row) is not dict for row in sample):
        return None
    keys = list(max(sample, key=len))
    if not 0 < len(keys) <= _WIDEST:
        return None
    parts = []
    schema: dict[str, Any] = {}
    for key in keys:
        values = [row[key] for row in sample if row.get(key) is not None]
        kinds = set(map(type, values)) or {str}
        if len(kinds) > 1 or not _KEY.fullmatch(key) or bare(key) != key:
            return None
        if kinds == {dict} and key in SPREAD and not nested:
            if (inner := _object(values, nested=True)) is None:
                return None
            value, schema[key] = inner[0], pl.Struct(inner[1])
        elif known := _VALUES.get(kinds.pop()):
            value, schema[key] = known
        else:
            return None
        parts.append(_member(key, f"{value}|null"))
    return r"\{" + parts[0] + "".join(f"(?:, ?{part})?" for part in parts[1:]) + r"\}", schema


def delimited(block: bytes, first: int, columns: list[str], delimiter: str) -> pl.DataFrame | None:
    """Rows of exactly these columns, one a line, none of them blank."""
    if (first == 1 and len(block) < _SMALLEST) or not 1 < len(columns) <= _WIDEST:
        return None
    mark = rf"\x{ord(delimiter):02x}"
    cell = rf'(?:[^"\r\n{mark}]*|"(?:[^"\r\n]|"")*")'
    blank = rf'(?m)^[\s\x1c-\x1f"{mark}&&[^\n]]*\n|\ufeff'
    if looks_packed(block) or not _every_line(
        block, mark.join([cell] * len(columns)), but_not=blank
    ):
        return None
    frame = pl.read_csv(
        block if block.endswith(b"\n") else block + b"\n",
        has_header=False,
        separator=delimiter,
        schema=dict.fromkeys(columns, pl.String),
    )
    if b'""' in block:
        frame = pl.DataFrame([column.replace("", None) for column in frame])
    return _placed(pl.DataFrame([frame.get_column(name) for name in sorted(columns)]), first)


def _every_line(block: bytes, line: str, but_not: str | None = None) -> bool:
    try:
        text = pl.Series([block if block.endswith(b"\n") else block + b"\n"]).cast(pl.String)
        if but_not is not None and text.str.contains(but_not).item():
            return False
        return bool(text.str.contains(rf"\A(?:{line}\r?\n)+\z").item())
    except pl.exceptions.PolarsError:  # The expression is too large.
        return False


def _placed(frame: pl.DataFrame, first: int) -> pl.DataFrame:
    lines = pl.int_range(first, first + frame.height, eager=True)
    return frame.insert_column(0, lines.alias(PLACE))


_decode = msgspec.json.Decoder(dict).decode


def batches(source: Source) -> Iterator[tuple[list[Record], Sequence[int]]]:
    """The file's records in batches, with their line numbers."""
    for first, block in source.blocks():
        yield _batch(source, first, block)


def _batch(source: Source, first: int, block: bytes) -> tuple[list[Record], Sequence[int]]:
    lines = block.rstrip().split(b"\n")
    try:
        records = list(map(_decode, lines))
        if jsontext.is_faithful(block, records):
            return records, range(first, first + len(records))
    except (ValueError, RecursionError):
        pass
    # Files that were joined end to end have a byte-order mark at the start of each part.
    stripped = (line.removeprefix(codecs.BOM_UTF8) for line in lines)
    filled = {number: line for number, line in enumerate(stripped, first) if line.strip()}
    return [_record(source, number, line) for number, line in filled.items()], list(filled)


def _record(source: Source, number: int, line: bytes) -> Record:
    value = jsontext.parse(line, source.name, number)
    return require_object(value, f"{source.name} line {number}")


def _detect(source: Source) -> bool:
    record = source.first_record
    if record is None:
        return False
    # A file of one line is one row if it has an id, and otherwise a JSON document.
    return source.document is None or is_row(record, source.options)


def is_row(record: Record, options: ReadOptions) -> bool:
    """Whether an object is one case, and not a collection that has an id of its own."""
    key = options.id_key(record)
    holds_rows = any(
        isinstance(rows, list) and rows and type(rows[0]) is dict and is_row(rows[0], options)
        for name, rows in record.items()
        if name not in options.vocabulary.known
    )
    return key is not None and not isinstance(record[key], dict | list) and not holds_rows


def _tried(source: Source) -> Iterator[tuple[int, bytes, pl.DataFrame | None]]:
    """Each block, with what the fast path made of it."""
    if source.options.keep_records:
        return ((first, block, None) for first, block in source.blocks())
    return each_block(source, json_lines)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Decoded JSON has no cycles, and looking for them takes as long as decoding it."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _read(source: Source) -> Table:
    builder = TableBuilder(source.name, source.options)
    for first, block, frame in _tried(source):
        if frame is None:
            with _without_collection():
                builder.add(*_batch(source, first, block))
        else:
            builder.add_frame(frame)
    return builder.table("JSONL")


READER = Reader("JSONL", _detect, _read)
