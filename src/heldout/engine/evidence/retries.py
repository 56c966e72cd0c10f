"""`--trials last`: the rows of a resumed run, without those that it ran again."""

from dataclasses import replace

import numpy as np
import polars as pl

from heldout.engine.evidence.measures import Measure
from heldout.engine.evidence.pairing import CASE, Arm
from heldout.engine.evidence.repeats import trial_columns, trial_labels
from heldout.engine.evidence.selection import Selection
from heldout.model import phrases
from heldout.model.findings import Note
from heldout.stats.base import Floats


def settled(selection: Selection, measure: Measure) -> Selection:
    """One row for each case or numbered trial: the first with a score, or else the last."""
    arms, notes = [], []
    for arm, scores in zip(selection.pairing.arms, measure.scores, strict=True):
        kept, replaced, ignored = _settled(arm, scores)
        arms.append(kept)
        if replaced:
            rows = phrases.count(replaced, "row")
            message = f"The {arm.role} ran {rows} with no score again, and the later row counts."
            notes.append(Note("retried", message))
        if ignored:
            message = (
                f"The {arm.role} has {phrases.count(ignored, 'row')} for what it had already "
                "scored. The first score counts."
            )
            notes.append(Note("retry_ignored", message))
    pairing = replace(selection.pairing, arms=tuple(arms))
    return replace(selection, pairing=pairing, warnings=[*selection.warnings, *notes])


def _settled(arm: Arm, scores: Floats) -> tuple[Arm, int, int]:
    scored = ~np.isnan(scores) & ~arm.failed
    keys, labels, table = arm.rows.select(CASE), trial_labels(arm), arm.run.table
    # Numbers that only count retries, as an `attempt` does, seldom have two scores for a case.
    counts = np.bincount(arm.case[scored])
    numbered = labels is not None and labels.n_unique() > 1
    if numbered and ((table.trials or 1) > 1 or 2 * (counts > 1).sum() > (counts > 0).sum()):
        keys, rows = keys.with_columns(trial=labels), arm.rows
        table = replace(table, aggregate=table.aggregate or "mean")
    else:
        rows = arm.rows.drop(trial_columns(arm))
    row = pl.col("row")
    chosen = pl.coalesce(row.filter("scored").min(), row.max()).over(keys.columns)
    indexed = keys.with_columns(scored=scored).with_row_index("row")
    offset = indexed.select(row.cast(pl.Int64) - chosen).to_series().to_numpy()
    kept = replace(arm, rows=rows.filter(offset == 0), run=replace(arm.run, table=table))
    return kept, int((offset < 0).sum()), int((offset > 0).sum())
