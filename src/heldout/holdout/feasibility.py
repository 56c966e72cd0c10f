"""Looks that no candidate could pass. They are refused without reading a held-out score."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
import polars as pl

from heldout.core import checks
from heldout.core.findings import Finding, Refusal
from heldout.core.policy import Policy
from heldout.engine import resampling
from heldout.engine.assessment import Assessment
from heldout.engine.decision import Decision, decide
from heldout.engine.describe import Evaluation
from heldout.engine.measure import Context, score_runs
from heldout.engine.paired import Evidence, Grouping, Paired
from heldout.engine.selection import NO_VALUE, among
from heldout.engine.units import grouping
from heldout.holdout import sides, submission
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


def _best_case(
    policy: Policy,
    holes: Bools,
    width: float | None,
    clusters: Ints | None,
    slices: Mapping[str, Grouping],
) -> Decision:
    """Return the decision on a candidate that wins every case, by the whole `width` of the range.

    `holes` marks the independent cases for which the baseline has no score.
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


def obstacle_in_cases(plan: Plan, held_out: Suite) -> Refusal | None:
    """Return why no candidate could pass, if the cases alone show it."""
    policy, ids = plan.budget.next_policy(), _independent(held_out)
    return _obstacle(policy, ids, [held_out], np.zeros(len(ids), dtype=bool), _width(policy))


def too_small_by_name(plan: Plan, held_out: Suite) -> Iterator[Finding]:
    """Yield the metrics that need more cases, unless the runs have a column of the same name."""
    policy, ids = plan.budget.next_policy(), _independent(held_out)
    return _by_name(policy, len(ids), _clusters(policy, ids, [held_out]), [])


def require_feasible(
    state: State,
    policy: Policy,
    suite: Suite,
    given: Submission | None,
    optimize: Evaluation | None,
) -> None:
    """Refuse a look that no candidate could pass.

    `given` is None before the held-out side is run. Under a vault, `suite` may lack that side.
    """
    trained = (given and given.scope.trained_on) or ()
    ids = as_series([c.id for c in state.judged if not c.clone and c.id not in trained])
    metric = optimize.decision.evidence.primary.metric if optimize else None
    holes = np.zeros(len(ids), dtype=bool)
    if given:
        holes = unscored(given.baseline, ids, policy, suite, with_flags=True)
    if holes.any() and metric and metric.bounds is None and not metric.usage:
        raise Refusal.of("cannot_pass.holes", metric=metric.name)
    sources = [suite, *(given.runs if given else ())]
    width = metric.width if metric else _width(policy)
    if refusal := _obstacle(policy, ids, sources, holes, width):
        raise refusal
    clusters = _clusters(policy, ids, sources)
    if optimize:
        require_size(policy, optimize.decision.evidence, len(ids), clusters)
    elif given:
        for why in _by_name(policy, len(ids), clusters, [*given.baseline.metrics()]):
            raise Refusal.of("cannot_pass.size", why=why)


def require_size(policy: Policy, evidence: Evidence, n: int, clusters: Ints | None) -> None:
    """Refuse too few cases for a metric or limit. The evidence only says what kinds those are."""
    resampled = [sample.metric for sample in evidence.resampled]
    limited = {limit: sample.metric for limit, sample in evidence.limits.items()}
    for why in _too_few(policy, n, clusters, resampled, limited):
        raise Refusal.of("cannot_pass.size", why=why)


def _by_name(
    policy: Policy, n: int, clusters: Ints | None, offered: list[str]
) -> Iterator[Finding]:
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
) -> Iterator[Finding]:
    def perfect(metric: MetricInfo) -> Paired:
        return Paired.of(metric, np.zeros(n), np.full(n, metric.best), clusters=clusters)

    alpha = policy.alpha
    yield from filter(None, (resampling.too_small(perfect(each), alpha) for each in resampled))
    for limit, metric in limited.items():
        if metric.quantile:
            share = metric.quantile if limit.lower_is_better else 1 - metric.quantile
            shown = levels.of_quantile(np.ones(n), float(share)).above(0.0, alpha)
        elif metric.bounds and metric not in resampled:
            shown = Assessment.alone(perfect(metric), limit.value, alpha, policy.method).above
        else:
            continue
        if not shown:
            asked = {"kind": limit.kind, "limit": limit.value, "metric": metric.name}
            yield Finding("limit_out_of_reach", cases=n, **asked)


def _independent(held_out: Suite) -> pl.Series:
    return held_out.rows["id"].filter(sides.inputs(held_out).is_first_distinct())


def _clusters(policy: Policy, ids: pl.Series, sources: list[Suite | Run]) -> Ints | None:
    values = _field(policy.cluster, ids, sources) if policy.cluster else None
    return None if values is None else grouping(values.fill_null("alone " + ids)).codes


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


def _obstacle(
    policy: Policy, ids: pl.Series, sources: list[Suite | Run], holes: Bools, width: float | None
) -> Refusal | None:
    slices = {}
    for name, value in sorted(policy.required_slices):
        if (values := _field(name, ids, sources)) is None:
            continue
        slices[name] = grouping(values.fill_null(NO_VALUE))
        if value not in slices[name].values:
            return Refusal.of("cannot_pass.slice", name=name, value=value)
    best = _best_case(policy, holes, width, _clusters(policy, ids, sources), slices)
    if best.verdict == "pass":
        return None
    reason = best.reasons[0]
    if reason.code == "rests_on_holes":
        return Refusal.of("cannot_pass.many_holes")
    if reason.code == "slice_required":
        return Refusal.of("cannot_pass.small_slice", why=reason)
    if policy.threshold > 0 and not reason.code.startswith("too_few"):
        return Refusal.of("cannot_pass.min_delta", cases=len(ids), min_delta=policy.threshold)
    return Refusal.of("cannot_pass")


def unscored(run: Run, ids: pl.Series, policy: Policy, suite: Suite, *, with_flags: bool) -> Bools:
    """Return which of these cases have nothing but holes in this run. No output is graded.

    `with_flags` also counts rows that another column marks, such as a status of timeout. Whether
    such a mark counts can depend on the row's score, so it is not for a candidate's held-out rows.
    """
    rows = submission.outcomes(run, policy)
    scored = rows["id"].filter(~rows["failed"])
    column = submission.recorded_scores(run, policy)
    if column is not None and (policy.metric or "oracle" not in suite.rows.columns):
        numbers, junk = cells.as_numbers(column)
        scored = rows["id"].filter(~rows["failed"] & (numbers.is_not_null() | junk))
        if with_flags:
            with suppress(Refusal):  # The look raises it again, if it may be told.
                asked = Policy(metric=policy.metric, trials="mean")
                (alone,) = score_runs({"run": run}, Context(), asked).runs
                scored = alone.run.rows["id"].filter(
                    ~np.isnan(alone.main.values) & ~alone.run.failed
                )
    holes = ~among(ids, scored)
    return holes if run.table.unlisted is None else holes & among(ids, rows["id"])
