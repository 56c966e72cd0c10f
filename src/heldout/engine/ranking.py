"""Many runs at once: which differences stand once the number of pairs is allowed for."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from heldout.core import phrases
from heldout.core.findings import listed, quoted
from heldout.core.policy import Policy
from heldout.core.report import Holes, Note, RankedPair, Standing
from heldout.engine.assessment import Assessment
from heldout.engine.gates import why_no_pass
from heldout.engine.paired import Paired
from heldout.stats.levels import of_mean
from heldout.stats.multiple import holm


@dataclass(frozen=True)
class Order:
    runs: tuple[Standing, ...]
    pairs: tuple[RankedPair, ...]
    reasons: tuple[Note, ...]


def order(
    samples: Mapping[str, Paired],
    holes: Mapping[str, Holes],
    policy: Policy,
    versus: Callable[[Paired, Paired], Paired] = Paired.versus,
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
        lower, upper = own_interval(samples[name], policy.alpha, policy.method)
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
    why = why_no_pass(tested[0][0], policy.fewest_cases)
    return Order(tuple(runs), pairs, (_summary(runs), *filter(None, [why])))


def _test(sample: Paired, policy: Policy) -> tuple[Assessment, float]:
    """A pair's assessment, and its two-sided p-value if the run behind is given its holes."""
    hardest = (sample if policy.trust_holes else sample.with_hope()).with_mistakes()
    hardest = hardest.without_crashes(policy.trust_holes)
    views = [sample] if hardest is sample else [sample, hardest]
    assessed = [Assessment.of(view, 0.0, policy.alpha, policy.method) for view in views]
    if why_no_pass(assessed[0], policy.fewest_cases):
        return assessed[0], 1.0
    return assessed[0], min(1.0, 2 * max(each.p for each in assessed))


def own_interval(
    sample: Paired, alpha: float, method: str | None = None
) -> tuple[float | None, float | None]:
    """Bounds on the figure of the sample's baseline alone."""
    own = sample.versus(sample).alone()
    if own.tallies:
        lower, upper = Assessment.of(own, 0.0, alpha).in_units
    else:
        lower, upper = of_mean(own.candidate, own.range, own.clusters, method).interval(alpha)
    if not math.isfinite(lower + upper):
        return None, None
    low, high = own.metric.bounds or (-math.inf, math.inf)
    return max(low, lower), min(high, upper)


def _summary(runs: Sequence[Standing]) -> Note:
    best, *others = (run.name for run in runs if run.top)
    if not others:
        rest = phrases.count(len(runs) - 1, "other run")
        return Note("clear_best", f"{quoted(best)} is shown to be better than the {rest}.")
    return Note(
        "no_clear_best",
        f"{quoted(best)} comes first, but these cases cannot tell it from {listed(others, 5)}.",
    )
