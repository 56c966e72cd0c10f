"""`baseline history` and `baseline list`: the saves of a baseline, each against its anchor."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from heldout.baselines import noise, store
from heldout.baselines.drift import Matcher, Snapshot, fold_save, measure_drift, metric_name, run_of
from heldout.baselines.save import Save
from heldout.core.findings import Finding, Refusal
from heldout.core.policy import Policy
from heldout.core.report import Drift, FlakyCase, History, Point
from heldout.engine.paired import Arm, Paired
from heldout.engine.ranking import own_interval
from heldout.metrics.base import MetricInfo, is_yes_no
from heldout.readers import columns
from heldout.schema import names, resolve
from heldout.schema.cases import AlignedRuns
from heldout.stats.flakiness import onset


class BaselineSummary(Struct, frozen=True, kw_only=True):
    """A baseline and its latest save."""

    name: str
    saves: int
    anchor: str | None
    save: str
    saved_at: str
    commit: str | None
    model: str | None
    cases: int


def listing() -> list[BaselineSummary]:
    found = []
    for baseline in map(store.Baseline.existing, store.names()):
        latest, _ = baseline.entries[-1].read()
        found.append(
            BaselineSummary(
                name=baseline.name,
                saves=len(baseline.entries),
                anchor=baseline.entries[baseline.anchor_of(len(baseline.entries) - 1, latest)].id,
                save=baseline.entries[-1].id,
                saved_at=latest.saved_at,
                commit=latest.commit,
                model=latest.facts.model,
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
    """Return a baseline's history. `open_ids` gives the cases that no seal holds out."""
    baseline, policy = store.Baseline.existing(name.removeprefix("@")), Policy(alpha=alpha)
    entries, saves = baseline.entries, [entry.read()[0] for entry in baseline.entries]
    current = baseline.anchor_of(len(saves) - 1, saves[-1])
    every = {case for save in saves for case in save.ids}
    allowed = open_ids(every)
    column = _choose_column(saves[-1], metric, baseline.name)
    followed = _describe_metric(saves, column, saves[current])
    matcher, snapshots, points, at = Matcher(column), list[Snapshot](), [], 0
    places = {entry.id: place for place, entry in enumerate(entries)}
    named, moved = {save.anchor for save in saves}, 0
    for place, (entry, save) in enumerate(zip(entries, saves, strict=True)):
        own = fold_save(save, column, followed, allowed, snapshots[-1] if place else None)
        snapshots.append(own)
        moved = place if entry.moves_anchor else moved
        at = max(moved, places.get(save.anchor or "", place if entry.id in named else at))
        has_drift = at != place and matcher.graded_alike(saves[at], save)
        points.append(
            Point(
                save=entry.id,
                saved_at=save.saved_at,
                commit=save.commit,
                model=save.facts.model,
                anchor=at == place,
                n=len(own.layout.ids),
                holes=own.holes,
                drift=measure_drift(snapshots[at], own, matcher, place - at, alpha)
                if has_drift
                else None,
                **_level(own, policy),
            )
        )
    began = _find_drop([point.drift for point in points[current + 1 :]], followed.sign)
    return History(
        name=baseline.name,
        metric=followed.name,
        rate=followed.rate,
        lower_is_better=followed.lower_is_better,
        alpha=policy.alpha,
        anchor=entries[current].id,
        drop_began=None if began is None else entries[current + 1 + began].id,
        never_passed=_never_passed(snapshots, matcher),
        warnings=tuple(each.message for each in _warnings(points, sealed=allowed != every)),
        saves=tuple(points),
        **_latest_noise(snapshots, points, alpha),
    )


def _level(snapshot: Snapshot, policy: Policy) -> dict[str, Any]:
    """Return a save's mean and its interval, on the inputs that have a score."""
    arm, metric = Arm(snapshot.arm.scores), snapshot.scores.metric
    own = Paired(metric, arm, arm, snapshot.clusters, weighting=snapshot.layout.weights).measured()
    if not len(own.candidate):
        return {"score": None, "lower": None, "upper": None}
    lower, upper = own_interval(metric, own.after, own.clusters, policy, own.weighting)
    return {"score": own.figures[1], "lower": lower, "upper": upper}


