"""One save against another: their scores on each input, the drift, and which saves are anchors."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import msgspec
import numpy as np
from msgspec import structs

from heldout.baselines import anchor, edits, noise
from heldout.baselines.save import Save
from heldout.baselines.store import Baseline
from heldout.core.findings import Refusal
from heldout.core.policy import Policy
from heldout.core.report import Drift, Grader
from heldout.engine import suites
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
from heldout.stats.flakiness import Flakiness


@dataclass(frozen=True, eq=False)
class SaveLayout:
    """How the rows of a save fold into inputs, whatever their scores.

    Attributes:
        rows: The place in the save of each row of `units`.
    """

    units: Units
    ids: list[str]
    rows: Ints
    weights: Weights | None


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A save on one metric. If it lacks the metric, it has no inputs."""

    save: Save
    layout: SaveLayout
    scores: Scores

    @cached_property
    def arm(self) -> Arm:
        return self.layout.units.fold(self.scores, 0)

    @property
    def clusters(self) -> Ints | None:
        return self.layout.units.clusters.codes if self.layout.units.clusters else None

    @property
    def holes(self) -> int:
        return self.layout.units.outcomes(self.scores, 0)[0].total

    def flakiness(self) -> Flakiness:
        return noise.measure_flakiness(self.layout.units, self.scores)


def fold_save(
    save: Save,
    column: str,
    metric: MetricInfo,
    allowed: Collection[str],
    previous: Snapshot | None = None,
) -> Snapshot:
    """Return a save's scores in one column, on the `allowed` cases.

    A history of a thousand saves must open at once, so the `previous` layout serves where it can.
    """
    values = save.values(column)
    bare = _without_results(save, column)
    if previous and bare == _without_results(previous.save, column):
        layout = previous.layout
    else:
        layout = _lay_out(bare, column, () if values is None else allowed)
    scores = np.array(values or (), dtype=np.float64)[layout.rows]
    return Snapshot(save, layout, Scores(metric, scores, Grader("recorded", save.facts.format)))


def _without_results(save: Save, column: str) -> Save:
    """Return only what decides a save's layout."""
    scores: dict[str, list[float | None]] = {} if save.values(column) is None else {column: []}
    undated = structs.replace(save, saved_at="", commit=None, anchor=None, other_anchors={})
    return structs.replace(undated.without_text(), scores=scores, digests={})


def _lay_out(save: Save, column: str, allowed: Collection[str]) -> SaveLayout:
    table, options = structs.replace(save, scores={}).table("the save", ""), save.scoring
    policy = Policy(
        split="all", cluster=options.cluster, weight=options.weight, balance=options.balance
    )
    aligned = AlignedRuns.of({"baseline": Run(table, table.rows)}, None)
    aligned = select(aligned, policy, Scope()).aligned
    cases, run = aligned.cases, aligned.arms[0]
    kept = np.fromiter((case in allowed for case in cases["id"].to_list()), bool)
    if UNSCORED in save.fields and save.graded and save.graded.column == column:
        kept[run.case[run.rows[UNSCORED].to_numpy()]] = False
    if "input_ref" in cases.columns:  # The first clone of an input stands for it.
        kept &= cases["input_ref"].fill_null(cases["id"]).is_first_distinct().to_numpy()
    aligned = aligned.keep(kept)
    run = aligned.arms[0]
    # The rows were checked for conflicts when they were saved, so any scores will do here.
    blank = Scores(
        MetricInfo(name=column, rate=True), np.zeros(len(run.case)), Grader("recorded", "")
    )
    units = Units.of(aligned, [ScoredRun(run, blank)], policy)
    rows = run.rows[columns.PLACE].to_numpy() - 1
    return SaveLayout(units, units.column("id").to_list(), rows, units.weights(policy))


_MOST_UNANCHORED = 0.2  # The share of a save's cases that may be in no anchor.


@dataclass
class Matcher:
    """Says what two saves have in common. Most pairs are like the last, so it remembers."""

    column: str
    _alike: dict[bytes, bool] = field(default_factory=dict)
    _last: tuple[object, tuple[Ints, Ints]] | None = None

    def shared(self, earlier: Snapshot, later: Snapshot) -> tuple[Ints, Ints]:
        """Return where each has the inputs that both have, unedited."""
        asked = [(each.layout.ids, each.save.ids, each.save.digests) for each in (earlier, later)]
        if self._last is None or self._last[0] != asked:
            ids, place = later.layout.ids, {case: n for n, case in enumerate(earlier.layout.ids)}
            digests = earlier.save.digests_by_id(), later.save.digests_by_id()
            edited = edits.find_edited(*digests, place.keys() & ids).ids
            found = np.array([-1 if c in edited else place.get(c, -1) for c in ids], np.int64)
            self._last = asked, (found[found >= 0], np.flatnonzero(found >= 0))
        return self._last[1]

    def graded_alike(self, first: Save, second: Save) -> bool:
        """Return whether the engine would compare their scores, with trials combined one way."""
        if (first.facts.aggregate or "mean") != (second.facts.aggregate or "mean"):
            return False
        saves = [each.without_text(*names.CONTRACT) for each in (first, second)]
        stated = [
            (s.facts.graders, s.facts.tasks, s.graded, {k: v.values for k, v in s.fields.items()})
            for s in saves
        ]
        if stated[0] == stated[1]:
            return True
        if (key := msgspec.json.encode(stated)) not in self._alike:
            runs = {"baseline": run_of(saves[0], self.column)}
            runs["candidate"] = run_of(saves[1], self.column)
            policy = Policy(metric=metric_name(second, self.column), trials="mean", split="all")
            try:
                self._alike[key] = bool(score_runs(runs, Context(), policy))
            except Refusal:
                self._alike[key] = False
        return self._alike[key]


