"""Checks on rows whose score may be only a filler, and on cases that may be copies."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from heldout.core import phrases
from heldout.core.findings import Finding, Refusal
from heldout.core.options import NO_COLUMN, format_flag
from heldout.diagnostics.base import Found, Inspection
from heldout.metrics.base import Scores
from heldout.readers import cells, columns
from heldout.schema import failures, hints, names
from heldout.schema.cases import AlignedRuns
from heldout.schema.failures import ungraded_by
from heldout.schema.run import Run
from heldout.stats.base import Bools, Floats

_FEWEST = 5  # With fewer questions, each is an instruction that many cases share.


def require_no_fillers(aligned: AlignedRuns, measure: Sequence[Scores]) -> None:
    """Ask about a flag of unclear meaning if the gain comes from the baseline's rows with it."""
    baseline = aligned.arms[0]
    for flag in filter(failures.may_be_fillers, baseline.flags):
        is_named = flag.column in baseline.table.reading.named
        if not is_named and _gains_on(aligned, measure, flag.marks.is_not_null().to_numpy()):
            raise Refusal.of(
                "flag_may_mark_fillers", baseline.name, column=flag.column, no_column=NO_COLUMN
            )


def of_zeros(aligned: AlignedRuns, measure: Sequence[Scores]) -> Iterator[Finding]:
    """A script that asks for a mark from 1 to 5 often writes 0 where it got none."""
    metric, (before, after) = measure[0].metric, [each.values for each in measure]
    top = np.nanmax(after, initial=0)
    if metric.bounds is not None or metric.lower_is_better or top not in (5, 10):
        return
    zeros = int((before == 0).sum())
    if zeros <= max(2, (before == 1).sum(), 2 * (after == 0).sum()):
        return
    if not any(((arm > 0) & (arm < top)).any() for arm in [each.values for each in measure]):
        return  # All or nothing, so 0 is a mark.
    if _gains_on(aligned, measure, before == 0):
        raise Refusal.of(
            "zero_may_mark_failure",
            metric=metric.name,
            rows=zeros,
            np=np.nanmax(before, initial=top),
        )
    yield Finding("zeros", metric=metric.name, rows=zeros)


def of_copies(aligned: AlignedRuns, measure: Sequence[Scores]) -> Iterator[Finding]:
    """A script that asks each question ten times may give each row an id of its own."""
    arm = aligned.arms[1]
    column = next(
        filter(None, (columns.find(arm.rows.columns, each) for each in names.QUESTIONS)), None
    )
    # Where the inputs are stated, so is which of them are copies.
    stated = {*arm.rows.columns, *aligned.cases.columns, *arm.table.reading.roles}
    if column is None or stated & {"input", "input_ref"}:
        return
    asked = pl.DataFrame({"case": arm.case, "text": cells.as_ids(arm.rows[column])}).drop_nulls()
    asked = asked.filter(pl.col("case").is_first_distinct())
    if not _FEWEST <= (questions := asked["text"].n_unique()) < asked.height:
        return
    gains = pl.Series(
        _gains(aligned, [each.values for each in measure])[asked["case"]], nan_to_null=True
    )
    off = asked.with_columns(off=gains - (gains.mean() or 0))
    # Copies that move together make the variance of the mean larger than that of so many cases.
    together, alone = (
        np.nansum(f["off"].to_numpy() ** 2) for f in (off.group_by("text").sum(), off)
    )
    if together > 1.25 * alone and aligned.suite is None:  # A suite says what a case is.
        raise Refusal.of(
            "copied_questions",
            arm.name,
            height=asked.height,
            questions=questions,
            column=column,
            no_column=NO_COLUMN,
        )
    yield Finding(
        "repeated_inputs.of_copies",
        height=asked.height,
        questions=questions,
        column=column,
        no_column=NO_COLUMN,
    )


def _gains_on(aligned: AlignedRuns, measure: Sequence[Scores], rows: Bools) -> bool:
    """Whether the candidate owes its standing to these rows of the baseline."""
    before, after = (measure[0].metric.sign * s for s in [each.values for each in measure])
    gain, error = mean_gain(aligned, (before, after))
    rest, _ = mean_gain(aligned, (np.where(rows, np.nan, before), after))
    return gain - rest > error / 2 and gain > -2 * error and rest < 2 * error


def mean_gain(aligned: AlignedRuns, scores: Iterable[Floats]) -> tuple[float, float]:
    """The mean gain on the cases that both arms have, and its standard error."""
    gains = _gains(aligned, scores)
    gains = gains[~np.isnan(gains)]
    if len(gains) < 2:
        return 0.0, 0.0
    return float(gains.mean()), float(gains.std() / np.sqrt(len(gains)))


def _gains(aligned: AlignedRuns, scores: Iterable[Floats]) -> Floats:
    """Each case's difference, or NaN if an arm has no score for it."""
    means, size = [], aligned.cases.height
    for arm, values in zip(aligned.arms, scores, strict=True):
        known = ~np.isnan(values)
        count = np.bincount(arm.case[known], minlength=size)
        total = np.bincount(arm.case[known], values[known], minlength=size)
        means.append(total / np.where(count > 0, count, np.nan))
    return np.asarray(means[1] - means[0])


def flagged_rows(inspection: Inspection) -> Iterator[Found]:
    for scored in inspection.scored:
        yield from of_flags(scored.run, scored.main.recorded)
    yield from _of_labels(inspection.aligned)


def filler_scores(inspection: Inspection) -> Iterator[Found]:
    if (main := inspection.main)[0].recorded and not main[0].pooling:
        require_no_fillers(inspection.aligned, main)
        yield from of_zeros(inspection.aligned, main)


def copied_questions(inspection: Inspection) -> Iterator[Found]:
    if inspection.policy.cluster is None and not inspection.main[0].pooling:
        yield from of_copies(inspection.aligned, inspection.main)


def _of_labels(aligned: AlignedRuns) -> Iterator[Finding]:
    """A label that a run happens to lack is no fault, but a misspelt one would hide holes."""
    if not (given := aligned.arms[0].table.reading.scores):
        return
    used = set().union(*(failures.labels_used(a.table, a.rows) for a in aligned.arms))
    if idle := [each if isinstance(each, str) else f"{each:g}" for each in given.keys() - used]:
        yield Finding("label_unused", idle=sorted(idle))


def of_flags(arm: Run, is_recorded: bool) -> Iterator[Finding]:
    metric = arm.table.reading.measured or "score"
    for flag in arm.flags:
        if flag.stated or (flag.kind == "ungraded" and not is_recorded):
            continue
        rows = phrases.count(len(flag.marks.drop_nulls()), "row")
        if flag.kind == "doubt":
            if flag.marks.filter(~arm.failed).drop_nulls().is_empty():
                continue
            if flag.column in arm.table.reading.named:
                continue
            crash, void = (
                format_flag("field", f"{k}={flag.column}") for k in ("error", "ungraded")
            )
            remedy = f" If the system crashed there, add {crash}; if grading failed, {void}."
            is_status = "status" in hints.words(flag.column)
            yield Finding(
                "flag_unused",
                role=arm.role,
                column=flag.column,
                rows=rows,
                value="" if is_status else remedy,
            )
        elif flag.kind == "error":
            if "error" not in arm.rows.columns or not arm.errors.is_null().equals(
                cells.as_errors(arm.rows["error"]).is_null()
            ):
                yield Finding("flag_used", role=arm.role, column=flag.column, rows=rows)
        elif any(flag is each for each in ungraded_by(arm.flags, arm.rows, metric)):
            yield Finding("flag_used.of_flags", role=arm.role, column=flag.column, rows=rows)
