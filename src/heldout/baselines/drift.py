"""Saves against each other on one metric: the drift between them, and which are anchors."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import structs

from heldout.baselines import edits
from heldout.baselines.anchor import anchor_policy, drift_of
from heldout.baselines.save import Save
from heldout.baselines.store import Baseline
from heldout.core.findings import Refusal
from heldout.core.policy import Policy
from heldout.core.report import Drift, Grader
from heldout.engine.decision import decide
from heldout.engine.measure import Context, score_runs
from heldout.engine.paired import Arm, Evidence, Paired, Weights
from heldout.engine.selection import Scope, select
from heldout.engine.units import Units
from heldout.metrics.base import MetricInfo, ScoredRun, Scores
from heldout.readers import columns
from heldout.schema import names
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import GRADED_OUTPUTS, UNSCORED, Run
from heldout.stats.base import Ints

_MOST_UNANCHORED = 0.2  # The share of a save's cases that may be in no anchor.


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A save's scores, folded into the inputs `ids`. If it lacks the metric, it has no inputs."""

    save: Save
    units: Units
    ids: list[str]
    weights: Weights | None
    scores: Scores

    @cached_property
    def sample(self) -> Paired:
        """Its score on each input, against a baseline that scores 0."""
        arm, clusters = Arm(self.units.fold(self.scores, 0).scores), self.units.clusters
        zeros, codes = Arm(np.zeros(len(self.ids))), clusters.codes if clusters else None
        return Paired(self.scores.metric, zeros, arm, codes, weighting=self.weights)

    @property
    def holes(self) -> int:
        return self.units.outcomes(self.scores, 0)[0].total


class SaveScorer:
    """Folds and pairs saves by one `column` of scores, on the `allowed` cases.

    A history of a thousand saves must open at once, and most saves differ from the last only in
    their scores. So each method keeps what it last worked out about the cases.
    """

    def __init__(self, column: str, metric: MetricInfo, allowed: Collection[str]) -> None:
        self.column, self.metric, self.allowed = column, metric, allowed
        self._folded: tuple[object, Snapshot] | None = None
        self._shared: tuple[object, tuple[Ints, Ints]] | None = None
        self._alike: dict[bytes, bool] = {}

    def fold(self, save: Save) -> Snapshot:
        values = save.values(self.column)
        cases = structs.replace(save.without_text(), scores={}, digests={}, other_anchors={})
        cases = structs.replace(cases, saved_at="", commit=None, anchor=None)
        allowed = () if values is None else self.allowed
        if self._folded is None or self._folded[0] != (cases, allowed):
            self._folded = (cases, allowed), self._fold_cases(cases, allowed)
        blank = self._folded[1]
        rows = blank.units.aligned.arms[0].rows[columns.PLACE].to_numpy() - 1
        scores = replace(blank.scores, values=np.array(values or (), np.float64)[rows])
        return replace(blank, save=save, scores=scores)

    def _fold_cases(self, save: Save, allowed: Collection[str]) -> Snapshot:
        """Return a snapshot with blank scores. The real ones were checked when they were saved."""
        table, how = save.table(), save.scoring
        policy = Policy(split="all", cluster=how.cluster, weight=how.weight, balance=how.balance)
        aligned = AlignedRuns.of({"baseline": Run(table, table.rows)}, None)
        aligned = select(aligned, policy, Scope()).aligned
        cases, run = aligned.cases, aligned.arms[0]
        kept = np.fromiter((case in allowed for case in cases["id"].to_list()), bool)
        if UNSCORED in save.fields and save.graded and save.graded.column == self.column:
            kept[run.case[run.rows[UNSCORED].to_numpy()]] = False
        if "input_ref" in cases.columns:  # The first clone of an input stands for it.
            kept &= cases["input_ref"].fill_null(cases["id"]).is_first_distinct().to_numpy()
        aligned = aligned.keep(kept)
        run = aligned.arms[0]
        blank = Scores(self.metric, np.zeros(len(run.case)), Grader("recorded", ""))
        as_rate = replace(blank, metric=replace(self.metric, rate=True))  # It suits any --trials.
        units = Units.of(aligned, [ScoredRun(run, as_rate)], policy)
        return Snapshot(save, units, units.column("id").to_list(), units.weights(policy), blank)

    def shared(self, first: Snapshot, second: Snapshot) -> tuple[Ints, Ints]:
        """Return where each has the inputs that both have, unedited."""
        asked = [(each.ids, each.save.ids, each.save.digests) for each in (first, second)]
        if self._shared is None or self._shared[0] != asked:
            place = {case: n for n, case in enumerate(first.ids)}
            digests = first.save.digests_by_id(), second.save.digests_by_id()
            edited = edits.find_edited(*digests, place.keys() & second.ids).ids
            found = np.array([-1 if c in edited else place.get(c, -1) for c in second.ids], int)
            self._shared = asked, (found[found >= 0], np.flatnonzero(found >= 0))
        return self._shared[1]

    def pair(self, first: Snapshot, second: Snapshot) -> Evidence | None:
        """Return the change from one save to another, unless they were graded differently."""
        if not self._graded_alike(first.save, second.save):
            return None
        before, after = self.shared(first, second)
        earlier, later = Arm(first.sample.candidate[before]), second.sample.take(after)
        return Evidence(primary=replace(later, before=earlier, whole_range=None))

    def _graded_alike(self, *saves: Save) -> bool:
        """Return whether the engine would compare their scores, with trials combined one way."""
        if len({each.facts.aggregate or "mean" for each in saves}) > 1:
            return False
        bare = [each.without_text(*names.CONTRACT) for each in saves]
        stated = [
            (s.facts.graders, s.facts.tasks, s.graded, {k: v.values for k, v in s.fields.items()})
            for s in bare
        ]
        if stated[0] == stated[1]:
            return True
        if (key := msgspec.json.encode(stated)) not in self._alike:
            first, second = (each.run_of(self.column) for each in bare)
            policy = Policy(metric=saves[1].metric_name(self.column), trials="mean", split="all")
            try:
                score_runs({"baseline": first, "candidate": second}, Context(), policy)
                self._alike[key] = True
            except Refusal:
                self._alike[key] = False
        return self._alike[key]


