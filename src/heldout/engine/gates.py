"""The named gates, and the questions that are refused since they could not fail or be answered."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from heldout.core import checks, phrases
from heldout.core.checks import CoPrimary, Limit
from heldout.core.findings import Finding, Refusal
from heldout.core.policy import Policy
from heldout.core.report import Retrieval, RetrievalMeans
from heldout.engine.assessment import Assessment, Result
from heldout.engine.paired import Evidence, Paired
from heldout.metrics.base import MetricInfo
from heldout.stats.base import Floats
from heldout.stats.binary import sign_test
from heldout.stats.clusters import MIN_CLUSTERS
from heldout.stats.power import fewest_to_pass
from heldout.stats.scores import tally

PLAIN = 0.1  # A drop of this share of the range is too large to pass, shown or not.


def assess(evidence: Evidence, policy: Policy) -> Assessment:
    """Return the evidence's primary sample, held against the gate's threshold."""
    # The sign gates test against zero, and may be set past what an interval can show.
    threshold = 0.0 if policy.rule.test == "signs" else policy.threshold
    alpha = policy.alpha if 1e-12 < policy.alpha < 0.5 else Policy.alpha
    if evidence.trusted is not None:
        assessed = Assessment.corrected(evidence.primary, evidence.trusted, threshold, alpha)
    else:
        assessed = Assessment.of(evidence.primary, threshold, alpha, policy.method)
    if policy.rule.seeks_drop:
        assessed = assessed.watching_for_drops()
    return replace(assessed, primaries=1 + len(set(policy.also))) if policy.also else assessed


def answer(assessed: Assessment, evidence: Evidence, policy: Policy) -> Result:
    test = {"interval": _by_interval, "tripwire": _by_drop, "signs": _by_signs}[policy.rule.test]
    return test(assessed, evidence, policy)


def obstacle(assessed: Assessment, fewest: int) -> Finding | None:
    """Return why a sample can decide nothing, if it cannot."""
    metric = assessed.sample.metric
    if assessed.blocked:
        return assessed.blocked
    if assessed.left_out and not metric.usage:
        return Finding("holes_without_range", metric=metric.name, cases=assessed.left_out)
    if assessed.n < fewest:
        counted = "measured in both arms" if assessed.left_out else "selected"
        more = fewest - assessed.n
        return Finding("too_few_cases", fewest=fewest, counted=counted, n=assessed.n, more=more)
    if assessed.inference.limit == "few_clusters":
        clusters = assessed.inference.clusters or 0
        return Finding("too_few_clusters", clusters=clusters, fewest=MIN_CLUSTERS)
    return None


def why_no_pass(assessed: Assessment, fewest: int) -> Finding | None:
    """Return why a sample can show no gain, whatever its scores, if it cannot."""
    return obstacle(assessed, fewest) or assessed.unproven


def _by_interval(assessed: Assessment, _: Evidence, policy: Policy) -> Result:
    """Pass if the interval lies above the threshold, and fail if it lies under it."""
    if blocked := obstacle(assessed, policy.fewest_cases):
        return Result("insufficient", (blocked,))
    rate, threshold = assessed.sample.metric.rate, assessed.threshold
    sizes = {"gain": phrases.amount(assessed.gain, rate), "bar": phrases.amount(threshold, rate)}
    asked = ".margin" if threshold < 0 else ".min_delta" if threshold else ""
    if assessed.above:
        return Result.of("pass", "no_worse" if threshold < 0 else f"better{asked}", **sizes)
    if assessed.below():
        return Result.of(
            "fail", "gain_too_small" if assessed.gain >= 0 else f"worse{asked}", **sizes
        )
    if assessed.unproven:
        return Result("insufficient", (assessed.unproven,))
    clusters = Finding("in_clusters", clusters=assessed.inference.clusters)
    return Result.of(
        "insufficient",
        f"inconclusive{asked}",
        stands=Finding(
            "ahead" if assessed.gain > 0 else "behind" if assessed.gain else "level", **sizes
        ),
        cases=assessed.n,
        clusters=clusters if assessed.is_clustered else None,
        **sizes,
    )


def _by_drop(assessed: Assessment, evidence: Evidence, policy: Policy) -> Result:
    """Fail on a drop that is shown or on too many broken cases, and pass no large drop."""
    sample, labelled = assessed.sample, evidence.labelled
    drop = {"drop": _drop(sample), "size": assessed.size(assessed.gain)}
    worse = labelled.gains < 0
    broken = int((worse if evidence.flaky is None else worse & ~evidence.flaky).sum())
    if policy.max_broken is not None and broken > policy.max_broken:
        return Result.of("fail", "too_many_broken", broken=broken, limit=policy.max_broken)
    if assessed.below():
        return Result.of("fail", "regression", **drop)
    if crashes := more_crashes(evidence, assessed.alpha):
        return Result("fail", (crashes,))
    if unscored := nothing_scored(assessed):
        return Result("insufficient", (unscored,))
    cases = len(labelled.measured().gains)
    if exceeds(-assessed.gain, PLAIN * _width_before(sample)) and not assessed.blocked:
        return Result.of("insufficient", "large_drop", cases=cases, **drop)
    # With fewer cases than this, even breaking them all would show no drop.
    can_fail = fewest_to_pass(assessed.alpha)
    if policy.max_broken is not None:
        can_fail = min(can_fail, policy.max_broken + 1)
    if blocked := obstacle(assessed, max(policy.fewest_cases, can_fail)):
        return Result("insufficient", (blocked,))
    if sample.is_pooled and math.isinf(assessed.inference.gain.lower(assessed.alpha)):
        return Result.of("insufficient", "holes_without_range.drop", metric=sample.metric.name)
    key = "no_regression_detected" if sample.metric.per_case else "no_regression_detected.pooled"
    return Result.of("pass", key, broken=broken, cases=cases, missed=missed(assessed))


def _drop(sample: Paired) -> str:
    return "rise" if sample.metric.lower_is_better else "drop"


def _width_before(sample: Paired) -> float:
    """Return the range's width. The candidate's worst value must not widen an assumed one."""
    if sample.metric.bounds or not sample.metric.per_case:
        return sample.width
    values = np.array(sample.figures[:1]) if sample.is_pooled else sample.baseline
    (low, high), lower = sample.range, sample.metric.lower_is_better
    width = values.max(initial=0) - low if lower else high - values.min(initial=0)
    return float(width) or sample.width


def exceeds(loss: float, allowed: float) -> bool:
    """Return whether a loss is over what is allowed by more than rounding."""
    return loss > allowed + 1e-9 * abs(allowed)


def missed(assessed: Assessment) -> Finding:
    """Return the largest drop that the cases leave open."""
    most = -assessed.inference.gain.lower(assessed.alpha)
    key = "missed.none" if most <= 0 else "missed.any" if math.isinf(most) else "missed"
    return Finding(key, drop=_drop(assessed.sample), size=assessed.size(most))


def more_crashes(evidence: Evidence, alpha: float) -> Finding | None:
    """Return the candidate's crashes, if the sign test shows that it has more of them."""
    before, after = evidence.crashed
    if after <= before or sign_test(after, before) >= alpha:
        return None
    return Finding("more_crashes", after=after, before=before)


