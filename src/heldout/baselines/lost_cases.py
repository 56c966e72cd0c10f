"""The evidence if the candidate had failed every case that was edited or removed."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from heldout.baselines import doubts
from heldout.baselines.changes import SuiteChanges
from heldout.baselines.edits import Edited
from heldout.core.findings import Finding, Refusal
from heldout.core.policy import Policy
from heldout.diagnostics.base import DoubtfulRows, Found
from heldout.engine import pairing
from heldout.engine.measure import Inputs
from heldout.engine.pairing import Measured
from heldout.engine.selection import among
from heldout.readers import cells, columns
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import Run, by_id
from heldout.schema.suite import HELD_OUT, Suite


def at_worst(
    inputs: Inputs, policy: Policy, changes: SuiteChanges, lost: set[str], without: Measured
) -> Measured:
    """Return the measurement with the `lost` cases put back. `without` is the one that lacks them.

    The candidate keeps any result that it has on a case that was removed, or only reworded.
    """
    edited, removed = changes.edited.ids & lost, changes.removed & lost
    if not edited and not removed:
        return without
    # The answers that the baseline was graded against are gone, so it may be graded too low now.
    regraded = (each for each in without.runs[0].scores if not each.recorded and not each.stored)
    metrics = frozenset(each.metric.name for each in regraded)
    doubt = Finding("rests_on_edits")

    def recall(aligned: AlignedRuns) -> Iterator[Found]:
        yield from doubts.recall(aligned)
        rows = among(aligned.arms[0].rows["id"], lost)
        yield DoubtfulRows(doubt, "baseline", rows, metrics)

    old, scope = inputs.baseline, inputs.scope
    answers = pl.when(~pl.col("id").is_in(edited)).then(pl.col("^(expected|oracle)$")).name.keep()
    kept = (removed | changes.edited.reworded).intersection(inputs.candidate.rows["id"])
    forfeited = {*scope.forfeited, *(edited | removed) - kept}
    excluded = {**scope.excluded, "edited": set(scope.excluded.get("edited", ())) - edited}
    restored = replace(
        inputs,
        baseline=replace(old, rows=old.rows.with_columns(answers)),
        suite=inputs.suite and _with_removed(inputs.suite, old, removed, policy),
        scope=replace(scope, forfeited=forfeited, excluded=excluded),
        recall=recall,
    )
    rest = Edited(changes.edited.ids - lost)
    others = replace(changes, edited=rest, removed=changes.removed - lost)
    try:
        found = pairing.measure(others.apply(restored), policy)
    except Refusal:  # Then nothing shows that a pass holds.
        return replace(without, evidence=replace(without.evidence, run_doubts=(doubt,)))
    return replace(found, evidence=replace(found.evidence, crashed=without.evidence.crashed))


def _with_removed(suite: Suite, save: Run, removed: set[str], policy: Policy) -> Suite:
    """Return the suite with a row for each removed case, grouped and weighed as in the save.

    Any answer will do for such a case, so it takes that of the first.
    """
    rows, known = suite.rows, suite.rows.columns
    back = pl.DataFrame([pl.Series("id", sorted(removed), pl.String)])
    for name in policy.case_fields:
        column, saved = columns.find(known, name), columns.find(save.rows.columns, name)
        if column and saved and column != "id":
            rows = rows.with_columns(cells.as_ids(rows[column]))
            values = pl.DataFrame({"id": save.rows["id"], column: cells.as_ids(save.rows[saved])})
            back = back.join(values.unique("id"), "id", "left")
    first = rows.head(1).select(name for name in ("expected", "oracle") if name in known)
    back = back.join(first, how="cross") if first.width else back
    if HELD_OUT in known:
        back = back.with_columns(pl.lit(policy.split == "heldout").alias(HELD_OUT))
    return replace(suite, rows=by_id(pl.concat([rows, back], how="diagonal")))
