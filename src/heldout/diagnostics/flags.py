"""Checks on rows whose score may be only a filler for a failure."""

from collections.abc import Iterable, Iterator

import numpy as np

from heldout.core.findings import Finding
from heldout.diagnostics.base import Found, Inspection, case_means, doubtful
from heldout.metrics.base import Scores
from heldout.readers import cells, columns
from heldout.schema import failures
from heldout.schema.cases import AlignedRuns
from heldout.schema.failures import Flag, ungraded_by
from heldout.schema.run import Run
from heldout.stats.base import Bools, Floats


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
    if not all(map(len, cases)):
        return False
    if failures.may_be_verdict(flag) and len(rest):
        return bool(flagged.max() < rest.min() and (np.ptp(flagged) > 0) == (np.ptp(rest) > 0))
    return failures.may_fault_answer(flag)


def _flagged(run: Run, column: str) -> Bools:
    marks = (flag.marks.is_not_null().to_numpy() for flag in run.flags if flag.column == column)
    return np.asarray(np.logical_or.reduce([np.zeros(run.rows.height, dtype=bool), *marks]))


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


def mean_gain(aligned: AlignedRuns, scores: Iterable[Floats]) -> tuple[float, float]:
    """Return the mean gain on the cases that both arms have, and its standard error."""
    before, after = case_means(aligned, scores)
    gains = (after - before)[~np.isnan(after - before)]
    if len(gains) < 2:
        return 0.0, 0.0
    return float(gains.mean()), float(gains.std() / np.sqrt(len(gains)))
