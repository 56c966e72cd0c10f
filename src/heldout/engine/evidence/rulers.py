"""Both arms must have been measured with one ruler: one grader, task version and scale."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from heldout.engine.evidence import scales
from heldout.engine.evidence.measures import Scoring
from heldout.engine.evidence.pairing import CASE, Arm, Pairing
from heldout.model.errors import Refusal, quoted
from heldout.model.findings import Note
from heldout.model.policy import Policy
from heldout.readers.tables import cells, names

_JUDGE = "(llm_)?(judge|grader|grading|evaluator|scorer|annotator|rubric)"
# Columns that name a ruler, and columns that do so only if they hold one value throughout: a
# `judge` may as well be its verdict, and a `judge_prompt` may quote the output.
_NAMING = {
    "grader": re.compile(rf"{_JUDGE}_(model|llm|name|id|version)(_name|_id)?|eval_model"),
    "task": re.compile(r"(task|dataset|benchmark|suite|eval)_(version|revision)"),
}
_MAY_NAME = re.compile(rf"{_JUDGE}(_(prompt|template|instructions|rubric)(_\w+)?)?")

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
    notes = []
    for found in dict.fromkeys(_differences(pairing, scoring, policy)):
        flag = f"--allow-difference {found.kind}"
        if found.kind not in policy.allow_difference:
            raise Refusal(found.problem, f"{_REMEDIES[found.kind]}, add {flag}.")
        message = f"Compared under {flag}, although {found.problem}. That alone may move the score."
        notes.append(Note(f"{found.kind}_differs", message))
    return notes


def _differences(pairing: Pairing, scoring: Scoring, policy: Policy) -> Iterator[_Difference]:
    first, second = (arm.run.table for arm in pairing.arms)
    for task in sorted(first.tasks.keys() & second.tasks.keys()):
        yield from _unlike(
            "task", f"versions of {quoted(task)}", first.tasks[task], second.tasks[task]
        )
    recorded = [each for each in (scoring.primary, *scoring.guards) if each.recorded]
    graded = [each.metric.name for each in recorded if not each.metric.usage]
    for name in graded:
        before, after = (t.graders.get(names.find(t.graders, name) or "") for t in (first, second))
        yield from _unlike("grader", f"graders for {name}", before, after)
    if graded:
        yield from _by_case(*pairing.arms)
    for kind, what, before, after in _in_columns(*pairing.arms):
        if graded or kind == "task":
            yield from _unlike(kind, what, before, after)
    for measure in recorded:
        stated = policy.bounds if measure is scoring.primary else None
        scales.require_no_marker(pairing, measure)
        if problem := scales.mismatch(pairing, measure, stated):
            yield _Difference("scale", problem)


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


def _by_case(baseline: Arm, candidate: Arm) -> Iterator[_Difference]:
    """For logs in which each case has graders of its own."""
    if any(names.GRADER not in arm.rows.columns for arm in (baseline, candidate)):
        return
    before, after = (
        arm.rows.select(CASE, "id", by=cells.as_text(arm.rows[names.GRADER])).drop_nulls().unique()
        for arm in (baseline, candidate)
    )
    unlike = before.join(after, on=CASE).filter(pl.col("by") != pl.col("by_right"))
    for row in unlike.sort(CASE, "by", "by_right").head(1).iter_rows(named=True):
        what = f"graders for case {quoted(row['id'])}"
        yield from _unlike("grader", what, row["by"], row["by_right"])


def _in_columns(baseline: Arm, candidate: Arm) -> Iterator[tuple[str, str, str, str]]:
    """What plain tables say of their graders and versions, on the cases that both have."""
    for column in baseline.rows.columns:
        name = cells.normal_name(names.bare(column).replace(".", "_"))
        kind = next((kind for kind, naming in _NAMING.items() if naming.fullmatch(name)), None)
        if kind is None and not _MAY_NAME.fullmatch(name):
            continue
        other = names.find(candidate.rows.columns, column)
        if other is None or (kind is None and cells.is_numeric(baseline.rows[column])):
            continue
        before, after = _values(baseline, column, candidate), _values(candidate, other, baseline)
        if before and after and (kind or len(before) == len(after) == 1):
            what = f"values of {quoted(names.bare(column))}"
            yield kind or "grader", what, ", ".join(before), ", ".join(after)


def _values(arm: Arm, column: str, other: Arm) -> list[str]:
    shared = arm.rows[CASE].is_in(other.rows[CASE].implode())
    values = cells.as_ids(cells.comparable(arm.rows[column].filter(shared)))
    return sorted(cells.shortened(values.drop_nulls().unique()).unique())
