"""Scores from oracles, and from a judge's labels."""

import numbers
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np
import polars as pl

from heldout.core import phrases, progress
from heldout.core.findings import Refusal, listed, quoted
from heldout.core.options import ROLES
from heldout.core.policy import Policy
from heldout.core.report import Grader, Note
from heldout.engine import identity
from heldout.engine.paired import Scale
from heldout.metrics import outputs
from heldout.metrics.assignment import Assignment
from heldout.metrics.base import Measure, Scoring
from heldout.oracles import Oracle, Output, registry
from heldout.oracles.builtin import Judge, RankedRecall, Regex
from heldout.oracles.regex import RegexPool, Subject
from heldout.schema import names
from heldout.schema.cases import Arm, Pairing
from heldout.schema.labels import Labels
from heldout.stats.base import Bools, Floats, Ints

_STEP = 50_000  # Rows graded between two reports of progress.


def graded(pairing: Pairing, policy: Policy, labels: Labels | None) -> Scoring:
    """Grade both arms' outputs. The result has no guards."""
    assigned = Assignment.of(pairing, policy)
    _require_flags_apply(assigned, policy, labels)
    with RegexPool(policy.regex_budget) as workers:
        _compile(assigned, policy.extract, workers)
        grading = _Grading(assigned, policy.extract, workers)
        first, second = (grading.scores(arm) for arm in pairing.arms)
    recipe: dict[str, object] = {"oracles": {kind.kind: kind.version for kind in assigned.kinds}}
    grader = Grader("oracle", ", ".join(sorted(kind.kind for kind in assigned.kinds)))
    if labels is not None and Judge in assigned.kinds:
        grades = _apply_labels(pairing, grading.cases_of(Judge), labels, (first, second))
        recipe["labels"] = [labels.grader, identity.frame_digest(grades)]
        grader = Grader("judge", labels.grader or labels.source)
        for role in (role for role in ROLES if grades[role].is_null().all()):
            message = f"No judge case has a label for the {role}. Check the labels' ids and arms."
            grading.warnings.append(Note("labels_unmatched", message))
    both = np.concatenate([first, second])
    both = both[~np.isnan(both)]
    rate = bool(((both == 0) | (both == 1)).all())
    metric = Scale(name="pass rate" if rate else "grade", bounds=(0.0, 1.0), rate=rate)
    if len(both) and not both.any():
        message = "No output of either arm passes. Check that the oracle suits these outputs."
        grading.warnings.append(Note("nothing_passed", message))
    return Scoring(
        primary=Measure(metric, (first, second)),
        grader=grader,
        retrieval=grading.retrieval(),
        reads_text=any("text" in kind.reads for kind in assigned.kinds),
        recipe=recipe,
        warnings=grading.warnings,
    )


def extracts(pairing: Pairing, policy: Policy, texts: list[list[Any]]) -> list[Note]:
    """Replace each arm's texts by what --extract takes from them, or by nothing."""
    if policy.extract is None:
        return []
    assigned = Assignment(pairing, pairing.cases.clear(), None)
    with RegexPool(policy.regex_budget) as workers:
        _require_group(policy.extract, workers)
        grading = _Grading(assigned, policy.extract, workers)
        for arm, own in zip(pairing.arms, texts, strict=True):
            for row in np.flatnonzero(grading.extracted(arm, own, due=bool(_present(own).any()))):
                own[row] = ""
    return grading.warnings


def _require_group(extract: str, workers: RegexPool) -> None:
    if workers.first.compile([extract], lambda _: ("--extract", None)) == [0]:
        raise Refusal(
            f"--extract {quoted(extract)} has no group", "Put parentheses around the part to grade."
        )


def _require_flags_apply(assigned: Assignment, policy: Policy, labels: Labels | None) -> None:
    if Judge in assigned.kinds and labels is None:
        what, where = assigned.subject([*map(type, assigned.oracles)].index(Judge))
        raise Refusal(f"{what} is graded by a judge", "Give its grades with --labels.", where)
    if labels is not None and Judge not in assigned.kinds | assigned.unselected("judge").kinds:
        raise Refusal(
            "no case has the judge oracle, so --labels would not be used",
            "Leave it out, or grade by it with --oracle judge.",
        )
    if assigned.default is not None and assigned.default.oracle in assigned.kinds:
        for name in assigned.default.oracle.reads[:1] if policy.oracle else ():
            outputs.require(assigned.pairing, name, f"the {assigned.default.oracle.kind} oracle")
    if policy.extract is not None and assigned.kinds:
        if not any("text" in kind.reads for kind in assigned.kinds):
            raise Refusal(
                "--extract takes part of a text, but no oracle of these cases reads text",
                "Leave it out.",
            )
        outputs.require(assigned.pairing, "text", "--extract")


def _compile(assigned: Assignment, extract: str | None, workers: RegexPool) -> None:
    """Refuse an invalid pattern before any grading, even in a case that is not selected."""
    if extract is not None:
        _require_group(extract, workers)
    owners: dict[str, tuple[Assignment, int]] = {}
    for cases in (assigned, assigned.unselected("regex")):
        for pattern, case in cases.patterns().items():
            owners.setdefault(pattern, (cases, case))
    patterns = list(owners)
    workers.compile(patterns, lambda index: Assignment.subject(*owners[patterns[index]]))


