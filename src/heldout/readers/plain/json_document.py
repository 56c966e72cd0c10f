"""One JSON document: rows in a list, wrapped in an object, keyed by id, or held as columns."""

import math
import re
import shlex
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from heldout.core.findings import Refusal
from heldout.core.wording import quoted
from heldout.readers import cells, paths
from heldout.readers.columns import (
    bare,
)
from heldout.readers.plain import json_lines
from heldout.readers.source import Source
from heldout.readers.table import Reader, Record, Table, TableBuilder, require_object
from heldout.schema import hints, names, systems
from heldout.schema.graders import may_be_ruler, ruler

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
        raise Refusal.of("only_totals.json", where, document=document)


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
            found[bare(column.name)] = round(value / (100 if is_rate and value > 1 else 1), 12)
    return found


def _any(matches: Callable[[str], object], keys: Collection[str]) -> bool:
    return any(matches(hints.words(key)) for key in keys)


KEYED = "JSON by id"

_WRAPPERS = (
    "results",
    "rows",
    "records",
    "data",
    "samples",
    "cases",
    "examples",
    "predictions",
    "outputs",
    "scores",
    "ids",
)
_BY_CASE = re.compile(r"per_(case|scenario|question|query|sample|example|item|instance)(_\w+)?")
_SETTINGS = ("config", "metadata", "meta", "settings", "args")
_GRADER = re.compile(r"(llm_)?(judge|grader|grading|evaluator)(_(model|llm))?(_name|_id)?")
_TASK = re.compile(r"(task|dataset|benchmark|suite)_(version|revision)")
_VERDICTS = {"pass", "passed", "fail", "failed", "correct", "incorrect"}
_HOLES = {"error", "skip", "skipped", "timeout"}


def is_rows(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(row) is dict for row in value)


def _unwrap(document: Any, source: Source) -> Any:
    """The one collection in an object whose other entries only describe it."""
    if not isinstance(document, dict):
        return document
    id_field = source.options.id_field
    if json_lines.is_row(document, id_field):
        return [document]
    if (rows := _from_columns(document, source)) is not None:
        return rows
    tables = [key for key, value in document.items() if is_rows(value)]
    with_ids = [key for key in tables if json_lines.is_row(document[key][0], id_field)]
    wrapped = [key for key in _WRAPPERS if isinstance(document.get(key), dict | list)]
    nested = [key for key, value in document.items() if isinstance(value, dict | list)]
    wrapped = wrapped or list(filter(_BY_CASE.fullmatch, nested))
    described = any(isinstance(value, str | int | float) for value in document.values())
    has_header = len(tables) == 1 and any(isinstance(v, dict) for v in document.values())
    others = (tables, nested) if (described or has_header) and not _is_manifest(document) else ()
    for keys in (with_ids, wrapped, *others):
        if len(keys) == 1 and (len(tables) < len(document) or len(tables) == 1):
            return document[keys[0]]
    if len(with_ids) > 1 and not any(_are_trials(key, document[key]) for key in with_ids):
        raise Refusal.of(
            "several_tables",
            source.name,
            with_ids=with_ids,
            value=shlex.quote(f"{source.path}#{with_ids[0]}"),
        )
    return document


def _is_manifest(document: Record) -> bool:
    return {"name", "version"} <= document.keys()


def _are_trials(key: str, rows: list[Record]) -> bool:
    """Whether rows repeat the key that they stand under as their id."""
    return key in rows[0].values() and all(str(row.get("id", key)) == key for row in rows)


def _from_columns(document: Record, source: Source) -> list[Record] | None:
    """The rows of a table that is stored by column, in one of the ways that pandas offers."""
    columns, data = document.get("columns"), document.get("data")
    if isinstance(columns, list) and isinstance(data, list) and not is_rows(data):
        if len(set(map(str, columns))) < len(columns) or any(
            type(row) is not list or len(row) != len(columns) for row in data
        ):
            raise Refusal.of("malformed_table.rows", source.name)
        return [dict(zip(map(str, columns), row, strict=True)) for row in data]
    if (key := names.id_key(document, source.options.id_field)) is None:
        return _from_indexed(document)
    ids = document[key]
    if not isinstance(ids, list | dict) or any(type(c) is not type(ids) for c in document.values()):
        return None
    if isinstance(ids, dict):
        if any(column.keys() != ids.keys() for column in document.values()) or any(
            cells.normal_name(row) in names.KNOWN for row in ids
        ):
            return None
        return [{name: column[row] for name, column in document.items()} for row in ids]
    if any(len(column) != len(ids) for column in document.values()):
        raise Refusal.of("malformed_table.columns", source.name)
    return [dict(zip(document, row, strict=True)) for row in zip(*document.values(), strict=True)]


def _from_indexed(document: Record) -> list[Record] | None:
    """pandas' default layout when the ids are its index: {"score": {"q1": 1, ...}, ...}."""
    results = (*names.SCORE, *names.TEXT)
    first = next((v for k, v in document.items() if cells.normal_name(k) in results), None)
    if not isinstance(first, dict) or any(
        not isinstance(column, dict) or column.keys() != first.keys()
        for column in document.values()
    ):
        return None
    if any(cells.normal_name(case) in names.KNOWN for case in first):
        return None
    return [
        {name: column[case] for name, column in document.items()} | {"id": case} for case in first
    ]


