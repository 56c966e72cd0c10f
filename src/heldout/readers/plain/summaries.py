"""Totals in JSON: those beside the rows, and those that are keyed just as results by id are."""

import math
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import polars as pl

from heldout.model.errors import Refusal, listed
from heldout.readers.tables import cells, hints, names, paths
from heldout.readers.tables.table import Table

_PLAIN = re.compile(r"((macro|micro|weighted|eval|test|val)_)?(accuracy|avg|average|f1)|overall")
_OF_MANY = re.compile(r"stderr|^support$")
_BREAKDOWN = re.compile(
    r"(per|by)_(class|categor|subject|topic|label|type|domain|language|difficulty|split|epoch)"
    r"|^(categor|subjects|summary|totals|aggregate|overall|stats|breakdown)"
)
_TOTALS = ("summary", "metrics", "overall", "aggregate", "totals")
_COUNT = re.compile(r"(summary\.)?((total|n|num)_(cases|questions|samples|examples|tasks)|total)")
_MEANS = ("avg_{}", "mean_{}", "average_{}", "{}_avg", "{}_mean")
_RATES = ("accuracy", "pass_rate", "success_rate")


def require_cases(document: dict[str, Any], under: str | None, where: str) -> None:
    """`under` is the key that the object stood under, if it was unwrapped."""
    values = list(document.values())
    figures = any(type(value) in (int, float, dict) and value not in (0, 1) for value in values)
    if len(values) > 200 or not figures:
        return
    inner = [key for value in values[:5] if type(value) is dict for key in value]
    # Cases have fields in common. Sections of a summary each have their own.
    sections = [set(value) for value in values if type(value) is dict and len(value) > 2]
    unlike = len(sections) > 1 and sum(map(len, sections)) == len(set().union(*sections))
    if (
        unlike
        or hints.are_totals(document)
        or _any(_PLAIN.fullmatch, document)
        or _any(_OF_MANY.search, inner)
        or _any(_BREAKDOWN.search, [under] if under else [])
    ):
        raise Refusal(
            f"this looks like a summary, as its keys are no cases: {listed(document, 5)}",
            "Give the file that has a result for each case, and no totals among them.",
            where,
        )


def with_totals(table: Table, wrapper: dict[str, Any]) -> Table:
    """The table with the means and the number of cases that the object around its rows states."""
    notes, height = list(table.notes), table.rows.height
    for path, value in (leaf for key in wrapper for leaf in paths.leaves(wrapper[key], key)):
        if _COUNT.fullmatch(path) and type(value) is int and value > height:
            notes.append(f"{path} is {value:,}, but there are only {height:,} rows.")
    headline = {} if table.unpicked else _means(wrapper, table.rows)
    return replace(table, notes=tuple(notes), headline=headline)


def _means(wrapper: dict[str, Any], rows: pl.DataFrame) -> dict[str, float]:
    parts = [wrapper, *(v for k, v in wrapper.items() if k in _TOTALS and isinstance(v, dict))]
    entries = (entry for part in parts for entry in part.items())
    said = {hints.words(key): value for key, value in entries if type(value) in (int, float)}
    found = {}
    for column in filter(cells.is_numeric, rows) if said else ():
        name, values = hints.words(column.name), cells.as_numbers(column)[0].drop_nulls()
        keys = [form.format(name) for form in _MEANS]
        if type(figure := said.get(name)) is float and not math.isclose(figure, values.sum()):
            keys.append(name)  # Else it is a count or a sum.
        if is_rate := values.is_in([0.0, 1.0]).all():
            keys += [f"{name}_rate", *_RATES * (name in names.SCORE)]
        for value in [said[key] for key in keys if key in said and abs(said[key]) < 1e15][:1]:
            found[names.bare(column.name)] = round(
                value / (100 if is_rate and value > 1 else 1), 12
            )
    return found


def _any(matches: Callable[[str], object], keys: Collection[str]) -> bool:
    return any(matches(hints.words(key)) for key in keys)
