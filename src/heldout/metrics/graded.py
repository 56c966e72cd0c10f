"""Scores from oracles, and from a judge's labels."""

import json
import numbers
import operator
from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np
import polars as pl

from heldout.core import progress
from heldout.core.findings import Finding, Refusal
from heldout.core.policy import Policy
from heldout.core.report import Grader
from heldout.metrics import forms, outputs
from heldout.metrics.base import MetricInfo, Scores, is_yes_no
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


class Extractor:
    """Takes what --extract matches out of each output."""

    def __init__(self, policy: Policy, workers: RegexPool) -> None:
        self.pattern, self._workers = policy.extract, workers
        if self.pattern is None:
            return
        if workers.first.compile([self.pattern], lambda _: (Finding("extract_option"), None)) == [
            0
        ]:
            raise Refusal.of("extract_has_no_group", pattern=self.pattern)

    def apply(self, run: Run, texts: list[Any], *, due: bool) -> dict[str, Bools]:
        """Replace each text by its extract or None, and return the doubt about those with none."""
        if self.pattern is None:
            return {}
        rows = np.flatnonzero(_present(texts))
        whole = [texts[row] for row in rows]
        taken = self._workers.first.extract(self.pattern, whole, _subject(run, rows))
        if due and not _present(taken).any():
            raise Refusal.of(
                "extract_matches_nothing", run.name, pattern=self.pattern, role=run.role
            )
        unmatched = np.zeros(len(texts), dtype=bool)
        for row, text, extract in zip(rows.tolist(), whole, taken, strict=True):
            texts[row] = extract
            unmatched[row] = extract is None and bool(text.strip())  # A blank hides no answer.
        return {forms.UNMATCHED: unmatched}


def _require_flags_apply(assigned: Assignment, policy: Policy, labels: Labels | None) -> None:
    if Judge in assigned.kinds and labels is None:
        what, where = assigned.subject([*map(type, assigned.oracles)].index(Judge))
        raise Refusal.of("labels_missing", where, what=what)
    if labels is not None:
        labels.require_grades()
    if labels is not None and Judge not in assigned.kinds | assigned.unselected("judge").kinds:
        raise Refusal.of("labels_unused")
    if assigned.default is not None and assigned.default.oracle in assigned.kinds:
        for name in assigned.default.oracle.reads[:1] if policy.oracle else ():
            outputs.require(assigned.aligned, name, assigned.default.oracle.kind)
    if policy.extract is not None and assigned.kinds:
        if not any("text" in kind.reads for kind in assigned.kinds):
            raise Refusal.of("extract_unused")
        outputs.require(assigned.aligned, "text", Finding("extract_option"))


def _compile(assigned: Assignment, workers: RegexPool) -> None:
    """Refuse an invalid pattern before any grading, even in a case that is not selected."""
    owners: dict[str, tuple[Assignment, int]] = {}
    for cases in (assigned, assigned.unselected("regex")):
        for pattern, case in cases.patterns().items():
            owners.setdefault(pattern, (cases, case))
    patterns = list(owners)
    workers.compile(patterns, lambda index: Assignment.subject(*owners[patterns[index]]))


