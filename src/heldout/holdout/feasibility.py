"""Looks that no candidate could pass. They are refused without reading a held-out score."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from heldout.core import checks, phrases
from heldout.core.findings import Finding, Refusal
from heldout.core.policy import Policy
from heldout.core.wording import quoted
from heldout.engine import resampling
from heldout.engine.assessment import Assessment
from heldout.engine.decision import Decision, decide
from heldout.engine.describe import Evaluation
from heldout.engine.paired import Evidence, Grouping, Paired
from heldout.holdout import outcomes
from heldout.holdout.filter import as_series
from heldout.holdout.plan import Plan
from heldout.holdout.state import State
from heldout.holdout.submission import Submission
from heldout.metrics.base import MetricInfo
from heldout.readers import cells, columns
from heldout.schema.run import Run
from heldout.schema.suite import Suite
from heldout.stats import levels
from heldout.stats.base import Bools, Ints
from heldout.stats.binary import Melded
from heldout.stats.power import detectable_gain, rough_gap


def best_case(
    policy: Policy,
    holes: Bools,
    width: float | None,
    clusters: Ints | None,
    slices: Mapping[str, Grouping],
) -> Decision:
    """`holes` marks the baseline's, one for each independent case. `width` is the score range's.

    Without a range, or under t, no threshold is out of reach. Guards are taken to pass.
    """
    if width is None or policy.method == "t":
        width = 1e6 * max(1.0, abs(policy.threshold))
    spread = 1e-6 * width if policy.method == "t" else 0.0  # t needs differences that vary.
    kept = ("gate", "alpha", "min_cases", "trust_holes", "min_delta", "margin", "max_broken")
    required = [text for text in policy.require_slice if text.partition("=")[0] in slices]
    asked = Policy(
        **{name: getattr(policy, name) for name in kept},
        method=policy.method,
        require_slice=tuple(required),
    )
    sample = Paired.of(
        MetricInfo(name="score", bounds=(0.0, width)),
        baseline=np.zeros(len(holes)),
        candidate=width - spread * np.arange(len(holes)) / max(1, len(holes)),
        baseline_best_case=np.where(holes, width, 0.0) if holes.any() else None,
        clusters=clusters,
    )
    return decide(Evidence(primary=sample, slices=slices, sealed=True), asked)


DISCORDANT = 0.2
RENEW = (
    "Add cases with `heldout seal --new-cases heldout`, then start a new generation on them with "
    "`heldout next NAME`."
)

_LARGE = 0.15  # Few changes gain this much.
_WORN = 1.5  # A generation is due once a look needs so many times the gain that its first did.


@dataclass(frozen=True)
class Outlook:
    """`gain` is for yes/no scores. `renew_in` counts the looks until new cases are due."""

    gain: float | None = None
    renew_in: int | None = None
    warnings: tuple[Finding, ...] = ()


def of(plan: Plan, cases: int, used: int) -> Outlook:
    """For so many independent held-out cases, after `used` looks at them."""
    policy, gain, warnings = plan.look_policy(used), None, []
    if policy.rule.shows_gain and not policy.range:
        gain = detectable_gain(cases, DISCORDANT, policy.alpha, threshold=policy.threshold)
        if policy.threshold and Melded(cases, 0, cases).p(policy.threshold) >= policy.alpha:
            warnings.append(
                Finding("min_delta_out_of_reach", threshold=policy.threshold, cases=cases)
            )
        elif gain is None or gain >= _LARGE:
            size = phrases.amount(gain or DISCORDANT, True)
            warnings.append(
                Finding("low_power", cases=cases, value=size if gain else "over " + size)
            )
    renew_in = max(0, _good_looks(plan) - used) if plan.lasting else None
    if renew_in == 0:
        warnings.append(Finding("renewal_due", looks=used, worn=_WORN))
    return Outlook(gain, renew_in, tuple(warnings))


def _good_looks(plan: Plan) -> int:
    gaps = [rough_gap(1, 1, plan.look_policy(used).alpha) for used in range(plan.most_looks)]
    return sum(gap < _WORN * gaps[0] for gap in gaps)


_RERUN = (
    "Rerun or grade those cases. Only if they are the baseline's own crashes, and not a rate "
    "limit or an outage, count them with --trust-holes."
)


def of_plan(plan: Plan, held_out: Suite) -> Refusal | None:
    """What the cases alone show."""
    policy, ids = plan.look_policy(), _independent(held_out)
    return _obstacle(policy, ids, [held_out], np.zeros(len(ids), dtype=bool), _width(policy))


def doubts(plan: Plan, held_out: Suite) -> Iterator[str]:
    """What the metrics' names suggest. Only runs can show that no column has such a name."""
    policy, ids = plan.look_policy(), _independent(held_out)
    return _by_name(policy, len(ids), _clusters(policy, ids, [held_out]), [])


def require_feasible(
    state: State, policy: Policy, suite: Suite, given: Submission | None, tuned: Evaluation | None
) -> None:
    """`given` is None before the held-out side is run. A vault's `suite` may lack that side."""
    trained = (given and given.scope.trained_on) or ()
    ids = as_series([c.id for c in state.judged if not c.clone and c.id not in trained])
    metric = tuned.decision.evidence.primary.metric if tuned else None
    holes = np.zeros(len(ids), dtype=bool)
    if given:
        holes = outcomes.holes(given.baseline, ids, policy, tuned)
    if holes.any() and metric and metric.bounds is None and not metric.usage:
        raise Refusal.of("cannot_pass.holes", metric=metric.name)
    sources = [suite, *(given.runs if given else ())]
    width = metric.width if metric else _width(policy)
    if refusal := _obstacle(policy, ids, sources, holes, width):
        raise refusal.within("no_look_spent")
    clusters = _clusters(policy, ids, sources)
    if tuned:
        require_size(policy, tuned.decision.evidence, len(ids), clusters)
    elif given:
        _refuse(_by_name(policy, len(ids), clusters, [*given.baseline.metrics()]))


