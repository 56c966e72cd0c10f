"""Many runs at once: which differences stand once the number of pairs is allowed for."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from heldout.core import progress
from heldout.core.findings import Finding, Refusal
from heldout.core.policy import Policy
from heldout.core.report import Holes, RankedPair, Ranking, Standing, in_words
from heldout.engine import describe, identity, pairing, resampling
from heldout.engine.assessment import Assessment
from heldout.engine.gates import why_no_pass
from heldout.engine.measure import Context, score_runs
from heldout.engine.paired import Arm, Paired, Weights
from heldout.metrics.base import MetricInfo
from heldout.readers.digests import ids_digest
from heldout.schema.resolve import require_directions
from heldout.schema.run import Run
from heldout.stats.base import Ints
from heldout.stats.levels import of_mean
from heldout.stats.multiple import holm


@dataclass(frozen=True)
class Competitors:
    """Runs by name, on the same inputs. `recorded` says that rounding may lie between them."""

    metric: MetricInfo
    arms: Mapping[str, Arm]
    clusters: Ints | None = None
    recorded: bool = False
    weighting: Weights | None = None

    def alone(self, name: str) -> Paired:
        """Return one run against an arm that scores 0."""
        zeros = Arm(np.zeros(len(self.arms[name].scores)))
        return Paired(self.metric, zeros, self.arms[name], self.clusters, weighting=self.weighting)

    def pair(self, behind: str, ahead: str) -> Paired:
        sample = Paired(
            self.metric,
            self.arms[behind],
            self.arms[ahead],
            self.clusters,
            weighting=self.weighting,
        )
        if not self.recorded:
            return sample
        return pairing.without_rounding(sample, (sample.baseline, sample.candidate))[0]


@dataclass(frozen=True)
class Standings:
    runs: tuple[Standing, ...]
    pairs: tuple[RankedPair, ...]
    reasons: tuple[Finding, ...]


def rank(runs: Mapping[str, Run], context: Context, policy: Policy) -> Ranking:
    """Return the runs in order, with every pair tested.

    Raises:
        Refusal: If the inputs cannot be trusted.
    """
    names, policy = sorted(runs), replace(policy, split=policy.split or "all")
    progress.advance("Comparing", 0, 2)
    scored = score_runs({f"run {name}": runs[name] for name in names}, context, policy)
    require_directions(scored.schema, policy)
    progress.advance("Comparing", 1, 2)
    main, units = [run.main for run in scored.runs], scored.units
    field = Competitors(
        main[0].compared,
        dict(zip(names, pairing.arms_of(scored, main), strict=True)),
        units.clusters.codes if units.clusters else None,
        main[0].recorded and "scale" not in policy.allow_difference,
        pairing.weights_for(scored, main[0], policy),
    )
    field, doubts = _measured_by_all(field), pairing.run_doubts(scored, policy)
    if field.weighting and policy.method == "t":
        raise Refusal.of("weights_not_applicable", option="method", field=field.weighting.field)
    holes = {name: units.outcomes(main[side], side)[0] for side, name in enumerate(names)}
    ordered = order(field, holes, policy, doubts)
    progress.advance("Comparing", 2, 2)
    first = ordered.pairs[0]
    found = [
        each for each in scored.findings if each not in doubts and each.code != "needs_function"
    ]
    warnings = [*found, *_assumptions(first, len(names), len(units), policy)]
    return Ranking(
        id=identity.report_id(scored, policy),
        split=policy.split or "all",
        reasons=in_words(ordered.reasons),
        warnings=in_words(warnings),
        accepted=describe.accepted(policy, *warnings),
        metric=field.metric.name,
        rate=field.metric.rate,
        lower_is_better=field.metric.lower_is_better,
        n=first.n,
        clusters=first.clusters,
        alpha=policy.alpha,
        runs=ordered.runs,
        pairs=ordered.pairs,
        resampling=resampling.summary([field.pair(*names[:2])] * bool(main[0].pooling)),
        grader=describe.grader_of(scored),
        selection=describe.selection_of(scored),
        holdout_digest=ids_digest(units.column("id")),
        policy=policy.stated(),
        evaluator=describe.evaluator(),
    )


def _measured_by_all(field: Competitors) -> Competitors:
    """Return the runs on the inputs that every one of them measured."""
    metric, size = field.metric, len(next(iter(field.arms.values())).scores)
    for name, arm in field.arms.items() if size and not metric.usage else ():
        if not math.isfinite(arm.figure):
            key = "ranking_holes" if metric.per_case else "ranking_holes.function"
            raise Refusal.of(key, run=name, metric=metric.name)
    if size and any(arm.tally for arm in field.arms.values()):
        return field
    measured = ~np.isnan(np.sum([arm.scores for arm in field.arms.values()], axis=0))
    if not measured.any():
        raise Refusal.of("ranking_no_shared_case", metric=metric.name)
    if measured.all():
        return field
    kept = field.alone(next(iter(field.arms))).take(measured)
    arms = {name: arm.take(measured) for name, arm in field.arms.items()}
    return replace(field, arms=arms, clusters=kept.clusters, weighting=kept.weighting)


def order(
    field: Competitors, holes: Mapping[str, Holes], policy: Policy, doubts: Sequence[Finding] = ()
) -> Standings:
    """Return the standings. Under any of these `doubts`, no run is told from another."""
    means, sign = {name: field.alone(name).figures[1] for name in field.arms}, field.metric.sign
    names = sorted(means, key=lambda name: (-sign * means[name], name))
    matchups = list(itertools.combinations(names, 2))
    tested = [_test(field.pair(behind, ahead), policy) for ahead, behind in matchups]
    corrected = holm([1.0 if doubts else p for _, p in tested])
    pairs = tuple(
        RankedPair(
            **assessed.fields(), ahead=ahead, behind=behind, p_holm=p, distinct=p < policy.alpha
        )
        for (ahead, behind), (assessed, _), p in zip(matchups, tested, corrected, strict=True)
    )
    beaten = {pair.behind for pair in pairs if pair.ahead == names[0] and pair.distinct}
    runs = []
    for name in names:
        lower, upper = own_interval(
            field.metric, field.arms[name], field.clusters, policy, field.weighting
        )
        runs.append(
            Standing(
                name=name,
                rank=1 + sum(sign * (other - means[name]) > 0 for other in means.values()),
                mean=means[name],
                lower=lower,
                upper=upper,
                top=name not in beaten,
                holes=holes[name],
            )
        )
    best, *others = (run.name for run in runs if run.top)
    summary = Finding("no_clear_best", best=best, others=others)
    if not others:
        summary = Finding("clear_best", best=best, others=len(runs) - 1)
    why = why_no_pass(tested[0][0], policy.fewest_cases)
    unsettled = (Finding("unsettled", cause=doubt, code=doubt.code) for doubt in doubts)
    return Standings(tuple(runs), pairs, (summary, *filter(None, [why]), *unsettled))


def _test(sample: Paired, policy: Policy) -> tuple[Assessment, float]:
    """Return a pair's assessment, and its two-sided p-value with all that is unknown against it."""
    hardest = sample.with_doubts_at_worst().with_candidate_holes_wrong()
    hardest = hardest.without_crashes(policy.trust_holes)
    hardest = hardest if policy.trust_holes else hardest.with_baseline_holes_at_best()
    views = [sample] if hardest is sample else [sample, hardest]
    assessed = [Assessment.of(view, 0.0, policy.alpha, policy.method) for view in views]
    if why_no_pass(assessed[0], policy.fewest_cases):
        return assessed[0], 1.0
    return assessed[0], min(1.0, 2 * max(each.p for each in assessed))


