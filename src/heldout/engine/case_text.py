"""The inputs, outputs and trials of listed cases."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl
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
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import CASE
from heldout.stats.base import Ints


def extracted(
    aligned: AlignedRuns, policy: Policy, outputs: Sequence[tuple[int, str]]
) -> list[str | None]:
    """For each case and its text, the answer: "" if it has none, None if it is graded whole."""
    cases = sorted({case for case, _ in outputs})
    assigned = Assignment(aligned, aligned.cases[cases], Assignment.of(aligned, policy).default)
    oracles = dict(zip(cases, assigned.oracles, strict=True))
    texts: Sequence[str | None] = [text for _, text in outputs]
    if policy.extract is not None:
        with RegexPool(policy.regex_budget) as workers:
            whole = [text for _, text in outputs]
            texts = workers.extract(policy.extract, whole, lambda _: ("--extract", None))
    found: list[str | None] = []
    for (case, _), text in zip(outputs, texts, strict=True):
        oracle = oracles[case]
        if policy.extract is not None and "text" in oracle.reads:
            found.append(text or "")
        elif isinstance(oracle, Number | Fields):
            found.append(oracle.found(Output(text or "")) or "")
        else:
            found.append(None)
    return found


_TOP = 10  # Without a cutoff, how far down a document matters even if it is not relevant.

Grades = Mapping[str, float]


def moved(
    baseline: Sequence[str], candidate: Sequence[str], grades: Grades, depth: int | None
) -> list[Document]:
    """The relevant ones first, by how much their move weighs; then the others, from the top."""
    before, after = _ranks(baseline), _ranks(candidate)
    relevant = () if depth else (name for name, grade in grades.items() if grade > 0)
    near = {*baseline[: depth or _TOP], *candidate[: depth or _TOP], *relevant}
    found = [Document(name, before.get(name), after.get(name), grades.get(name)) for name in near]

    def discount(rank: int | None) -> float:
        return 1 / math.log2(rank + 1) if rank and rank <= (depth or rank) else 0.0

    def order(document: Document) -> tuple[float, float, str]:
        old, new = discount(document.baseline), discount(document.candidate)
        return -max(document.grade or 0, 0) * abs(old - new), -max(old, new), document.id

    return sorted((each for each in found if each.baseline != each.candidate), key=order)


def _ranks(ranking: Sequence[str]) -> dict[str, int]:
    """A repeat keeps its first rank."""
    return dict(zip(reversed(ranking), range(len(ranking), 0, -1), strict=True))


def written(ranking: Sequence[str], grades: Grades, depth: int | None) -> str:
    """The top of a ranking, a document on each line."""
    return "\n".join(
        f"{rank}. {name} ({f'grade {grades[name]:g}' if name in grades else 'unjudged'})"
        for rank, name in enumerate(ranking[: depth or _TOP], 1)
    )


_MOST_TEXT = 4000
_MOST_ITEMS = 20

_Item = TypeVar("_Item")


@dataclass
class _Row:
    """One row of a run. `counted` is false for a copy of another row."""

    cells: dict[str, Any]
    counted: bool
    error: str | None
    score: float
    trial: str | None
    ranking: list[str] | None
    reason: str | None
    answer: str | None = None

    @cached_property
    def shown(self) -> dict[str, Any]:
        return case_fields.parsed(self.cells.get(columns.SHOWN)) or {}

    @property
    def output(self) -> str | None:
        if self.error is not None:
            return f"[error] {self.error}"
        found = {name: cell for name in names.OUTPUTS if (cell := self.cells.get(name)) is not None}
        return cells.text_of(found.get("text", found.get("items", found or None)))

    @property
    def outcome(self) -> Outcome:
        if self.error is not None:
            return "error"
        return "ungraded" if math.isnan(self.score) else "scored"


@dataclass
class _Case:
    """One input: the case that stands for it, and each arm's rows and number of trials."""

    cells: dict[str, Any]
    number: int
    planned: list[int]
    rows: tuple[list[_Row], list[_Row]] = field(default_factory=lambda: ([], []))
    grades: Grades | None = None

    @property
    def every(self) -> list[_Row]:
        return self.rows[0] + self.rows[1]

    def own(self, side: int) -> list[_Row]:
        """Without the rows of its clones."""
        return [row for row in self.rows[side] if row.cells[CASE] == self.number]


