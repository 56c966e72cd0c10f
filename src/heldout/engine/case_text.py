"""The inputs, outputs and trials of listed cases."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from msgspec import Struct, field
from msgspec.structs import replace

from heldout.core.findings import Refusal
from heldout.core.policy import Policy
from heldout.core.report import Change, Detail, Document, Message, Outcome, Trial
from heldout.engine.measure import Scored
from heldout.metrics import outputs
from heldout.metrics.outputs import Assignment
from heldout.metrics.ranked import judgements
from heldout.oracles import Output
from heldout.oracles.builtin import Fields, Number
from heldout.oracles.regex import RegexPool
from heldout.readers import cells, columns
from heldout.schema import case_fields, names
from heldout.schema.case_fields import ANSWERS, CHOICES, INPUTS, PRODUCED
from heldout.schema.run import CASE
from heldout.stats.base import Ints

_TOP = 10  # Without a cutoff, how far down a document matters even if it is not relevant.
_MOST_TEXT, _MOST_ITEMS = 4000, 20


class _Row(Struct):
    """One row of a run. `usual` has the fields of INPUTS and PRODUCED in which the runs differ."""

    cells: dict[str, Any]
    usual: dict[str, Any]
    is_counted: bool  # False for a copy of another row.
    error: str | None
    score: float
    trial: str | None
    ranking: list[str] | None
    reason: str | None
    answer: str | None = None

    @property
    def text(self) -> str | None:
        return cells.text_of(self.cells.get("text"))

    @property
    def shown(self) -> dict[str, Any]:
        return case_fields.parsed(self.cells.get(columns.SHOWN)) or {}

    @property
    def output(self) -> str | None:
        if self.error is not None:
            return f"[error] {self.error}"
        found = {name: cell for name in names.OUTPUTS if (cell := self.cells.get(name)) is not None}
        return cells.text_of(found.get("text", found.get("items", found or None)))


class _Case(Struct):
    """The case that stands for an input, and each run's rows of it and of its clones."""

    number: int
    cells: dict[str, Any]
    usual: dict[str, Any]
    rows: tuple[list[_Row], list[_Row]] = field(default_factory=lambda: ([], []))
    grades: dict[str, float] | None = None


