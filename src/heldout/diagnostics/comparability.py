"""Checks that both runs answered the same questions, and were graded in the same way."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import takewhile

import numpy as np
import polars as pl

from heldout.core.findings import Finding, Refusal
from heldout.core.policy import Policy
from heldout.diagnostics.base import Found, Inspection, doubtful
from heldout.readers import cells, columns
from heldout.readers.table import Table
from heldout.schema import names
from heldout.schema.cases import AlignedRuns
from heldout.schema.graders import (
    JUDGE_MODEL,
    grading_kind,
    grading_name,
    inner_fields,
    is_grader,
    is_setting,
    may_name_grading,
)
from heldout.schema.run import CASE, Run

_SAMPLED = 5000
_FEW_GRADERS = 3


def same_cases(inspection: Inspection) -> Iterator[Found]:
    """Refuse an input that moved to another id, and doubt the cases whose question changed."""
    aligned = inspection.aligned
    if "fingerprint" in aligned.cases.columns:
        return
    tables = [arm.table for arm in aligned.arms]
    positional = any(
        t.positional or names.ORDER.fullmatch(t.reading.id_field or "") for t in tables
    )
    for name, inputs in _texts(aligned, positional):
        if _are_same(aligned, inputs):
            continue
        baseline, candidate = (
            arm.rows.select("id", input=given).drop_nulls().unique()
            for arm, given in zip(aligned.arms, inputs, strict=True)
        )
        agreed = baseline.join(candidate, on=["id", "input"])
        before, after = (
            arm.join(agreed, on="id", how="anti").join(other, on="id", how="semi")
            for arm, other in ((baseline, candidate), (candidate, baseline))
        )
        known = cells.normal_name(name) in (*names.PROMPTS, *names.QUESTIONS)
        moved = before.filter(pl.col("input").is_in(after["input"].implode())).sort("id")
        if moved.height and (known or 2 * moved.height > before.height):
            case, text = moved.row(0)
            other = after.filter(pl.col("input") == text)["id"].min()
            raise Refusal.of("ids_shuffled", column=name, case=case, other=other)
        if before.is_empty() or not known:
            continue
        changed = before["id"].unique()
        if positional and cells.normal_name(name) in names.QUESTIONS:
            raise Refusal.of(
                "rows_out_of_order", column=name, cases=len(changed), case=changed.min()
            )
        # A change may rewrite prompts, but has no reason to touch a question or a few inputs.
        is_edit = cells.normal_name(name) in names.SUBJECTS or (
            name == "input" and 2 * len(changed) < aligned.cases.height
        )
        if not is_edit or "task" in inspection.policy.allow_difference:
            yield Finding("inputs_differ", column=name, cases=len(changed))
            continue
        for arm in aligned.arms:
            rows = arm.rows["id"].is_in(changed.implode()).to_numpy()
            yield from doubtful("inputs_differ.edited", arm, rows, column=name)


def _are_same(aligned: AlignedRuns, texts: list[pl.Series]) -> bool:
    first, second = aligned.ends
    return np.array_equal(first.case, second.case) and texts[0].equals(texts[1])


def other_questions(aligned: AlignedRuns) -> str | None:
    """The column, if any, that gives most ids another question in each run."""
    for name, texts in _texts(aligned, positional=True, only=names.SUBJECTS):
        if _are_same(aligned, texts):
            continue
        baseline, candidate = (
            arm.rows.select("id", text=text).drop_nulls().unique()
            for arm, text in zip(aligned.arms, texts, strict=True)
        )
        agreed = baseline.join(candidate, on=["id", "text"])["id"].n_unique()
        if 2 * agreed < baseline.join(candidate, on="id", how="semi")["id"].n_unique():
            return name
    return None


def _texts(
    aligned: AlignedRuns, positional: bool, only: tuple[str, ...] = ()
) -> Iterator[tuple[str, list[pl.Series]]]:
    """Both arms' inputs and, where only their order pairs rows, any text that tells them apart."""
    first, second = (arm.rows for arm in aligned.arms)
    for column in first.columns:
        name = cells.normal_name(columns.bare(column))
        if only and name not in only:
            continue
        known = name in (*names.PROMPTS, *names.QUESTIONS)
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


