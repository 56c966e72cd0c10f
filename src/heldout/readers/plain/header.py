"""Which row of a sheet or a CSV file names the columns."""

import re
from collections.abc import Sequence

from heldout.readers.tables import cells, names

SEARCHED = 50  # Rows.

_KNOWN = {*names.SCORE, *names.TEXT, *names.OUTPUTS, *names.CONTRACT}


def id_names(id_field: str | None) -> set[str]:
    return {*names.ID, cells.normal_name(id_field or "id")}


def by_id(rows: Sequence[Sequence[str]], id_field: str | None) -> int | None:
    """The first row that names an id column, unless it is data that happens to say `id`."""
    ids, widest = id_names(id_field), 0
    for index, row in enumerate(rows):
        filled = [cells.normal_name(cell[:200]) for cell in row if cell.strip()]
        if not ids.isdisjoint(filled):
            numbers = any(re.fullmatch(r"[\d.,%_]+", name) for name in filled)
            known = not _KNOWN.isdisjoint(filled)
            if index == 0 or (not numbers and (known or len(filled) > widest or widest == 1)):
                return index
        widest = max(widest, len(filled))
    return None


def find(rows: Sequence[Sequence[str]], id_field: str | None) -> int:
    """The header among the first rows that are not empty. Those above it are titles."""
    if (index := by_id(rows, id_field)) is not None:
        return index
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    # One name beside an unnamed first column is how pandas writes a series.
    if filled[0] == 1 and len(rows[0]) == 2 and not rows[0][0]:
        return 0
    return next((index for index, count in enumerate(filled) if count > 1), 0)
