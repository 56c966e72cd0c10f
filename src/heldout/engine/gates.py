"""The gates that an interval must clear: better and no_worse."""

import math
from fractions import Fraction

import numpy as np

from heldout.core import phrases
from heldout.core.findings import Refusal
from heldout.core.policy import Policy
from heldout.core.report import Note, Retrieval, RetrievalMeans
from heldout.engine.assessment import Assessment, Ruling
from heldout.engine.paired import Evidence, Paired
from heldout.stats.base import Floats
from heldout.stats.binary import sign_test
from heldout.stats.clusters import MIN_CLUSTERS
from heldout.stats.power import fewest_to_pass
from heldout.stats.scores import tally

_RANGE = "A range comes from --range, or from scores that lie between 0 and 1."


def obstacle(assessed: Assessment, fewest: int) -> Ruling | None:
    """Why a sample can decide nothing, if it cannot."""
    metric, limit = assessed.sample.metric, assessed.inference.limit
    if assessed.blocked:
        return Ruling("insufficient", (assessed.blocked,))
    if assessed.left_out and not metric.usage:
        return Ruling.of(
            "insufficient",
            "holes_without_range",
            f"{metric.name} is missing for {phrases.count(assessed.left_out, 'case')}, and with "
            "no range there is no worst score to give them. Rerun those cases. " + _RANGE,
        )
    if assessed.n < fewest:
        counted = "measured in both arms" if assessed.left_out else "selected"
        return Ruling.of(
            "insufficient",
            "too_few_cases",
            f"A verdict takes at least {phrases.count(fewest, 'independent case')}, and the "
            f"number {counted} is {assessed.n:,}. Add {fewest - assessed.n:,} or more.",
        )
    if limit == "few_clusters":
        return Ruling.of(
            "insufficient",
            "too_few_clusters",
            f"The cases fall into {phrases.count(assessed.inference.clusters or 0, 'cluster')}, "
            f"and a claim about new clusters takes at least {MIN_CLUSTERS}. Add cases from others.",
        )
    return None


def why_no_pass(assessed: Assessment, fewest: int) -> Note | None:
    """Why a sample can show no gain, whatever its scores, if it cannot."""
    blocked = obstacle(assessed, fewest)
    return blocked.reasons[0] if blocked else assessed.unproven


def interval(assessed: Assessment, evidence: Evidence, policy: Policy) -> Ruling:
    """Pass if the interval lies above the threshold, fail if under it."""
    if blocked := obstacle(assessed, policy.fewest_cases):
        return blocked
    rate, threshold = assessed.sample.metric.rate, assessed.threshold
    bar = phrases.amount(threshold, rate)
    gain = phrases.amount(assessed.gain, rate)
    if assessed.above:
        if threshold < 0:
            return Ruling.of("pass", "no_worse", f"Any loss is smaller than the margin of {bar}.")
        beyond = f", and by more than the required {bar}" if threshold else ""
        return Ruling.of("pass", "better", f"The candidate is better, by about {gain}{beyond}.")
    if assessed.below():
        if assessed.gain >= 0:
            message = f"The gain is about {gain}, short of the required {bar}."
            return Ruling.of("fail", "gain_too_small", message)
        beyond = f", which is beyond the margin of {bar}" if threshold < 0 else ""
        message = f"The candidate is worse, by about {gain}{beyond}."
        if threshold > 0:
            message = f"The candidate is {gain} behind, where a gain of {bar} is required."
        return Ruling.of("fail", "worse", message)
    if assessed.unproven:
        return Ruling("insufficient", (assessed.unproven,))
    stands = f"is {gain} {'ahead' if assessed.gain > 0 else 'behind'}"
    if threshold < 0:
        question = f"whether it loses more than the margin of {bar}"
    else:
        question = (
            f"whether it gains more than {bar}" if threshold else "whether it is better or worse"
        )
    sample = phrases.count(assessed.n, "case")
    if assessed.is_clustered:
        sample += f" in {assessed.inference.clusters:,} clusters"
    return Ruling.of(
        "insufficient",
        "inconclusive",
        f"The candidate {stands if assessed.gain else 'is neither ahead nor behind here'}, but "
        f"{sample} cannot tell {question}.",
    )


PLAIN = 0.1  # A drop of this share of the range is too large to pass, shown or not.


def decide(assessed: Assessment, evidence: Evidence, policy: Policy) -> Ruling:
    """Fail on a drop that is shown or too many broken cases, and pass no large drop."""
    sample, labelled = assessed.sample, evidence.labelled
    drop = "rise" if sample.metric.lower_is_better else "drop"
    worse = labelled.gains < 0
    broken = int((worse if evidence.flaky is None else worse & ~evidence.flaky).sum())
    if policy.max_broken is not None and broken > policy.max_broken:
        message = f"{phrases.count(broken, 'case')} broke, and the limit is {policy.max_broken:,}."
        return Ruling.of("fail", "too_many_broken", message)
    if assessed.below():
        message = f"Regression detected: a {drop} of about {assessed.size(assessed.gain)}."
        return Ruling.of("fail", "regression", message)
    if crashes := more_crashes(evidence, assessed.alpha):
        return Ruling.of("fail", "more_crashes", crashes)
    if unscored := nothing_scored(assessed):
        return unscored
    cases = phrases.count(len(labelled.measured().gains), "case")
    if exceeds(-assessed.gain, PLAIN * _width_before(sample)) and not assessed.blocked:
        message = (
            f"A {drop} of {assessed.size(assessed.gain)} is over a tenth of the range, and too "
            f"large to pass, although {cases} cannot show that it is real."
        )
        return Ruling.of("insufficient", "large_drop", message)
    # With fewer cases than this, even breaking them all would show no drop.
    can_fail = fewest_to_pass(assessed.alpha)
    if policy.max_broken is not None:
        can_fail = min(can_fail, policy.max_broken + 1)
    if blocked := obstacle(assessed, max(policy.fewest_cases, can_fail)):
        return blocked
    if sample.tallies and math.isinf(assessed.inference.gain.lower(assessed.alpha)):
        message = f"Holes leave a drop in {sample.metric.name} of any size open. Rerun them."
        return Ruling.of("insufficient", "holes_without_range", message)
    message = f"No regression detected: {broken:,} of {cases} broke."
    if not sample.metric.per_case:
        message = f"No regression detected on {cases}."
    return Ruling.of("pass", "no_regression_detected", f"{message} {missed(assessed)}")


