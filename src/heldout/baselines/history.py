"""`baseline history` and `baseline list`.

Many saves of one baseline, each held against its anchor.

A thousand saves must open at once, so these travel as arrays and skip the pairing of tables.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any

import numpy as np
from msgspec import Struct

from heldout.baselines import anchor, comparison, edits, store
from heldout.baselines.save import Save
from heldout.core import options, phrases
from heldout.core.findings import Refusal
from heldout.core.policy import Policy
from heldout.core.report import Drift, FlakyCase, History, Point
from heldout.core.wording import listed, quoted
from heldout.diagnostics import comparability
from heldout.engine.decision import decide
from heldout.engine.paired import Arm, Evidence, Paired
from heldout.engine.ranking import own_interval
from heldout.metrics.base import MetricInfo
from heldout.readers import cells, columns
from heldout.schema import directions, names
from heldout.schema.run import UNSCORED
from heldout.stats import scores as trials
from heldout.stats.base import Bools, Floats, Ints
from heldout.stats.flakiness import Flakiness, onset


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

    metric: MetricInfo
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
        known = ~np.isnan(self.folded)
        if not known.any():
            return None, None, None
        clusters = self.clusters
        if clusters is not None:
            clusters = np.unique(clusters[known], return_inverse=True)[1]
        arm = Arm(self.folded[known])
        return arm.figure, *own_interval(self.metric, arm, clusters, Policy(alpha=alpha))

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
        sample = Paired.of(self.metric, first.folded[before], self.folded[after], clusters=clusters)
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


class Listed(Struct, frozen=True, kw_only=True):
    """A baseline and its latest save."""

    name: str
    saves: int
    anchor: str
    save: str
    saved_at: str
    commit: str | None
    model: str | None
    cases: int


def listing() -> list[Listed]:
    found = []
    for baseline in map(store.Baseline.of, store.names()):
        entries = baseline.entries
        latest, _ = entries[-1].read()
        found.append(
            Listed(
                name=baseline.name,
                saves=len(entries),
                anchor=entries[baseline.anchor_of(len(entries) - 1, latest)].id,
                save=entries[-1].id,
                saved_at=latest.saved_at,
                commit=latest.commit,
                model=latest.log.model,
                cases=len(latest.ids),
            )
        )
    return found


def history(
    name: str,
    open_ids: Callable[[Iterable[str]], set[str]],
    metric: str | None = None,
    alpha: float = Policy.alpha,
) -> History:
    baseline, alpha = store.Baseline.existing(name.removeprefix("@")), Policy(alpha=alpha).alpha
    entries, saves = baseline.entries, [entry.read()[0] for entry in baseline.entries]
    current = baseline.anchor_of(len(saves) - 1, saves[-1])
    every = {case for save in saves for case in save.ids}
    allowed = open_ids(every)
    column = _column(saves[-1], metric, baseline.name)
    scale, snapshots = _metric(saves, column, saves[current]), list[Snapshot]()
    points, at = [], 0
    for place, (entry, save) in enumerate(zip(entries, saves, strict=True)):
        same = place and (save.ids, save.digests) == (
            saves[place - 1].ids,
            saves[place - 1].digests,
        )
        own = snapshot(save, column, scale, allowed, snapshots[-1].cases if same else None)
        snapshots.append(own)
        at = place if entry.moves_anchor else at
        score, lower, upper = own.level(alpha)
        points.append(
            Point(
                save=entry.id,
                saved_at=save.saved_at,
                commit=save.commit,
                model=save.log.model,
                anchor=at == place,
                n=len(own.ids),
                holes=own.holes,
                score=score,
                lower=lower,
                upper=upper,
                drift=None if at == place else own.drift(snapshots[at], place - at, alpha),
            )
        )
    began = drop_began([point.drift for point in points[current + 1 :]], scale.sign)
    return History(
        name=baseline.name,
        metric=scale.name,
        rate=scale.rate,
        lower_is_better=scale.lower_is_better,
        alpha=alpha,
        anchor=entries[current].id,
        drop_began=None if began is None else entries[current + 1 + began].id,
        never_passed=tuple(never_passed(snapshots)),
        warnings=tuple(_warnings(points, sealed=allowed != every)),
        saves=tuple(points),
        **_repeats(snapshots, points, alpha),
    )


def _repeats(
    snapshots: Sequence[Snapshot], points: Sequence[Point], alpha: float
) -> dict[str, Any]:
    for each, point in zip(reversed(snapshots), reversed(points), strict=True):
        if np.bincount(each.case).max(initial=0) > 1:
            found = each.flakiness()
            order = np.argsort(-found.chance, kind="stable")[: int((found.chance > 0).sum())]
            cases = tuple(FlakyCase(each.ids[n], float(found.chance[n])) for n in order)
            return {
                "noise": comparison.noise(found, alpha),
                "noise_save": point.save,
                "flaky": cases,
            }
    return {"noise": None, "noise_save": None, "flaky": ()}


def _warnings(points: Sequence[Point], *, sealed: bool) -> Iterator[str]:
    if sealed:
        yield (
            "Some saves are older than the seal, and hold results of held-out cases. Those are "
            "left out here. Keep the files away from whoever tunes."
        )
    if other := sum(point.drift is None and not point.anchor for point in points):
        yield (
            f"{phrases.count(other, 'save was', 'saves were')} graded otherwise than the anchor, "
            "with other --trials or on another version of the task, so there is no drift to show."
        )


def _column(latest: Save, metric: str | None, name: str) -> str:
    graded, wanted = latest.graded, metric or latest.shown.metric
    if graded and wanted in (graded.asked, graded.name):
        return graded.column
    if wanted and (column := columns.find(latest.scores, wanted)):
        return column
    raise Refusal.of(
        "history_metric_missing",
        f"@{name}",
        value=f"metric {quoted(wanted)}" if wanted else "main score by case",
        other_value=f"Pick one of {listed(latest.scores)} with --metric."
        if latest.scores
        else "Compare its saves with `heldout compare @NAME:SAVE @NAME`.",
    )


def _held(save: Save, column: str) -> Floats | None:
    """`passed` may have become `score` between saves."""
    usual = {cells.normal_name(name or "") for name in (column, save.shown.metric)}
    same = save.shown.metric if usual <= set(names.SCORE) else None
    found = columns.find(save.scores, column) or same
    return np.array(save.scores[found], dtype=np.float64) if found else None


def _metric(saves: Sequence[Save], column: str, anchor: Save) -> MetricInfo:
    latest, usage = saves[-1], cells.normal_name(column) in options.USAGE
    own = latest.shown if latest.shown.metric == column else None
    scores = np.concatenate([held for save in saves if (held := _held(save, column)) is not None])
    scores = scores[~np.isnan(scores)]
    bounds = (own and own.range) or latest.log.ranges.get(column)
    if bounds is None and not usage and ((scores >= 0) & (scores <= 1)).all():
        bounds = (0.0, 1.0)
    less = usage or column in latest.log.lower_is_better
    less |= any(s.shown.metric == column and s.shown.lower_is_better for s in (anchor, latest))
    less |= directions.is_costly(column) and not (own and own.higher_is_better)
    return MetricInfo(
        name=latest.graded.name if latest.graded and latest.graded.column == column else column,
        bounds=bounds,
        lower_is_better=less,
        usage=usage,
        rate=bounds == (0, 1) and bool(((scores == 0) | (scores == 1)).all()),
    )


def snapshot(
    save: Save, column: str, metric: MetricInfo, allowed: set[str], like: Cases | None = None
) -> Snapshot:
    """A save that lacks the metric has no cases. `like` are those of a save on the same suite."""
    case, scores = save.cases, _held(save, column)
    kept = np.fromiter(map(allowed.__contains__, save.ids), bool) & (scores is not None)
    if UNSCORED in save.fields and save.graded and save.graded.column == column:
        kept[case[save.fields[UNSCORED].column(UNSCORED, len(case)).to_numpy()]] = False
    if inputs := _by_case(save, "input_ref"):
        first = {ref: n for n, ref in reversed(list(enumerate(inputs)))}
        kept &= np.array([first[ref] == n for n, ref in enumerate(inputs)])
    clusters = _by_case(save, save.shown.cluster)
    crashed, rows = np.zeros(len(case), dtype=bool), kept[case]
    crashed[save.errors] = True
    ruler = {f"grader {name}": by for name, by in save.log.graders.items() if name in ("", column)}
    ruler |= {f"task {name}": version for name, version in save.log.tasks.items()}
    for name in filter(comparability.names_ruler, save.fields):
        if save.fields[name].codes is None:
            ruler[name] = str(save.fields[name].values)
    ruler["trials"] = save.log.aggregate or "mean"
    if save.graded:
        ruler["oracle"] = str((save.graded.oracle, save.graded.extract))
    ids = list(compress(save.ids, kept.tolist()))
    return Snapshot(
        metric=metric,
        cases=like if like and like.ids == ids else Cases(ids, save.digests_by_id()),
        case=(np.cumsum(kept) - 1)[case[rows]],
        scores=np.zeros(0) if scores is None else np.where(crashed, np.nan, scores)[rows],
        crashed=crashed[rows],
        owed=save.log.trials,
        aggregate=save.log.aggregate,
        clusters=np.unique(np.array(clusters)[kept], return_inverse=True)[1] if clusters else None,
        ruler=ruler,
    )


def _by_case(save: Save, field: str | None) -> list[str]:
    """Each case's value of a field, or else its id. Empty if the save lacks the field."""
    if field is None or field not in save.fields:
        return []
    coded, case, found = save.fields[field], save.cases.tolist(), list(save.ids)
    for n, code in zip(case, coded.codes or [0] * len(case), strict=True):
        found[n] = coded.values[code] or found[n]
    return found
