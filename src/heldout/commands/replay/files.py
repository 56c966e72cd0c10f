"""Files to validated records, each kept beside the JSON that it came from."""

import codecs
import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from heldout.commands.replay.records import Output, Outputs, Record
from heldout.model.errors import Refusal, quoted
from heldout.readers.files import jsontext

MOST_BYTES = 64 << 20

_SURROGATE = re.compile("[\ud800-\udfff]")

R = TypeVar("R", bound=Record)
T = TypeVar("T")


@dataclass(frozen=True)
class Read(Generic[R]):
    """A record. Ids and the clone rule use `raw`, in which 1 and 1.0 still differ."""

    record: R
    raw: dict[str, Any]
    where: str


def canonical(value: Any) -> str:
    """JSON text that does not depend on the order of keys."""
    return json.dumps(value, sort_keys=True)


def read_all(paths: Iterable[str], kind: type[R]) -> list[Read[R]]:
    return [_validated(value, kind, where) for path in paths for value, where in _values(path)]


def read_one(path: str, kind: type[R]) -> Read[R]:
    found = read_all([path], kind)
    if len(found) != 1:
        raise Refusal(
            f"there are {len(found):,} records in it", f"Give exactly one {kind.SCHEMA}.", path
        )
    return found[0]


def _content(path: str) -> bytes:
    try:
        with open(path, "rb") as stream:
            content = stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise Refusal(f"it cannot be read ({error.strerror})", "Check the path.", path) from None
    if len(content) > MOST_BYTES:
        raise Refusal(
            "it is larger than 64 MiB",
            "Divide cases and experiences among several files; shorten any other record.",
            path,
        )
    return content.removeprefix(codecs.BOM_UTF8)


def _values(path: str) -> Iterator[tuple[Any, str]]:
    content = _content(path)
    if path.endswith(".jsonl"):
        for number, line in enumerate(content.splitlines(), 1):
            if line.strip():
                yield jsontext.parse(line, path, number), f"{path} line {number}"
    elif isinstance(document := jsontext.parse(content, path), list):
        for number, value in enumerate(document, 1):
            yield value, f"{path} record {number}"
    else:
        yield document, path


def _validated(value: Any, kind: type[R], where: str) -> Read[R]:
    if flaw := _flaw(value):
        raise Refusal(f"the JSON {flaw}", "Correct the program that wrote it.", where)
    schema = value.get("schema") if isinstance(value, dict) else None
    if schema != kind.SCHEMA:
        found = "no schema" if schema is None else f"the schema {quoted(schema)}"
        raise Refusal(
            f"expected a record of {kind.SCHEMA}, but this has {found}",
            "Check that each file follows the right flag.",
            where,
        )
    record = _converted(value, kind, kind.SCHEMA, where)
    if isinstance(record, Outputs):
        for case, output in record.outputs.items():
            _converted(output, Output, f"output for {case}", where)
    return Read(record, value, where)


def _converted(value: Any, kind: type[T], name: str, where: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`").replace(" - at ", " at ")
        problem = problem.replace("`float` that's a multiple of 1.0", "an integer")
        raise Refusal(f"invalid {name}: {problem[:400]}", "Correct the record.", where) from None


def _flaw(value: Any) -> str | None:
    """What Python's parser lets through, but nothing after it could handle."""
    level = [value]
    while level:
        below: list[Any] = []
        for item in level:
            if isinstance(item, str):
                if not item.isascii() and _SURROGATE.search(item):
                    return "holds half of a surrogate pair"
            elif isinstance(item, dict):
                below += item
                below += item.values()
            elif isinstance(item, list):
                below += item
            elif item is not None and not abs(item) <= sys.float_info.max:
                return "holds a number that is enormous or not finite"
        level = below
    return None
