"""Scores from oracles, and from a judge's labels."""

import json
import operator
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
import polars as pl

from heldout.core import progress
from heldout.core.findings import Finding, Refusal
from heldout.core.policy import Policy
from heldout.core.report import Grader
from heldout.metrics import forms, outputs
from heldout.metrics.base import MetricInfo, Scores, call_for_number, is_yes_no
from heldout.metrics.outputs import Assignment
from heldout.oracles import Oracle, Output, registry
from heldout.oracles.builtin import Exact, Judge, RankedRecall, Regex
from heldout.oracles.regex import RegexPool, Subject
from heldout.readers.digests import frame_digest
from heldout.schema import names
from heldout.schema.cases import AlignedRuns
from heldout.schema.labels import Labels
from heldout.schema.run import Run
from heldout.stats.base import Bools, Floats, Ints

_STEP = 50_000  # Rows graded between two reports of progress.


def extract(run: Run, texts: list[Any], pattern: str | None, workers: RegexPool) -> Bools:
    """Replace each text by what --extract takes from it, or None. Return the doubtful rows."""
    unmatched = np.zeros(len(texts), dtype=bool)
    if pattern is None:
        return unmatched
    groups = workers.submit("compile", [(pattern, "")], lambda _: (Finding("extract_option"), None))
    workers.wait()
    if groups == [0]:
        raise Refusal.of("extract_has_no_group", pattern=pattern)
    rows = np.flatnonzero(_present(texts))
    taken = workers.extract(pattern, [texts[row] for row in rows], _subject(run, rows))
    if taken and not _present(taken).any():
        raise Refusal.of("extract_matches_nothing", run.name, pattern=pattern, role=run.role)
    for row, part in zip(rows.tolist(), taken, strict=True):
        unmatched[row] = part is None and bool(texts[row].strip())  # A blank hides no answer.
        texts[row] = part
    return unmatched


