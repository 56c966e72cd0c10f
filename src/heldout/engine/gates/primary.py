"""The gates that rest on an interval: better, no_worse and regression."""

import math

from heldout.engine.evidence.sample import Evidence
from heldout.engine.gates.assessment import Assessment, Ruling
from heldout.model import phrases
from heldout.model.findings import Note
from heldout.model.policy import Policy
from heldout.stats.clusters import MIN_CLUSTERS
from heldout.stats.power import fewest_to_pass, rough_cases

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
    if limit == "no_variance":
        why = f" and the metric has no range, so nothing bounds a rare loss. {_RANGE}"
        if metric.bounds:
            why = ", so a t test has no spread to go by. Use --method bounded."
        message = f"The difference in {metric.name} is identical in every case{why}"
        return Ruling.of("insufficient", "no_variance", message)
    return None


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
    stands = f"is {gain} {'ahead' if assessed.gain > 0 else 'behind'}"
    if threshold < 0:
        question = f"whether it loses more than the margin of {bar}"
    else:
        question = (
            f"whether it gains more than {bar}" if threshold else "whether it is better or worse"
        )
    return Ruling.of(
        "insufficient",
        "inconclusive",
        f"The candidate {stands if assessed.gain else 'is neither ahead nor behind here'}, but "
        f"{phrases.count(assessed.n, 'case')} cannot tell {question}.",
    )


def way_forward(assessed: Assessment, cautious: Assessment) -> list[Note]:
    """What would settle an inconclusive result. `cautious` is the evidence as no_worse sees it."""
    notes = []
    metric, inference = assessed.sample.metric, assessed.inference
    gap = assessed.gain - assessed.threshold
    sized = inference.se is not None if assessed.sample.tallies else assessed.means is None
    if gap > 1e-9 * (metric.width or abs(assessed.gain)) and sized:
        needed = max(_cases_needed(assessed, gap), math.ceil(1.1 * assessed.n))
        spread = ", in new clusters," if inference.df else ""
        notes.append(
            Note(
                "cases_needed",
                f"If the true difference is what was seen here, about {_rounded_up(needed):,.0f} "
                f"cases{spread} would show it four times in five.",
            )
        )
    loss = -cautious.inference.gain.lower(assessed.alpha)
    if 0 < loss < (metric.width or math.inf):
        margin = _rounded_up(loss * (1 + 1e-9))
        notes.append(
            Note(
                "smallest_margin",
                f"The smallest margin that these cases can show is "
                f"{phrases.amount(margin, metric.rate)} (--gate no_worse --margin {margin:g}).",
            )
        )
    return notes


def _cases_needed(assessed: Assessment, gap: float) -> int:
    inference, width = assessed.inference, assessed.sample.metric.width or 0.0
    sd = 0.0 if assessed.sample.tallies else float(assessed.sample.gains.std())
    if inference.se is not None:
        sd = max(sd, inference.se * math.sqrt(assessed.n))
    padding = 0 if inference.plain_t else 2 if assessed.sample.binary else 3
    return rough_cases(gap, sd, assessed.alpha, padding=padding * width)


def _rounded_up(value: float) -> float:
    """To two significant digits."""
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(value / step) * step:.2g}")


def tripwire(assessed: Assessment, evidence: Evidence, policy: Policy) -> Ruling:
    """Pass unless a drop is shown or too many cases broke."""
    rate, labelled = assessed.sample.metric.rate, evidence.labelled
    drop = "rise" if assessed.sample.metric.lower_is_better else "drop"
    worse = labelled.gains < 0
    broken = int((worse if evidence.flaky is None else worse & ~evidence.flaky).sum())
    if policy.max_broken is not None and broken > policy.max_broken:
        message = f"{phrases.count(broken, 'case')} broke, and the limit is {policy.max_broken:,}."
        return Ruling.of("fail", "too_many_broken", message)
    if assessed.below():
        message = f"Regression detected: a {drop} of about {phrases.amount(assessed.gain, rate)}."
        return Ruling.of("fail", "regression", message)
    # With fewer cases than this, even breaking them all would show no drop.
    can_fail = fewest_to_pass(assessed.alpha)
    if policy.max_broken is not None:
        can_fail = min(can_fail, policy.max_broken + 1)
    if blocked := obstacle(assessed, max(policy.fewest_cases, can_fail)):
        return blocked
    missed = -assessed.inference.gain.lower(assessed.alpha)
    if math.isinf(missed) and assessed.sample.tallies:
        message = f"Holes leave a drop in {labelled.metric.name} of any size open. Rerun them."
        return Ruling.of("insufficient", "holes_without_range", message)
    blind = (
        f"A {drop} of up to {phrases.amount(missed, rate)} could have been missed."
        if missed > 0
        else f"These cases rule out any {drop}."
    )
    cases = phrases.count(len(labelled.measured().gains), "case")
    message = f"No regression detected: {broken:,} of {cases} broke."
    if not labelled.metric.per_case:
        message = f"No regression detected on {cases}."
    return Ruling.of("pass", "no_regression_detected", f"{message} {blind}")
