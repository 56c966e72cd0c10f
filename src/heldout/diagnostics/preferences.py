"""Runs that come from pairwise judgments: whom they are held against, and how fair the judge is."""

from collections.abc import Iterator

import polars as pl

from heldout.core.findings import Finding
from heldout.core.report import Preference
from heldout.diagnostics.base import Found, Inspection
from heldout.schema.cases import AlignedRuns
from heldout.schema.judgments import FIRST, METRIC, OPPONENT, SECOND

_BY_CHANCE = 4  # Two standard deviations of a duel's gap, per root of its pairs.


def is_duel(aligned: AlignedRuns) -> bool:
    found = summary(aligned)
    return found is not None and found.against is None


def summary(aligned: AlignedRuns) -> Preference | None:
    baseline, candidate = aligned.arms
    if OPPONENT not in candidate.rows.columns or not candidate.rows.height:
        return None
    against, rows = candidate.rows[OPPONENT][0], candidate.rows.select(FIRST, SECOND)
    if OPPONENT in baseline.rows.columns and against == baseline.table.model:
        against = None
    elif OPPONENT in baseline.rows.columns:
        rows = pl.concat([baseline.rows.select(FIRST, SECOND), rows])
    both = rows.drop_nulls()
    first, second = (both if 2 * both.height >= rows.height else rows).mean().row(0)
    bias = None if first is None or second is None else (first - second) / 2
    return Preference(
        against=against, pairs=rows.height, both_orders=both.height, position_bias=bias
    )


def check_judging_order(inspection: Inspection) -> Iterator[Found]:
    """Yield a doubt if one system was shown first more often than chance explains, or else a note.

    Where both orders are the rule, a pair that lacks one is a hole.
    """
    judged = [arm for arm in inspection.aligned.arms if OPPONENT in arm.rows.columns]
    scored = [arm.rows.filter(pl.col(METRIC).is_not_null()) for arm in judged]
    single = max((len(rows) - len(rows.drop_nulls([FIRST, SECOND])) for rows in scored), default=0)
    if not single:
        return
    # How much more often each system was first than second. In a duel, one mirrors the other.
    leads = [rows[FIRST].count() - rows[SECOND].count() for rows in scored]
    gap = leads[-1] - (leads[0] if len(leads) > 1 else 0)
    if abs(gap) > _BY_CHANCE * single**0.5:
        system = judged[-1 if gap > 0 else 0].table.model
        yield Finding("one_order.favoured", pairs=single, system=system)
    else:
        yield Finding("one_order", pairs=single)
