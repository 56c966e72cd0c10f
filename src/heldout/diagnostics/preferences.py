"""Runs that come from pairwise judgments: whom they are held against, and how fair the judge is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from heldout.core import phrases
from heldout.core.findings import Refusal, listed, quoted
from heldout.core.report import Note, Preference
from heldout.schema.cases import Pairing
from heldout.schema.judgments import FIRST, METRIC, OPPONENT, SECOND
from heldout.schema.run import Run


def matched(runs: Sequence[Run]) -> list[Run]:
    """Two systems' judgments against each other, or else everyone's against one reference."""
    judged = [run for run in runs if OPPONENT in run.rows.columns and run.rows.height]
    if not judged:
        return list(runs)
    met = [set(run.rows[OPPONENT].unique()) for run in judged]
    systems = [str(run.table.model) for run in judged]
    if len(runs) == len(judged) == 2 and systems[1] in met[0] and systems[0] in met[1]:
        return [_against(run, other) for run, other in zip(runs, systems[::-1], strict=True)]
    shared = sorted(set.intersection(*met))
    if len(shared) != 1:
        others = f"several opponents, {listed(shared)}" if shared else "no opponent"
        raise Refusal(
            f"{listed(systems)} "
            + ("were not judged against each other, and " if len(runs) == 2 else "")
            + f"share {others}",
            "Compare two systems that met, or give judgments of each against one reference.",
            judged[0].name,
        )
    return [_against(run, shared[0]) if OPPONENT in run.rows.columns else run for run in runs]


def _against(run: Run, opponent: str) -> Run:
    return replace(run, rows=run.rows.filter(pl.col(OPPONENT) == opponent))


def is_duel(pairing: Pairing) -> bool:
    found = summary(pairing)
    return found is not None and found.against is None


def summary(pairing: Pairing) -> Preference | None:
    baseline, candidate = pairing.arms
    if OPPONENT not in candidate.rows.columns or not candidate.rows.height:
        return None
    against, rows = candidate.rows[OPPONENT][0], candidate.rows.select(FIRST, SECOND)
    if OPPONENT in baseline.rows.columns and against == baseline.run.table.model:
        against = None
    elif OPPONENT in baseline.rows.columns:
        rows = pl.concat([baseline.rows.select(FIRST, SECOND), rows])
    both = rows.drop_nulls()
    first, second = (both if 2 * both.height >= rows.height else rows).mean().row(0)
    bias = None if first is None or second is None else (first - second) / 2
    return Preference(
        against=against, pairs=rows.height, both_orders=both.height, position_bias=bias
    )


def cautions(pairing: Pairing) -> Iterator[Note]:
    """Where both orders are the rule, a pair that lacks one is a hole, and needs no warning."""
    for arm in (arm for arm in pairing.arms[::-1] if OPPONENT in arm.rows.columns):
        scored = arm.rows.filter(pl.col(METRIC).is_not_null())
        if not (single := scored.height - scored.drop_nulls([FIRST, SECOND]).height):
            continue
        first, second = (scored[order].count() for order in (FIRST, SECOND))
        shown = ""
        if first + second:
            share = phrases.percent(first / (first + second))
            shown = f", with {quoted(arm.run.table.model)} first in {share} of its judgments"
        yield Note(
            "one_order",
            f"{single:,} of {phrases.count(arm.rows.height, 'pair')} were judged in one order only"
            f"{shown}. Judges favour a position, and unless the order was drawn at random that "
            "alone can give a pass. Judge both orders.",
        )
        return
