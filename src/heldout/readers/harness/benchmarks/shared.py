"""What the readers of benchmarks share."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from heldout.model.errors import Refusal, listed
from heldout.readers.files.source import Source
from heldout.readers.harness.common import Placed


def seconds(start: datetime | None, end: datetime | None) -> float | None:
    if start is None or end is None or (start.tzinfo is None) != (end.tzinfo is None):
        return None
    return (end - start).total_seconds()


def total(amounts: Iterable[float | None]) -> float | None:
    """Their sum. Agents that count nothing write 0 or null, and that is no measurement."""
    return sum(amount or 0 for amount in amounts) or None


def the_one(values: Iterable[str | None], what: str, source: Source) -> str | None:
    """What all parts of a run say, as far as they say it."""
    stated = sorted({value.strip() for value in values if value})
    if len(stated) > 1:
        raise Refusal(
            f"this is not one run, as it holds several {what}: {listed(stated)}",
            "Give the file or folder of one run.",
            source.name,
        )
    return stated[0] if stated else None


def numbered(placed: Iterable[Placed]) -> list[Placed]:
    """The rows, with each case's trials numbered in their order."""
    seen: Counter[str] = Counter()
    rows = []
    for place, row in placed:
        seen[row["id"]] += 1
        rows.append((place, row | {"trial": seen[row["id"]]}))
    return rows
