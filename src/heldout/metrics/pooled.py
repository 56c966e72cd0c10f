"""Metrics of a whole run that read no expected answer: quantiles, and the user's functions."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl

from heldout.core.checks import Function
from heldout.core.findings import Finding, Refusal
from heldout.core.report import Grader
from heldout.metrics.base import MetricInfo, Pooling, Scores, call_for_number
from heldout.readers import cells, digests
from heldout.readers.columns import bare
from heldout.schema import hints, names
from heldout.schema.cases import AlignedRuns
from heldout.schema.resolve import MetricSource
from heldout.schema.run import Run
from heldout.stats.base import Ints
from heldout.stats.bootstrap import Reducer
from heldout.stats.figures import Quantile

Row = dict[str, Any]

_ANSWERS = (*names.TEXT, "expected", *names.SUITE_ALIASES["expected"])


def quantile(scores: Scores, q: Fraction, cases: int) -> Scores:
    """Return a quantile of a per-case metric. With no range, a hole lies beyond every value."""
    metric = scores.metric
    name = f"{metric.name}@p{float(100 * q):.12g}"
    if not 1 <= 100 * q < 100:  # By p0.95 people mean p95.
        raise Refusal.of("bad_quantile", name=name)
    if scores.pooling is not None or metric.rate:
        key = "bad_quantile.yes_no" if metric.rate else "bad_quantile.pooled"
        raise Refusal.of(key, metric=metric.name, name=name)
    if metric.bounds == (0, 1) and hints.UNBOUNDED.search(metric.name):  # Under a second, so far.
        metric = replace(metric, bounds=None)
    ends = (metric.worst, metric.best) if metric.bounds else (-np.inf, np.inf)[:: metric.sign]
    table = Quantile(np.concatenate([scores.values, np.repeat(ends, cases)]), q)
    pooling = Pooling(replace(metric, name=name, usage=False, quantile=q), table)
    return replace(scores, metric=metric, pooling=pooling)


@dataclass(frozen=True)
class _OfRows:
    """A user's function. Nobody knows the worst or the best row for it, so a hole has no figure."""

    function: Function
    records: list[Row]

    def figure(self, records: list[Row]) -> float:
        figure = call_for_number(self.function.call, records, self.refuse)
        return figure if abs(figure) < 1e100 else math.nan

    def refuse(self, problem: Finding) -> Refusal:
        return Refusal.of("function_broken", function=self.function.name, problem=problem)

    def reducer(self, rows: Ints, unit: Ints, units: int) -> Reducer:
        if rows.max() >= len(self.records):
            return lambda weights: np.full(weights.shape[1], np.nan)
        own = np.fromiter((self.records[row] for row in rows.tolist()), object)
        return lambda weights: np.array(
            [self.figure(own.repeat(drawn[unit]).tolist()) for drawn in weights.T]
        )


class OfFunction:
    """A user's function from all of a run's rows to one figure."""

    def __init__(self, aligned: AlignedRuns, source: MetricSource, function: Function | None):
        if function is None:
            raise Refusal.of("function_missing", function=source.name)
        self._aligned, self._function = aligned, function
        self._metric = MetricInfo(
            name=source.name,
            bounds=source.bounds,
            lower_is_better=source.lower_is_better,
            per_case=False,
        )

    def score(self, run: Run) -> Scores:
        function, metric = self._function, self._metric
        table = _OfRows(function, list(_records(self._aligned, run)))
        done = [row for row, failed in zip(table.records, run.failed, strict=True) if not failed]
        texts = _written(done)
        figure = table.figure(list(done)) if done else None
        if _written(done) != texts:
            raise Refusal.of("function_changed_rows", function=function.name)
        low, high = metric.bounds or (-math.inf, math.inf)
        if figure is not None and not low <= figure <= high:
            variant = "no_number" if math.isnan(figure) else "range"
            raise table.refuse(Finding(f"returned.{variant}", figure=figure, role=run.role))
        return Scores(
            metric,
            np.zeros(run.rows.height),
            Grader("oracle", metric.name),
            pooling=Pooling(metric, table),
            reads_text=True,
            recipe={metric.name: [digests.json_digest(texts), figure and f"{figure:.9g}"]},
            findings=(Finding("needs_function", metric=metric.name),),
        )


def _written(records: list[Row]) -> list[str]:
    return sorted(json.dumps(row, sort_keys=True, default=str) for row in records)


def _records(aligned: AlignedRuns, arm: Run) -> Iterator[Row]:
    """Yield each row with the fields of its case, and objects such as `metadata` whole again."""
    own = set(arm.rows.columns) - ({"expected"} if aligned.suite else set())
    cases = aligned.cases[arm.case]
    columns = {c.name: c for c in (*arm.rows, *(c for c in cases if c.name not in own))}
    visible = [columns[name] for name in sorted(columns) if not name.startswith("\0")]
    if arm.table.format in ("CSV", "TSV"):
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
    """Return numbers that were text as numbers. Outputs and answers change only all together."""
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