def _keyed(source: Source, document: Record) -> Iterator[tuple[str, Record]]:
    values = [value for value in document.values() if value is not None]
    kinds = set(map(type, values))
    if (len(kinds) > 1 and kinds & {dict, list}) or _is_manifest(document):
        raise Refusal.of("not_a_table.json", source.name, document=document)
    field = "expected" if source.options.role == "suite" else _field_of(values)
    for key, value in document.items():
        repeated = isinstance(value, list) and field == "score"
        for trial, result in enumerate((value or [None]) if repeated else [value]):
            row = result if isinstance(result, dict) else {field: result}
            yield f"key {quoted(key)}", ({"trial": trial} if repeated else {}) | row | {"id": key}


def _field_of(values: list[Any]) -> str:
    """What the values of a run keyed by id are. Lists of scores are trials."""
    lists = [value for value in values if isinstance(value, list)]
    entries = [entry for value in lists for entry in value] if lists else values
    texts = {entry.strip().lower() for entry in entries if isinstance(entry, str)}
    if texts and not set() < texts - _HOLES <= _VERDICTS:
        return "items" if lists else "text"
    if lists and entries and all(type(entry) is int for entry in entries):
        distinct = all(len(set(value)) == len(value) for value in lists)
        return "items" if distinct and max(entries) > 1 else "score"
    return "score"


def _trials_of(document: Record, run: str) -> Record:
    """One run out of {"q1": {"old": [{"score": 1}, ...], "new": [...]}, ...}."""
    if not all(isinstance(runs, dict) for runs in document.values()):
        return {}
    found = {case: runs[run] for case, runs in document.items() if run in runs}
    return found if any(map(is_rows, found.values())) else {}


def _read(source: Source) -> Table:
    document, rest = source.document, source.pick
    wrapper: Record = {}
    if isinstance(document, dict) and rest is not None:
        key, _, after = (rest, "", "") if rest in document else rest.partition("#")
        if isinstance(document.get(key), dict | list) and _from_columns(document, source) is None:
            # Its settings hold for every run in it. Its figures may be another's.
            wrapper = {k: v for k, v in document.items() if isinstance(v, str) or k in _SETTINGS}
            document, rest = document[key], after or None
        elif trials := _trials_of(document, rest):
            document, rest = trials, None
    inner = _unwrap(document, source)
    if isinstance(document, dict):
        under = next((key for key, value in document.items() if value is inner), None)
        wrapper |= {} if under is None else {k: v for k, v in document.items() if k != under}
        if isinstance(inner, dict):
            require_cases(inner, under, source.name)
    table = replace(_table(source, inner), unpicked=rest, **_described(wrapper))
    if source.options.role == "suite":
        return table
    return with_rulers(with_totals(table, wrapper), wrapper)


def with_rulers(table: Table, settings: Record) -> Table:
    """Any ruler that the settings name, however deep, holds for each row."""
    rulers = {}
    for path, value in (leaf for key in settings for leaf in paths.leaves(settings[key], key)):
        name = hints.words(path)
        # Beside no other model, an `eval_model` is as likely the one that was evaluated.
        unclear = table.model in (None, value) and re.search("eval(uation)?_model$", name)
        if (ruler(path) and not unclear) or may_be_ruler(path):
            if isinstance(value, str):
                rulers[path] = value
            elif name.endswith("threshold"):  # Other numbers, as a `max_score`, may be results.
                rulers[f"metadata.{bare(path)}"] = str(value)
    known = (*table.graders.values(), *table.tasks.values())
    new = [pl.lit(v).alias(k) for k, v in rulers.items() if k not in table.rows and v not in known]
    return replace(table, rows=table.rows.with_columns(new[:20]))


def _described(wrapper: Record) -> dict[str, Any]:
    """What the object around the rows says of the system, the grader and the task's version."""
    parts = [wrapper, *(v for k, v in wrapper.items() if k in _SETTINGS and isinstance(v, dict))]
    entries = (entry for part in parts for entry in part.items())
    said = {hints.words(key): str(value) for key, value in entries if type(value) in (str, int)}
    model, grader, task = (
        next((value for key, value in said.items() if name.fullmatch(key)), None)
        for name in (systems.MODEL, _GRADER, _TASK)
    )
    return {
        "model": model or None,
        "graders": {"": grader} if grader else {},
        "tasks": {"the dataset": task} if task else {},
    }


def _table(source: Source, document: Any) -> Table:
    builder = TableBuilder(source.name, source.options)
    if isinstance(document, dict):
        return builder.extend(_keyed(source, document)).table(KEYED)
    if source.options.role == "suite" and all(type(row) in (str, int) for row in document):
        document = [{"id": row} for row in document]
    rows = (
        (number, require_object(row, f"{source.name} row {number}"))
        for number, row in enumerate(document, 1)
    )
    return builder.extend(rows).table("JSON", unit="row")


READER = Reader("JSON", lambda source: source.document is not None, _read, picks=True)