def all_cases_named(inspection: Inspection) -> None:
    """Cases that both runs lack, and neither names, would vanish instead of counting as absent."""
    aligned = inspection.aligned
    first, second = (arm.table for arm in aligned.arms)
    if first.lost and second.lost and aligned.suite is None:
        raise Refusal.of("both_runs_unfinished", f"{first.name} and {second.name}")


def same_task(inspection: Inspection) -> Iterator[Found]:
    aligned, (first, second) = inspection.aligned, inspection.aligned.ends
    found = []
    for task in sorted(first.table.tasks.keys() & second.table.tasks.keys()):
        what = Finding("what.task", task=task)
        found += _unlike(what, first.table.tasks[task], second.table.tasks[task])
    if "fingerprint" not in aligned.cases.columns and (name := other_questions(aligned)):
        found.append(Finding("differs.questions", column=name))
    for kind, what, before, after in _in_columns(first, second):
        found += _unlike(what, before, after) if kind == "task" else ()
    return unless_allowed("task", found, inspection.policy)


def same_grader(inspection: Inspection) -> Iterator[Found]:
    """Refuse scores that were given by different graders, or by one with different settings."""
    policy, arms = inspection.policy, inspection.aligned.ends
    first, second = (arm.table for arm in arms)
    for then, now in inspection.by_metric:
        for name in (n for n in then.method if now.method.get(n, then.method[n]) != then.method[n]):
            what = Finding("what.method", name=name)
            ways = (each.method[name] or "none" for each in (then, now))
            yield from unless_allowed("grader", _unlike(what, *ways), policy)
    recorded = (each[0] for each in inspection.by_metric if each[0].recorded)
    if not (graded := [each.metric.name for each in recorded if not each.metric.usage]):
        return
    for name in graded:
        before, after = (_of(table.graders, name, table) for table in (first, second))
        if (before is None) != (after is None) and first.metrics is None and second.metrics is None:
            before, after = before or _judge(*arms), after or _judge(*arms[::-1])
        own = first.model != second.model and all(map(_is_own, (before, after), (first, second)))
        what = Finding("what.own_grader" if own else "what.grader", metric=name)
        yield from unless_allowed("grader", _unlike(what, before, after), policy)
    yield from unless_allowed("grader", _by_case(graded, *arms), policy)
    for kind, what, before, after in _in_columns(*arms):
        yield from unless_allowed(kind, _unlike(what, before, after) * (kind != "task"), policy)
    measured = {each[0].metric.name for each in inspection.by_metric}
    scores_vary = all(len(each.known) and np.ptp(each.known) for each in inspection.main)
    for difference in _settings(*arms, measured, scores_vary):
        key = "grader_differs" if "grader" in policy.allow_difference else "ruler_unclear"
        yield Finding(key, difference=difference)


def unless_allowed(kind: str, differences: Iterable[Finding], policy: Policy) -> Iterator[Finding]:
    """Refuse a difference of this kind, or note it if the policy allows it."""
    for difference in differences:
        if kind not in policy.allow_difference:
            raise Refusal.of(f"different_{kind}", difference=difference)
        yield Finding(f"{kind}_differs", difference=difference)


def _of(graders: Mapping[str, str], metric: str, table: Table) -> str | None:
    """A metric's grader: under its own name, else under the scorer that gave it, else under ""."""
    declared = table.metrics or {}
    column = columns.bare(declared.get(columns.find(declared, metric) or "", metric))
    found = (columns.find(graders, name) for name in (metric, column, column.rpartition("/")[0]))
    return graders.get(next(filter(None, found), ""))


def _is_own(grader: str | None, table: Table) -> bool:
    return bool(table.model and (grader == table.model or f'"{table.model}"' in (grader or "")))


def _unlike(what: Finding, before: str | None, after: str | None) -> list[Finding]:
    if before is None or after is None or before == after:
        return []
    if "\0" in before + after:  # Long text, of which only a digest was kept.
        return [Finding("differs.long", what=what)]
    same = sum(1 for _ in takewhile(bool, map(str.__eq__, before, after)))
    before, after = (text if same < 60 else "..." + text[same - 30 :] for text in (before, after))
    return [Finding("differs", what=what, before=before, after=after)]


def _by_case(metrics: list[str], baseline: Run, candidate: Run) -> Iterator[Finding]:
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
            yield from _unlike(Finding("what.case", case=row["id"]), before, after)
            return


