"""Checks on rows whose score may be only a filler for a failure."""

import difflib
import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from heldout.core.findings import Finding
from heldout.diagnostics.base import Found, Inspection, doubtful
from heldout.metrics.base import Scores
from heldout.readers import cells, columns
from heldout.schema import failures, graders, hints, names
from heldout.schema.failures import Flag, ungraded_by
from heldout.schema.run import Run
from heldout.stats.base import Bools, Floats

_FEW_LABELS = 20
_ALIKE = 0.8
_OF_JUDGE = re.compile("(^|_)(re)?(grad|judg)")
_OF_GRADER = re.compile(f"{_OF_JUDGE.pattern}|(^|_)(eval|scorer|verdict)")
_BLANK, _FILLED = -1.0, 2.0


def possible_failures(inspection: Inspection) -> Iterator[Found]:
    """Yield the rows that a column may flag as failed, unless the data give it another meaning."""
    for scored in inspection.scored:
        run = scored.run
        if inspection.policy.trust_holes and run.role == "baseline":
            continue
        for flag in (flag for flag in run.flags if flag.kind == "doubt"):
            concerned = (each for each in scored.scores if _concerns(flag, run, each))
            metrics = frozenset(each.metric.name for each in concerned)
            if metrics and not _has_other_meaning(inspection, flag):
                rows = flag.marks.is_not_null().to_numpy() & ~run.failed
                yield from doubtful("flag_unused.column", run, rows, metrics, column=flag.column)


def _concerns(flag: Flag, run: Run, scores: Scores) -> bool:
    name = scores.metric.name
    if flag.column in (name, *run.table.reading.named):
        return False
    if flag.suggests == "ungraded":
        column = columns.find(run.rows.columns, name, spread=columns.SPREAD) or name
        return scores.recorded and failures.is_about(flag, run.rows, column)
    return flag.suggests == "error" or not failures.is_usage(name)


def _has_other_meaning(inspection: Inspection, flag: Flag) -> bool:
    """Return whether a column describes the cases, or in every run says which answers are wrong."""
    runs = [each for each in inspection.scored if not each.run.is_saved]
    marks = [_flagged(each.run, flag.column) for each in runs]
    values = np.concatenate([each.main.metric.sign * each.main.values for each in runs])
    on, known = np.concatenate(marks), ~np.isnan(values)
    flagged, rest = values[on & known], values[~on & known]
    if not len(flagged):
        return False
    cases = [np.unique(each.run.case[rows]) for each, rows in zip(runs, marks, strict=True)]
    of_case = failures.may_describe_case(flag)
    if (len(runs) > 1 or of_case) and all(np.array_equal(own, cases[0]) for own in cases):
        is_filler = np.ptp(flagged) == 0 and (not of_case or (rest > flagged[0]).any())
        return not is_filler
    if not all(map(len, cases)):  # Rows that have an answer can have a flawed one.
        answered = (
            _has_output(each.run)[rows].all() for each, rows in zip(runs, marks, strict=True)
        )
        return failures.may_fault_answer(flag) and all(answered)
    if failures.may_be_verdict(flag) and len(rest):
        return bool(flagged.max() < rest.min() and (np.ptp(flagged) > 0) == (np.ptp(rest) > 0))
    return failures.may_fault_answer(flag)


def _flagged(run: Run, column: str) -> Bools:
    marks = (flag.marks.is_not_null().to_numpy() for flag in run.flags if flag.column == column)
    return np.asarray(np.logical_or.reduce([np.zeros(run.rows.height, dtype=bool), *marks]))


def _has_output(run: Run) -> Bools:
    outputs = [column for column in run.rows if hints.holds_output(column.name)]
    given = (cells.as_ids(column).is_not_null().to_numpy() for column in outputs)
    return np.asarray(np.logical_or.reduce([np.zeros(run.rows.height, dtype=bool), *given]))


def odd_grades(inspection: Inspection) -> Iterator[Found]:
    """Yield the lowest scores on which a grader's own column is unlike that of its other grades.

    Whatever the column is called, it is blank there, or has a yes or no that no other run has.
    """
    runs = [each for each in inspection.scored if each.run.table.metrics is None]
    metric, fields = inspection.main[0].metric, [_of_grader(each.run) for each in runs]
    if not any(fields) or not inspection.main[0].recorded or failures.is_usage(metric.name):
        return
    values = [metric.sign * each.main.values for each in runs]
    worst = min(np.nanmin(each, initial=np.inf) for each in values)
    for side, run in enumerate(each.run for each in runs):
        is_trusted = inspection.policy.trust_holes and run.role == "baseline"
        if is_trusted or "ungraded" in run.table.reading.roles:
            continue
        known = {metric.name, *(flag.column for flag in run.flags), *run.table.reading.named}
        lowest, answered = values[side] == worst, _has_output(run)
        for name in (name for name in fields[side] if name not in known):
            states = {n: _states(own[name]) for n, own in enumerate(fields) if name in own}
            usual = np.concatenate([own[values[n] > worst] for n, own in states.items()])
            elsewhere = [own for n, own in states.items() if n != side]
            is_new = ~np.isin(states[side], np.concatenate([[], *elsewhere])) & bool(elsewhere)
            rows = ~np.isin(states[side], usual) & (is_new | (states[side] == _BLANK))
            rows &= (states[side] != _FILLED) & (answered | ~answered.any())
            if len(usual) and (lowest & ~rows).any():  # Else it is the verdict itself.
                metrics = frozenset([metric.name])
                yield from doubtful("flag_unused.column", run, rows & lowest, metrics, column=name)