def nothing_scored(assessed: Assessment) -> Finding | None:
    sample = assessed.sample
    return (
        Finding("nothing_scored", metric=sample.metric.name)
        if sample.candidate_is_all_holes
        else None
    )


def _by_signs(assessed: Assessment, evidence: Evidence, policy: Policy) -> Result:
    """Apply agent-harness's policy, in exact arithmetic. "Not shown better" is a failure here."""
    sample, retrieval = assessed.sample, evidence.retrieval
    if not sample.binary or assessed.means is not None:
        raise Refusal.of("sign_gate_needs_yes_no", gate=policy.gate, metric=sample.metric.name)
    guarded = policy.rule.guards_retrieval
    if guarded and retrieval_means(retrieval) is None:
        return Result.of("insufficient", "no_retrieval_cases")
    if blocked := obstacle(assessed, policy.fewest_cases):
        return Result("insufficient", (blocked,))
    for means in retrieval if guarded and retrieval else ():
        if _exact_sum(means.candidate) < _exact_sum(means.baseline):
            return Result.of("fail", "retrieval_dropped", metric=means.metric.name)
    wins, losses = tally(sample.gains)
    p = assessed.inference.gain.p(0.0)
    record = {"wins": wins, "losses": losses, "p": phrases.p_value(p)}
    if not p < policy.alpha:
        return Result.of("fail", "not_shown_better", **record)
    delta = Fraction(wins - losses, assessed.n) * Fraction(str(sample.metric.width))
    if delta < Fraction(str(policy.min_delta)):
        gain, bar = (
            phrases.change(float(x), sample.metric.rate) for x in (delta, policy.min_delta)
        )
        return Result.of("fail", "gain_too_small.signs", gain=gain, bar=bar)
    return Result.of("pass", "better.signs", **record)


def _exact_sum(scores: Floats) -> Fraction:
    """Recalls and reciprocal ranks are ratios of small integers, so add them as such."""
    values, counts = np.unique(scores, return_counts=True)
    pairs = zip(values.tolist(), counts.tolist(), strict=True)
    return sum((Fraction(v).limit_denominator(10**7) * c for v, c in pairs), Fraction(0))


def retrieval_means(samples: tuple[Paired, Paired] | None) -> Retrieval | None:
    if samples is None or not (n := len(samples[0].baseline)):
        return None
    baseline = RetrievalMeans(*(float(_exact_sum(s.baseline) / n) for s in samples))
    candidate = RetrievalMeans(*(float(_exact_sum(s.candidate) / n) for s in samples))
    return Retrieval(n, baseline, candidate)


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
