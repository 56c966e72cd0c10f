"""What a cell means: as text, as a number or as a yes/no.

A column is Boolean, Int64, Float64 or String. Nested values, and all values of a column of mixed
types, are text: strings as they are, anything else as key-sorted JSON. So a CSV and a JSONL file
with the same content give the same columns.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import polars as pl

_PERCENT = r"\s*%?$"
# 1.234 can be read either way.
EITHER_POINT = r"^[+-]?[1-9][0-9]{0,2}\.[0-9]{3}" + _PERCENT
_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_COMMA_STYLE = (
    rf"^[+-]?(?:[0-9]+|[1-9][0-9]{{0,2}}(?:\.[0-9]{{3}})+)(?:,[0-9]+)?{_EXPONENT}{_PERCENT}"
)
_POINT_STYLE = (
    rf"^[+-]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:,[0-9]{{3}})+)(?:\.[0-9]*)?{_EXPONENT}{_PERCENT}"
)
_SPACED = r"^[+-]?[1-9][0-9]{0,2}(?:[ \u00a0\u202f'\u2019][0-9]{3})+(?:[.,][0-9]+)?$"
NUMERAL = r"^[+\u2212-]?[.,]?[0-9][0-9.,' \u00a0\u202f\u2019]*" + _EXPONENT + _PERCENT


def shows_decimal_commas(text: pl.Series) -> bool:
    """Whether some cell, such as 0,5, has a decimal comma, and no other cell rules that out."""
    comma, point = _styles(text)
    return bool((comma & ~point).any() and not (point & ~comma).any())


def with_points(text: pl.Series) -> pl.Series:
    """A column of decimal commas, respelled. Cells that are no number stay as they are."""
    respelled = text.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True)
    return respelled.zip_with(text.str.contains(_COMMA_STYLE).fill_null(False), text)


def parse(text: pl.Series) -> pl.Series:
    """Each stripped cell's number. Null if it is none, or if the column leaves it ambiguous."""
    text = text.str.replace(r"^\u2212", "-")
    joined = text.str.replace_all(r"[^0-9.,+-]", "")
    text = joined.zip_with(text.str.contains(_SPACED).fill_null(False), text)
    comma, point = _styles(text)
    if shows_decimal_commas(text):
        text = with_points(text)
    elif (point & ~comma).any() and not (comma & ~point).any():
        text = text.str.replace_all(",", "", literal=True).zip_with(point, text)
    plain = text.cast(pl.Float64, strict=False).fill_nan(None)
    percent = (text.str.extract(r"^([+-]?[0-9.]+)\s*%$") + "e-2").cast(pl.Float64, strict=False)
    if percent.null_count() < len(percent):  # Beside 40%, a bare 1 could be 1% or 100%.
        return percent.fill_null(plain.set((plain != 0).fill_null(False), None))
    return plain


