"""Both arms must have been measured with one ruler: one grader, task version and scale."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from heldout.core import phrases
from heldout.core.findings import Refusal, quoted
from heldout.core.options import format_flag
from heldout.core.policy import Policy
from heldout.core.report import Note
from heldout.diagnostics import scales
from heldout.metrics.base import Scoring
from heldout.readers import cells, columns
from heldout.readers.table import Table
from heldout.schema import hints, names
from heldout.schema.cases import CASE, Arm, Pairing
from heldout.schema.run import Run

# A change may rewrite these. It has no reason to touch the others.
_PROMPTS = ("input", "prompt", "instruction")
_QUESTIONS = ("question", "query", "problem", "user_input", "question_text", "problem_statement")
# A change may rewrite a query too.
_SUBJECTS = (*(name for name in _QUESTIONS if name != "query"), "task", "sentence", "claim")
_ORDER = re.compile(f"(?i){columns.POSITION}|(row_)?(idx|index)|row(_(no|num|number))?")


def check(pairing: Pairing) -> list[Note]:
    """A new prompt may change every input. An input that moved to another id is a wrong pair."""
    if "fingerprint" in pairing.cases.columns:
        return []
    tables = [arm.run.table for arm in pairing.arms]
    positional = any(t.positional or _ORDER.fullmatch(t.reading.id_field or "") for t in tables)
    notes = []
    for name, inputs in _texts(pairing, positional):
        if all(arm.one_to_one(pairing.cases.height) for arm in pairing.arms) and inputs[0].equals(
            inputs[1]
        ):
            continue
        baseline, candidate = (
            arm.rows.select("id", input=given).drop_nulls().unique()
            for arm, given in zip(pairing.arms, inputs, strict=True)
        )
        agreed = baseline.join(candidate, on=["id", "input"])
        before, after = (
            arm.join(agreed, on="id", how="anti").join(other, on="id", how="semi")
            for arm, other in ((baseline, candidate), (candidate, baseline))
        )
        known = cells.normal_name(name) in (*_PROMPTS, *_QUESTIONS)
        moved = before.filter(pl.col("input").is_in(after["input"].implode())).sort("id")
        by_text = format_flag("id_field", name)
        remedy = f"Give the cases stable ids, or pair them by their text with {by_text}."
        if moved.height and (known or 2 * moved.height > before.height):
            case, text = moved.row(0)
            other = after.filter(pl.col("input") == text)["id"].min()
            raise Refusal(
                f"the runs number their cases differently: the {name} of the baseline's "
                f"{quoted(case)} is that of the candidate's {quoted(other)}",
                remedy,
            )
        if before.is_empty() or not known:
            continue
        cases = phrases.count(before["id"].n_unique(), "case")
        if positional and cells.normal_name(name) in _QUESTIONS:
            raise Refusal(
                f"the rows are paired by their order, but the {name} of {cases} differs between "
                f"the runs, first that of {quoted(before['id'].min())}",
                remedy,
            )
        message = (
            f"The {name} of {cases} differs between the runs. "
            "Unless the change itself rewrote it, these are not the same cases."
        )
        notes.append(Note("inputs_differ", message))
    return notes[:1]


def other_questions(pairing: Pairing) -> str | None:
    """The column, if any, that gives most ids another question in each run."""
    for name, texts in _texts(pairing, positional=True, only=_SUBJECTS):
        baseline, candidate = (
            arm.rows.select("id", text=text).drop_nulls().unique()
            for arm, text in zip(pairing.arms, texts, strict=True)
        )
        agreed = baseline.join(candidate, on=["id", "text"])["id"].n_unique()
        if 2 * agreed < baseline.join(candidate, on="id", how="semi")["id"].n_unique():
            return name
    return None


def _texts(
    pairing: Pairing, positional: bool, only: tuple[str, ...] = ()
) -> Iterator[tuple[str, list[pl.Series]]]:
    """Both arms' inputs and, where only their order pairs rows, any text that tells them apart."""
    first, second = (arm.rows for arm in pairing.arms)
    for column in first.columns:
        name = cells.normal_name(columns.bare(column))
        if only and name not in only:
            continue
        known = name in (*_PROMPTS, *_QUESTIONS)
        may_tell = positional and name not in names.KNOWN and not column.startswith("\0")
        if not (known or may_tell) or (other := columns.find(second.columns, column)) is None:
            continue
        both = [first[column], second[other]]
        if column != "input" and (
            cells.is_numeric(both[0]) or (not known and any(map(_repeats, both)))
        ):
            continue
        if any(map(cells.has_digests, both)):  # One arm may have been read with its text whole.
            both = list(map(cells.shortened, both))
        yield columns.bare(column), list(map(cells.as_ids, both))


