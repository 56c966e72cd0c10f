"""`baseline history`: the saves of a baseline, each against its anchor."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from heldout.baselines import noise
from heldout.baselines.drift import SaveChange, SaveScorer, Snapshot
from heldout.baselines.save import Save
from heldout.baselines.store import Baseline
from heldout.core.findings import Finding, Refusal
from heldout.core.policy import Policy
from heldout.core.report import FlakyCase, History, Point
from heldout.engine.ranking import bound_own_figure
from heldout.metrics.base import MetricInfo, is_yes_no
from heldout.readers import columns
from heldout.schema import names, resolve
from heldout.schema.cases import AlignedRuns
from heldout.stats.flakiness import onset


def history(
    name: str, open_ids: Callable[[Iterable[str]], set[str]], metric: str | None, alpha: float
) -> History:
    """Return a baseline's history. `open_ids` gives the cases that no seal holds out."""
    baseline, policy = Baseline.existing(name.removeprefix("@")), Policy(alpha=alpha)
    saves = [entry.save for entry in baseline.entries]
    anchor, steps = baseline.anchor_of(baseline.entries[-1])
    every = {case for save in saves for case in save.ids}
    column = _choose_column(saves[-1], metric, baseline.name)
    scorer = SaveScorer(column, _describe_metric(saves, column, anchor.save), open_ids(every))
    snapshots = [scorer.fold(save) for save in saves]
    points = _points(baseline, snapshots, scorer, policy)
    warnings = [Finding("saves_before_seal")] * (scorer.allowed != every)
    if uncompared := sum(point.drift is None and not point.anchor for point in points):
        warnings.append(Finding("saves_graded_otherwise", saves=uncompared))
    # The noise is that of the latest save with repeats.
    noise_save, summary, flaky = None, None, []
    for point, each in zip(reversed(points), reversed(snapshots), strict=True):
        if np.bincount(each.units.arms[0].unit).max(initial=0) > 1:
            noise_save, summary = point.save, noise.summarise(each.units, each.scores, alpha)
            chances = noise.measure_flakiness(each.units, each.scores).chance.tolist()
            flaky = list(map(FlakyCase, each.ids, chances))
            break
    return History(
        name=baseline.name,
        metric=scorer.metric.name,
        rate=scorer.metric.rate,
        lower_is_better=scorer.metric.lower_is_better,
        alpha=alpha,
        anchor=anchor.id,
        drop_began=_find_drop(points[len(points) - steps + 1 :], scorer.metric.sign),
        noise=summary,
        noise_save=noise_save,
        flaky=tuple(sorted((c for c in flaky if c.flakiness), key=lambda c: -c.flakiness)),
        never_passed=_never_passed(snapshots, scorer),
        warnings=tuple(each.message for each in warnings),
        saves=tuple(points),
    )


def _points(
    baseline: Baseline, snapshots: Sequence[Snapshot], scorer: SaveScorer, policy: Policy
) -> list[Point]:
    """Return each save's mean and drift. Earlier anchors may have been deleted."""
    places = {entry.id: place for place, entry in enumerate(baseline.entries)}
    named = {each.save.anchor for each in snapshots}
    points, moved, anchor = [], 0, 0
    for place, (entry, own) in enumerate(zip(baseline.entries, snapshots, strict=True)):
        moved = place if entry.moves_anchor else moved
        fallback = place if entry.id in named else anchor
        anchor = max(moved, places.get(own.save.anchor or "", fallback))
        evidence = None if anchor == place else scorer.pair(snapshots[anchor], own)
        sample, score, lower, upper = own.sample.measured(), None, None, None
        if len(sample.candidate):
            score, (lower, upper) = sample.figures[1], bound_own_figure(sample, policy)
        point = Point(
            save=entry.id,
            saved_at=own.save.saved_at,
            commit=own.save.commit,
            model=own.save.facts.model,
            anchor=anchor == place,
            n=len(own.ids),
            holes=own.holes,
            score=score,
            lower=lower,
            upper=upper,
            drift=SaveChange(evidence, place - anchor, policy.alpha).drift() if evidence else None,
        )
        points.append(point)
    return points


def _find_drop(points: Sequence[Point], sign: int) -> str | None:
    """Return, of the saves after an anchor, the first of a drift that is shown and still stands."""
    drifts = [(p.save, p.drift) for p in points if p.drift and p.drift.delta is not None]
    if not any(drift.verdict == "fail" for _, drift in drifts):
        return None
    best = drifts[-1][1].upper if sign > 0 else drifts[-1][1].lower
    if best is None or sign * best >= 0:
        return None
    gains = [0.0, *(sign * (drift.delta or 0.0) for _, drift in drifts)]
    return drifts[onset(np.array(gains)) - 1][0]


def _never_passed(snapshots: Sequence[Snapshot], scorer: SaveScorer) -> tuple[str, ...]:
    """Return the latest save's cases that, as they are now, have only ever scored the worst."""
    latest, metric = snapshots[-1], scorer.metric
    if metric.bounds is None:
        return ()
    tried, passed = np.zeros((2, len(latest.ids)), dtype=bool)
    for each in snapshots:
        own, now = scorer.shared(each, latest)
        scores, unit = noise.trial_scores(each.units, each.scores, with_crashes=False)
        for seen, units in ((tried, unit), (passed, unit[scores != metric.sign * metric.worst])):
            seen[now] |= np.bincount(units, minlength=len(each.ids))[own] > 0
    return tuple(latest.ids[n] for n in np.flatnonzero(tried & ~passed))


def _choose_column(latest: Save, metric: str | None, name: str) -> str:
    graded, wanted = latest.graded, metric or latest.scoring.metric
    if graded and wanted in (graded.asked, graded.name):
        return graded.column
    if wanted and (column := columns.find(latest.scores, wanted)):
        return column
    key = "history_metric_missing" if latest.scores else "history_metric_missing.none"
    raise Refusal.of(key, f"@{name}", offered=list(latest.scores), name=name)


def _describe_metric(saves: Sequence[Save], column: str, anchor: Save) -> MetricInfo:
    """Return the metric as the engine reads it in the latest save, with a range that fits all."""
    latest = saves[-1]
    own = latest.scoring if latest.scoring.metric == column else None
    scorings = (anchor.scoring, latest.scoring)
    is_lower = any(each.metric == column and each.lower_is_better for each in scorings)
    is_lower |= names.is_costly(column) and not (own and own.higher_is_better)
    aligned = AlignedRuns.of({"baseline": latest.run_of(column)}, None)
    source = resolve.recorded(aligned, column, own.range if own else None, is_lower)
    scores = np.concatenate([np.array(save.values(column) or (), np.float64) for save in saves])
    is_share = not source.usage and not ((scores < 0) | (scores > 1)).any()
    bounds = source.bounds or ((0.0, 1.0) if is_share else None)
    return MetricInfo(
        name=latest.metric_name(column),
        bounds=bounds,
        lower_is_better=source.lower_is_better,
        usage=source.usage,
        rate=bounds == (0, 1) and is_yes_no(scores),
    )
