"""Checks on how a plain table was read: what was chosen, and what was left unused."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from heldout.core.findings import Finding, Refusal
from heldout.diagnostics.base import Found, Inspection
from heldout.diagnostics.flags import mean_gain
from heldout.metrics.base import Scores
from heldout.readers import cells, columns
from heldout.schema import grades, hints, names, outcome
from heldout.schema.cases import AlignedRuns
from heldout.schema.outcome import Outcome
from heldout.schema.run import Run, trial_columns
from heldout.stats.base import Floats

_SAMPLED = 2000


def require_no_contradiction(
    aligned: AlignedRuns, name: str, scores: Sequence[Floats], others: list[Outcome]
) -> None:
    """Where another verdict on the same cases plainly fell and the metric did not, ask."""
    both = np.concatenate(scores)
    flat = len(np.unique(both[~np.isnan(both)])) < 2  # As `success` is, where it is of the call.
    flat = flat or (cells.normal_name(name) == "success" and not (scores[1] < 1).any())
    for other in others:
        given = [columns.lookup(arm.rows, other.name) for arm in aligned.arms]
        word = hints.words(other.name.rpartition(".")[2])
        if not (flat or word in names.VERDICTS) or any(column is None for column in given):
            continue
        values = [_as_scores(c, other, aligned.arms[0]) for c in given if c is not None]
        if _fell(aligned, values) and not _fell(aligned, scores):
            raise Refusal.of("other_outcome_fell", other=other.name, name=name, flags=other.flags)


def require_no_confidence(aligned: AlignedRuns, name: str, scores: Sequence[Floats]) -> None:
    """A classifier's `score` is how sure it was. Ask if that held up while its hits fell."""
    rows = aligned.arms[0].rows
    gold = next(filter(None, (columns.find(rows.columns, each) for each in names.GOLD)), None)
    if gold is None or any(not {"text", gold} <= set(arm.rows.columns) for arm in aligned.arms):
        return
    if len(np.unique(scores[0][:_SAMPLED])) < 6 or rows[gold].n_unique() > rows.height / 4:
        return
    both = ((cells.as_ids(arm.rows[c]) for c in ("text", gold)) for arm in aligned.arms)
    hits = [(said == right).cast(pl.Float64).to_numpy() for said, right in both]
    if _fell(aligned, hits) and not _fell(aligned, scores):
        raise Refusal.of("score_may_be_confidence", gold=gold, name=name)


def _as_scores(column: pl.Series, outcome: Outcome, arm: Run) -> Floats:
    column = grades.scored(column, arm.table.reading)
    if outcome.labels:
        column = cells.as_ids(column).replace(outcome.labels)
    return cells.as_numbers(column)[0].to_numpy()


def _fell(aligned: AlignedRuns, scores: Iterable[Floats]) -> bool:
    """By two standard errors. This only decides whether to ask."""
    gain, error = mean_gain(aligned, scores)
    return gain < -2 * error


def require_no_shared_repeats(aligned: AlignedRuns, measure: Sequence[Scores]) -> None:
    """A few ids with several scores, the same few in both runs, come from the cases themselves.

    No run was resumed there, and `--trials last` would drop results.
    """
    baseline, candidate = aligned.arms
    again = np.flatnonzero(baseline.case[1:] == baseline.case[:-1]) + 1
    if not 0 < len(again) < aligned.cases.height / 2:
        return
    is_bare = all(a.table.metrics is None and not trial_columns(a) for a in aligned.arms)
    if not is_bare or not np.array_equal(baseline.case, candidate.case):
        return
    for arm, scores in zip(aligned.arms, [each.values for each in measure], strict=True):
        for row in again[np.abs(scores[again] - scores[again - 1]) > 0][:1].tolist():
            earlier = arm.table.place(arm.rows[columns.PLACE][row - 1])
            raise Refusal.of(
                "ids_repeat_in_both", arm.where(row), case=arm.rows["id"][row], earlier=earlier
            )


def shared_repeats(inspection: Inspection) -> Iterator[Found]:
    if inspection.policy.trials is None:
        require_no_shared_repeats(inspection.aligned, inspection.main)
        for arm in inspection.aligned.arms:
            yield from _of_ids(arm)


def unused_columns(inspection: Inspection) -> Iterator[Found]:
    for scored in (scored for scored in inspection.scored if scored.reads_text):
        yield from _of_roles(scored.run)


def chosen_metric(inspection: Inspection) -> Iterator[Found]:
    """Refuse where the choice of the metric would decide the verdict, and else say what it was."""
    if inspection.policy.metric is None and inspection.main[0].recorded:
        main = inspection.main if len(inspection.scored) == 2 else None
        yield from of_metric(inspection.aligned, main)


def _of_ids(arm: Run) -> Iterator[Finding]:
    """A question that serves as the id may have been asked twice."""
    table = arm.table
    if table.reading.id_field is None or table.metrics is not None or "trial" in arm.rows.columns:
        return
    if repeats := int((arm.case[1:] == arm.case[:-1]).sum()):
        yield Finding(
            "repeated_ids", role=arm.role, rows=repeats, roles=table.roles.get("id", "id")
        )


def _of_roles(arm: Run) -> Iterator[Finding]:
    for role in ("text", "expected"):
        for other in outcome.unused_columns(arm, role):
            yield Finding("column_unused", role=role, other=other)


def of_metric(aligned: AlignedRuns, measure: Sequence[Scores] | None) -> Iterator[Finding]:
    for arm in aligned.arms:
        if arm.table.metrics is not None or names.UNLABELLED in arm.rows.columns:
            continue
        name, column = outcome.chosen(aligned, arm)
        if measure is not None and not measure[0].metric.lower_is_better and arm is aligned.arms[0]:
            require_no_confidence(aligned, name, [each.values for each in measure])
        flagged = {flag.column for flag in arm.flags}
        others = [
            each
            for each in outcome.outcomes(aligned, arm)
            if cells.normal_name(each.name) != cells.normal_name(name)
            and not (each.name in flagged and each.labels)
            and (found := columns.lookup(arm.rows, each.name)) is not None
            and not cells.as_numbers(found)[0].equals(cells.as_numbers(arm.rows[column])[0])
        ]
        if others:
            if measure is not None and not measure[0].metric.lower_is_better:
                require_no_contradiction(aligned, name, [each.values for each in measure], others)
            yield Finding(
                "outcome_unused",
                name=name,
                others=[each.name for each in others],
                flags=others[0].flags,
            )
        elif not hints.is_outcome(name):
            yield Finding("metric_chosen", name=name)
