"""Files to validated records, each kept beside the JSON that it came from."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from heldout.commands.replay.records import Output, Outputs, Record
from heldout.model.errors import Refusal, quoted
from heldout.readers.files import encoding, jsontext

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
        raise encoding.unreadable(error, path) from None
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
                yield jsontext.parse_finite(line, path, number), f"{path} line {number}"
    elif isinstance(document := jsontext.parse_finite(content, path), list):
        for number, value in enumerate(document, 1):
            yield value, f"{path} record {number}"
    else:
        yield document, path


def _validated(value: Any, kind: type[R], where: str) -> Read[R]:
    if _SURROGATE.search(json.dumps(value, ensure_ascii=False)):
        raise Refusal(
            "the JSON holds half of a surrogate pair", "Correct the program that wrote it.", where
        )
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
