"""A case as Python users hold it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import polars as pl

from heldout.core.findings import Refusal
from heldout.readers import cells, columns, paths
from heldout.readers.table import Record
from heldout.schema import names
from heldout.schema.suite import HELD_OUT, Suite

_PARTS = ("input", "expected")


@dataclass(frozen=True)
class Case:
    """One case. `metadata` has its other fields, and `is_held_out`: its side of the full corpus."""

    id: str
    input: Any = None
    expected: Any = None
    metadata: dict[str, Any] = field(default_factory=dict)


def filtered(suite: Suite, where: Mapping[str, Any]) -> Suite:
    """The cases with these values, in the file's order."""
    rows = suite.in_file_order()
    for name, wanted in where.items():
        column = columns.lookup(rows, name)
        if column is None:
            raise Refusal.of(
                "no_such_field.case", suite.name, name=name, fields=columns.visible(rows)
            )
        many = isinstance(wanted, Collection) and not isinstance(wanted, str)
        values = pl.Series(
            [cells.text_of(v) for v in (wanted if many else [wanted])], dtype=pl.String
        )
        rows = rows.filter(cells.as_text(column).is_in(values.implode()))
    return Suite(suite.table, rows)


def cases_of(suite: Suite) -> list[Case]:
    cases, roles = [], suite.table.reading.roles
    named = tuple(cells.normal_name(roles[name]) for name in _PARTS if name in roles)
    for case, held_out, record in zip(
        suite.rows["id"], suite.rows[HELD_OUT], suite.records(), strict=True
    ):
        fields = dict(record)
        nested = fields.pop("metadata") if isinstance(fields.get("metadata"), dict) else {}
        fields.pop("id", None)
        given, expected = (
            _at(record, roles[name]) if name in roles else _take(fields, name, named)
            for name in _PARTS
        )
        cases.append(Case(case, given, expected, nested | fields | {"is_held_out": held_out}))
    return cases


def _at(record: Record, name: str) -> Any:
    """The value of a field that the user named, perhaps by a dotted path."""
    if key := columns.find(record, name):
        return record[key]
    steps = next(([*first.split("."), *rest] for first, rest in paths.cuts(name)), [name])
    found = paths.reach(record, steps)
    return paths.reach(record, ["metadata", *steps]) if found is None else found


def _take(fields: dict[str, Any], name: str, named: tuple[str, ...]) -> Any:
    """A known field's value. Under another name it also stays among the metadata."""
    key, own = _key(tuple(fields), name, named)
    return None if key is None else fields.pop(key) if own else fields[key]


@lru_cache(maxsize=256)
def _key(fields: tuple[str, ...], name: str, named: tuple[str, ...]) -> tuple[str | None, bool]:
    """The one field that stands for a name, if any, and whether it has that very name.

    Those `named` for another role do not count, or an answer could be given as the input.
    """
    fields = tuple(field for field in fields if cells.normal_name(field) not in named)
    if key := columns.find(fields, name):
        return key, True
    keys = [key for alias in names.SUITE_ALIASES[name] if (key := columns.find(fields, alias))]
    return keys[0] if len(keys) == 1 else None, False