def _width_before(sample: Paired) -> float:
    """The range's width. The candidate's own worst value must not widen one that is assumed."""
    if sample.metric.bounds or not sample.metric.per_case:
        return sample.width
    values = np.array(sample.figures[:1]) if sample.tallies else sample.baseline
    (low, high), lower = sample.range, sample.metric.lower_is_better
    width = values.max(initial=0) - low if lower else high - values.min(initial=0)
    return float(width) or sample.width


def exceeds(loss: float, allowed: float) -> bool:
    """Whether a loss is over what is allowed by more than rounding."""
    return loss > allowed + 1e-9 * abs(allowed)


def missed(assessed: Assessment) -> str:
    """A sentence on the largest drop that the cases leave open."""
    drop = "rise" if assessed.sample.metric.lower_is_better else "drop"
    most = -assessed.inference.gain.lower(assessed.alpha)
    if most <= 0:
        return f"These cases rule out any {drop}."
    size = "any size" if math.isinf(most) else f"up to {assessed.size(most)}"
    return f"A {drop} of {size} could have been missed."


def more_crashes(evidence: Evidence, alpha: float) -> str | None:
    """A sentence on the candidate's crashes, if the sign test shows that it has more of them."""
    before, after = evidence.crashed
    if after <= before or sign_test(after, before) >= alpha:
        return None
    return (
        f"The candidate has an error or no row for {phrases.count(after, 'case')} that the "
        f"baseline completed, against {before:,} the other way."
    )


def nothing_scored(assessed: Assessment) -> Ruling | None:
    sample = assessed.sample
    if not sample.candidate_is_all_holes:
        return None
    message = f"The candidate has no {sample.metric.name} for any case, only holes. Run it again."
    return Ruling.of("insufficient", "nothing_scored", message)


def _exact_sum(scores: Floats) -> Fraction:
    """Recalls and reciprocal ranks are ratios of small integers; add them as such."""
    values, counts = np.unique(scores, return_counts=True)
    pairs = zip(values.tolist(), counts.tolist(), strict=True)
    return sum((Fraction(v).limit_denominator(10**7) * c for v, c in pairs), Fraction(0))


def retrieval_means(samples: tuple[Paired, Paired] | None) -> Retrieval | None:
    if samples is None or not (n := len(samples[0].baseline)):
        return None
    baseline = RetrievalMeans(*(float(_exact_sum(s.baseline) / n) for s in samples))
    candidate = RetrievalMeans(*(float(_exact_sum(s.candidate) / n) for s in samples))
    return Retrieval(n, baseline, candidate)


def signs(assessed: Assessment, evidence: Evidence, policy: Policy) -> Ruling:
    sample, retrieval = assessed.sample, evidence.retrieval
    if not sample.binary or assessed.means is not None:
        raise Refusal(
            f"the {policy.gate} gate counts passes, but these {sample.metric.name} scores are "
            "not all plain passes or failures",
            "Use --gate better, or a yes/no metric (with repeats: --trials all, any or majority).",
        )
    guarded = policy.rule.guards_retrieval
    if guarded and retrieval_means(retrieval) is None:
        return Ruling.of(
            "insufficient",
            "no_retrieval_cases",
            "No ranked_recall case is selected, so there is no retrieval to check. "
            "Add some, or use --gate offline_eval.",
        )
    if blocked := obstacle(assessed, policy.fewest_cases):
        return blocked
    for means in retrieval if guarded and retrieval else ():
        if _exact_sum(means.candidate) < _exact_sum(means.baseline):
            message = f"The candidate's mean {means.metric.name} is below the baseline's."
            return Ruling.of("fail", "retrieval_dropped", message)
    wins, losses = tally(sample.gains)
    p = assessed.inference.gain.p(0.0)
    record = f"won {wins:,} and lost {losses:,} ({phrases.p_value(p)})"
    if not p < policy.alpha:
        message = f"The candidate is not shown to be better: it {record}."
        return Ruling.of("fail", "not_shown_better", message)
    delta = Fraction(wins - losses, assessed.n) * Fraction(str(sample.metric.width))
    if delta < Fraction(str(policy.min_delta)):
        rate = sample.metric.rate
        message = (
            f"The difference of {phrases.change(float(delta), rate)} is under the required "
            f"{phrases.change(policy.min_delta, rate)}."
        )
        return Ruling.of("fail", "gain_too_small", message)
    return Ruling.of("pass", "better", f"The candidate {record}.")
