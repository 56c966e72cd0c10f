"""Held-out cases without their answers, for a harness to run."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from heldout.cycle.record.plan import Plan, several
from heldout.cycle.record.project import Project
from heldout.model.errors import Refusal, listed
from heldout.model.files import NO_COLUMN
from heldout.readers.tables import names, paths
from heldout.readers.tables.cells import normal_name
from heldout.readers.tables.table import Record

_ANSWERS = frozenset({"expected", "oracle", *names.SUITE_ALIASES["expected"]})
# Where the plan names no input_fields, the first of these kinds that the cases have.
_USUAL = (("input", *names.SUITE_ALIASES["input"]), ("query",))


@dataclass(frozen=True)
class Blinded:
    """Each case with only its id and `fields`. `left_out` are others that a system might need."""

    records: list[Record]
    fields: tuple[str, ...]
    left_out: list[str]

    @property
    def warnings(self) -> list[str]:
        message = (
            f"The cases also have {listed(self.left_out)}. Only the input is handed out: if a "
            "system needs more, list all of its fields as input_fields in the plan."
        )
        return [message] if self.left_out else []


def inputs_of(project: Project, plan: Plan, cases: list[Record]) -> Blinded:
    records = [_flat(case) for case in cases]
    known, roles = {name for record in records for name in record}, plan.reading.roles
    asked, answer = (_steps(roles.get(role, NO_COLUMN), known) for role in ("input", "expected"))
    allowed = _harmless(records, answer[0] if answer else None)
    fields = tuple(name.removeprefix("metadata.") for name in several(plan.input_fields))
    if asked:  # Of an object, only the part that the plan names is the input.
        name = ".".join(asked)
        records = [record | {name: paths.reach(record, asked)} for record in records]
        fields = fields or (name,)
        if answer and all(own == other for own, other in zip(asked, answer, strict=False)):
            allowed = [each for each in allowed if each != name]
        elif name not in allowed and (answer or len(asked) > 1):
            alone = [{"input": record[name]} | _answer(record, answer) for record in records]
            allowed += [name] * ("input" in _harmless(alone, None))
    for usual in _USUAL:
        fields = fields or tuple(name for name in allowed if normal_name(name) in usual)
    if not set(fields) <= set(allowed) or (not fields and (answer or allowed != ["id"])):
        raise Refusal(
            "input_fields must name the fields of a case that a system is given, and no answer",
            f"Choose from {listed(allowed, 30)}, then run `heldout seal`. A harness that needs "
            "only the ids gets them from `heldout split CASES --side heldout --format ids`.",
            str(project.plan_path),
        )
    fields = fields or ("id",)
    left_out = []
    if not plan.input_fields:
        described = {"id", *fields, *asked[:1], *names.CONTRACT, plan.policy.cluster}
        described |= set(plan.policy.slice_fields)
        described |= {*several(plan.split.group), *several(plan.split.stratify)}
        left_out = [name for name in allowed if name not in (*described, *names.ID)]
    given = [{k: record[k] for k in ("id", *fields) if k in record} for record in records]
    return Blinded(given, fields, left_out)


def _flat(case: Record) -> Record:
    """The entries of `metadata` are fields like any other."""
    nested = case.get("metadata")
    if not isinstance(nested, dict):
        return case
    return nested | {name: value for name, value in case.items() if name != "metadata"}


def _steps(path: str, known: set[str]) -> list[str]:
    """The field that a name or a dotted path starts in, and the steps into it."""
    path = path.removeprefix("metadata.")
    for outer, steps in () if path == NO_COLUMN else [(path, []), *paths.cuts(path)]:
        if field := names.find(known, outer):
            return [field, *steps]
    return []


def _answer(record: Record, steps: list[str]) -> Record:
    """What an input must not hold: the field that the plan names, else those with usual names."""
    if steps:
        return {"expected": paths.reach(record, steps)}
    return {name: value for name, value in record.items() if normal_name(name) in _ANSWERS}


def _harmless(records: list[Record], answer: str | None) -> list[str]:
    """The fields that are no answer, no part of one, and no object that holds either."""
    keys: dict[str, set[str]] = {}
    for record in records:
        for name, value in record.items():
            keys.setdefault(name, set()).update(_keys(value))
    answers = [
        name for name in keys if normal_name(name) in _ANSWERS - {"oracle"} or name == answer
    ]
    answers += [name for name in keys if _repeats_answer(records, name)]
    whole = set(map(normal_name, answers))
    secret = _ANSWERS.union(whole, *(keys[name] for name in answers)) - {"id"}
    return sorted(
        name
        for name, inner in keys.items()
        # The input may rightly be shaped like the answer, as chat messages are.
        if not (
            whole & inner
            if normal_name(name) in _USUAL[0] and name != answer
            else secret & {normal_name(name), *inner}
        )
    )


def _repeats_answer(records: list[Record], name: str) -> bool:
    """Whether a field is the answer under a name of the user's, as a promptfoo variable may be."""
    return normal_name(name) not in ("id", *_USUAL[0]) and all(
        record.get("expected") is not None and str(record.get(name)) == str(record["expected"])
        for record in records
    )


def _keys(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value.startswith("{"):  # A log's input is its variables as JSON.
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict):
        for key, inner in value.items():
            yield normal_name(key)
            yield from _keys(inner)
