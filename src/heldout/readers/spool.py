"""Long text that a table holds only as digests, kept out of memory for whoever needs it whole.

A seal knows cases by their text, and a look's digests cover every cell. Both take it from here a
piece at a time.
"""

import weakref
from collections.abc import Iterator
from functools import cmp_to_key
from tempfile import SpooledTemporaryFile

import polars as pl

_PIECE = 1 << 21  # Bytes of text in memory at a time.


class TextSpool:
    """The text behind each digest of `cells.shortened`, in a temporary file with no name."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_PIECE)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: dict[str, tuple[int, int]] = {}
        self._size = 0

    def keep(self, short: pl.Series, whole: pl.Series) -> None:
        self._file.seek(self._size)
        replaced = short != whole
        for digest, text in zip(short.filter(replaced), whole.filter(replaced), strict=True):
            if digest.strip() not in self._places:
                size = self._file.write(text.strip().encode())
                self._places[digest.strip()] = self._size, size
                self._size += size

    def holds(self, column: pl.Series) -> bool:
        """Whether a column may have digests to restore. One that is a case's id stays its id."""
        is_text = column.dtype == pl.String and column.name != "id"
        return bool(self._places) and is_text and column.str.contains("\0", literal=True).any()

    def whole(self, cell: str) -> str:
        if (place := self._places.get(digest := cell.strip())) is None:
            return cell
        self._file.seek(place[0])
        return cell.replace(digest, self._file.read(place[1]).decode())

    def frames(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """The rows as the file had them, a few at a time if they are long."""
        if not (shortened := [column.name for column in rows if self.holds(column)]):
            yield rows
            return
        for part in rows.iter_slices(1 + _PIECE * len(self._places) // self._size):
            yield part.with_columns(
                pl.Series(name, [cell and self.whole(cell) for cell in part[name]], pl.String)
                for name in shortened
            )

    def pieces(self, column: pl.Series) -> Iterator[pl.Series]:
        return (part.to_series() for part in self.frames(column.to_frame()))

    def ranks(self, column: pl.Series) -> pl.Series:
        """What to sort by, to have the rows in the order of the column's whole text."""
        if not self.holds(column):
            return column

        def order(first: str, second: str) -> int:
            return -1 if self.whole(first) < self.whole(second) else 1

        distinct = sorted(column.drop_nulls().unique(), key=cmp_to_key(order))
        return column.replace_strict(distinct, range(len(distinct)), default=None)
