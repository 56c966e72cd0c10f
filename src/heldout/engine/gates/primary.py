"""The gates that an interval must clear: better and no_worse."""

from heldout.engine.evidence.sample import Evidence
from heldout.engine.gates.assessment import Assessment, Ruling
from heldout.model import phrases
from heldout.model.findings import Note
from heldout.model.policy import Policy
from heldout.stats.clusters import MIN_CLUSTERS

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