def run_of(save: Save, column: str) -> Run:
    """Return the save as a run with this one metric."""
    scores = {} if (values := save.values(column)) is None else {column: values}
    table = structs.replace(save, scores=scores).table("the save", "")
    return Run(table, table.rows, is_saved=True, graded=save.graded)


def metric_name(save: Save, column: str) -> str:
    return save.graded.name if save.graded and save.graded.column == column else column


def measure_drift(
    first: Snapshot, own: Snapshot, matcher: Matcher, step: int, alpha: float
) -> Drift:
    """Return the drift as the regression gate finds it, but with the interval at alpha itself."""
    return _drift(_pair(first, own, matcher), step, alpha)


def _pair(first: Snapshot, own: Snapshot, matcher: Matcher) -> Evidence:
    before, after = matcher.shared(first, own)
    metric, arm = own.scores.metric, Arm(own.arm.scores)
    sample = Paired(metric, arm, arm, own.clusters, weighting=own.layout.weights).take(after)
    return Evidence(primary=replace(sample, before=Arm(first.arm.scores[before]), whole_range=None))


def _drift(evidence: Evidence, step: int, alpha: float) -> Drift:
    higher_is_better = not evidence.primary.metric.lower_is_better
    policy = Policy(gate="regression", higher_is_better=higher_is_better, alpha=alpha)
    made = decide(evidence, anchor.anchor_policy(policy, step))
    return anchor.drift_of(replace(made, assessed=replace(made.assessed, alpha=alpha)))


@dataclass(frozen=True)
class WayBack:
    """The change from a new save back to its anchor, which lies `step` changes before it."""

    evidence: Evidence
    step: int
    alpha: float

    @classmethod
    def on_average(cls, ways: Sequence[Self], weights: Sequence[float]) -> Self:
        evidence = suites.average([way.evidence for way in ways], weights)
        return cls(evidence, max(way.step for way in ways), min(way.alpha for way in ways))

    def is_a_loss(self) -> bool:
        """Return whether going back would be a drift, which shows the save to be better."""
        return _drift(self.evidence, self.step, self.alpha).verdict == "fail"


def as_anchor(made: Save, step: int) -> Save:
    """Return a better save as the anchor.

    The earlier one stays in force, since a gain must not excuse what a guard or a slice has lost.
    """
    assert made.anchor is not None
    others = {made.anchor: step + 1} | made.other_anchors
    return structs.replace(made, anchor=None, other_anchors=others)


def with_anchors(
    made: Save, own: Snapshot | None, baseline: Baseline, alpha: float
) -> tuple[Save, WayBack | None]:
    """Return a baseline's next save with the anchors so far, and the way back if they compare.

    `own` is the save on its main metric.
    """
    entries, place = baseline.entries, len(baseline.entries) - 1
    latest, _ = entries[place].read()
    at = baseline.anchor_of(place, latest)
    first, id, step = entries[at].read()[0], entries[at].id, place - at + 1
    inherited = (latest if latest.anchor == id else first).other_anchors
    others = {other: steps + 1 for other, steps in inherited.items()}
    held = [first, *(entries[baseline.anchor_place(other)].read()[0] for other in others)]
    if at != place and _covers_more(latest, held):
        others[entries[place].id] = 2
    back = None
    if own and (column := made.scoring.metric):
        matcher, old = Matcher(column), fold_save(first, column, own.scores.metric, set(made.ids))
        if matcher.graded_alike(first, made) and len(matcher.shared(own, old)[0]):
            back = WayBack(_pair(own, old, matcher), step, alpha)
    return structs.replace(made, anchor=id, other_anchors=others), back


def _covers_more(save: Save, anchors: Sequence[Save]) -> bool:
    """Return whether a save has a metric, outputs or many cases that no anchor has."""
    cases, measures = set(save.ids), {*save.scores, *save.fields.keys() & GRADED_OUTPUTS}
    for each in anchors:
        shared = cases & set(each.ids)
        cases -= shared - edits.find_edited(each.digests_by_id(), save.digests_by_id(), shared).ids
        measures -= {*each.scores, *each.fields}
    return bool(measures) or len(cases) > _MOST_UNANCHORED * len(save.ids)
