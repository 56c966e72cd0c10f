"""A row's id, score names and usage, spelt alike for every harness."""

import hashlib
from collections.abc import Collection, Iterable
from datetime import datetime

from heldout.readers.tables import cells, names


def digest(value: object) -> str:
    """An id for a case that has only its content."""
    text = cells.text_of(value) or ""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


def identifies(labels: Iterable[str | None], contents: Iterable[object]) -> bool:
    """Whether every row has a label, and rows with one label are the same case."""
    seen: dict[str, object] = {}
    return all(
        label and label.strip() and seen.setdefault(label.strip(), content) == content
        for label, content in zip(labels, contents, strict=True)
    )


def score_name(name: str, taken: Collection[str] = ()) -> str:
    """A user's name for a score, moved aside if it would be mistaken for a measurement of ours."""
    return f"named/{name}" if cells.normal_name(name) in (*names.USAGE, *taken) else name


def total(amounts: Iterable[float | None]) -> float | None:
    """Their sum. Agents that count nothing write 0 or null, and that is no measurement."""
    return sum(amount or 0 for amount in amounts) or None


def seconds(start: datetime | None, end: datetime | None) -> float | None:
    if start is None or end is None or (start.tzinfo is None) != (end.tzinfo is None):
        return None
    return (end - start).total_seconds()