def own_interval(
    metric: MetricInfo,
    arm: Arm,
    clusters: Ints | None,
    policy: Policy,
    weighting: Weights | None = None,
) -> tuple[float | None, float | None]:
    """Return bounds on one run's own figure."""
    own = Paired(metric, Arm(np.zeros(len(arm.scores))), arm, clusters, weighting=weighting)
    if own.is_pooled:
        lower, upper = Assessment.of(own, 0.0, policy.alpha).in_units
    else:
        lower, upper = of_mean(
            arm.scores, own.range, clusters, policy.method, own.weights
        ).interval(policy.alpha)
    if not math.isfinite(lower + upper):
        return None, None
    low, high = metric.bounds or (-math.inf, math.inf)
    return max(low, lower), min(high, upper)


def _assumptions(pair: RankedPair, runs: int, inputs: int, policy: Policy) -> Iterator[Finding]:
    if policy.method == "t":
        yield Finding("usual_assumptions")
    if pair.assumed_range:
        yield Finding("assumed_range.ranking", metric=pair.metric)
    if pair.weighted_by and not (policy.weight or policy.balance):
        yield Finding("balanced", field=pair.weighted_by)
    if runs > 2:
        yield Finding("best_of_many", runs=runs)
    if inputs > pair.n:
        yield Finding("left_out.ranking", cases=inputs - pair.n)
