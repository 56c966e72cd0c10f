"""Plain text in columns and paragraphs."""

import unicodedata
from collections.abc import Container, Iterable, Iterator, Sequence

from heldout.report.escape import inert


def align(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> Iterator[str]:
    """Yield each row as an indented line. The columns whose numbers are in `right` end flush."""
    cells = [[inert(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = (gaps[n] + cell if n in right else cell + gaps[n] for n, cell in enumerate(row))
        yield ("  " + "  ".join(padded)).rstrip()


def paragraphs(blocks: Iterable[Iterable[str]]) -> str:
    """Return the blocks of lines that are not empty as one text, safe for a terminal."""
    return "\n\n".join(filter(None, ("\n".join(map(inert, block)) for block in blocks))) + "\n"


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return len(text) + wide - sum(bool(unicodedata.combining(letter)) for letter in text)
