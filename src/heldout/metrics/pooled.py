"""Metrics of a whole run that read no expected answer: quantiles, and the user's functions."""

import json
import math
import numbers
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl

from heldout.core.checks import Function
from heldout.core.findings import Refusal, quoted
from heldout.core.report import Grader, Note
from heldout.engine import identity
from heldout.engine.paired import Scale
from heldout.metrics.base import Measure, Pooling, Scoring
from heldout.readers import cells
from heldout.readers.columns import (
    bare,
)
from heldout.schema import names
from heldout.schema.cases import Arm, Pairing
from heldout.stats.base import Floats, Ints
from heldout.stats.bootstrap import Reducer
from heldout.stats.figures import Quantile

Row = dict[str, Any]

_UNBOUNDED = re.compile(
    "(?i)latenc|duration|elapsed|time(?![a-z])|secs?(?![a-z])|seconds|ttft|cost|price|usd"
)
_ANSWERS = (*names.TEXT, "expected", *names.SUITE_ALIASES["expected"])


def quantile(pairing: Pairing, measure: Measure, q: Fraction) -> Measure:
    """A quantile of a per-case metric. Without a range, a hole lies beyond every value."""
    metric = measure.metric
    name = f"{metric.name}@p{float(100 * q):.12g}"
    if not 1 <= 100 * q < 100:  # By p0.95 people mean p95.
        raise Refusal(
            f"{quoted(name)} is no quantile in percent",
            "Write one from p1 to under p100, like @p95.",
        )
    if measure.pooling is not None or metric.rate:
        kind = "a yes/no score" if metric.rate else "one figure for a whole run"
        raise Refusal(
            f"{metric.name} is {kind}, so {quoted(name)} would say nothing of it",
            "Leave out the @ and what follows it.",
        )
    if metric.bounds == (0, 1) and _UNBOUNDED.search(metric.name):  # Under a second, so far.
        metric = replace(metric, bounds=None)
    ends = (metric.worst, metric.best) if metric.bounds else (-np.inf, np.inf)[:: metric.sign]
    fills = np.repeat(ends, pairing.cases.height)
    first, second = (Quantile(np.concatenate([scores, fills]), q) for scores in measure.scores)
    pooling = Pooling(replace(metric, name=name, usage=False, quantile=q), (first, second))
    return replace(measure, metric=metric, pooling=pooling)


@dataclass(frozen=True)
class _OfRows:
    """A user's function. Nobody knows the worst or the best row for it, so a hole has no figure."""

    function: Function
    records: list[Row]

    def figure(self, records: list[Row]) -> float:
        cause = None
        try:
            figure: object = self.function.call(records)
            if isinstance(figure, numbers.Real):
                return float(figure) if abs(float(figure)) < 1e100 else math.nan
            problem = f"returned {quoted(repr(figure))}"
        except (Exception, SystemExit) as error:
            problem, cause = f"raised {quoted(repr(error), 300)}", error
        raise _broken(self.function, f"{problem} on {len(records):,} rows") from cause

    def reducer(self, rows: Ints, unit: Ints, units: int) -> Reducer:
        if rows.max() >= len(self.records):
            return lambda weights: np.full(weights.shape[1], np.nan)
        own = np.fromiter((self.records[row] for row in rows.tolist()), object)
        return lambda weights: np.array(
            [self.figure(own.repeat(drawn[unit]).tolist()) for drawn in weights.T]
        )


def _broken(function: Function, problem: str) -> Refusal:
    return Refusal(
        f"the metric function {function.name} {problem}",
        "Repair it: given a list of rows, each a dict and some repeated, it must return a number.",
    )


def by_function(pairing: Pairing, metric: Scale, function: Function | None) -> Scoring:
    if function is None:
        raise Refusal(
            f"{quoted(metric.name)} is a Python function, which no flag, plan or report can hold",
            "Pass that function to heldout.compare. To verify a report, make it again in that "
            "way, and check that the id is the same.",
        )
    first, second = (_OfRows(function, list(_records(pairing, arm))) for arm in pairing.arms)
    bound = []
    for arm, table in zip(pairing.arms, (first, second), strict=True):
        done = [row for row, failed in zip(table.records, arm.failed, strict=True) if not failed]
        texts = _written(done)
        figure = table.figure(list(done)) if done else None
        if _written(done) != texts:
            raise Refusal(
                f"the metric function {function.name} changed the rows that it was given",
                "Have it work on copies, since every resample gets the same rows.",
            )
        low, high = metric.bounds or (-math.inf, math.inf)
        if figure is not None and not low <= figure <= high:
            what = "no finite number" if math.isnan(figure) else f"{figure:g}, outside --range,"
            raise _broken(function, f"returned {what} for the {arm.role}")
        bound.append([identity.json_digest(texts), figure and f"{figure:.9g}"])
    scores: list[Floats] = [np.zeros(arm.rows.height) for arm in pairing.arms]
    metric = replace(metric, per_case=False)
    message = (
        f"{metric.name} is a Python function, so `heldout verify` needs that function and cannot "
        "check this alone. Make the report again with it, and compare the ids."
    )
    return Scoring(
        primary=Measure(metric, (scores[0], scores[1]), pooling=Pooling(metric, (first, second))),
        grader=Grader("oracle", metric.name),
        reads_text=True,
        recipe={metric.name: bound},
        warnings=[Note("needs_function", message)],
    )


def _written(records: list[Row]) -> list[str]:
    return sorted(json.dumps(row, sort_keys=True, default=str) for row in records)


def _records(pairing: Pairing, arm: Arm) -> Iterator[Row]:
    """Each row with the fields of its case, and objects such as `metadata` whole again."""
    own = set(arm.rows.columns) - ({"expected"} if pairing.suite else set())
    cases = pairing.cases[arm.case]
    columns = {c.name: c for c in (*arm.rows, *(c for c in cases if c.name not in own))}
    visible = [columns[name] for name in sorted(columns) if not name.startswith("\0")]
    if arm.run.table.format in ("CSV", "TSV"):
        visible = _typed(visible)
    nested = [column.name for column in visible if bare(column.name) != column.name]
    for record in pl.DataFrame(visible).iter_rows(named=True):
        for name in nested:
            outer = name.partition(".")[0]
            if not isinstance(record.get(outer), dict):
                record[outer] = {}
            record[outer][bare(name)] = record.pop(name)
        yield record


def _typed(columns: list[pl.Series]) -> list[pl.Series]:
    """Numbers that a file had as text, as numbers: outputs and answers only all together."""
    answers = [c for c in columns if cells.normal_name(c.name) in _ANSWERS]
    as_text = any(c.cast(pl.Float64, strict=False).null_count() > c.null_count() for c in answers)
    typed = []
    for column in columns:
        if as_text and cells.normal_name(column.name) in _ANSWERS:
            column = cells.as_text(column)
        elif column.dtype == pl.String and column.name != "id":
            figures, bad = cells.as_numbers(column)
            if not bad.any():
                whole = ((figures == figures.round()) & (figures.abs() < 2**53)).all()
                column = (figures.cast(pl.Int64) if whole else figures).alias(column.name)
        typed.append(column)
    return typed
