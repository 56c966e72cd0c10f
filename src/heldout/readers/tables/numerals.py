"""Numbers as people write them. Only the whole column can say what a comma means."""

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
