"""The recorded ways to see something of the held-out cases: `peek` and `unseal`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import polars as pl
from msgspec import Struct

from heldout.core.findings import Finding, Refusal
from heldout.core.options import NO_COLUMN
from heldout.core.report import Outcome
from heldout.holdout import corpus, input_loader, masking, preflight, status
from heldout.holdout import state as events
from heldout.holdout.corpus import Corpus, KeyFile
from heldout.holdout.evaluation import HoldoutEvaluation
from heldout.holdout.filter import as_series
from heldout.holdout.plan import Plan, as_tuple, flags_as_keys
from heldout.holdout.project import Project
from heldout.holdout.state import State
from heldout.holdout.submission import Submission
from heldout.readers import Data, columns, paths
from heldout.readers.cells import normal_name
from heldout.readers.table import Record
from heldout.schema import names
from heldout.schema.suite import Suite

_ANSWERS = frozenset({*names.ANSWER_ROLES, *names.SUITE_ALIASES["expected"]})
# Where the plan names no input_fields, the first of these kinds that the cases have.
_INPUT_FIELDS = (("input", *names.SUITE_ALIASES["input"]), ("query",))


@dataclass(frozen=True)
class HeldOutInputs:
    """Each case with only its id and `fields`. `left_out` are others that a system might need."""

    records: list[Record]
    fields: tuple[str, ...]
    left_out: list[str]

    @property
    def warnings(self) -> list[Finding]:
        return [Finding("fields_left_out", fields=self.left_out)] if self.left_out else []


def inputs_of(project: Project, plan: Plan, cases: list[Record]) -> HeldOutInputs:
    records = [_flat(case) for case in cases]
    known, roles = {name for record in records for name in record}, plan.reading.roles
    asked, answer = (_steps(roles.get(role, NO_COLUMN), known) for role in ("input", "expected"))
    allowed = _fields_without_answers(records, answer[0] if answer else None)
    fields = tuple(name.removeprefix("metadata.") for name in as_tuple(plan.input_fields))
    if asked:  # Of an object, only the part that the plan names is the input.
        name = ".".join(asked)
        records = [record | {name: paths.reach(record, asked)} for record in records]
        fields = fields or (name,)
        if answer and all(own == other for own, other in zip(asked, answer, strict=False)):
            allowed = [each for each in allowed if each != name]
        elif name not in allowed and (answer or len(asked) > 1):
            alone = [{"input": record[name]} | _answer(record, answer) for record in records]
            allowed += [name] * ("input" in _fields_without_answers(alone, None))
    for usual in _INPUT_FIELDS:
        fields = fields or tuple(name for name in allowed if normal_name(name) in usual)
    if not set(fields) <= set(allowed) or (not fields and (answer or allowed != ["id"])):
        raise Refusal.of("bad_input_fields", str(project.plan_path), allowed=allowed)
    fields = fields or ("id",)
    left_out = []
    if not plan.input_fields:
        described = {"id", *fields, *asked[:1], *names.CONTRACT, plan.policy.cluster}
        described |= set(plan.policy.slice_fields)
        described |= {*as_tuple(plan.split.group), *as_tuple(plan.split.stratify)}
        left_out = [name for name in allowed if name not in (*described, *names.ID)]
    given = [{k: record[k] for k in ("id", *fields) if k in record} for record in records]
    return HeldOutInputs(given, fields, left_out)


def for_commands(plan: Plan, suite: Suite) -> dict[str, Record]:
    """Return the cases by id as `gate --run` hands them out: without answers, if heldout grades."""
    cases, policy = corpus.records_of(suite), plan.policy
    is_recorded = policy.metric not in (None, "oracle", *policy.pooled)
    if not is_recorded and (input_loader.grades(policy, suite) or policy.reads_outputs):
        known = {name for case in cases for name in _flat(case)}
        answer = _steps(plan.reading.roles.get("expected", NO_COLUMN), known)
        # Under the name `expected`, the answer's copies in other fields are found too.
        stated = [
            {"expected": paths.reach(_flat(case), answer)} if answer else {} for case in cases
        ]
        for steps in (answer, ["metadata", *answer]) if answer else ():
            cases = [_without(case, steps) for case in cases]
        records = [_flat(case) | each for case, each in zip(cases, stated, strict=True)]
        allowed = {"metadata", *_fields_without_answers(records, None)}
        cases = [_only(case, allowed) for case in cases]
    return {case["id"]: case for case in cases}


def _without(value: Any, steps: list[str]) -> Any:
    """Return a value without what lies at a path, or without all that the path may lead into."""
    if not isinstance(value, dict) or steps[0] not in value:
        return value
    inner = value[steps[0]]
    if steps[1:] and isinstance(inner, dict):
        return value | {steps[0]: _without(inner, steps[1:])}
    if steps[0] == "metadata" and steps[1:]:
        return value
    return {name: each for name, each in value.items() if name != steps[0]}


def _only(case: Record, allowed: set[str]) -> Record:
    return {
        name: _only(value, allowed) if name == "metadata" and isinstance(value, dict) else value
        for name, value in case.items()
        if name in allowed
    }


def _flat(case: Record) -> Record:
    """Return the case with the entries of its `metadata` as fields like any other."""
    nested = case.get("metadata")
    if not isinstance(nested, dict):
        return case
    return nested | {name: value for name, value in case.items() if name != "metadata"}


def _steps(path: str, known: set[str]) -> list[str]:
    """Return the field that a name or a dotted path starts in, and the steps into it."""
    path = path.removeprefix("metadata.")
    for outer, steps in () if path == NO_COLUMN else [(path, []), *paths.cuts(path)]:
        if field := columns.find(known, outer):
            return [field, *steps]
    return []


def _answer(record: Record, steps: list[str]) -> Record:
    """Return the answer: the field that the plan names, or else those with usual names."""
    if steps:
        return {"expected": paths.reach(record, steps)}
    return {name: value for name, value in record.items() if normal_name(name) in _ANSWERS}


def _fields_without_answers(records: list[Record], answer: str | None) -> list[str]:
    """Return the fields that are no answer, no part of one, and no object that holds either."""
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
            if normal_name(name) in _INPUT_FIELDS[0] and name != answer
            else secret & {normal_name(name), *inner}
        )
    )


def _repeats_answer(records: list[Record], name: str) -> bool:
    """Return whether a field is the answer under another name, as a promptfoo variable may be."""
    return normal_name(name) not in ("id", *_INPUT_FIELDS[0]) and all(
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


class CaseResult(Struct, frozen=True):
    id: str
    baseline: float | None
    candidate: float | None
    baseline_outcome: Outcome
    candidate_outcome: Outcome


class Peeked(Struct, frozen=True, kw_only=True):
    """`opened` counts the cases, with their groups, that are on the optimize side from now on."""

    cycle: str
    state: str
    opened: int
    cases: list[CaseResult]
    next: str


@flags_as_keys()
def peek(
    project: Project,
    baseline: Data,
    candidate: Data,
    *,
    reason: str,
    ids: Sequence[str] | None,
    key: KeyFile = None,
) -> Peeked:
    """Return the results of these held-out cases, or of all. A wrong file voids nothing."""
    require_reason(reason)
    state = project.sealed()
    held_out = state.seal.ids(held_out=True)
    if others := sorted(set(ids or ()) - set(held_out)):
        raise Refusal.of("no_such_held_out_case", others=others)
    asked = _require_some(sorted(set(held_out if ids is None else ids)))
    given = Submission.read(project, state, baseline, candidate)
    suite = Corpus.read(project, state, key).checked(state)[0]
    peeked = HoldoutEvaluation.of_peek(state, suite, given, asked)
    evaluation = peeked.run_hiding_scores() if state.plan.budget.one_bit else peeked.rehearse()
    after = _record(project, state, suite, reason, None if ids is None else tuple(asked))
    if peeked.vaulted or evaluation is None:
        try:
            # A refusal may quote any held-out case, and not only those that were asked for.
            with masking.refusals() if ids else nullcontext():
                evaluation = peeked.run()
        except Refusal as refusal:
            raise refusal.within("peek_recorded", refusal.where) from None
    rows = evaluation.rows.filter(pl.col("id").is_in(asked)).select(CaseResult.__struct_fields__)
    return Peeked(
        cycle=state.plan.cycle,
        state=after.phase,
        opened=len(held_out) - len(after.seal.ids(held_out=True)),
        cases=[CaseResult(*row) for row in rows.iter_rows()],
        next=status.next_step(after).message,
    )


def unseal_inputs(
    project: Project, key: KeyFile = None, reason: str | None = None
) -> HeldOutInputs:
    """Return the id and input of each case that a look needs, and record that."""
    state = project.sealed()
    suite, records = _held_out(project, state, key)
    # Once a cycle has ended, its cases are wanted for a peek or to repeat its look.
    if state.phase == "open":
        needed = set(state.judged_ids) | set(preflight.must_pass_ids(suite))
        records = [record for record in records if record["id"] in needed]
    if not records:
        raise Refusal.of("all_spent", step=status.next_step(state))
    given = inputs_of(project, state.plan, records)
    project.record(state, lambda _: events.Unsealing(fields=given.fields, reason=reason))
    return given


def unseal_answers(project: Project, reason: str, key: KeyFile = None) -> list[Record]:
    """Return the held-out cases in full, which is a peek at all of them."""
    require_reason(reason)
    state = project.sealed()
    suite, records = _held_out(project, state, key)
    _record(project, state, suite, reason, None)
    return records


def require_reason(reason: str) -> None:
    if not reason.strip():
        raise Refusal.of("reason_blank")


def _require_some(ids: list[str]) -> list[str]:
    if not ids:
        raise Refusal.of("none_held_out")
    return ids


def _held_out(project: Project, state: State, key: KeyFile) -> tuple[Suite, list[Record]]:
    ids = as_series(_require_some(state.seal.ids(held_out=True)))
    suite = Corpus.read(project, state, key, records=True).checked(state)[0]
    return suite, corpus.records_of(suite.only(ids))


def _record(
    project: Project, state: State, suite: Suite, reason: str, ids: tuple[str, ...] | None
) -> State:
    after = project.record_after(state, events.Peek(reason=reason, cases=ids))
    if after.seal.vault:
        corpus.write_open_side(project, suite, after.seal)
    return after
