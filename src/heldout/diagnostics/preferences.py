"""Runs that come from pairwise judgments: whom they are held against, and how fair the judge is."""

from collections.abc import Iterator

import polars as pl

from heldout.core import phrases
from heldout.core.findings import Finding
from heldout.core.report import Preference
from heldout.diagnostics.base import Found, Inspection
from heldout.schema.cases import AlignedRuns
from heldout.schema.judgments import FIRST, METRIC, OPPONENT, SECOND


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


def both_orders(inspection: Inspection) -> Iterator[Found]:
    """Where both orders are the rule, a pair that lacks one is a hole, and needs no warning."""
    for arm in (arm for arm in inspection.aligned.arms[::-1] if OPPONENT in arm.rows.columns):
        scored = arm.rows.filter(pl.col(METRIC).is_not_null())
        if not (single := scored.height - scored.drop_nulls([FIRST, SECOND]).height):
            continue
        first, second = (scored[order].count() for order in (FIRST, SECOND))
        key = "one_order" if first + second else "one_order.unknown"
        share = phrases.percent(first / (first + second or 1))
        yield Finding(
            key, single=single, pairs=arm.rows.height, system=arm.table.model, share=share
        )
        return