def _first(values: Iterable[Any]) -> Any:
    return next((value for value in values if value is not None), None)


@dataclass(frozen=True)
class Texts:
    """Adds texts to changes. Unless `whole`, long texts and lists are cut."""

    measured: Scored
    policy: Policy
    whole: bool = False

    def add(self, changes: Sequence[Change], *, once: bool = False) -> tuple[Change, ...]:
        """With `once`, outputs that the detail has are not also given as plain text."""
        cases = self._cases([change.id for change in changes]) if changes else {}
        return tuple(self._told(change, cases[change.id], once) for change in changes)

    def _cases(self, ids: Sequence[str]) -> dict[str, _Case]:
        units = self.measured.units
        chosen = units.column("id").is_in(ids).to_numpy()
        index = np.flatnonzero(chosen)
        first, aligned = units.first[index], units.aligned
        rows = self._with_usual(aligned.cases[first], self._described, first)
        cases = {
            unit: _Case(row, case, [int(arm.runs[unit]) for arm in units.arms])
            for unit, case, row in zip(index.tolist(), first.tolist(), rows, strict=True)
        }
        for side in (0, 1):
            for row in self._rows(side, np.flatnonzero(chosen[self._units[side]])):
                cases[int(units.of_case[row.cells[CASE]])].rows[side].append(row)
        found = list(cases.values())
        self._add_grades([case for case in found if any(r.ranking is not None for r in case.every)])
        if self._graded:
            self._add_answers([row for case in found for row in case.every if row.error is None])
        return {case.cells["id"]: case for case in found}

    @property
    def _graded(self) -> bool:
        return any(run.reads_text and "oracles" in run.recipe for run in self.measured.runs)

    def _add_grades(self, cases: Sequence[_Case]) -> None:
        aligned = self.measured.units.aligned
        if not cases:
            return
        own = dataclasses.replace(aligned, cases=aligned.cases[[case.number for case in cases]])
        with suppress(Refusal):  # Beside rankings, a suite may expect answers of any shape.
            qrels, applies = judgements(own)
            grades: dict[int, dict[str, float]] = defaultdict(dict)
            for place, document, grade in qrels.iter_rows():
                grades[place][document] = grade
            for place in np.flatnonzero(applies).tolist():
                cases[place].grades = grades[place]

    def _add_answers(self, rows: Sequence[_Row]) -> None:
        if rows := [row for row in rows if _text(row) is not None]:
            texts = [(row.cells[CASE], str(_text(row))) for row in rows]
            taken = extracted(self.measured.units.aligned, self.policy, texts)
            for row, answer in zip(rows, taken, strict=True):
                row.answer = answer

    @cached_property
    def _units(self) -> list[Ints]:
        units = self.measured.units
        return [units.of_case[arm.case] for arm in units.aligned.arms]

    @cached_property
    def _described(self) -> dict[str, pl.Series]:
        """The usual fields that describe the case, as both arms agree on them."""
        found = {}
        for name in (*case_fields.INPUTS, *case_fields.ANSWERS, *case_fields.CHOICES):
            with suppress(Refusal):
                if (column := self.measured.units.aligned.field(name)) is not None:
                    found[name] = column
        return found

    @cached_property
    def _by_arm(self) -> list[dict[str, pl.Series]]:
        """The usual fields in which the arms differ."""
        wanted = [
            name
            for name in (*case_fields.INPUTS, *case_fields.PRODUCED)
            if name not in self._described
        ]
        return [
            {name: c for name in wanted if (c := columns.lookup(arm.rows, name)) is not None}
            for arm in self.measured.units.aligned.arms
        ]

    @staticmethod
    def _with_usual(
        rows: pl.DataFrame, usual: dict[str, pl.Series], index: Ints
    ) -> list[dict[str, Any]]:
        """Rows as objects, with each usual field under a name that no user's column has."""
        more = (column.gather(index).alias(f"\0{name}") for name, column in usual.items())
        return rows.with_columns(more).to_dicts()

    def _rows(self, side: int, index: Ints) -> Iterable[_Row]:
        units, scoring = self.measured.units, self.measured.runs[side]
        whole = units.aligned.arms[side]
        arm, blank = dataclasses.replace(whole, rows=whole.rows[index]), [None] * len(index)
        rankings: list[Any] = blank
        if scoring.retrieval or "rank measures" in scoring.recipe:
            with suppress(Refusal):  # Only the rankings that were scored have to be lists.
                rankings = outputs.rankings(arm, ~arm.failed).to_list()
        return map(
            _Row,
            self._with_usual(arm.rows, self._by_arm[side], index),
            np.isin(index, units.arms[side].rows).tolist(),
            arm.errors,
            scoring.main.values[index].tolist(),
            cells.as_ids(arm.rows["trial"]) if "trial" in arm.rows.columns else blank,
            rankings,
            _reasons(arm.rows, scoring.main.metric.name),
        )

    def _told(self, change: Change, case: _Case, once: bool) -> Change:
        left_out: dict[str, int] = {}

        def kept(name: str, items: Sequence[_Item]) -> tuple[_Item, ...]:
            if self.whole or len(items) <= _MOST_ITEMS:
                return tuple(items)
            left_out[name] = len(items) - _MOST_ITEMS
            return tuple(items[-_MOST_ITEMS:] if name == "messages" else items[:_MOST_ITEMS])

        own = case.own(0), case.own(1)
        shown = _first(row.shown or None for rows in own for row in rows) or {}
        asked, other = (self._input(case, rows) for rows in own)
        asked, other = _first((asked, other)), None if asked in (None, other) else other
        said = case_fields.messages(shown.get("messages")) or case_fields.messages(asked)
        options = _first([shown.get("choices"), *_usual(case.cells, case_fields.CHOICES)])
        expected = [case.cells.get("expected"), case.cells.get("oracle")]
        trials = [self._trials(case, side) for side in (0, 1)]
        if change.direction != "tie" and len({t.reason for arm in trials for t in arm}) == 1:
            # One text for different scores is about the case, and no grader's reason.
            trials = [[replace(trial, reason=None) for trial in arm] for arm in trials]
        plain = [self._cut(_joined(row.output for row in rows)) for rows in own]
        if all(map(_says_no_more, trials, plain)) and case.grades is None:
            trials = [[], []]
        elif once:
            plain = [None, None]
        moved = self._documents(case)
        if once and moved is not None:
            expected = []
        detail = Detail(
            messages=kept("messages", [Message(m.role, self._cut(m.text) or "") for m in said]),
            choices=kept(
                "choices", [self._cut(text) or "" for text in case_fields.choices(options)]
            ),
            candidate_input=self._cut(_readable(other)),
            baseline=kept("baseline", trials[0]),
            candidate=kept("candidate", trials[1]),
            documents=None if moved is None else kept("documents", moved),
            depth=None if moved is None else self._depth,
            left_out=left_out,
        )
        return replace(
            change,
            input=self._cut(asked),
            expected=self._cut(_first([*expected, *_usual(case.cells, case_fields.ANSWERS)])),
            baseline_output=plain[0],
            candidate_output=plain[1],
            detail=None if detail == Detail() else detail,
        )

    @staticmethod
    def _input(case: _Case, rows: Sequence[_Row]) -> Any:
        named = [case.cells.get("input"), *(row.cells.get("input") for row in rows)]
        varied = (value for row in rows for value in _usual(row.cells, case_fields.INPUTS))
        return _first([*named, *_usual(case.cells, case_fields.INPUTS), *varied])

    @property
    def _depth(self) -> int | None:
        return next((run.judged[1] for run in self.measured.runs if run.judged), None)

    def _apart(self, case: _Case) -> bool:
        """With several trials, or a save that kept none, there are no two rankings to compare."""
        arms = self.measured.units.aligned.arms
        return max(case.planned) > 1 or any("items" not in arm.rows.columns for arm in arms)

    def _documents(self, case: _Case) -> list[Document] | None:
        if case.grades is None or self._apart(case):
            return None
        before, after = (_first(row.ranking for row in case.own(side)) or [] for side in (0, 1))
        return moved(before, after, case.grades, self._depth)

    def _trials(self, case: _Case, side: int) -> list[Trial]:
        """Worst first, in an order that does not depend on that of the rows."""
        found = [self._trial(case, row) for row in case.rows[side] if row.counted]
        missing = case.planned[side] - len(found)
        labels = {row.trial for row in case.rows[1 - side]} - {each.trial for each in found}
        named = sorted(labels, key=str) if len(labels) == missing else [None] * missing
        sign = self.measured.runs[0].main.metric.sign

        def order(trial: Trial) -> tuple[float, int, str, str]:
            score = -math.inf if trial.score is None else sign * trial.score
            return score, len(trial.trial or ""), trial.trial or "", trial.output or ""

        return sorted([*found, *(Trial("absent", trial=label) for label in named)], key=order)

    def _trial(self, case: _Case, row: _Row) -> Trial:
        output = _first([row.output, *map(cells.text_of, _usual(row.cells, case_fields.PRODUCED))])
        if case.grades is not None and row.ranking is not None and _text(row) is None:
            apart = self._apart(case)
            output = written(row.ranking, case.grades, self._depth) if apart else None
        logged = None if self._graded else row.shown.get("answer")
        reason = None if self._graded else row.reason or row.shown.get("reason") or None
        return Trial(
            row.outcome,
            row.score if row.outcome == "scored" else None,
            row.trial,
            self._cut(_readable(output)),
            self._cut(_first([row.answer, logged])),
            None if reason == output else self._cut(reason),  # Some scorers only repeat it.
        )

    def _cut(self, value: object) -> str | None:
        text = cells.text_of(value)
        if text is None or self.whole or len(text) <= _MOST_TEXT:
            return text
        half = _MOST_TEXT // 2
        return f"{text[:half]}\n[{len(text) - _MOST_TEXT:,} characters left out]\n{text[-half:]}"


def _text(row: _Row) -> str | None:
    return cells.text_of(row.cells.get("text"))


def _reasons(rows: pl.DataFrame, metric: str) -> list[str | None]:
    found = (columns.lookup(rows, name) for name in case_fields.reasons(metric))
    column = _first(each for each in found if each is not None and each.dtype == pl.String)
    return [None] * rows.height if column is None else cells.as_ids(column).to_list()


def _usual(row: dict[str, Any], usual: Iterable[str]) -> list[Any]:
    return [value for name in usual if (value := row.get(f"\0{name}")) is not None]


def _joined(texts: Iterable[str | None]) -> str | None:
    found = sorted(text for text in texts if text is not None)
    return "\n---\n".join(found) if found else None


def _readable(value: object) -> object:
    """A conversation as lines of text, and anything else as it is."""
    return "\n\n".join(f"{each.role}: {each.text}" for each in case_fields.messages(value)) or value


def _says_no_more(trials: Sequence[Trial], plain: str | None) -> bool:
    return [(t.output, t.answer, t.reason) for t in trials] == [(plain, None, None)]
