"""Questions that are refused: those that could not fail, and those whose direction is a guess."""

import numpy as np

from heldout.core import checks
from heldout.core.findings import Refusal, quoted
from heldout.core.policy import Policy
from heldout.engine import criteria
from heldout.engine.paired import Evidence, Paired, Scale
from heldout.schema import directions


def require_direction(metric: Scale, policy: Policy) -> None:
    """Before a pass, which the wrong direction would turn into its opposite."""
    costly = directions.is_costly(checks.quantile(metric.name)[0]) or _is_tail(metric)
    if costly and not (metric.lower_is_better or policy.higher_is_better):
        raise Refusal(
            f"{quoted(metric.name)} sounds as if less is better, but nothing says so",
            "Add --lower-is-better if it is, or else --higher-is-better.",
        )


def _is_tail(metric: Scale) -> bool:
    """An upper quantile is nearly always asked of something that should be small."""
    return bool(metric.quantile and 2 * metric.quantile > 1)


def _require_directed(other: checks.Check, metric: Scale) -> None:
    if other.direction is None and _is_tail(metric) and not metric.lower_is_better:
        raise Refusal(
            f"nothing says whether less or more {quoted(other.metric)} is better",
            "End its --guard or --also with :lower or :higher.",
        )
    if other.direction and other.lower_is_better != metric.lower_is_better:
        raise Refusal(
            f"{quoted(other.metric)} ends with :{other.direction}, but "
            f"{'less' if metric.lower_is_better else 'more'} of it counts as better",
            f"Leave out :{other.direction}"
            + (", or add --lower-is-better." if other.lower_is_better else "."),
        )


def require_answerable(evidence: Evidence, policy: Policy) -> None:
    metric = evidence.primary.metric
    if metric.lower_is_better and policy.higher_is_better:
        raise Refusal(f"less {metric.name} is always better", "Leave out --higher-is-better.")
    if policy.margin is not None:
        for sample in (evidence.primary, *evidence.also):
            _require_room(sample, policy.margin, "--margin ")
    if policy.method == "t" and evidence.trusted is not None:
        raise Refusal("--trusted has its own method", "Leave out --method.")
    if policy.method == "t" and evidence.primary.tallies:
        raise Refusal(
            f"--method t is for a mean of scores, and {metric.name} is resampled",
            "Leave out --method.",
        )
    others = (*evidence.guards, *evidence.also, *evidence.limits)
    for other, sample in zip(policy.others, others, strict=True):
        _require_directed(other, sample.metric)
    for sample in (evidence.primary, *evidence.also) if policy.max_broken is not None else ():
        if not sample.metric.per_case:
            raise Refusal(
                f"--max-broken counts cases, and {sample.metric.name} scores none by itself",
                "Leave it out.",
            )
    for limit, sample in zip(policy.limits, evidence.limits, strict=True):
        criteria.require_answerable(limit, sample)
        if evidence.trusted is not None and sample.metric.name == metric.name:
            raise Refusal(
                f"--trusted corrects only the difference, so the {limit.kind} on {metric.name} "
                "would rest on the judge alone",
                f"Leave out --{limit.kind}, and test it on a run that has the trusted labels as "
                "its scores.",
            )
    for guard, sample in zip(policy.guards, evidence.guards, strict=True):
        if not guard.relative:
            _require_room(sample, guard.margin, f"--guard {guard.metric}:")
        elif guard.margin >= 1 and not sample.metric.lower_is_better and _least(sample) >= 0:
            raise Refusal(
                f"{guard.metric} cannot fall by {guard.margin:.0%}, so its guard could not fail",
                "Give a margin under 100%, or add :lower if less is better.",
            )


def _least(sample: Paired) -> float:
    return float(
        np.fmin.reduce(np.concatenate([sample.baseline, sample.candidate]), initial=np.inf)
    )


def _require_room(sample: Paired, margin: float, flag: str) -> None:
    """Without a range, scores that are never negative can lose no more than the largest of them."""
    metric, room = sample.metric, sample.metric.width
    rising = metric.per_case and not metric.lower_is_better
    if room is None and rising and 0 <= _least(sample) < np.inf:
        room = float(np.nanmax(np.concatenate([sample.baseline, sample.candidate])))
    if room is not None and margin >= room:
        meant, unit = margin * room / 100, "point" if margin == 1 else "points"
        points = f" For {margin:g} {unit} in 100, write {flag}{meant:g}." if margin < 100 else ""
        raise Refusal(
            f"{metric.name} can lose at most {room:g}, so a margin of {margin:g} allows any loss",
            f"Give the margin in the metric's own units.{points}",
        )
