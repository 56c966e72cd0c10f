"""A JSON answer whose named fields must match, within its first k predictions."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from heldout.model.errors import listed
from heldout.oracles.base import Oracle, Output
from heldout.oracles.builtin import Count

_OPENING = re.compile(r'\{\s*["\']|\[\s*\{')
_MOST_BROKEN = 100  # Each failed parse costs time in proportion to the whole text.
_BROKEN = object()
_decode = json.JSONDecoder().raw_decode


@dataclass(frozen=True)
class Fields(Oracle):
    kind = "fields"
    version = 1

    expected: dict[str, Any]
    fields: tuple[str, ...] = ()
    k: Count = 1

    def __post_init__(self) -> None:
        if not self.expected:
            raise ValueError("expected has no fields")
        if missing := [name for name in self.fields if name not in self.expected]:
            raise ValueError(f"expected lacks {listed(missing)}")

    def found(self, output: Output) -> str | None:
        """The predictions that are graded."""
        graded = _predictions(output.text, self.fields or self.expected)[: self.k]
        return json.dumps(graded, ensure_ascii=False) if graded else None

    def grade(self, output: Output) -> float:
        wanted = {name: _normal(self.expected[name]) for name in self.fields or self.expected}
        return any(
            isinstance(prediction, dict)
            and all(
                name in prediction and _normal(prediction[name]) == wanted[name] for name in wanted
            )
            for prediction in _predictions(output.text, wanted)[: self.k]
        )


def _normal(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is not None and not isinstance(value, str):
        value = json.dumps(value, sort_keys=True, ensure_ascii=False)
    return (value or "").strip().lower()


def _predictions(text: str, names: Collection[str]) -> list[Any]:
    """A list that calls itself predictions, else the first JSON value that has the fields."""
    values = [value for part in _parts(text) for value in _values(part)]
    for value in values:
        for key, inner in value.items() if isinstance(value, dict) else ():
            if key.endswith("predictions") and key not in names and isinstance(inner, list):
                return inner
    for value in values:
        if value is _BROKEN:  # What follows may be a later prediction of the broken list.
            break
        if found := _holding(value, names):
            return found
        nested = [_holding(inner, names) for inner in value.values()] if type(value) is dict else []
        if len(holders := list(filter(None, nested))) == 1:
            return holders[0]
    return []


def _holding(value: object, names: Collection[str]) -> list[Any]:
    rows = value if isinstance(value, list) else [value]
    holds = any(isinstance(row, dict) and not row.keys().isdisjoint(names) for row in rows)
    return rows if holds else []


def _parts(text: str) -> list[str]:
    """The first code fence, preferring one tagged json, and then the whole text."""
    fences = text.split("```")[1:-1:2]
    tagged = [fence for fence in fences if fence[:4].lower() == "json"]
    return [*(tagged or fences)[:1], text]


def _values(text: str) -> Iterator[Any]:
    position = broken = 0
    while broken < _MOST_BROKEN and (opening := _OPENING.search(text, position)):
        try:
            value, position = _decode(text, opening.start())
        except (ValueError, RecursionError):
            value, position, broken = _BROKEN, opening.start() + 1, broken + 1
        yield value