class OfOracles:
    """Each case's oracle, or a judge's label for it."""

    def __init__(
        self, aligned: AlignedRuns, policy: Policy, labels: Labels | None, workers: RegexPool
    ) -> None:
        self._assigned = assigned = Assignment.of(aligned, policy)
        self._policy, self._workers = policy, workers
        _require_options_apply(assigned, policy, labels)
        self._labels = labels if Judge in assigned.kinds else None
        # An invalid pattern is refused even in a case that is not selected.
        for cases in (assigned, assigned.unselected("regex")):
            _compile(cases, workers)
        self._kinds = sorted(assigned.kinds, key=lambda kind: kind.kind)
        self._kind = np.fromiter(map(self._kinds.index, map(type, assigned.oracles)), np.int64)

    def score(self, run: Run) -> Scores:
        read = {
            name: outputs.field(run, name, self._rows_reading(run, name))
            for name in names.OUTPUTS
            if any(name in kind.reads for kind in self._kinds)
        }
        given = {name: _present(values) for name, values in read.items()}
        texts, oracles, misread = read.get("text", []), self._assigned.oracles, {}
        if texts:
            misread[forms.UNMATCHED] = extract(run, texts, self._policy.extract, self._workers)
        values = self._grades(run, read, given)
        if Exact in self._kinds:
            misread[forms.MARKUP] = forms.near_misses(oracles, run.case, texts, values)
        misfits = bool(texts) and forms.misfits(oracles, run.case, texts, values)
        versions = {kind.kind: kind.version for kind in self._kinds}
        method = {"oracle": self._policy.oracle, "extract": self._policy.extract}
        method |= {kind: json.dumps(version) for kind, version in versions.items()}
        recipe: dict[str, object] = {"oracles": versions}
        grader = Grader("oracle", ", ".join(versions))
        findings = list(self._missing_fields(run, given))
        if labels := self._labels:
            judged, ids = self._cases_of(Judge), self._assigned.cases.select("id")
            by_case = ids.join(labels.rows, on="id", how="left", maintain_order="left")
            grades = by_case[run.role].cast(pl.Float64)
            values = np.where(judged[run.case], grades.to_numpy()[run.case], values)
            grader, used = Grader("judge", labels.grader or labels.source), grades.filter(judged)
            method |= {"judge's name": json.dumps(labels.grader)} if labels.grader else {}
            recipe["labels"] = [labels.grader, frame_digest(used.to_frame())]
            findings += [] if used.count() else [Finding("labels_unmatched", role=run.role)]
        rate = is_yes_no(values)
        return Scores(
            MetricInfo(name="pass rate" if rate else "grade", bounds=(0.0, 1.0), rate=rate),
            values,
            grader,
            reads_text="text" in read,
            method=method,
            recipe=recipe,
            misread=misread,
            misfits=misfits,
            retrieval=self._retrieval(run) if RankedRecall in self._kinds else None,
            findings=tuple(findings),
        )

    def _cases_of(self, *kinds: type[Oracle]) -> Bools:
        return np.array([kind in kinds for kind in self._kinds], dtype=bool)[self._kind]

    def _rows_reading(self, run: Run, name: str) -> Bools:
        """Return the rows whose oracle reads a field."""
        cases = self._cases_of(*(kind for kind in self._kinds if name in kind.reads))
        return np.asarray(cases[run.case] & ~run.failed)

    def _missing_fields(self, run: Run, given: dict[str, Bools]) -> Iterator[Finding]:
        needed = sorted({kind.reads[0] for kind in self._kinds if kind.reads})
        lacking = [n for n in needed if not given[n].any() and self._rows_reading(run, n).any()]
        if lacking:
            yield Finding("field_missing", role=run.role, fields=", ".join(lacking))

    def _grades(self, run: Run, read: dict[str, list[Any]], given: dict[str, Bools]) -> Floats:
        """Return each row's score: NaN for an error, a missing field, or a judge's case."""
        scores, graded = np.full(run.rows.height, np.nan), []
        unmatched = np.zeros(run.rows.height, dtype=bool)
        if self._policy.extract is not None and "text" in read:
            unmatched = given["text"] & ~_present(read["text"])
        # The workers search while this process grades the other kinds.
        for kind in sorted(self._kinds, key=lambda kind: kind is not Regex):
            if kind is Judge:
                continue
            due = self._cases_of(kind)[run.case] & given[kind.reads[0]]
            scores[due & unmatched] = 0.0
            rows = np.flatnonzero(due & ~unmatched)
            for start in range(0, len(rows), _STEP):
                some = rows[start : start + _STEP]
                graded.append((some, self._grade(kind, run, some, read)))
                progress.advance(f"Grading {run.name}", start + len(some), len(rows))
        self._workers.wait()
        for some, grades in graded:
            scores[some] = grades
        return scores

    def _grade(
        self, kind: type[Oracle], run: Run, rows: Ints, read: dict[str, list[Any]]
    ) -> list[Any]:
        oracles: list[Any] = list(map(self._assigned.oracles.__getitem__, run.case[rows].tolist()))
        fields = {name: map(read[name].__getitem__, rows.tolist()) for name in kind.reads}
        subject = _subject(run, rows)
        if kind is Regex:
            pairs = zip((oracle.pattern for oracle in oracles), fields["text"], strict=True)
            return self._workers.submit("search", list(pairs), subject)
        filled: list[Any] = [fields.get(n, repeat(getattr(Output(), n))) for n in names.OUTPUTS]
        shown = map(Output, *filled, repeat(self._policy.extract is not None))
        if kind in registry.BUILT_IN:
            return list(map(kind.grade, oracles, shown))

        def refuse(problem: Finding) -> Refusal:  # A broken oracle says nothing of either system.
            what, where = subject(len(grades))
            return Refusal.of("oracle_broken", where, kind=kind.kind, problem=problem, what=what)

        grades: list[float] = []
        for oracle, output in zip(oracles, shown, strict=True):
            grades.append(call_for_number(oracle.grade, output, refuse, is_share=True))
        return grades

    def _retrieval(self, run: Run) -> tuple[Scores, Scores]:
        """Return recall@k and reciprocal rank of the ranked_recall cases."""
        applies = self._cases_of(RankedRecall)
        found = np.full((2, run.rows.height), np.nan)
        for row, items in enumerate(outputs.field(run, "items", applies[run.case] & ~run.failed)):
            oracle = self._assigned.oracles[run.case[row]]
            if items is not None and isinstance(oracle, RankedRecall):
                found[:, row] = oracle.recall(items), oracle.reciprocal_rank(items)
        recall, reciprocal = (
            Scores(MetricInfo(name=name, bounds=(0.0, 1.0)), values, Grader("oracle", ""), applies)
            for name, values in zip(("recall@k", "reciprocal rank"), found, strict=True)
        )
        return recall, reciprocal


def _require_options_apply(assigned: Assignment, policy: Policy, labels: Labels | None) -> None:
    if labels is not None:
        labels.require_grades()
        if Judge not in assigned.kinds | assigned.unselected("judge").kinds:
            raise Refusal.of("labels_unused")
    elif Judge in assigned.kinds:
        what, where = assigned.subject([*map(type, assigned.oracles)].index(Judge))
        raise Refusal.of("labels_missing", where, what=what)
    if policy.oracle and assigned.default and (kind := assigned.default.oracle) in assigned.kinds:
        for name in kind.reads[:1]:
            outputs.require(assigned.aligned, name, kind.kind)
    if policy.extract is not None and assigned.kinds:
        if not any("text" in kind.reads for kind in assigned.kinds):
            raise Refusal.of("extract_unused")
        outputs.require(assigned.aligned, "text", Finding("extract_option"))


def _compile(assigned: Assignment, workers: RegexPool) -> None:
    """Have the workers compile each distinct pattern. It is named by the first case that has it."""
    owners: dict[str, int] = {}
    for case, oracle in enumerate(assigned.oracles if Regex in assigned.kinds else ()):
        if type(oracle) is Regex:
            owners.setdefault(oracle.pattern, case)
    pairs = [(pattern, "") for pattern in owners]
    workers.submit("compile", pairs, lambda index: assigned.subject(owners[pairs[index][0]]))


def _present(values: list[Any]) -> Bools:
    return np.fromiter(map(operator.is_not, values, repeat(None)), bool, len(values))


def _subject(run: Run, rows: Ints) -> Subject:
    def subject(index: int) -> tuple[Finding, str]:
        row = int(rows[index])
        return Finding("graded_case", case=run.rows["id"][row]), run.where(row)

    return subject
