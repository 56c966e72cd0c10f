"""The one step that settles which metrics the runs are compared on, and what each one means."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Literal

from heldout.core import checks, options
from heldout.core.checks import Check
from heldout.core.findings import Finding, Refusal
from heldout.core.options import USAGE, format_flag
from heldout.core.policy import Policy
from heldout.core.wording import listed, quoted
from heldout.readers import cells, columns
from heldout.schema import directions, hints, names, outcome
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import Run

ORACLE = "oracle"  # As a metric: the grades of the oracles.


@dataclass(frozen=True, kw_only=True)
class MetricSource:
    """Where a metric's scores come from.

    Attributes:
        kind: A column of the runs, or what heldout computes it with.
        quantile: Which quantile of those scores is compared, if not their mean.
        columns: For a column, its name in each run, by role.
        bounds: Its range, if the user or a log declares one.
        asked: The name that the user gave. None if heldout chose the metric.
    """

    kind: Literal["column", "oracle", "corpus", "function", "ranking"]
    name: str
    quantile: Fraction | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    bounds: tuple[float, float] | None = None
    lower_is_better: bool = False
    usage: bool = False
    asked: str | None = None


@dataclass(frozen=True)
class Schema:
    """The reading of some runs: the main metric, that of each check, and what was chosen."""

    main: MetricSource
    checks: Mapping[Check, MetricSource] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()

    @property
    def sources(self) -> list[MetricSource]:
        return [self.main, *self.checks.values()]


def resolve(aligned: AlignedRuns, policy: Policy, *, has_labels: bool = False) -> Schema:
    """Return the source of every metric that a policy needs.

    Raises:
        Refusal: If there are two readings, or none.
    """
    outcome.require_settled(aligned)
    name = policy.metric or _implied(aligned, policy, has_labels)
    main = _source(aligned, name, policy.bounds, policy.lower_is_better)
    others = {}
    for check in policy.checks:
        base, quantile = _split(aligned, check.metric)
        if main.kind == "column" and cells.normal_name(base) == cells.normal_name(main.name):
            others[check] = replace(main, quantile=quantile)
        else:
            others[check] = _source(aligned, check.metric, None, check.lower_is_better)
    return Schema(main, others)


def require_directions(schema: Schema, policy: Policy) -> None:
    """Refuse a metric whose direction is a guess, whatever the result would be."""
    directions.require_for_checks(policy.checks)
    main = schema.main
    is_open = main.kind in ("column", "function") and not main.lower_is_better
    unclear = directions.is_costly(main.name) or _is_tail(main)
    if is_open and unclear and not policy.higher_is_better:
        raise Refusal.of("direction_unknown", metric=policy.metric or main.name)
    for check, source in schema.checks.items():
        if check.direction is None and _is_tail(source) and not source.lower_is_better:
            raise Refusal.of("direction_unknown.check", metric=check.metric)


def _is_tail(source: MetricSource) -> bool:
    """An upper quantile is nearly always asked of something that should be small."""
    return bool(source.quantile and 2 * source.quantile > 1)


def _source(
    aligned: AlignedRuns,
    name: str | None,
    bounds: tuple[float, float] | None,
    lower_is_better: bool,
) -> MetricSource:
    if name is None:
        return recorded(aligned, None, bounds, lower_is_better)
    name, quantile = _split(aligned, name)
    if (source := _computed(aligned, name)) is None:
        return replace(recorded(aligned, name, bounds, lower_is_better), quantile=quantile)
    return replace(source, quantile=quantile, bounds=bounds, lower_is_better=lower_is_better)


def _computed(aligned: AlignedRuns, name: str) -> MetricSource | None:
    """Return a metric that heldout computes. A column of the runs wins over all but `oracle`."""
    live = [arm for arm in aligned.arms if not arm.stored(name)]
    if name == ORACLE or (aligned.arms and not live):
        return MetricSource(kind="oracle", name=name)
    if any(outcome.holds(arm, name) for arm in live):
        return None
    if known := checks.corpus_name(name):
        return MetricSource(kind="corpus", name=known)
    if checks.is_function(name):
        return MetricSource(kind="function", name=str(name))
    has_rankings = any("items" in arm.rows.columns for arm in live)
    if not has_rankings and any(arm.metrics() for arm in live):
        return None
    from heldout.oracles import ranking

    if ranking.RankMeasure.parse(name):
        return MetricSource(kind="ranking", name=name)
    if has_rankings:
        offered = live[0].metrics()
        others = Finding("or_a_column", columns=offered) if offered else None
        raise Refusal.of("no_such_metric.ranking", name=name, usual=ranking.EXAMPLES, others=others)
    return None


def recorded(
    aligned: AlignedRuns,
    asked: str | None,
    bounds: tuple[float, float] | None = None,
    lower_is_better: bool = False,
) -> MetricSource:
    """Return a metric that every run holds. Without a name, the one that is their result."""
    found = [_named(arm, asked) if asked else _default(aligned, arm) for arm in aligned.arms]
    name = _common_name(aligned, [name for name, _ in found])
    costly = cells.normal_name(name) in USAGE
    usage = costly and bounds is None
    stated = [span for arm in aligned.arms if (span := arm.table.ranges.get(name))]
    if bounds is None and stated and not usage:
        bounds = min(low for low, _ in stated), max(high for _, high in stated)
    return MetricSource(
        kind="column",
        name=name,
        columns={arm.role: column for arm, (_, column) in zip(aligned.arms, found, strict=True)},
        bounds=bounds,
        lower_is_better=_declared_lower(aligned, name) or lower_is_better or costly,
        usage=usage,
        asked=asked,
    )


def _split(aligned: AlignedRuns, name: str) -> tuple[str, Fraction | None]:
    """Return the per-case metric that a name is about, and which quantile of it, if any."""
    base, quantile = checks.quantile(name)
    is_whole = quantile is None or any(outcome.holds(arm, name) for arm in aligned.arms)
    return (name, None) if is_whole else (base, quantile)


def has_oracles(aligned: AlignedRuns) -> bool:
    cases = aligned.every_case
    return ORACLE in cases.columns and cases[ORACLE].null_count() < cases.height


def _implied(aligned: AlignedRuns, policy: Policy, has_labels: bool) -> str | None:
    """Return the metric when none is named. None leaves it to the runs' own columns."""
    if policy.oracle is not None or policy.extract is not None:
        return ORACLE
    scores = [name for arm in aligned.arms for name in outcome.usual_scores(arm)]
    if has_oracles(aligned) and (has_labels or not scores):
        return ORACLE
    if scores and aligned.suite and ORACLE in aligned.suite.rows.columns and has_oracles(aligned):
        raise Refusal.of("scores_and_oracles", column=scores[0])
    if not scores:
        _refuse_raw_outputs(aligned)
    for arm in aligned.arms if "expected" in aligned.cases.columns else ():
        outcome.require_no_answers(arm, aligned.cases["expected"])
    return None


