"""What a diagnostic is given, and what it finds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from heldout.core.findings import Finding
from heldout.core.options import USAGE
from heldout.core.policy import Policy
from heldout.metrics.base import MetricInfo, ScoredRun, Scores
from heldout.readers import cells
from heldout.schema import failures
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import Run
from heldout.stats.base import Bools, Floats


@dataclass(frozen=True)
class Inspection:
    """The selected cases of some runs. `scored` is empty for a check that reads no score."""

    aligned: AlignedRuns
    policy: Policy
    scored: Sequence[ScoredRun] = ()

    @property
    def main(self) -> list[Scores]:
        """Each run's scores on the main metric."""
        return [run.main for run in self.scored]

    @property
    def by_metric(self) -> list[tuple[Scores, ...]]:
        """Each run's scores, for the main metric and then for that of each further check."""
        return list(zip(*(run.scores for run in self.scored), strict=True))

    @cached_property
    def marks(self) -> list[dict[str, pl.Series]]:
        """Each run's rows that were cut off, cached or the like, by the doubt's key."""
        return [failures.marked(arm.table, arm.rows) for arm in self.aligned.arms]

    def of_pair(self, first: int, second: int) -> Self:
        arms = self.aligned.arms[first], self.aligned.arms[second]
        scored = self.scored and (self.scored[first], self.scored[second])
        return replace(self, aligned=replace(self.aligned, arms=arms), scored=scored)


@dataclass(frozen=True)
class DoubtfulRows:
    """Rows of one run whose values may be wrong. A pass must also hold with them at their worst.

    Attributes:
        metrics: The names of the metrics in doubt. None is every one but cost, tokens and seconds.
    """

    finding: Finding
    role: str
    rows: Bools
    metrics: frozenset[str] | None = None

    def concerns(self, run: Run, metric: MetricInfo) -> bool:
        if self.metrics is None:
            return run.role == self.role and cells.normal_name(metric.name) not in USAGE
        return run.role == self.role and metric.name in self.metrics


# A plain finding of the kind "doubt" is about a whole run, and stops any pass.
Found = Finding | DoubtfulRows


def doubtful(
    key: str, run: Run, rows: Bools, metrics: frozenset[str] | None = None, /, **params: object
) -> Iterator[DoubtfulRows]:
    """Yield a doubt about these rows, if there are any. Its entry is given `role` and `rows`."""
    if count := int(rows.sum()):
        finding = Finding(key, role=run.role, rows=count, **params)
        yield DoubtfulRows(finding, run.role, rows, metrics)


def case_means(aligned: AlignedRuns, scores: Iterable[Floats]) -> list[Floats]:
    """Return each run's mean on each case, or NaN where it has no score."""
    means, size = [], aligned.cases.height
    for arm, values in zip(aligned.arms, scores, strict=True):
        known = ~np.isnan(values)
        count = np.bincount(arm.case[known], minlength=size)
        total = np.bincount(arm.case[known], values[known], minlength=size)
        means.append(total / np.where(count > 0, count, np.nan))
    return means
