"""One save's score on each independent input, folded by the engine."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import structs

from heldout.baselines import noise
from heldout.baselines.save import Save
from heldout.core.policy import Policy
from heldout.core.report import Grader
from heldout.engine.paired import Arm, Weights
from heldout.engine.selection import Scope, select
from heldout.engine.units import Units
from heldout.metrics.base import MetricInfo, ScoredRun, Scores
from heldout.readers import columns
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import UNSCORED, Run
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