def _apply_labels(
    pairing: Pairing, judged: Bools, labels: Labels, scores: tuple[Floats, Floats]
) -> pl.DataFrame:
    """Give judge cases their labels as scores, and return the labels that were used."""
    ids = pairing.cases.select("id")
    grades = ids.join(labels.rows, on="id", how="left", maintain_order="left").select(ROLES)
    grades = grades.cast(pl.Float64)
    for arm, score in zip(pairing.arms, scores, strict=True):
        rows = judged[arm.case]
        score[rows] = grades[arm.role].to_numpy()[arm.case[rows]]
    return grades.filter(judged)


@dataclass
class _Grading:
    assigned: Assignment
    extract: str | None
    workers: RegexPool
    warnings: list[Note] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._kinds = sorted(self.assigned.kinds, key=lambda kind: kind.kind)
        number = {kind: index for index, kind in enumerate(self._kinds)}
        self._kind = np.fromiter(map(number.get, map(type, self.assigned.oracles)), np.int64)

    def cases_of(self, *kinds: type[Oracle]) -> Bools:
        return np.array([kind in kinds for kind in self._kinds], dtype=bool)[self._kind]

    def scores(self, arm: Arm) -> Floats:
        """Each row's score. NaN for an error, a missing field, or a judge case."""
        read = {
            name: outputs.field(arm, name, self._readers(arm, name))
            for name in names.OUTPUTS
            if any(name in kind.reads for kind in self._kinds)
        }
        given = {name: _present(values) for name, values in read.items()}
        self._warn_of_missing_fields(arm, given)
        scores = np.full(arm.rows.height, np.nan)
        unmatched = None
        if self.extract and "text" in read:
            unmatched = self.extracted(
                arm, read["text"], due=bool(self._readers(arm, "text").any())
            )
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
                progress.advance(f"Grading {arm.run.name}", start + len(some), len(rows))
        return scores

    def _readers(self, arm: Arm, name: str) -> Bools:
        """The rows from which a field is read."""
        cases = self.cases_of(*(kind for kind in self._kinds if name in kind.reads))
        return np.asarray(cases[arm.case] & ~arm.failed)

    def _warn_of_missing_fields(self, arm: Arm, given: dict[str, Bools]) -> None:
        needed = {kind.reads[0] for kind in self._kinds if kind.reads}
        if lacking := [
            n for n in sorted(needed) if not given[n].any() and self._readers(arm, n).any()
        ]:
            message = (
                f"No row of the {arm.role} has {listed(lacking)} where an oracle reads it, so "
                "those cases are ungraded."
            )
            self.warnings.append(Note("field_missing", message))

    def extracted(self, arm: Arm, texts: list[Any], *, due: bool) -> Bools:
        """Replace each text by its extract. Returns the rows in which there was none."""
        rows = np.flatnonzero(_present(texts))
        pattern = str(self.extract)
        taken = self.workers.first.extract(
            pattern, [texts[row] for row in rows], _subject(arm, rows)
        )
        unmatched = np.zeros(len(texts), dtype=bool)
        unmatched[rows] = ~_present(taken)
        missed = int(unmatched.sum())
        if missed == len(rows) and due:
            raise Refusal(
                f"--extract {quoted(pattern)} takes nothing from any output of the {arm.role}",
                "Check the pattern against its text. One pattern must suit both arms.",
                arm.run.name,
            )
        if missed:
            message = (
                f"--extract matches nothing in {missed:,} of the {arm.role}'s "
                f"{phrases.count(len(rows), 'output')}. Each such output fails its case."
            )
            self.warnings.append(Note("extract_unmatched", message))
        for row, text in zip(rows.tolist(), taken, strict=True):
            texts[row] = text
        return unmatched

    def _grade(
        self, kind: type[Oracle], arm: Arm, rows: Ints, read: dict[str, list[Any]]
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
        return map(Output, *columns, repeat(self.extract is not None, len(rows)))

    def retrieval(self) -> tuple[Measure, Measure] | None:
        """Recall@k and reciprocal rank of the ranked_recall cases."""
        if RankedRecall not in self._kinds:
            return None
        applies = self.cases_of(RankedRecall)
        first, second = (self._ranks(arm, applies) for arm in self.assigned.pairing.arms)
        recall, reciprocal = (
            Measure(Scale(name=name, bounds=(0.0, 1.0)), (first[n], second[n]), applies)
            for n, name in enumerate(("recall@k", "reciprocal rank"))
        )
        return recall, reciprocal

    def _ranks(self, arm: Arm, applies: Bools) -> Floats:
        found = np.full((2, arm.rows.height), np.nan)
        for row, items in enumerate(outputs.field(arm, "items", applies[arm.case] & ~arm.failed)):
            oracle = self.assigned.oracles[arm.case[row]]
            if items is not None and isinstance(oracle, RankedRecall):
                found[:, row] = oracle.recall(items), oracle.reciprocal_rank(items)
        return found


def _present(values: list[Any]) -> Bools:
    return np.fromiter(map(operator.is_not, values, repeat(None)), bool, len(values))


def _subject(arm: Arm, rows: Ints) -> Subject:
    return lambda n: (f"case {quoted(arm.rows['id'][int(rows[n])])}", arm.where(int(rows[n])))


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
            problem = f"returned {quoted(repr(score))}"
        except (Exception, SystemExit) as error:
            problem, cause = f"raised {quoted(repr(error), 300)}", error
        what, where = subject(len(scores))
        raise Refusal(
            f"the {oracle.kind} oracle {problem} on {what}",
            "Repair it: grade must return True, False or a number from 0 to 1.",
            where,
        ) from cause
    return scores
