"""Checks on the scores that heldout gave, and on columns that are named like them."""

from collections.abc import Iterator

import numpy as np

from heldout.core import checks, phrases
from heldout.core.findings import Finding, Refusal
from heldout.diagnostics.base import Found, Inspection

_UNEVEN = 0.1  # The gap between the arms' judged shares that is worth telling.


def outputs_in_form(inspection: Inspection) -> None:
    """Refuse a baseline whose outputs are in another form, which would lose to anything."""
    for before, after in inspection.by_metric:
        if before.in_form is False and after.in_form:
            raise Refusal.of("baseline_not_classes", inspection.aligned.arms[0].name)


def unmatched_outputs(inspection: Inspection) -> Iterator[Found]:
    for scored in inspection.scored:
        for scores in scored.scores:
            if scores.unmatched is not None and (missed := int(scores.unmatched.sum())):
                outputs = len(scores.known)
                yield Finding(
                    "extract_unmatched", missed=missed, role=scored.run.role, outputs=outputs
                )


def nothing_passed(inspection: Inspection) -> Iterator[Found]:
    for each in inspection.by_metric:
        graded_now = all("oracles" in scores.recipe for scores in each)
        known = np.concatenate([scores.known for scores in each]) if graded_now else np.zeros(0)
        if len(known) and not known.any():
            yield Finding("nothing_passed")


def judged_alike(inspection: Inspection) -> Iterator[Found]:
    """Unjudged documents count as not relevant, which understates the run that finds more."""
    for before, after in inspection.by_metric if inspection.aligned.cases.height else ():
        if before.judged is None or after.judged is None:
            continue
        shares, name = (before.judged[0], after.judged[0]), before.metric.name
        if not any(shares):
            yield Finding("nothing_judged", metric=name)
        elif abs(shares[0] - shares[1]) > _UNEVEN + 1e-12:
            baseline, candidate = map(phrases.percent, shares)
            yield Finding("judged_differs", metric=name, baseline=baseline, candidate=candidate)


def own_columns(inspection: Inspection) -> Iterator[Found]:
    """A column that is named like a figure of the whole run may be mistaken for that figure."""
    aligned = inspection.aligned
    for each in inspection.by_metric:
        if not (each[0].recorded and checks.corpus_name(name := each[0].metric.name)):
            continue
        seen = [np.unique(scores.known) for scores in each]
        if all(len(own) == 1 and own[0] not in (0, 1) for own in seen):
            yield Finding("own_column.constant", metric=name)
        elif "expected" in aligned.cases.columns and aligned.arms[0].table.metrics is None:
            yield Finding("own_column", metric=name)
