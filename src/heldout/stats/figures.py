"""Figures of a whole run, as the bootstrap takes them: F1, quantiles, and functions of sums."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from heldout.stats.base import Floats, Ints
from heldout.stats.bootstrap import Reducer, Weights


def _membership(group: Ints, unit: Ints, units: int) -> Any:
    """A sparse matrix of how many entries of each group, by row, lie in each unit."""
    from scipy import sparse

    ones, shape = np.ones(len(unit), dtype=np.int32), (int(group.max()) + 1, units)
    return sparse.csr_array((ones, (group, unit)), shape=shape)


@dataclass(frozen=True)
class Quantile:
    """The ceil(qn)-th smallest of n values."""

    values: Floats
    q: Fraction

    def reducer(self, rows: Ints, unit: Ints, units: int) -> Reducer:
        order = np.argsort(self.values[rows], kind="stable")
        values, unit = self.values[rows[order]], unit[order]
        # The rank is found among blocks of neighbouring values first, and then within one block.
        size = math.isqrt(len(values))
        blocks = _membership(np.arange(len(values)) // size, unit, units)

        def reduce(weights: Weights) -> Floats:
            each, sums = np.arange(weights.shape[1]), blocks @ weights
            ends = sums.cumsum(axis=0)
            wanted = -(-ends[-1] * self.q.numerator // self.q.denominator)
            block = (ends >= wanted).argmax(axis=0)
            places = np.minimum(block * size + np.arange(size)[:, None], len(values) - 1)
            counts = (ends - sums)[block, each] + weights[unit[places], each].cumsum(axis=0)
            return np.asarray(values[places[(counts >= wanted).argmax(axis=0), each]])

        return reduce


@dataclass(frozen=True)
class OfSums:
    """A function of the column sums of a table of counts, as BLEU is."""

    counts: Ints
    figure: Callable[[list[int]], float]

    def reducer(self, rows: Ints, unit: Ints, units: int) -> Reducer:
        table = np.zeros((units, self.counts.shape[1]))
        np.add.at(table, unit, self.counts[rows])
        # Whole numbers add exactly as floats, in whatever order BLAS takes them.
        return lambda weights: np.array(
            [self.figure(sums) for sums in (weights.T @ table).astype(np.int64).tolist()]
        )


@dataclass(frozen=True)
class F1:
    """F1 over the classes that some row expects, with 0/0 as 0.

    Attributes:
        expected: A sparse matrix of ones, with a row for each output and a column for each class.
        predicted: Likewise.
        micro: Whether the counts are pooled, rather than the classes' own F1 averaged.
    """

    expected: Any
    predicted: Any
    labels: list[str]
    micro: bool

    def _counts(self, rows: Ints) -> tuple[Ints, Any, Any]:
        """The expected classes, and each row's hits and mistakes in them."""
        expected = self.expected[rows]
        classes = np.flatnonzero(expected.sum(axis=0))
        expected, predicted = expected[:, classes], self.predicted[rows][:, classes]
        return classes, expected.multiply(predicted), abs(expected - predicted)

    def by_class(self, rows: Ints) -> dict[str, float]:
        classes, hits, mistakes = self._counts(rows)
        scores = _f1(hits.sum(axis=0), mistakes.sum(axis=0))
        return {self.labels[c]: score for c, score in zip(classes, scores.tolist(), strict=True)}

    def sizes(self, rows: Ints) -> dict[str, int]:
        """How many of these rows expect each class."""
        counts = self.expected[rows].sum(axis=0).tolist()
        return {label: int(n) for label, n in zip(self.labels, counts, strict=True) if n}

    def reducer(self, rows: Ints, unit: Ints, units: int) -> Reducer:
        from scipy import sparse

        classes, hits, mistakes = self._counts(rows)
        members = _membership(np.arange(len(rows)), unit, units)
        table = (sparse.hstack([hits, mistakes]).T @ members).tocsr().astype(np.int32)

        def reduce(weights: Weights) -> Floats:
            sums = (table @ weights).T.reshape(weights.shape[1], 2, len(classes))
            if self.micro:
                sums = sums.sum(axis=2, keepdims=True)
            scores = np.ascontiguousarray(_f1(sums[:, 0], sums[:, 1]))
            return np.asarray(scores.sum(axis=1) / max(1, scores.shape[1]))

        return reduce


def _f1(hits: Ints, mistakes: Ints) -> Floats:
    return np.asarray(2 * hits / np.maximum(1, 2 * hits + mistakes))
