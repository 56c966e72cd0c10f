"""A log's JSON as typed values, and a refusal where it is not as its harness writes it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeGuard, TypeVar

import msgspec

from heldout.model.errors import Refusal, quoted
from heldout.readers.files import jsontext
from heldout.readers.files.source import Source
from heldout.readers.plain import json_lines
from heldout.readers.tables.table import Record

T = TypeVar("T")

# Past this, a stated number of repeats is damage, and the trials that it implies would fill memory.
MAX_TRIALS = 100_000
Repeats = Annotated[int, msgspec.Meta(ge=1, le=MAX_TRIALS)]


def has(value: object, *keys: str) -> TypeGuard[Record]:
    return isinstance(value, dict) and all(key in value for key in keys)


def first(value: object) -> Any:
    """The first entry, if this is a list that has one."""
    return value[0] if isinstance(value, list) and value else None


@contextmanager
def laid_out(harness: str, where: str) -> Iterator[None]:
    """Turn a value of the wrong type into a refusal."""
    try:
        yield
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        raise Refusal(
            f"this is not laid out as {harness} writes it: {quoted(error, 160)}",
            "Give the file as it was written, without edits.",
            where,
        ) from None


def typed(value: Any, kind: type[T], harness: str, where: str) -> T:
    with laid_out(harness, where):
        return msgspec.convert(value, kind, strict=False)


def read_json(source: Source, path: Path, kind: type[T], harness: str) -> T:
    """Another JSON file of the same log."""
    member = Source(path, source.options)
    return typed(jsontext.parse(member.read(), member.name), kind, harness, member.name)


def lines(source: Source) -> Iterator[tuple[int, Record]]:
    """Each record of a JSONL file, after the number of its line."""
    for records, numbers in json_lines.batches(source):
        yield from zip(numbers, records, strict=True)
