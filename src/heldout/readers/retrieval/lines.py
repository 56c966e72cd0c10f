"""Files with a fixed row of fields on each line, read a block at a time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import polars as pl

from heldout.core.findings import Refusal
from heldout.readers import cells
from heldout.readers.plain.json_lines import each_block, looks_packed
from heldout.readers.source import Source
from heldout.schema import names

LINE = "line"

_FIRST_LINE = re.compile(rb"^[ \t]*([^#\s].*)", re.MULTILINE)
_SPACES = bytes.maketrans(b"\t\v\f", b"   ")


def opening(source: Source) -> list[str]:
    """The words of the first line that is no comment, unless it is JSON or a table's header."""
    line = _FIRST_LINE.search(source.head) if source.is_text else None
    words = line[1].decode(errors="replace").split() if line else []
    if not words or words[0][0] in '{["' or "," in words[0] or ";" in words[0]:
        return []
    return [] if cells.normal_name(words[0]) in names.ID else words


def is_number(word: str) -> bool:
    with suppress(ValueError):
        float(word)
        return True
    return False


def read(
    source: Source, fields: Sequence[str], number: str, *, extra: bool
) -> Iterator[pl.DataFrame]:
    """Whitespace-separated `fields` and LINE. All are text, except the one named by `number`.

    Blank lines and # comments are skipped. Further fields are dropped if `extra`, else refused.
    """
    quick = partial(_regular, fields=fields, number=number) if extra else lambda *_: None
    for line, block, regular in each_block(source, quick):
        yield _irregular(source, block, line, fields, number, extra) if regular is None else regular


def _regular(block: bytes, line: int, fields: Sequence[str], number: str) -> pl.DataFrame | None:
    """The quick way, for a block with one blank between fields and nothing else to skip."""
    if looks_packed(block) or _has_stray_return(block):
        return None
    if any(blank in block for blank in (b"\t", b"\v", b"\f")):
        block = block.translate(_SPACES)
    try:
        rows = pl.read_csv(
            block,
            has_header=False,
            separator=" ",
            quote_char=None,
            schema={name: pl.Float64 if name == number else pl.String for name in fields},
            truncate_ragged_lines=True,
            row_index_name=LINE,
            row_index_offset=line,
        )
    except pl.exceptions.PolarsError:
        return None
    if any(rows.null_count().row(0)) or rows[number].is_nan().any():
        return None
    return None if b"#" in block and rows[fields[0]].str.starts_with("#").any() else rows


def _has_stray_return(block: bytes) -> bool:
    """Whether a carriage return stands anywhere but at the end of a line."""
    if b"\r" not in block:
        return False
    data = np.frombuffer(block, np.uint8)
    return bool(((data[:-1] == ord("\r")) & (data[1:] != ord("\n"))).any())


def _irregular(
    source: Source, block: bytes, line: int, fields: Sequence[str], number: str, extra: bool
) -> pl.DataFrame:
    words = pl.col("text").str.extract_all(r"[^ \t\r\v\f]+")
    lines = _text_lines(block, line).with_columns(words=words)
    lines = lines.filter(~pl.col("words").list.first().str.starts_with("#"))
    return _split(source, lines, fields, number, extra=extra)


def _text_lines(block: bytes, line: int) -> pl.DataFrame:
    """The `text` and LINE of each line that is not blank."""
    text = pl.Series("text", [block.decode()]).str.split("\n").explode()
    return text.to_frame().with_row_index(LINE, line).filter(pl.col("text").str.contains(r"\S"))


def _split(
    source: Source, lines: pl.DataFrame, fields: Sequence[str], number: str, *, extra: bool
) -> pl.DataFrame:
    """Lines with their `words`, as a column for each field."""
    size = pl.col("words").list.len()
    wrong = size < len(fields) if extra else size != len(fields)
    for row in lines.filter(wrong).head(1).iter_rows(named=True):
        raise Refusal.of(
            "malformed_trec.fields",
            f"{source.name} line {row[LINE]}",
            text=row["text"].strip(),
            fields=len(fields),
            other_fields=", ".join(fields),
        )
    rows = lines.select(
        LINE, **{name: pl.col("words").list.get(n) for n, name in enumerate(fields)}
    )
    numbers = rows[number].cast(pl.Float64, strict=False).fill_nan(None)
    for index in numbers.is_null().arg_true().head(1):
        raise Refusal.of(
            "malformed_trec.number",
            f"{source.name} line {rows[LINE][index]}",
            number=number,
            rows=rows[number][index],
        )
    return rows.with_columns(numbers)
