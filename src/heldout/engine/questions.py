"""Questions that are refused: those that could not fail, or that these scores cannot answer."""

import numpy as np

from heldout.core import checks
from heldout.core.checks import CoPrimary, Limit
from heldout.core.findings import Finding, Refusal
from heldout.core.policy import Policy
from heldout.engine.paired import Evidence, Paired
from heldout.metrics.base import MetricInfo


def _require_directed(other: checks.Check, metric: MetricInfo) -> None:
    if other.direction and other.lower_is_better != metric.lower_is_better:
        raise Refusal.of(f"direction_conflict.{other.direction}", metric=other.metric)


def require_answerable(evidence: Evidence, policy: Policy) -> None:
    metric = evidence.primary.metric
    also = (evidence.checks[check] for check in policy.checks if isinstance(check, CoPrimary))
    primaries = [evidence.primary, *also]
    if metric.lower_is_better and policy.higher_is_better:
        raise Refusal.of("direction_conflict.usage", metric=metric.name)
    if policy.margin is not None:
        for sample in primaries:
            _require_room(sample, policy.margin, "margin")
    if evidence.primary.weighting:
        unfit = {
            "method": policy.method == "t",
            "trusted": evidence.trusted,
            "gate": policy.rule.test == "signs",
        }
        for option in (option for option, given in unfit.items() if given):
            raise Refusal.of(
                "weights_not_applicable", option=option, field=evidence.primary.weighting.field
            )
    if policy.method == "t" and evidence.trusted is not None:
        raise Refusal.of("method_not_applicable.trusted")
    if policy.method == "t" and evidence.primary.is_pooled:
        raise Refusal.of("method_not_applicable", metric=metric.name)
    for check in policy.checks:
        _require_directed(check, evidence.checks[check].metric)
    for sample in primaries if policy.max_broken is not None else ():
        if not sample.metric.per_case:
            raise Refusal.of("max_broken_needs_cases", metric=sample.metric.name)
    for limit in policy.limits:
        _require_testable(limit, sample := evidence.checks[limit])
        if evidence.trusted is not None and sample.metric.name == metric.name:
            raise Refusal.of("trusted_with_limit", kind=limit.kind, metric=metric.name)
    for guard in policy.guards:
        sample = evidence.checks[guard]
        if not guard.relative:
            _require_room(sample, guard.margin, "guard", f"{guard.metric}:")
        elif guard.margin >= 1 and not sample.metric.lower_is_better and _least(sample) >= 0:
            raise Refusal.of(
                "margin_allows_any_loss.relative", metric=guard.metric, margin=guard.margin
            )


def _least(sample: Paired) -> float:
    return float(
        np.fmin.reduce(np.concatenate([sample.baseline, sample.candidate]), initial=np.inf)
    )


def _require_room(sample: Paired, margin: float, option: str, prefix: str = "") -> None:
    """Without a range, scores that are never negative can lose no more than the largest of them."""
    metric, room = sample.metric, sample.metric.width
    rising = metric.per_case and not metric.lower_is_better
    if room is None and rising and 0 <= _least(sample) < np.inf:
        room = float(np.nanmax(np.concatenate([sample.baseline, sample.candidate])))
    if room is not None and margin >= room:
        points = f"{margin:g} {'point' if margin == 1 else 'points'}"
        meant = Finding(
            "in_points", points=points, option=(option, f"{prefix}{margin * room / 100:g}")
        )
        said = {"metric": metric.name, "room": room, "margin": f"{margin:g}"}
        raise Refusal.of("margin_allows_any_loss", example=meant if margin < 100 else None, **said)


def _require_testable(limit: Limit, sample: Paired) -> None:
    metric, asked = sample.metric, (limit.kind, limit.text)
    if metric.bounds and not metric.bounds[0] < limit.value < metric.bounds[1]:
        low, high = metric.bounds
        raise Refusal.of("limit_outside_range", metric=metric.name, low=low, high=high, asked=asked)
    if metric.bounds == (0, 100) and limit.kind == "floor" and limit.value < 1:
        raise Refusal.of(
            "limit_units", metric=limit.metric, asked=asked, value=f"{100 * limit.value:g}"
        )
    if metric.quantile and sample.after.tally:
        repeated = len(sample.after.tally.rows) > len(sample.gains)
        if repeated or sample.clusters is not None:
            raise Refusal.of(
                "limit_untestable",
                asked=asked,
                dependent="repeats" if repeated else "clusters",
                metric=limit.metric,
            )