def _repeats(column: pl.Series) -> bool:
    return column.dtype != pl.String or column.n_unique() < 0.9 * len(column)


_REMEDIES = {
    "grader": "Grade both runs with one grader. Only if you know that they grade alike",
    "task": "Run both systems on one version. Only if you know that they score alike",
    "scale": "Put both runs on one scale. Only if they already are",
}


@dataclass(frozen=True)
class _Difference:
    kind: str
    problem: str


def require_one(pairing: Pairing, scoring: Scoring, policy: Policy) -> list[Note]:
    """Refuse any difference that the policy does not allow, and give a warning for the others."""
    _require_all_cases(pairing)
    notes = list(_unclear(*pairing.arms)) if scoring.primary.recorded else []
    for found in dict.fromkeys(_differences(pairing, scoring, policy)):
        flag = f"--allow-difference {found.kind}"
        if found.kind not in policy.allow_difference:
            raise Refusal(found.problem, f"{_REMEDIES[found.kind]}, add {flag}.")
        message = f"Compared under {flag}, although {found.problem}. That alone may move the score."
        notes.append(Note(f"{found.kind}_differs", message))
    return notes


def _require_all_cases(pairing: Pairing) -> None:
    """Cases that both runs lack, and neither names, would vanish instead of counting as absent."""
    first, second = (arm.run.table for arm in pairing.arms)
    if first.lost and second.lost and pairing.suite is None:
        raise Refusal(
            "both runs are unfinished or cut off, and neither names the cases that it lacks",
            "Finish the runs, or give every case with --cases.",
            f"{first.name} and {second.name}",
        )


def _differences(pairing: Pairing, scoring: Scoring, policy: Policy) -> Iterator[_Difference]:
    first, second = (arm.run.table for arm in pairing.arms)
    for task in sorted(first.tasks.keys() & second.tasks.keys()):
        yield from _unlike(
            "task", f"versions of {quoted(task)}", first.tasks[task], second.tasks[task]
        )
    if "fingerprint" not in pairing.cases.columns and (name := other_questions(pairing)):
        yield _Difference("task", f"most ids have another {name} in each run")
    recorded = [each for each in (scoring.primary, *scoring.guards) if each.recorded]
    graded = [each.metric.name for each in recorded if not each.metric.usage]
    for name in graded:
        before, after = (_of(table.graders, name, table) for table in (first, second))
        if (before is None) != (after is None) and first.metrics is None and second.metrics is None:
            before, after = before or _judge(*pairing.arms), after or _judge(*pairing.arms[::-1])
        what = f"graders for {name}"
        if first.model != second.model and all(map(_is_own, (before, after), (first, second))):
            what += ", since each model graded itself"
        yield from _unlike("grader", what, before, after)
    if graded:
        yield from _by_case(graded, *pairing.arms)
    for kind, what, before, after in _in_columns(*pairing.arms):
        if graded or kind == "task":
            yield from _unlike(kind, what, before, after)
    for measure in recorded:
        stated = policy.bounds if measure is scoring.primary else None
        scales.require_no_marker(pairing, measure)
        if problem := scales.mismatch(pairing, measure, stated):
            yield _Difference("scale", problem)


def _of(graders: Mapping[str, str], metric: str, table: Table) -> str | None:
    """A metric's grader: under its own name, else under the scorer that gave it, else under ""."""
    declared = table.metrics or {}
    column = columns.bare(declared.get(columns.find(declared, metric) or "", metric))
    found = (columns.find(graders, name) for name in (metric, column, column.rpartition("/")[0]))
    return graders.get(next(filter(None, found), ""))


def _is_own(grader: str | None, table: Table) -> bool:
    return bool(table.model and (grader == table.model or f'"{table.model}"' in (grader or "")))


def _unlike(kind: str, what: str, before: str | None, after: str | None) -> Iterator[_Difference]:
    if before is None or after is None or before == after:
        return
    if "\0" in before + after:  # Long text, of which only a digest was kept.
        yield _Difference(kind, f"the runs have different {what}")
        return
    same = next(
        (n for n, pair in enumerate(zip(before, after, strict=False)) if len(set(pair)) > 1),
        min(len(before), len(after)),
    )
    before, after = (quoted(t if same < 60 else "..." + t[same - 30 :]) for t in (before, after))
    yield _Difference(
        kind, f"the runs have different {what}: {before} in the baseline, {after} in the candidate"
    )


