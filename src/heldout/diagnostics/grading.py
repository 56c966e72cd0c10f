"""Checks on the scores that heldout gave, and on columns that are named like them."""

from collections.abc import Iterator

import numpy as np

from heldout.core import checks
from heldout.core.findings import Finding, Refusal
from heldout.diagnostics.base import Found, Inspection, doubtful

_UNEVEN = 0.1  # The gap between the arms' judged shares that is worth telling.


def outputs_in_form(inspection: Inspection) -> None:
    """Refuse a baseline whose outputs are in another form, which would lose to anything."""
    for before, after in inspection.by_metric:
        if before.in_form is False and after.in_form:
            raise Refusal.of("baseline_not_classes", inspection.aligned.arms[0].name)


def oracle_fits(inspection: Inspection) -> Iterator[Found]:
    """Refuse an oracle that passes next to none of a run's outputs, though many hold the answer."""
    for scored in (each for each in inspection.scored if any(s.misfits for s in each.scores)):
        if "oracle_misfit" not in inspection.policy.accept:
            raise Refusal.of("oracle_misfit", scored.run.name, role=scored.run.role)
        yield Finding("oracle_misfit.accepted", role=scored.run.role)


def misread_outputs(inspection: Inspection) -> Iterator[Found]:
    """Yield the outputs that scored 0 for their form, and may yet be right."""
    for scored in inspection.scored:
        for name, scores in {each.metric.name: each for each in scored.scores}.items():
            for key, rows in scores.misread.items():
                yield from doubtful(key, scored.run, rows, frozenset([name]))


def nothing_passed(inspection: Inspection) -> Iterator[Found]:
    """Yield grades that are all 0. For the main metric, the decision itself stops the pass."""
    for each in inspection.by_metric:
        graded_now = all("oracles" in scores.recipe for scores in each)
        known = np.concatenate([scores.known for scores in each]) if graded_now else np.zeros(0)
        if len(known) and not known.any():
            is_main = each[0].metric == inspection.main[0].metric
            yield Finding("nothing_passed" if is_main else "nothing_passed.guard")


def judged_alike(inspection: Inspection) -> Iterator[Found]:
    """Unjudged documents count as not relevant, which understates the run that finds more."""
    for before, after in inspection.by_metric if inspection.aligned.cases.height else ():
        if before.judged is None or after.judged is None:
            continue
        shares, name = (before.judged[0], after.judged[0]), before.metric.name
        if not any(shares):
            yield Finding("nothing_judged", metric=name)
        elif abs(shares[0] - shares[1]) > _UNEVEN + 1e-12:
            yield Finding("judged_differs", metric=name, baseline=shares[0], candidate=shares[1])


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
