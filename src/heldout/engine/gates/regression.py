"""The regression gate. Its pass says only that no drop was seen, so it passes no plain one."""

import math

import numpy as np

from heldout.engine.evidence.sample import Evidence, Sample
from heldout.engine.gates.assessment import Assessment, Ruling
from heldout.engine.gates.primary import obstacle
from heldout.model import phrases
from heldout.model.policy import Policy
from heldout.stats.binary import sign_test
from heldout.stats.power import fewest_to_pass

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


def _width_before(sample: Sample) -> float:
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
