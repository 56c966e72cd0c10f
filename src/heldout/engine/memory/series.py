"""Many saves of one baseline, each held against its anchor.

A thousand saves must open at once, so these travel as arrays and skip the pairing of tables.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from heldout.engine.evidence import edits
from heldout.engine.evidence.sample import Evidence, Metric, Sample
from heldout.engine.gates import anchor, decide
from heldout.engine.gates.ranking import own_interval
from heldout.model.baselines import Drift
from heldout.model.policy import Policy
from heldout.stats import trials
from heldout.stats.base import Bools, Floats, Ints
from heldout.stats.flakiness import Flakiness, onset
from heldout.stats.scores import mean


@dataclass(frozen=True, eq=False)
class Cases:
    """One version of a suite. Saves that were made on it share this object."""

    ids: list[str]
    digests: edits.Digests


@lru_cache(4)
def _shared(earlier: Cases, later: Cases) -> tuple[Ints, Ints]:
    """Where each has the cases that both have, unedited."""
    place = {case: n for n, case in enumerate(earlier.ids)}
    edited = edits.edited(earlier.digests, later.digests, place.keys() & later.ids).ids
    found = np.array([-1 if c in edited else place.get(c, -1) for c in later.ids], dtype=np.int64)
    return found[found >= 0], np.flatnonzero(found >= 0)


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """One save's independent cases.

    Attributes:
        case: Each trial's index of `ids`.
        scores: Each trial's. NaN is a hole, and `crashed` marks those that are errors.
        owed: The trials that a case should have, if the save says.
        ruler: Equal for saves that were graded alike, by what it is about.
    """

    metric: Metric
    cases: Cases
    case: Ints
    scores: Floats
    crashed: Bools
    owed: int | None
    aggregate: str | None
    clusters: Ints | None
    ruler: dict[str, str]

    @property
    def ids(self) -> list[str]:
        return self.cases.ids

    @cached_property
    def _counts(self) -> tuple[Ints, Ints]:
        """Each case's trials: those that it should have, and those that have a score."""
        rows = np.bincount(self.case, minlength=len(self.ids))
        scored = np.bincount(self.case[~np.isnan(self.scores)], minlength=len(self.ids))
        return np.where(rows > 0, np.maximum(rows, self.owed or 1), rows.max(initial=1)), scored

    @property
    def holes(self) -> int:
        return int((self._counts[0] - self._counts[1]).sum())

    @cached_property
    def folded(self) -> Floats:
        """One score a case, with the worst for each hole."""
        (runs, scored), known, metric = self._counts, ~np.isnan(self.scores), self.metric
        if self.aggregate not in (None, "mean") and metric.rate:
            passes = np.bincount(self.case[self.scores == metric.best], minlength=len(runs))
            share = trials.reduce(str(self.aggregate), passes, runs)
            return 1 - share if metric.lower_is_better else share
        totals = trials.totals(self.scores[known], self.case[known], len(runs))
        if metric.usage:
            return totals / np.where(scored, scored, np.nan)
        return (totals + np.where(scored < runs, (runs - scored) * metric.worst, 0.0)) / runs

    def level(self, alpha: float) -> tuple[float | None, float | None, float | None]:
        """The mean and its interval."""
        sample = Sample(self.metric, self.folded, self.folded, None, self.clusters).measured()
        if not len(sample.baseline):
            return None, None, None
        return mean(sample.baseline), *own_interval(sample, alpha)

    def flakiness(self) -> Flakiness:
        scores = np.where(self.crashed, self.metric.worst, self.scores)
        known = ~np.isnan(scores)
        return Flakiness.of(scores[known], self.case[known], len(self.ids))

    def drift(self, first: "Snapshot", step: int, alpha: float) -> Drift | None:
        """As the regression gate finds it, but with the interval at alpha itself."""
        if any(first.ruler[key] != self.ruler[key] for key in first.ruler.keys() & self.ruler):
            return None
        before, after = _shared(first.cases, self.cases)
        clusters = None if self.clusters is None else self.clusters[after]
        sample = Sample(self.metric, first.folded[before], self.folded[after], None, clusters)
        more = not self.metric.lower_is_better
        question = anchor.of_anchor(
            Policy(gate="regression", higher_is_better=more, alpha=alpha), step
        )
        made = decide(Evidence(primary=sample.take(np.arange(len(after)))), question)
        return anchor.drift(replace(made, assessed=replace(made.assessed, alpha=alpha)))


def drop_began(drifts: Sequence[Drift | None], sign: int) -> int | None:
    """Of the saves after an anchor, the first of a drift that was shown and still stands."""
    known = [(n, d) for n, d in enumerate(drifts) if d and d.delta is not None]
    if not any(drift.verdict == "fail" for _, drift in known):
        return None
    best = known[-1][1].upper if sign > 0 else known[-1][1].lower
    if best is None or sign * best >= 0:
        return None
    return known[onset(np.array([0.0, *(sign * (d.delta or 0.0) for _, d in known)])) - 1][0]


def never_passed(snapshots: Sequence[Snapshot]) -> list[str]:
    """The latest save's cases that were tried as they are now, and only ever scored the worst."""
    latest = snapshots[-1]
    tried, passed = np.zeros((2, len(latest.ids)), dtype=bool)
    if latest.metric.bounds is None:
        return []
    for each in snapshots:
        own, now = _shared(each.cases, latest.cases)
        scored = ~np.isnan(each.scores)
        for seen, rows in ((tried, scored), (passed, scored & (each.scores != each.metric.worst))):
            seen[now] |= np.bincount(each.case[rows], minlength=len(each.ids))[own] > 0
    return [latest.ids[n] for n in np.flatnonzero(tried & ~passed)]