class SaveChange(NamedTuple):
    """The change between two saves that lie `step` changes apart."""

    evidence: Evidence
    step: int
    alpha: float

    def drift(self) -> Drift:
        """Return the drift as the regression gate finds it, but with the interval at alpha."""
        higher_is_better = not self.evidence.primary.metric.lower_is_better
        policy = Policy(gate="regression", higher_is_better=higher_is_better, alpha=self.alpha)
        made = decide(self.evidence, anchor_policy(policy, self.step))
        return drift_of(replace(made, assessed=replace(made.assessed, alpha=self.alpha)))


def with_anchors(save: Save, baseline: Baseline) -> Save:
    """Return a baseline's next save with the anchors that are in force."""
    latest = baseline.entries[-1]
    anchor, _ = baseline.anchor_of(latest)
    others = baseline.other_anchors(latest, anchor)
    steps = {file.id: step + 1 for file, step in others}
    if anchor != latest and _covers_more(latest.save, [anchor.save, *(f.save for f, _ in others)]):
        steps[latest.id] = 2
    return structs.replace(save, anchor=anchor.id, other_anchors=steps)


def _covers_more(save: Save, anchors: Sequence[Save]) -> bool:
    """Return whether a save has a metric, outputs or many cases that no anchor has."""
    cases, measures = set(save.ids), {*save.scores, *save.fields.keys() & GRADED_OUTPUTS}
    for each in anchors:
        shared = cases & set(each.ids)
        cases -= shared - edits.find_edited(each.digests_by_id(), save.digests_by_id(), shared).ids
        measures -= {*each.scores, *each.fields}
    return bool(measures) or len(cases) > _MOST_UNANCHORED * len(save.ids)
