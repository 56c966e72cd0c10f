"""agent-harness's sign-test policy, in exact arithmetic. "Not shown better" is a failure here."""

from fractions import Fraction

import numpy as np

from heldout.engine.evidence.sample import Evidence, Sample
from heldout.engine.gates.assessment import Assessment, Ruling
from heldout.engine.gates.primary import obstacle
from heldout.model import phrases
from heldout.model.errors import Refusal
from heldout.model.findings import Retrieval, RetrievalMeans
from heldout.model.policy import Policy
from heldout.stats.base import Floats
from heldout.stats.scores import tally


def _exact_sum(scores: Floats) -> Fraction:
    """Recalls and reciprocal ranks are ratios of small integers; add them as such."""
    values, counts = np.unique(scores, return_counts=True)
    pairs = zip(values.tolist(), counts.tolist(), strict=True)
    return sum((Fraction(v).limit_denominator(10**7) * c for v, c in pairs), Fraction(0))


def retrieval_means(samples: tuple[Sample, Sample] | None) -> Retrieval | None:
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