def _refuse_raw_outputs(aligned: AlignedRuns) -> None:
    """Beside raw outputs and their answers, a numeric column is as likely metadata as a score."""
    from heldout.oracles import ranking, registry

    answered = "expected" in aligned.cases.columns
    for arm in aligned.arms:
        offered = [*arm.metrics(), *arm.table.nested]
        others = Finding("or_a_column", columns=offered) if offered else None
        if arm.has("items") and (answered or not arm.metrics()):
            raise Refusal.of("rankings_unscored", arm.name, usual=ranking.EXAMPLES, others=others)
        if arm.has("text") and answered:
            kinds = ", ".join(registry.kinds())
            raise Refusal.of("outputs_unscored", arm.name, kinds=kinds, others=others)


def _declared_lower(aligned: AlignedRuns, name: str) -> bool:
    """Two logs of one harness that disagree on a metric's direction hold two different metrics."""
    lower = [arm.table for arm in aligned.arms if name in arm.table.lower_is_better]
    for other in (arm.table for arm in aligned.arms if name not in arm.table.lower_is_better):
        for table in (table for table in lower if table.format == other.format):
            raise Refusal.of(
                "direction_conflict.logs",
                name=name,
                table=table.name,
                other=other.name,
                format=table.format,
            )
    return bool(lower)


def _named(arm: Run, wanted: str) -> tuple[str, str]:
    declared = arm.table.metrics or {}
    if name := columns.find(declared, wanted):
        return name, declared[name]
    if column := columns.find(arm.rows.columns, wanted, spread=columns.SPREAD):
        return wanted, column
    if columns.lookup(arm.rows, wanted) is not None:
        return wanted, wanted
    usage = (name for name in options.USAGE if name in arm.rows.columns)
    choices = [*arm.metrics(), *arm.table.nested, *usage]
    remedy = f"Choose from {listed(choices, 30)}." if choices else "Check that the run was scored."
    role = cells.normal_name(wanted)
    for name in (
        name for name in choices if role in options.USAGE and hints.holds_usage(name, role)
    ):
        remedy = f"If {quoted(name)} holds it, add {format_flag('field', f'{role}={name}')}."
        break
    raise Refusal.of("no_such_metric", arm.name, wanted=wanted, remedy=remedy)


def _default(aligned: AlignedRuns, arm: Run) -> tuple[str, str]:
    declared = arm.table.default_metric
    return outcome.chosen(aligned, arm) if declared is None else _named(arm, declared)


def _common_name(aligned: AlignedRuns, found: list[str]) -> str:
    normal = {cells.normal_name(name) for name in found}
    if len(normal) == 1:
        return normal.pop() if normal <= set(names.SCORE) else found[0]
    if normal <= set(names.SCORE):
        return "score"
    other = next(n for n, name in enumerate(found) if name != found[0])
    raise Refusal.of(
        "different_metrics",
        found=found[0],
        name=aligned.arms[0].name,
        other_found=found[other],
        other_name=aligned.arms[other].name,
    )
