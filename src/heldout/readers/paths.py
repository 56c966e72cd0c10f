"""Dotted paths into cells that hold objects and lists: `usage.cost`, `choices.0.text`."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from heldout.readers import cells

EACH = "*"  # As a step: every entry of a list.
_NAMING = ("name", "key", "metric", "type")
_DEEPEST = 6
_PLACE = r"-?[0-9]{1,9}"


def cuts(path: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each way to read a path as a column's name and steps into it, longest name first."""
    steps = re.sub(r"\[(-?\d+)\]", r".\1", path).split(".")
    for cut in range(len(steps) - 1, 0, -1):
        yield ".".join(steps[:cut]), steps[cut:]


def parsed(cell: str | None) -> Any:
    """Return a cell's object or list, from JSON or as pandas writes Python's own into CSV."""
    for parse in (json.loads, ast.literal_eval) if cell and cell[0] in "[{" else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(str(cell))
    return None


def reach(value: Any, steps: Sequence[str]) -> Any:
    """Return what lies at the end of a path, or None.

    A step into a list is a position or the name of one of its objects. A list of one is passed.
    """
    if not steps or value is None:
        return value
    if isinstance(value, str):
        return reach(parsed(value), steps)
    if isinstance(value, dict):
        for cut in range(1, len(steps) + 1):  # A key may have dots in it.
            if (key := ".".join(steps[:cut])) in value:
                return reach(value[key], steps[cut:])
    if not isinstance(value, list):
        return None
    step = steps[0]
    if re.fullmatch(_PLACE, step):
        return reach(value[int(step)], steps[1:]) if -len(value) <= int(step) < len(value) else None
    if step == EACH:
        return [reach(each, steps[1:]) for each in value]
    named = [each for each in value if step in _names(each)]
    if len(named) == 1:
        return reach(named[0], steps[1:])
    return reach(value[0], steps) if len(value) == 1 else None


def _names(entry: Any) -> list[str]:
    """Return what an entry of a list is called. A name may be an object that holds it."""
    given = map(entry.get, _NAMING) if isinstance(entry, dict) else ()
    inner = (name.get("name") if isinstance(name, dict) else name for name in given)
    return [name for name in inner if isinstance(name, str)]


def ends(value: Any, path: str) -> Iterator[str]:
    """Yield the paths to all that is no object, through lists too."""
    if path.count(".") > _DEEPEST:
        return
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from ends(inner, f"{path}.{key}")
    elif not (isinstance(value, list) and value and isinstance(value[0], dict)):
        yield path
    elif all(named := list(map(_names, value))):
        for entry, (name, *_) in zip(value, named, strict=True):
            yield from ends(entry, f"{path}.{name}")
    elif EACH not in path:
        yield from ends(value[0], f"{path}.{EACH}")


def leaves(value: Any, path: str) -> Iterator[tuple[str, str | float]]:
    """Yield an object's texts, numbers and yes/no values, with the paths to them."""
    if isinstance(value, dict) and path.count(".") < 4:
        for key, inner in value.items():
            yield from leaves(inner, f"{path}.{key}")
    elif isinstance(value, str | int | float):
        yield path, value


def column(outer: pl.Series, steps: Sequence[str]) -> pl.Series:
    """Return the end of a path in each cell, as text."""
    outer = inner = cells.as_text(outer)
    if all(step.replace("_", "a").isalnum() or step == "-1" for step in steps):
        for step in steps:
            is_place = re.fullmatch(_PLACE, step)
            inner = inner.str.json_path_match(f"$[{int(step)}]" if is_place else f"$['{step}']")
    else:
        inner = outer.clear(len(outer))
    # Polars follows plain keys through strict JSON. The cells that it left are walked here.
    may_hold = outer.str.contains(r"^[\[{]")
    if re.fullmatch("[A-Za-z_]+", steps[-1]):
        may_hold &= outer.str.contains(steps[-1], literal=True)
    left = (inner.is_null() & may_hold).arg_true()
    if not len(left):
        return inner
    found = [cells.text_of(reach(cell, steps)) for cell in outer.gather(left)]
    return inner.clone().scatter(left, pl.Series(found, dtype=pl.String))