@dataclasses.dataclass(frozen=True)
class Texts:
    """Adds texts to changes. Unless `whole`, long texts and lists are cut."""

    scored: Scored
    policy: Policy
    whole: bool = False

    def add(self, changes: Sequence[Change], *, once: bool = False) -> list[Change]:
        """Return the changes with texts. With `once`, outputs in the detail are not repeated."""
        if not changes:
            return []
        units, aligned = self.scored.units, self.scored.aligned
        chosen = units.column("id").is_in([change.id for change in changes]).to_numpy()
        first = units.first[chosen]
        fields = aligned.cases[first].to_dicts(), _gather(self._agreed, first)
        cases = {case.number: case for case in map(_Case, first.tolist(), *fields)}
        for side, run in enumerate(aligned.arms):
            for row in self._read_rows(side, np.flatnonzero(chosen[units.of_case[run.case]])):
                cases[units.first[units.of_case[row.cells[CASE]]]].rows[side].append(row)
        rows = [(case, row) for case in cases.values() for own in case.rows for row in own]
        if ranked := {case.number: case for case, row in rows if row.ranking is not None}:
            self._add_grades(list(ranked.values()))
        answered = [row for _, row in rows if row.error is None and row.text is not None]
        if answered and self._is_graded:
            self._add_answers(answered)
        by_id = {case.cells["id"]: case for case in cases.values()}
        return [self._add_to(change, by_id[change.id], once) for change in changes]

    @cached_property
    def _is_graded(self) -> bool:
        return any(run.reads_text and "oracles" in run.recipe for run in self.scored.runs)

    @cached_property
    def _depth(self) -> int | None:
        return next((run.judged[1] for run in self.scored.runs if run.judged), None)

    @cached_property
    def _agreed(self) -> dict[str, pl.Series | None]:
        """The usual fields of a case, where both runs agree on them."""
        found = {}
        for name in (*INPUTS, *ANSWERS, *CHOICES):
            with suppress(Refusal):
                found[name] = self.scored.aligned.field(name)
        return found

    def _read_rows(self, side: int, index: Ints) -> Iterable[_Row]:
        scored, blank = self.scored.runs[side], [None] * len(index)
        rows = scored.run.rows[index]
        run = dataclasses.replace(scored.run, rows=rows)
        rankings: list[Any] = blank
        if scored.retrieval or "rank measures" in scored.recipe:
            with suppress(Refusal):  # Only the rankings that were scored have to be lists.
                rankings = outputs.rankings(run, ~run.failed).to_list()
        wanted = case_fields.reasons(scored.main.metric.name)
        found = (columns.lookup(rows, name) for name in wanted)
        reasons = _first(each for each in found if each is not None and each.dtype == pl.String)
        return map(
            _Row,
            rows.to_dicts(),
            _gather(self._varying[side], index),
            np.isin(index, self.scored.units.arms[side].rows).tolist(),
            run.errors,
            scored.main.values[index].tolist(),
            cells.as_ids(rows["trial"]) if "trial" in rows.columns else blank,
            rankings,
            blank if reasons is None else cells.as_ids(reasons),
        )

    @cached_property
    def _varying(self) -> list[dict[str, pl.Series | None]]:
        wanted = [name for name in (*INPUTS, *PRODUCED) if self._agreed.get(name) is None]
        runs = self.scored.aligned.arms
        return [{name: columns.lookup(run.rows, name) for name in wanted} for run in runs]

    def _add_grades(self, cases: Sequence[_Case]) -> None:
        aligned, numbers = self.scored.aligned, [case.number for case in cases]
        with suppress(Refusal):  # Beside rankings, a suite may expect answers of any shape.
            qrels, applies = judgements(dataclasses.replace(aligned, cases=aligned.cases[numbers]))
            grades: list[dict[str, float]] = [{} for _ in cases]
            for place, document, grade in qrels.iter_rows():
                grades[place][document] = grade
            for place in np.flatnonzero(applies).tolist():
                cases[place].grades = grades[place]

    def _add_answers(self, rows: Sequence[_Row]) -> None:
        """Give each row what was graded of its text: "" if nothing, and None if all of it."""
        aligned, extract = self.scored.aligned, self.policy.extract
        cases, texts = [row.cells[CASE] for row in rows], [row.text or "" for row in rows]
        default = Assignment.of(aligned, self.policy).default
        oracles = Assignment(aligned, aligned.cases[cases], default).oracles
        if extract is not None:
            with RegexPool(self.policy.regex_budget) as workers:
                found = workers.extract(extract, texts, lambda _: ("--extract", None))
            texts = [text or "" for text in found]
        for row, oracle, text in zip(rows, oracles, texts, strict=True):
            if extract is not None and "text" in oracle.reads:
                row.answer = text
            elif isinstance(oracle, Number | Fields):
                row.answer = oracle.found(Output(text)) or ""

    def _add_to(self, change: Change, case: _Case, once: bool) -> Change:
        own = [[row for row in rows if row.cells[CASE] == case.number] for rows in case.rows]
        shown = _first(row.shown or None for rows in own for row in rows) or {}
        asked, other = (_find_input(case, rows) for rows in own)
        asked, other = _first((asked, other)), None if asked in (None, other) else other
        said = case_fields.messages(shown.get("messages")) or case_fields.messages(asked)
        options = _first([shown.get("choices"), *map(case.usual.get, CHOICES)])
        expected = [case.cells.get("expected"), case.cells.get("oracle")]
        units = self.scored.units
        planned = [int(trials.runs[units.of_case[case.number]]) for trials in units.arms]
        # With several trials, or a save that kept none, there are no two rankings to compare.
        apart = max(planned) > 1 or any("items" not in run.rows for run in units.aligned.arms)
        moved = None
        if case.grades is not None and not apart:
            old, new = (_first(row.ranking for row in rows) or [] for rows in own)
            moved = _find_moved(old, new, case.grades, self._depth)
            expected = [] if once else expected
        trials = [self._list_trials(case, side, planned[side], apart) for side in (0, 1)]
        if change.direction != "tie" and len({t.reason for run in trials for t in run}) == 1:
            # One text for different scores is about the case, and no grader's reason.
            trials = [[replace(trial, reason=None) for trial in run] for run in trials]
        plain = [self._cut(_join(row.output for row in rows)) for rows in own]
        told = [[(t.output, t.answer, t.reason) for t in run] for run in trials]
        if told == [[(text, None, None)] for text in plain] and case.grades is None:
            trials = [[], []]
        elif once:
            plain = [None, None]
        lists: dict[str, Any] = {
            "messages": [Message(each.role, self._cut(each.text) or "") for each in said],
            "choices": [self._cut(text) or "" for text in case_fields.choices(options)],
            "baseline": trials[0],
            "candidate": trials[1],
            **({} if moved is None else {"documents": moved}),
        }
        detail = Detail(
            **self._cut_lists(lists),
            candidate_input=self._cut(_readable(other)),
            depth=None if moved is None else self._depth,
        )
        return replace(
            change,
            input=self._cut(asked),
            expected=self._cut(_first([*expected, *map(case.usual.get, ANSWERS)])),
            baseline_output=plain[0],
            candidate_output=plain[1],
            detail=None if detail == Detail() else detail,
        )

    def _list_trials(self, case: _Case, side: int, planned: int, apart: bool) -> list[Trial]:
        """Return a run's trials, worst first, in an order that does not depend on its rows'."""
        found = [self._trial(case, row, apart) for row in case.rows[side] if row.is_counted]
        missing, sign = planned - len(found), self.scored.runs[0].main.metric.sign
        labels = {row.trial for row in case.rows[1 - side]} - {each.trial for each in found}
        named = sorted(labels, key=str) if len(labels) == missing else [None] * missing

        def order(trial: Trial) -> tuple[float, int, str, str]:
            score = -math.inf if trial.score is None else sign * trial.score
            return score, len(trial.trial or ""), trial.trial or "", trial.output or ""

        return sorted([*found, *(Trial("absent", trial=label) for label in named)], key=order)

    def _trial(self, case: _Case, row: _Row, apart: bool) -> Trial:
        output = cells.text_of(_first([row.output, *map(row.usual.get, PRODUCED)]))
        if case.grades is not None and row.ranking is not None and row.text is None:
            output = _write_ranking(row.ranking, case.grades, self._depth) if apart else None
        shown = {} if self._is_graded else row.shown
        reason = None if self._is_graded else row.reason or shown.get("reason") or None
        outcome: Outcome = "ungraded" if math.isnan(row.score) else "scored"
        outcome = outcome if row.error is None else "error"
        return Trial(
            outcome,
            row.score if outcome == "scored" else None,
            row.trial,
            self._cut(_readable(output)),
            self._cut(_first([row.answer, shown.get("answer")])),
            None if reason == output else self._cut(reason),  # Some scorers only repeat it.
        )

    def _cut(self, value: object) -> str | None:
        text, half = cells.text_of(value), _MOST_TEXT // 2
        if text is None or self.whole or len(text) <= _MOST_TEXT:
            return text
        return f"{text[:half]}\n[{len(text) - _MOST_TEXT:,} characters left out]\n{text[-half:]}"

    def _cut_lists(self, lists: dict[str, list[Any]]) -> dict[str, Any]:
        """Return the start of each list, or of a conversation the end, and what was left out."""
        kept, left_out = {name: tuple(items) for name, items in lists.items()}, {}
        for name, items in kept.items():
            if len(items) > _MOST_ITEMS and not self.whole:
                kept[name] = items[-_MOST_ITEMS:] if name == "messages" else items[:_MOST_ITEMS]
                left_out[name] = len(items) - _MOST_ITEMS
        return {**kept, "left_out": left_out}


