"""Many runs at once: which differences stand once the number of pairs is allowed for."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from heldout.engine.evidence.sample import Sample
from heldout.engine.gates.assessment import Assessment
from heldout.engine.gates.primary import obstacle
from heldout.model import phrases
from heldout.model.errors import listed, quoted
from heldout.model.findings import Holes, Note, RankedPair, Standing
from heldout.model.policy import Policy
from heldout.stats.binary import clopper_pearson
from heldout.stats.multiple import holm
from heldout.stats.paired import infer


@dataclass(frozen=True)
class Order:
    runs: tuple[Standing, ...]
    pairs: tuple[RankedPair, ...]
    reasons: tuple[Note, ...]


def order(
    samples: Mapping[str, Sample],
    holes: Mapping[str, Holes],
    policy: Policy,
    versus: Callable[[Sample, Sample], Sample] = Sample.versus,
) -> Order:
    """Rank runs on the same inputs. Each sample holds its run as the baseline."""
    means = {name: sample.figures[0] for name, sample in samples.items()}
    sign = next(iter(samples.values())).metric.sign
    names = sorted(samples, key=lambda name: (-sign * means[name], name))
    matchups = list(itertools.combinations(names, 2))
    tested = [_test(versus(samples[behind], samples[ahead]), policy) for ahead, behind in matchups]
    pairs = tuple(
        RankedPair(
            **assessed.fields(), ahead=ahead, behind=behind, p_holm=p, distinct=p < policy.alpha
        )
        for (ahead, behind), (assessed, _), p in zip(
            matchups, tested, holm([p for _, p in tested]), strict=True
        )
    )
    beaten = {pair.behind for pair in pairs if pair.ahead == names[0] and pair.distinct}
    runs = []
    for name in names:
        lower, upper = own_interval(samples[name], policy.alpha)
        ahead = sum(sign * (other - means[name]) > 0 for other in means.values())
        runs.append(
            Standing(
                name=name,
                rank=ahead + 1,
                mean=means[name],
                lower=lower,
                upper=upper,
                top=name not in beaten,
                holes=holes[name],
            )
        )
    blocked = obstacle(tested[0][0], policy.fewest_cases)
    return Order(tuple(runs), pairs, (_summary(runs), *(blocked.reasons if blocked else ())))


def _test(sample: Sample, policy: Policy) -> tuple[Assessment, float]:
    """A pair's assessment, and its two-sided p-value if the run behind is given its holes."""
    hardest = (sample if policy.trust_holes else sample.with_hope()).with_mistakes()
    views = [sample] if hardest is sample else [sample, hardest]
    assessed = [Assessment.of(view, 0.0, policy.alpha, policy.method or "usual") for view in views]
    if obstacle(assessed[0], policy.fewest_cases):
        return assessed[0], 1.0
    return assessed[0], min(1.0, 2 * max(each.inference.gain.p(0.0) for each in assessed))


def own_interval(sample: Sample, alpha: float) -> tuple[float | None, float | None]:
    scores, metric = sample.baseline, sample.metric
    low, high = metric.bounds or (-np.inf, np.inf)
    if sample.tallies:
        own = Assessment.of(sample.versus(sample).alone(), 0.0, alpha, "usual").estimate
        if own.lower is None or own.upper is None:
            return None, None
        return max(low, own.lower), min(high, own.upper)
    inference = infer(scores, width=None, binary=False, clusters=sample.clusters)
    found = [] if inference.limit else [inference.interval(alpha)]
    if inference.limit != "few_clusters" and np.isin(scores, (low, high)).all():
        shares = clopper_pearson(int((scores == high).sum()), len(scores), alpha)
        exact = (low + (high - low) * shares[0], low + (high - low) * shares[1])
        found = [exact, *(found if inference.df else ())]
    if not found:
        return None, None
    return max(low, min(a for a, _ in found)), min(high, max(b for _, b in found))


def _summary(runs: Sequence[Standing]) -> Note:
    best, *others = (run.name for run in runs if run.top)
    if not others:
        rest = phrases.count(len(runs) - 1, "other run")
        return Note("clear_best", f"{quoted(best)} is shown to be better than the {rest}.")
    return Note(
        "no_clear_best",
        f"{quoted(best)} comes first, but these cases cannot tell it from {listed(others, 5)}.",
    )
