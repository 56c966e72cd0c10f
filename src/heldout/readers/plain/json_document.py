"""One JSON document: a list of rows, an object that wraps such a list, or one keyed by id."""

from collections.abc import Iterator
from typing import Any

from heldout.errors import Refusal, listed, quoted
from heldout.readers.source import Source
from heldout.readers.table import Reader, Record, Table, TableBuilder, require_object


def _is_rows(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(row) is dict for row in value)


def _unwrap(document: Any) -> Any:
    """The one collection in an object whose other entries only describe it."""
    if not isinstance(document, dict):
        return document
    nested = [value for value in document.values() if isinstance(value, dict | list)]
    tables = [value for value in nested if _is_rows(value)]
    if len(tables) == 1:
        return tables[0]
    scalars = [value for value in document.values() if isinstance(value, str | int | float)]
    return nested[0] if len(nested) == 1 and scalars else document


def _keyed(source: Source, document: dict[str, Any]) -> Iterator[tuple[str, Record]]:
    kinds = {type(value) for value in document.values()} - {type(None)}
    if len(kinds) > 1 and kinds & {dict, list}:
        raise Refusal(
            f"this JSON object, with the keys {listed(document, 5)}, is not a table of results",
            "Give a list of rows, an object keyed by case id, or a harness's log.",
            source.name,
        )
    for key, value in document.items():
        trials = value if isinstance(value, list) else [value]
        for trial, result in enumerate(trials):
            row = result if isinstance(result, dict) else {"score": result}
            numbered = {"trial": trial} if isinstance(value, list) else {}
            yield f"key {quoted(key)}", numbered | row | {"id": key}


def _read(source: Source) -> Table:
    document = _unwrap(source.document)
    builder = TableBuilder(source.name, source.options)
    if isinstance(document, dict):
        return builder.extend(_keyed(source, document)).table("JSON")
    if source.options.role == "suite" and all(type(row) in (str, int) for row in document):
        document = [{"id": row} for row in document]
    rows = (
        (number, require_object(row, f"{source.name} row {number}"))
        for number, row in enumerate(document, 1)
    )
    return builder.extend(rows).table("JSON", unit="row")


READER = Reader("JSON", lambda source: source.document is not None, _read)
