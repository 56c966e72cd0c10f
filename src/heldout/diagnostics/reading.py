"""Checks on how a plain table was read: what was chosen, and what was left unused."""

from collections.abc import Iterator, Sequence

import numpy as np

from heldout.core.findings import Finding
from heldout.diagnostics.base import Found, Inspection
from heldout.readers import cells
from heldout.readers.questions import Answer, Question
from heldout.schema import names, outcome, roles
from heldout.schema.outcome import Outcome
from heldout.stats.base import Floats


def shared_repeats(inspection: Inspection) -> Iterator[Found]:
    """Yield the rows that repeat a question which serves as the id."""
    for arm in inspection.aligned.arms if inspection.policy.trials is None else ():
        table, repeats = arm.table, int((arm.case[1:] == arm.case[:-1]).sum())
        if repeats and table.reading.id_field and table.metrics is None and "trial" not in arm.rows:
            yield Finding(
                "repeated_ids", role=arm.role, rows=repeats, key=table.roles.get("id", "id")
            )


def unused_columns(inspection: Inspection) -> Iterator[Found]:
    """Yield the columns that could have held the outputs or the answers that were graded."""
    for run in (scored.run for scored in inspection.scored if scored.reads_text):
        for role in ("text", "expected"):
            for other in roles.unused(run.table, run.rows, role):
                yield Finding("column_unused", role=role, other=other)


def chosen_metric(inspection: Inspection) -> Iterator[Found]:
    """Yield the other verdicts on the cases. Ask if one plainly fell while the metric did not."""
    aligned, main = inspection.aligned, inspection.main[0]
    is_plain = all(a.table.metrics is None and names.UNLABELLED not in a.rows for a in aligned.arms)
    if inspection.policy.metric is not None or not main.recorded or not is_plain:
        return
    name = main.metric.name
    others = outcome.rivals(aligned, name)
    scores = outcome.scores_of(aligned, name) if others else None
    if scores and len(scores) == 2 and not main.metric.lower_is_better and not _fell(scores):
        taken = Outcome(name, outcome.Kind.LISTED, scores)
        for other in (each for each in others if _may_replace(each, taken)):
            if _fell(outcome.scores_of(aligned, other.name, other.labels) or other.scores):
                answers = other.answer(0), Answer((("metric", name),), rank=5)
                problem = Finding("other_outcome_fell", other=other.name, name=name)
                raise Question.about(problem, None, answers)
    if unused := [each.name for each in others if not each.is_match]:
        yield Finding("outcome_unused", name=name, others=unused)


def _may_replace(other: Outcome, taken: Outcome) -> bool:
    """A `score` may be how sure a classifier was, and a `success` may only be that of the call."""
    if other.is_match:
        return other.kind == outcome.Kind.LISTED and len(taken.values) > 5
    ran = cells.normal_name(taken.name) == "success" and not (taken.scores[1] < 1).any()
    is_flat = len(taken.values) < 2
    return ran or is_flat or names.words(other.name.rpartition(".")[2]) in names.VERDICTS


def _fell(scores: Sequence[Floats]) -> bool:
    """Return whether the mean fell by two standard errors. This only decides whether to ask."""
    gains = scores[1] - scores[0]
    gains = gains[~np.isnan(gains)]
    return len(gains) > 1 and bool(gains.mean() < -2 * gains.std() / np.sqrt(len(gains)))