def _gather(fields: dict[str, pl.Series | None], index: Ints) -> list[dict[str, Any]]:
    found = {name: column.gather(index) for name, column in fields.items() if column is not None}
    return pl.DataFrame(found).to_dicts() or [{}] * len(index)


def _first(values: Iterable[Any]) -> Any:
    return next((value for value in values if value is not None), None)


def _find_input(case: _Case, rows: Sequence[_Row]) -> Any:
    """Return the `input` of the case or of its rows, or else a field with another usual name."""
    holders: list[_Case | _Row] = [case, *rows]
    usual = (each.usual.get(name) for each in holders for name in INPUTS)
    return _first([*(each.cells.get("input") for each in holders), *usual])


def _join(texts: Iterable[str | None]) -> str | None:
    found = sorted(text for text in texts if text is not None)
    return "\n---\n".join(found) if found else None


def _readable(value: object) -> object:
    """Return a conversation as lines of text, and anything else as it is."""
    return "\n\n".join(f"{each.role}: {each.text}" for each in case_fields.messages(value)) or value


def _find_moved(
    baseline: list[str], candidate: list[str], grades: dict[str, float], depth: int | None
) -> list[Document]:
    """Return the documents that moved: the relevant ones by how much, then others from the top."""
    before, after = (  # Backwards, so that a repeat keeps its first rank.
        {name: rank for rank, name in [*enumerate(each, 1)][::-1]} for each in (baseline, candidate)
    )
    relevant = () if depth else (name for name, grade in grades.items() if grade > 0)
    near = {*baseline[: depth or _TOP], *candidate[: depth or _TOP], *relevant}
    found = [Document(name, before.get(name), after.get(name), grades.get(name)) for name in near]

    def discount(rank: int | None) -> float:
        return 1 / math.log2(rank + 1) if rank and rank <= (depth or rank) else 0.0

    def order(document: Document) -> tuple[float, float, str]:
        old, new = discount(document.baseline), discount(document.candidate)
        return -max(document.grade or 0, 0) * abs(old - new), -max(old, new), document.id

    return sorted((each for each in found if each.baseline != each.candidate), key=order)


def _write_ranking(ranking: list[str], grades: dict[str, float], depth: int | None) -> str:
    return "\n".join(
        f"{rank}. {name} ({f'grade {grades[name]:g}' if name in grades else 'unjudged'})"
        for rank, name in enumerate(ranking[: depth or _TOP], 1)
    )