def require_size(policy: Policy, evidence: Evidence, n: int, clusters: Ints | None) -> None:
    """Of the evidence only the metrics' kinds are used, so it may be the other side's."""
    resampled = [sample.metric for sample in evidence.resampled]
    limited = {limit: sample.metric for limit, sample in evidence.limits.items()}
    _refuse(_too_few(policy, n, clusters, resampled, limited))


def _refuse(reasons: Iterator[str]) -> None:
    for why in reasons:
        raise Refusal.of("cannot_pass.size", why=why)


def _by_name(policy: Policy, n: int, clusters: Ints | None, offered: list[str]) -> Iterator[str]:
    pooled = {
        name: MetricInfo(name=name, quantile=checks.quantile(name)[1])
        for name in policy.pooled
        if not columns.find(offered, name)
    }
    compared = [
        policy.metric,
        *(each.metric for each in policy.checks if each not in policy.limits),
    ]
    limited = {limit: pooled[limit.metric] for limit in policy.limits if limit.metric in pooled}
    return _too_few(policy, n, clusters, [pooled[m] for m in compared if m in pooled], limited)


def _too_few(
    policy: Policy,
    n: int,
    clusters: Ints | None,
    resampled: list[MetricInfo],
    limited: dict[checks.Limit, MetricInfo],
) -> Iterator[str]:
    def perfect(metric: MetricInfo) -> Paired:
        return Paired.of(metric, np.zeros(n), np.full(n, metric.best), clusters=clusters)

    alpha = policy.alpha
    notes = (resampling.too_small(perfect(metric), alpha) for metric in resampled)
    yield from (note.message for note in notes if note)
    for limit, metric in limited.items():
        if metric.quantile:
            share = metric.quantile if limit.lower_is_better else 1 - metric.quantile
            shown = levels.of_quantile(np.ones(n), float(share)).above(0.0, alpha)
        elif metric.bounds and metric not in resampled:
            shown = Assessment.alone(perfect(metric), limit.value, alpha, policy.method).above
        else:
            continue
        if not shown:
            yield (
                f"Even the best result on all {phrases.count(n, 'held-out case')} would not show "
                f"the {limit.kind} of {limit.value:g} on {metric.name}. Add cases, or ask for less."
            )


def _independent(held_out: Suite) -> pl.Series:
    ids = held_out.rows["id"]
    refs = _field("input_ref", ids, [held_out])
    return ids if refs is None else ids.filter(refs.fill_null(ids).is_first_distinct())


def _clusters(policy: Policy, ids: pl.Series, sources: list[Suite | Run]) -> Ints | None:
    values = _field(policy.cluster, ids, sources) if policy.cluster else None
    return None if values is None else _grouping(values.fill_null("alone " + ids)).codes


def _width(policy: Policy) -> float | None:
    if policy.bounds:
        return policy.bounds[1] - policy.bounds[0]
    return 1.0 if policy.oracle and policy.metric is None else None


def _field(name: str, ids: pl.Series, sources: list[Suite | Run]) -> pl.Series | None:
    """These cases' values, from the first source that has the field for any of them."""
    for source in sources:
        if (column := columns.lookup(source.rows, name)) is None:
            if name in source.table.derived:
                return source.table.derived[name](ids)
            continue
        known = pl.DataFrame({"id": source.rows["id"], "value": cells.as_ids(column)}).unique("id")
        values = ids.to_frame().join(known, "id", "left", maintain_order="left")["value"]
        if values.null_count() < len(values):
            return values
    return None


def _grouping(values: pl.Series) -> Grouping:
    names, codes = np.unique(values.to_numpy().astype(str), return_inverse=True)
    return Grouping(names.tolist(), codes)


def _obstacle(
    policy: Policy, ids: pl.Series, sources: list[Suite | Run], holes: Bools, width: float | None
) -> Refusal | None:
    more = "Add cases and run `heldout seal`"
    slices = {}
    for name, value in sorted(policy.required_slices):
        if (values := _field(name, ids, sources)) is None:
            continue
        slices[name] = _grouping(values.fill_null("(none)"))
        if value not in slices[name].values:
            problem = f"no candidate could pass: no held-out case has {name} {quoted(value)}"
            return Refusal.of("cannot_pass.slice", name=name, value=value)
    best = best_case(policy, holes, width, _clusters(policy, ids, sources), slices)
    if best.verdict == "pass":
        return None
    reason = best.reasons[0]
    if reason.code == "rests_on_holes":
        problem = "the baseline has too many holes on the held-out side, and no pass rests on them"
        remedy = _RERUN
    elif reason.code == "slice_required":
        problem = "a required slice has too few held-out cases or clusters"
        remedy = f"{reason.message} {more}, or drop it from require_slice."
    elif policy.threshold > 0 and not reason.code.startswith("too_few"):
        problem = (
            f"even a win on all {phrases.count(len(ids), 'held-out case')} would not show a "
            f"min_delta of {policy.threshold:g}"
        )
        remedy = "Lower it in the plan. It is in the metric's units: 0.05 is five points."
    else:
        problem, remedy = "too few held-out cases or clusters count", f"{more}."
    return Refusal.of("cannot_pass", problem=problem, remedy=remedy)