def _find_drop(drifts: Sequence[Drift | None], sign: int) -> int | None:
    """Return, of the saves after an anchor, the first of a drift that is shown and still stands."""
    known = [(n, d) for n, d in enumerate(drifts) if d and d.delta is not None]
    if not any(drift.verdict == "fail" for _, drift in known):
        return None
    best = known[-1][1].upper if sign > 0 else known[-1][1].lower
    if best is None or sign * best >= 0:
        return None
    return known[onset(np.array([0.0, *(sign * (d.delta or 0.0) for _, d in known)])) - 1][0]


def _never_passed(snapshots: Sequence[Snapshot], matcher: Matcher) -> tuple[str, ...]:
    """Return the latest save's cases that, as they are now, have only ever scored the worst."""
    latest, metric = snapshots[-1], snapshots[-1].scores.metric
    if metric.bounds is None:
        return ()
    tried, passed = np.zeros((2, len(latest.layout.ids)), dtype=bool)
    for each in snapshots:
        own, now = matcher.shared(each, latest)
        scores, unit = noise.trial_scores(each.layout.units, each.scores, with_crashes=False)
        for seen, units in ((tried, unit), (passed, unit[scores != metric.sign * metric.worst])):
            seen[now] |= np.bincount(units, minlength=len(each.layout.ids))[own] > 0
    return tuple(latest.layout.ids[n] for n in np.flatnonzero(tried & ~passed))


def _latest_noise(
    snapshots: Sequence[Snapshot], points: Sequence[Point], alpha: float
) -> dict[str, Any]:
    """Return the noise and the flaky cases of the latest save that has repeats."""
    for each, point in zip(reversed(snapshots), reversed(points), strict=True):
        if np.bincount(each.layout.units.arms[0].unit).max(initial=0) > 1:
            found = each.flakiness()
            order = np.argsort(-found.chance, kind="stable")[: int((found.chance > 0).sum())]
            cases = tuple(FlakyCase(each.layout.ids[n], float(found.chance[n])) for n in order)
            return {
                "noise": noise.summarise(found, alpha),
                "noise_save": point.save,
                "flaky": cases,
            }
    return {"noise": None, "noise_save": None, "flaky": ()}


def _warnings(points: Sequence[Point], *, sealed: bool) -> Iterator[Finding]:
    if sealed:
        yield Finding("saves_before_seal")
    if saves := sum(point.drift is None and not point.anchor for point in points):
        yield Finding("saves_graded_otherwise", saves=saves)


def _choose_column(latest: Save, metric: str | None, name: str) -> str:
    graded, wanted = latest.graded, metric or latest.scoring.metric
    if graded and wanted in (graded.asked, graded.name):
        return graded.column
    if wanted and (column := columns.find(latest.scores, wanted)):
        return column
    key = "history_metric_missing" + ("" if wanted else ".main")
    key = key if latest.scores else "history_metric_missing.none"
    raise Refusal.of(key, f"@{name}", metric=wanted, offered=list(latest.scores), name=name)


def _describe_metric(saves: Sequence[Save], column: str, first: Save) -> MetricInfo:
    """Return the metric as the engine reads it in the latest save, with a range that fits all."""
    latest = saves[-1]
    own = latest.scoring if latest.scoring.metric == column else None
    is_lower = any(
        s.scoring.metric == column and s.scoring.lower_is_better for s in (first, latest)
    )
    is_lower |= names.is_costly(column) and not (own and own.higher_is_better)
    aligned = AlignedRuns.of({"baseline": run_of(latest, column)}, None)
    source = resolve.recorded(aligned, column, own.range if own else None, is_lower)
    scores = np.concatenate([np.array(save.values(column) or (), np.float64) for save in saves])
    is_share = not source.usage and not ((scores < 0) | (scores > 1)).any()
    bounds = source.bounds or ((0.0, 1.0) if is_share else None)
    return MetricInfo(
        name=metric_name(latest, column),
        bounds=bounds,
        lower_is_better=source.lower_is_better,
        usage=source.usage,
        rate=bounds == (0, 1) and is_yes_no(scores),
    )