def _of_grader(run: Run) -> dict[str, pl.Series]:
    """Return the fields that are named after a grader."""

    def is_wanted(name: str) -> bool:
        return name[:1] != "\0" and bool(_OF_GRADER.search(hints.words(name)))

    own = [column for column in run.rows if is_wanted(column.name)]
    inner = graders.inner_fields(run.rows, is_wanted, in_outputs=False)
    return {columns.bare(c.name): c for c in (*own, *inner) if is_wanted(c.name)}


def _states(column: pl.Series) -> Floats:
    """Return each cell's yes or no, if that may be a flag, or else whether it is blank."""
    is_flag = _OF_JUDGE.search(hints.words(column.name)) and not hints.is_outcome(column.name)
    if is_flag and failures.is_yes_no(column):
        return cells.as_numbers(column)[0].fill_null(_BLANK).to_numpy()
    return np.where(cells.as_ids(column).is_null().to_numpy(), _BLANK, _FILLED)


def zeros_among_marks(inspection: Inspection) -> Iterator[Found]:
    """Yield the baseline's zeros, where a script may have written 0 for a failed grade."""
    before, after = inspection.main
    metric, top = before.metric, after.known.max(initial=0)
    if not before.recorded or metric.bounds or metric.lower_is_better or top not in (5, 10):
        return
    zeros, both = before.values == 0, np.concatenate([before.known, after.known])
    stands_out = zeros.sum() > max(2, (before.values == 1).sum(), 2 * (after.values == 0).sum())
    if stands_out and ((both > 0) & (both < top)).any():  # If it is all or nothing, 0 is a mark.
        run = inspection.aligned.arms[0]
        yield from doubtful("zeros.marks", run, zeros, frozenset([metric.name]), top=both.max())


def holes_by_flag(inspection: Inspection) -> Iterator[Found]:
    """Yield the columns that made holes, and the labels of --score-of that no cell has."""
    for scored in inspection.scored:
        yield from _holes(scored.run, scored.main.recorded)
    arms = inspection.aligned.arms
    if given := arms[0].table.reading.scores:
        used = set().union(*(failures.labels_used(arm.table, arm.rows) for arm in arms))
        if idle := [each if isinstance(each, str) else f"{each:g}" for each in given.keys() - used]:
            yield Finding("label_unused", labels=sorted(idle))
            for arm in arms:
                yield from _meant_rows(arm, [each for each in idle if each in given])


def _meant_rows(run: Run, labels: list[str]) -> Iterator[Found]:
    """Yield the rows that have an unused label in another spelling, or in another column."""
    for column in (c for c in run.rows if c.dtype == pl.String and c.name not in names.KNOWN):
        if column.n_unique() > _FEW_LABELS:
            continue
        text = column.str.to_lowercase()
        values = set(text.drop_nulls().unique()) - (run.table.reading.scores.keys() - labels)
        near = [v for each in labels for v in difflib.get_close_matches(each, values, 1, _ALIKE)]
        rows = text.is_in(near).fill_null(False).to_numpy() & ~run.failed
        yield from doubtful("label_unused.near", run, rows, column=column.name, values=near)


def of_flags(run: Run, is_recorded: bool) -> Iterator[Finding]:
    """Yield what each flag of one run would do in a comparison."""
    yield from _holes(run, is_recorded)
    for flag in (flag for flag in run.flags if flag.kind == "doubt"):
        rows = flag.marks.count()
        yield Finding("flag_unused.column", role=run.role, column=flag.column, rows=rows)


def _holes(run: Run, is_recorded: bool) -> Iterator[Finding]:
    metric = run.table.reading.measured or "score"
    made = ungraded_by(run.flags, run.rows, metric) if is_recorded else []
    errors = [flag for flag in run.flags if flag.kind == "error"]
    own = run.rows.get_column("error", default=None)
    if errors and (own is None or cells.as_errors(own).count() < run.errors.count()):
        made += errors
    for flag in (flag for flag in made if not flag.stated):
        rows = flag.marks.count()
        yield Finding(f"flag_used.{flag.kind}", role=run.role, column=flag.column, rows=rows)