def _by_case(metrics: list[str], baseline: Arm, candidate: Arm) -> Iterator[_Difference]:
    """For logs in which each case has graders of its own."""
    if any(columns.GRADER not in arm.rows.columns for arm in (baseline, candidate)):
        return
    for metric in metrics:
        both = _graders(baseline, metric).join(_graders(candidate, metric), on=CASE)
        # Each of a case's graders should be in the other run too, unless that has graded less.
        new, gone = (
            (pl.col(own).list.set_difference(other).list.len() > 0) & (pl.col(full) >= pl.col(part))
            for own, other, full, part in (
                ("by_right", "by", "rows", "rows_right"),
                ("by", "by_right", "rows_right", "rows"),
            )
        )
        for row in both.filter(new | gone).sort(CASE).head(1).iter_rows(named=True):
            before, after = (" and ".join(sorted(row[by])) for by in ("by", "by_right"))
            yield from _unlike("grader", f"graders for case {quoted(row['id'])}", before, after)
            return


def _graders(arm: Arm, metric: str) -> pl.DataFrame:
    """Each case's graders of a metric, and the number of rows that they graded."""
    column = cells.as_text(arm.rows[columns.GRADER])
    meanings = {
        cell: _of(json.loads(cell[1:]), metric, arm.run.table) if cell[:1] == "\0" else cell
        for cell in column.drop_nulls().unique()
    }
    by = column.replace_strict(meanings, default=None, return_dtype=pl.String)
    rows = arm.rows.select(CASE, "id", by=by).drop_nulls()
    return rows.group_by(CASE).agg(pl.col("id").first(), pl.col("by").unique(), rows=pl.len())


def names_ruler(column: str) -> bool:
    """Whether the rulers are compared by this column of a plain table."""
    return hints.ruler(column) is not None


def stated(run: Run, metric: str | None) -> tuple[str | None, str | None]:
    """One run's grader of a metric and its task version, as far as its file says."""
    table = run.table
    grader = _of(table.graders, metric or "", table)
    found = {
        "grader": [grader] if grader else [],
        "task": [f"{task} {version}" for task, version in sorted(table.tasks.items())],
    }
    for column in run.rows:
        kind, sure = hints.ruler(column.name) or ("", False)
        if sure:
            found[kind] = found[kind] or sorted(cells.as_ids(column).drop_nulls().unique())
    return ", ".join(found["grader"]) or None, ", ".join(found["task"]) or None


def _in_columns(baseline: Arm, candidate: Arm) -> Iterator[tuple[str, str, str, str]]:
    """What plain tables say of their graders and versions, on the cases that both have."""
    for column in filter(names_ruler, baseline.rows.columns):
        kind, sure = hints.ruler(column) or ("", False)
        other = columns.find(candidate.rows.columns, column)
        if other is None and (name := hints.ruler_name(column)) and _column(baseline, name):
            other = _column(candidate, name)
        is_verdict = kind == "grader" and not sure and cells.is_numeric(baseline.rows[column])
        if other is None or is_verdict:
            continue
        before, after = _values(baseline, column, candidate), _values(candidate, other, baseline)
        sure = sure and len(before) <= max(8, baseline.rows.height / 2)  # Not the id of each call.
        if before and after and (sure or len(before) == len(after) == 1):
            what = f"values of {quoted(columns.bare(column))}"
            yield kind, what, ", ".join(before), ", ".join(after)


def _column(arm: Arm, ruler: str) -> str | None:
    """The arm's only column for this ruler, whatever it calls it."""
    found = [column for column in arm.rows.columns if hints.ruler_name(column) == ruler]
    return found[0] if len(found) == 1 else None


def _judge(arm: Arm, other: Arm) -> str | None:
    """The judge that a column names, where the other file names its own above the rows."""
    column = _column(arm, hints.JUDGE_MODEL)
    return ", ".join(_values(arm, column, other) if column else ()) or None


def _unclear(baseline: Arm, candidate: Arm) -> Iterator[Note]:
    """A `verifier_model` or a `threshold` may belong to the grading, or be the very change."""
    for column in filter(hints.may_be_ruler, baseline.rows.columns):
        if (other := columns.find(candidate.rows.columns, column)) is None:
            continue
        before, after = _values(baseline, column, candidate), _values(candidate, other, baseline)
        if len(before) == len(after) == 1:
            for found in _unlike("", f"values of {quoted(columns.bare(column))}", *before, *after):
                yield Note(
                    "ruler_unclear",
                    f"T{found.problem[1:]}. If that is part of the grading and not of the system, "
                    "it alone may move the score.",
                )


def _values(arm: Arm, column: str, other: Arm) -> list[str]:
    shared = arm.rows[CASE].is_in(other.rows[CASE].implode())
    values = cells.as_ids(cells.comparable(arm.rows[column].filter(shared)))
    return sorted(cells.shortened(values.drop_nulls().unique()).unique())