class OfOracles:
    """Each case's oracle, or a judge's label for it."""

    def __init__(
        self, aligned: AlignedRuns, policy: Policy, labels: Labels | None, workers: RegexPool
    ) -> None:
        self.assigned = Assignment.of(aligned, policy)
        _require_flags_apply(self.assigned, policy, labels)
        self._policy, self.workers, self._extractor = policy, workers, Extractor(policy, workers)
        self._labels = labels if Judge in self.assigned.kinds else None
        _compile(self.assigned, workers)
        self._kinds = sorted(self.assigned.kinds, key=lambda kind: kind.kind)
        number = {kind: index for index, kind in enumerate(self._kinds)}
        self._kind = np.fromiter(map(number.get, map(type, self.assigned.oracles)), np.int64)

    def score(self, run: Run) -> Scores:
        read = {
            name: outputs.field(run, name, self._readers(run, name))
            for name in names.OUTPUTS
            if any(name in kind.reads for kind in self._kinds)
        }
        given = {name: _present(values) for name, values in read.items()}
        misread, misfits = {}, False
        if "text" in read:
            due = bool(self._readers(run, "text").any())
            misread = self._extractor.apply(run, read["text"], due=due)
        unmatched = given["text"] & ~_present(read["text"]) if misread else None
        values = self._grades(run, read, given, unmatched)
        if "text" in read:
            graded = self.assigned.oracles, run.case, read["text"], values
            misfits = forms.misfits(*graded)
            misread |= {forms.MARKUP: forms.near_misses(*graded)} if Exact in self._kinds else {}
        versions = {kind.kind: kind.version for kind in self._kinds}
        rate = is_yes_no(values)
        scores = Scores(
            MetricInfo(name="pass rate" if rate else "grade", bounds=(0.0, 1.0), rate=rate),
            values,
            Grader("oracle", ", ".join(versions)),
            reads_text="text" in read,
            method={"oracle": self._policy.oracle, "extract": self._policy.extract}
            | {kind: json.dumps(version) for kind, version in versions.items()},
            recipe={"oracles": versions},
            misread=misread,
            misfits=misfits,
            retrieval=self._retrieval(run),
            findings=tuple(self._missing_fields(run, given)),
        )
        return scores if self._labels is None else self._with_labels(run, scores, self._labels)

    def _with_labels(self, run: Run, scores: Scores, labels: Labels) -> Scores:
        """Return the scores with each judge case's label as its score."""
        judged, ids = self.cases_of(Judge), self.assigned.cases.select("id")
        grades = ids.join(labels.rows, on="id", how="left", maintain_order="left")[run.role]
        grades = grades.cast(pl.Float64)
        values = np.where(judged[run.case], grades.to_numpy()[run.case], scores.values)
        used, rate = grades.filter(judged), is_yes_no(values)
        unlabelled = [Finding("labels_unmatched", role=run.role)] * used.is_null().all()
        named = {"judge's name": json.dumps(labels.grader)} if labels.grader else {}
        return replace(
            scores,
            metric=replace(scores.metric, name="pass rate" if rate else "grade", rate=rate),
            values=values,
            grader=Grader("judge", labels.grader or labels.source),
            method={**scores.method, **named},
            recipe={**scores.recipe, "labels": [labels.grader, frame_digest(used.to_frame())]},
            findings=(*scores.findings, *unlabelled),
        )

    def cases_of(self, *kinds: type[Oracle]) -> Bools:
        return np.array([kind in kinds for kind in self._kinds], dtype=bool)[self._kind]

    def _grades(
        self, arm: Run, read: dict[str, list[Any]], given: dict[str, Bools], unmatched: Bools | None
    ) -> Floats:
        """Return each row's score: NaN for an error, a missing field, or a judge case."""
        scores = np.full(arm.rows.height, np.nan)
        for kind in self._kinds:
            if kind is Judge:
                continue
            due = self.cases_of(kind)[arm.case] & given[kind.reads[0]]
            if unmatched is not None:
                scores[due & unmatched] = 0.0
                due &= ~unmatched
            rows = np.flatnonzero(due)
            for start in range(0, len(rows), _STEP):
                some = rows[start : start + _STEP]
                scores[some] = self._grade(kind, arm, some, read)
                progress.advance(f"Grading {arm.name}", start + len(some), len(rows))
        return scores

    def _readers(self, arm: Run, name: str) -> Bools:
        """The rows from which a field is read."""
        cases = self.cases_of(*(kind for kind in self._kinds if name in kind.reads))
        return np.asarray(cases[arm.case] & ~arm.failed)

    def _missing_fields(self, run: Run, given: dict[str, Bools]) -> Iterator[Finding]:
        needed = sorted({kind.reads[0] for kind in self._kinds if kind.reads})
        if lacking := [n for n in needed if not given[n].any() and self._readers(run, n).any()]:
            yield Finding("field_missing", role=run.role, fields=", ".join(lacking))

    def _grade(
        self, kind: type[Oracle], arm: Run, rows: Ints, read: dict[str, list[Any]]
    ) -> list[Any]:
        oracles: list[Any] = list(map(self.assigned.oracles.__getitem__, arm.case[rows].tolist()))
        index = rows.tolist()
        if kind is Regex:
            pairs = [(o.pattern, read["text"][row]) for o, row in zip(oracles, index, strict=True)]
            return self.workers.search(pairs, _subject(arm, rows))
        shown = self._outputs(kind, index, read)
        if kind in registry.BUILT_IN:
            return list(map(kind.grade, oracles, shown))
        return _graded_by_user(oracles, shown, _subject(arm, rows))

    def _outputs(
        self, kind: type[Oracle], rows: list[int], read: dict[str, list[Any]]
    ) -> Iterator[Output]:
        blank = Output()
        columns: list[Any] = [
            map(read[name].__getitem__, rows)
            if name in kind.reads
            else repeat(getattr(blank, name))
            for name in names.OUTPUTS
        ]
        return map(Output, *columns, repeat(self._policy.extract is not None, len(rows)))

    def _retrieval(self, arm: Run) -> tuple[Scores, Scores] | None:
        """Return recall@k and reciprocal rank of the ranked_recall cases."""
        if RankedRecall not in self._kinds:
            return None
        applies = self.cases_of(RankedRecall)
        found = np.full((2, arm.rows.height), np.nan)
        for row, items in enumerate(outputs.field(arm, "items", applies[arm.case] & ~arm.failed)):
            oracle = self.assigned.oracles[arm.case[row]]
            if items is not None and isinstance(oracle, RankedRecall):
                found[:, row] = oracle.recall(items), oracle.reciprocal_rank(items)
        recall, reciprocal = (
            Scores(MetricInfo(name=name, bounds=(0.0, 1.0)), values, Grader("oracle", ""), applies)
            for name, values in zip(("recall@k", "reciprocal rank"), found, strict=True)
        )
        return recall, reciprocal


def _present(values: list[Any]) -> Bools:
    return np.fromiter(map(operator.is_not, values, repeat(None)), bool, len(values))


def _subject(arm: Run, rows: Ints) -> Subject:
    def subject(index: int) -> tuple[Finding, str]:
        row = int(rows[index])
        return Finding("graded_case", case=arm.rows["id"][row]), arm.where(row)

    return subject


def _graded_by_user(oracles: list[Oracle], shown: Iterator[Output], subject: Subject) -> list[Any]:
    """A broken oracle says nothing about either system, so it refuses the run."""
    scores: list[float] = []
    for oracle, output in zip(oracles, shown, strict=True):
        cause = None
        try:
            score: object = oracle.grade(output)
            if isinstance(score, numbers.Real | np.bool_) and 0 <= float(score) <= 1:
                scores.append(float(score))
                continue
            problem = Finding("returned", value=repr(score))
        except (Exception, SystemExit) as error:
            problem, cause = Finding("raised", error=repr(error)), error
        what, where = subject(len(scores))
        raise Refusal.of(
            "oracle_broken", where, kind=oracle.kind, problem=problem, what=what
        ) from cause
    return scores