def _graders(arm: Run, metric: str) -> pl.DataFrame:
    """Each case's graders of a metric, and the number of rows that they graded."""
    column = cells.as_text(arm.rows[columns.GRADER])
    meanings = {
        cell: _of(json.loads(cell[1:]), metric, arm.table) if cell[:1] == "\0" else cell
        for cell in column.drop_nulls().unique()
    }
    by = column.replace_strict(meanings, default=None, return_dtype=pl.String)
    rows = arm.rows.select(CASE, "id", by=by).drop_nulls()
    return rows.group_by(CASE).agg(pl.col("id").first(), pl.col("by").unique(), rows=pl.len())


def stated(run: Run, metric: str | None) -> tuple[str | None, str | None]:
    """One run's grader of a metric and its task version, as far as its file says."""
    table = run.table
    grader = _of(table.graders, metric or "", table)
    found = {
        "grader": [grader] if grader else [],
        "task": [f"{task} {version}" for task, version in sorted(table.tasks.items())],
    }
    for column in run.rows:
        kind, sure = grading_kind(column.name) or ("", False)
        if sure:
            found[kind] = found[kind] or sorted(cells.as_ids(column).drop_nulls().unique())
    return ", ".join(found["grader"]) or None, ", ".join(found["task"]) or None


def _in_columns(baseline: Run, candidate: Run) -> Iterator[tuple[str, Finding, str, str]]:
    """What plain tables say of their graders and versions, on the cases that both have."""
    for column in filter(grading_kind, baseline.rows.columns):
        kind, sure = grading_kind(column) or ("", False)
        other = columns.find(candidate.rows.columns, column)
        if other is None and (name := grading_name(column)) and _column(baseline, name):
            other = _column(candidate, name)
        is_verdict = kind == "grader" and not sure and cells.is_numeric(baseline.rows[column])
        if other is None or is_verdict:
            continue
        before, after = _values(baseline, column, candidate), _values(candidate, other, baseline)
        sure = sure and len(before) <= max(8, baseline.rows.height / 2)  # Not the id of each call.
        if before and after and (sure or len(before) == len(after) == 1):
            what = Finding("what.column", column=columns.bare(column))
            yield kind, what, ", ".join(before), ", ".join(after)


def _column(arm: Run, name: str) -> str | None:
    """The arm's only column for this grader or version, whatever it calls it."""
    found = [column for column in arm.rows.columns if grading_name(column) == name]
    return found[0] if len(found) == 1 else None


def _judge(arm: Run, other: Run) -> str | None:
    """The judge that a column names, where the other file names its own above the rows."""
    column = _column(arm, JUDGE_MODEL)
    return ", ".join(_values(arm, column, other) if column else ()) or None


def _settings(
    baseline: Run, candidate: Run, metrics: set[str], scores_vary: bool
) -> Iterator[Finding]:
    """Yield the other columns that may name a grader or its setting, and that differ."""
    compared = {what.params["column"] for _, what, *_ in _in_columns(baseline, candidate)} | metrics
    arms = []
    for arm in (baseline, candidate):
        rows = arm.rows.head(_SAMPLED)
        inner = inner_fields(rows, may_name_grading, in_outputs=False)
        arms.append(replace(arm, rows=rows.with_columns({c.name: c for c in inner}.values())))
    for column in (c for c in arms[0].rows.columns if may_name_grading(c) or is_grader(c)):
        other = columns.find(arms[1].rows.columns, column)
        is_result = baseline.table.metrics and column in baseline.table.metrics.values()
        if other is None or is_result or columns.bare(column) in compared:
            continue
        before, after = _values(arms[0], column, arms[1]), _values(arms[1], other, arms[0])
        fewer, more = sorted((len(before), len(after)))
        # Verdicts would vary in both runs, so a second value in one of them is a second grader.
        is_mixed = fewer == 1 < more <= _FEW_GRADERS and is_grader(column) and scores_vary
        is_mixed &= not any(value.startswith(("{", "[")) for value in before)
        if is_mixed or (fewer and may_name_grading(column) and (more == 1 or is_setting(column))):
            what = Finding("what.column", column=columns.bare(column))
            yield from _unlike(what, ", ".join(before), ", ".join(after))


def _values(arm: Run, column: str, other: Run) -> list[str]:
    shared = arm.rows[CASE].is_in(other.rows[CASE].implode())
    values = cells.as_ids(cells.comparable(arm.rows[column].filter(shared)))
    return sorted(cells.shortened(values.drop_nulls().unique()).unique())
