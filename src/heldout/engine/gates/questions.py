"""Questions that are refused: those that could not fail, and those whose direction is a guess."""

import numpy as np

from heldout.engine.evidence.sample import Evidence, Metric, Sample
from heldout.engine.gates import limits
from heldout.model import asked, directions
from heldout.model.errors import Refusal, quoted
from heldout.model.policy import Policy


def require_direction(metric: Metric, policy: Policy) -> None:
    """Before a pass, which the wrong direction would turn into its opposite."""
    if directions.is_costly(asked.quantile(metric.name)[0]) and not (
        metric.lower_is_better or policy.higher_is_better
    ):
        raise Refusal(
            f"{quoted(metric.name)} sounds as if less is better, but nothing says so",
            "Add --lower-is-better if it is, or else --higher-is-better.",
        )


def require_answerable(evidence: Evidence, policy: Policy) -> None:
    metric = evidence.primary.metric
    if metric.lower_is_better and policy.higher_is_better:
        raise Refusal(f"less {metric.name} is always better", "Leave out --higher-is-better.")
    if policy.margin is not None:
        for sample in (evidence.primary, *evidence.also):
            _require_room(sample, policy.margin, "--margin ")
    if evidence.primary.tallies and policy.method is not None:
        raise Refusal(
            f"--method {policy.method} is for a mean of scores, and {metric.name} is resampled",
            "Leave out --method.",
        )
    for also, sample in zip(policy.primaries, evidence.also, strict=True):
        if also.direction == "higher" and sample.metric.lower_is_better:
            raise Refusal(f"less {also.metric} is always better", "Leave out :higher.")
    for sample in (evidence.primary, *evidence.also) if policy.max_broken is not None else ():
        if not sample.metric.per_case:
            raise Refusal(
                f"--max-broken counts cases, and {sample.metric.name} scores none by itself",
                "Leave it out.",
            )
    for limit, sample in zip(policy.limits, evidence.limits, strict=True):
        limits.require_answerable(limit, sample)
    for guard, sample in zip(policy.guards, evidence.guards, strict=True):
        if guard.direction == "higher" and sample.metric.lower_is_better:
            raise Refusal(
                f"the guard on {guard.metric} ends with :higher, but less of it counts as better",
                "Leave out :higher.",
            )
        if not guard.relative:
            _require_room(sample, guard.margin, f"--guard {guard.metric}:")
        elif guard.margin >= 1 and not sample.metric.lower_is_better and _least(sample) >= 0:
            raise Refusal(
                f"{guard.metric} cannot fall by {guard.margin:.0%}, so its guard could not fail",
                "Give a margin under 100%, or add :lower if less is better.",
            )


def _least(sample: Sample) -> float:
    return float(
        np.fmin.reduce(np.concatenate([sample.baseline, sample.candidate]), initial=np.inf)
    )


def _require_room(sample: Sample, margin: float, flag: str) -> None:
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