def _styles(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Which cells are numbers if the decimal mark is a comma, and which if it is a point."""
    numeral = text.str.contains(NUMERAL).fill_null(False)
    return (numeral & text.str.contains(_COMMA_STYLE)), (numeral & text.str.contains(_POINT_STYLE))


_YES = ("true", "yes", "y", "pass", "passed", "correct", "success", "resolved", *"✅✓✔")
_NO = ("false", "no", "n", "fail", "failed", "incorrect", "failure", "unresolved", *"❌✗✘")
_BLANK = ("", "nan", "null", "none", "n/a", "na", "#n/a", "<na>")
_WORDS = dict.fromkeys(_YES, 1.0) | dict.fromkeys(_NO, 0.0)
_FULL_WIDTH = {chr(ord(mark) + 0xFEE0): mark for mark in "0123456789.-%"}
_DTYPES = {str: pl.String, bool: pl.Boolean, int: pl.Int64, float: pl.Float64}
_LARGEST = 1e100  # Cubes of differences must stay finite.
_SHORT = 64
# A shortened cell. Python strips \x1c to \x1f as blanks, but Polars' \s leaves them out.
_DIGEST = r"^[\s\x1c-\x1f]*\x00[0-9a-f]{40}[\s\x1c-\x1f]*$"
_MANY = 50_000
_INLINE = 12  # Polars needs no further memory for a text of up to this many bytes.

_ENCODER = msgspec.json.Encoder(order="sorted", enc_hook=str)


@lru_cache(1 << 14)
def normal_name(name: str) -> str:
    """A column name without the case and spacing that people vary."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def text_of(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float):
        return json.dumps(value)
    return _ENCODER.encode(value).decode()


def column_of(name: str, values: Sequence[Any]) -> pl.Series:
    """Python values as a column, without losing any of them to a guessed type."""
    kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pl.Series(name, values, dtype=pl.Null)
    if kinds <= {dict, list}:
        lines = _ENCODER.encode_lines(values).decode().split("\n")[:-1]
        return pl.Series(name, lines, dtype=pl.String).replace("null", None)
    if len(kinds) == 1 and (dtype := _DTYPES.get(kinds.pop())):
        try:
            return pl.Series(name, values, dtype=dtype)
        except (OverflowError, TypeError):
            pass
    return pl.Series(name, [text_of(value) for value in values], dtype=pl.String)


def as_text(column: pl.Series) -> pl.Series:
    """A column as text. Floats go through Python, whose formatting is fixed."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
    if column.dtype.is_float() or column.dtype.is_nested() or column.dtype == pl.Object:
        return pl.Series(column.name, [text_of(value) for value in column.to_list()], pl.String)
    return column.cast(pl.String)


def as_ids(column: pl.Series) -> pl.Series:
    """Ids and other names as text. The number 1.0, as spreadsheets store 1, is the id `1`."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
        if ((column == column.round()) & (column.abs() < 2**53)).all():
            column = column.cast(pl.Int64)
    text = as_text(column)
    cell = pl.first()
    # Stripping copies all of the text, so look first. A lazy query does that piece by piece.
    untidy = (cell == "") | (cell.str.strip_chars().str.len_bytes() != cell.str.len_bytes())
    if len(text) > _MANY and not text.to_frame().lazy().select(untidy.any()).collect().item():
        return text
    text = text.str.strip_chars()
    return text.set(text == "", None) if (text == "").any() else text


def as_numbers(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """A column's numbers (null where blank or NaN), and a mask of the cells that are no number."""
    if column.dtype.is_integer() or column.dtype == pl.Boolean:  # None is NaN or too large.
        return column.cast(pl.Float64), pl.Series(column.name, np.zeros(len(column), bool))
    if column.dtype.is_numeric() or column.dtype == pl.Null:
        numbers = column.cast(pl.Float64).fill_nan(None)
        return numbers, (numbers.abs() > _LARGEST).fill_null(False)
    text = as_text(column)
    numbers = text.cast(pl.Float64, strict=False).fill_nan(None)
    if numbers.null_count() == text.null_count():
        return as_numbers(numbers)
    spelled = text.drop_nulls().unique()
    word = _word(spelled)
    value = parse(word).fill_null(
        word.replace_strict(_WORDS, default=None, return_dtype=pl.Float64)
    )
    bad = ((value.is_null() & ~word.is_in(_BLANK)) | (value.abs() > _LARGEST)).fill_null(False)
    return (
        text.replace_strict(spelled, value, default=None, return_dtype=pl.Float64),
        text.is_in(spelled.filter(bad).implode()).fill_null(False),
    )


def _word(text: pl.Series) -> pl.Series:
    """Return text in lower case. A tick or a cross stands for the few words after it."""
    text = text.str.replace_many(_FULL_WIDTH)
    return text.str.strip_chars().str.to_lowercase().str.replace(r"^([✅✓✔❌✗✘]).{0,20}$", "$1")


def is_numeric(column: pl.Series) -> bool:
    """Whether a column is meant as numbers or yes/no: most of its cells are, even if not all."""
    if column.dtype != pl.String:
        numeric = column.dtype.is_numeric() or column.dtype == pl.Boolean
        return numeric and column.null_count() < len(column)
    given = column.drop_nulls()
    word = _word(given.gather_every(len(given) // 2000 + 1))
    word = word.filter(~word.is_in(_BLANK))
    return 2 * (word.is_in(list(_WORDS)) | word.str.contains(NUMERAL)).sum() > len(word)


def comparable(column: pl.Series) -> pl.Series:
    """A column as text in which 1.0 is 1, since spreadsheets and data frames keep only one."""
    text = as_text(column)
    return text.str.replace(r"^(-?[0-9]+)\.0$", "$1") if text.str.ends_with(".0").any() else text


def as_answers(column: pl.Series) -> pl.Series:
    """Return a column as text in which letter case and outer spaces make no difference."""
    return comparable(as_ids(column)).str.to_lowercase()


def as_errors(column: pl.Series) -> pl.Series:
    """Error messages, null where the cell says that there was no error."""
    text = as_text(column)
    fine = [*_BLANK, "false", "no", "0", "0.0", "{}", "[]"]
    return text.set(text.str.strip_chars().str.to_lowercase().is_in(fine).fill_null(False), None)


def shared(column: pl.Series) -> pl.Series:
    """The same column, with one copy in memory of each text if it has only a few."""
    if column.dtype != pl.String or len(column) < 500:
        return column
    sample = column.head(200).to_list()
    if len(set(sample)) > 50 or max(len(cell or "") for cell in sample) <= _INLINE:
        return column
    # Polars keeps a view of each cell's bytes, so gathered cells share them.
    distinct = pl.Series(column.name, column.drop_nulls().unique().to_list(), pl.String)
    if not distinct.len() or 4 * distinct.len() > column.len():
        return column
    return distinct.gather(column.cast(pl.Enum(distinct)).to_physical())


def is_long(column: pl.Series) -> bool:
    """Return whether `shortened` may replace any cell."""
    return column.dtype == pl.String and (column.str.len_bytes() > _SHORT).any()


def shortened(column: pl.Series) -> pl.Series:
    """Text with each long cell replaced by its digest. Doing this twice changes nothing more.

    Blanks around a cell stay around its digest, so that `as_ids` can still remove them.
    """
    text = as_text(column)
    if not is_long(text):
        return text
    # A new column, since a patched one would keep the long text alive in its buffers.
    return pl.Series(text.name, [cell and _short(cell) for cell in text.to_list()], pl.String)


def has_digests(column: pl.Series) -> bool:
    """Whether `shortened` has replaced any cell."""
    return column.dtype == pl.String and column.str.contains(_DIGEST).any()


def _short(cell: str) -> str:
    content = cell.strip().encode()
    if len(content) <= _SHORT:
        return cell
    before, after = cell[: -len(cell.lstrip())], cell[len(cell.rstrip()) :]
    return f"{before}\0{hashlib.sha256(content).hexdigest()[:40]}{after}"
