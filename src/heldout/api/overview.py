"""What was understood of one file: the facts behind `heldout show`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl
from msgspec import Struct

from heldout.api import loader
from heldout.core import options
from heldout.core.findings import Finding, Refusal
from heldout.core.options import Files
from heldout.core.policy import Policy
from heldout.core.report import Grader
from heldout.diagnostics import comparability, flags
from heldout.diagnostics.runs import headline
from heldout.engine.measure import Loaded
from heldout.engine.selection import select
from heldout.engine.units import Units
from heldout.metrics.base import MetricInfo, ScoredRun, Scores
from heldout.metrics.scoring import of_column
from heldout.readers import cells
from heldout.readers.columns import (
    bare,
)
from heldout.readers.harness.support import SeveralRuns
from heldout.readers.table import Table
from heldout.schema import names, outcome, resolve
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import Run
from heldout.schema.suite import HELD_OUT

_MOST_RUNS = 16  # The file is read again for each.
_AS_MEANS = Policy(trials="mean")
_OF_A_CASE = {*names.CONTRACT, *(name for usual in names.SUITE_ALIASES.values() for name in usual)}


class MetricSummary(Struct, kw_only=True):
    """`mean` counts holes as `compare` does. `headline` is the harness's own figure.

    `reported` repeats that where holes make the two differ. `default` marks the harness's own
    metric, and `chosen` the one that `compare` takes if none is named.
    """

    name: str
    mean: float | None = None
    reported: float | None = None
    headline: float | None = None
    rate: bool = False
    ungraded: int = 0
    default: bool = False
    chosen: bool = False
    lower_is_better: bool = False
    unsure_direction: bool = False
    problem: str | None = None


class FieldSummary(Struct):
    name: str
    distinct: int


class Repeats(Struct):
    """Rows per case, and how the file says to combine them."""

    fewest: int
    most: int
    aggregate: str | None


class HoleSummary(Struct):
    error: int
    absent: int
    unknown: int


class Overview(Struct, kw_only=True):
    """`columns` has the field that was taken for each role, if that has another name."""

    file: str
    format: str
    kind: Literal["run", "suite"]
    split: str = "all"
    cases: int
    rows: int
    ids: list[str]
    columns: dict[str, str] = {}
    labels: list[str] = []
    model: str | None = None
    grader: str | None = None
    task: str | None = None
    repeats: Repeats | None = None
    holes: HoleSummary | None = None
    metrics: list[MetricSummary] = []
    fields: list[FieldSummary]
    warnings: list[str] = []


def overviews(file: str, files: Files, metric: str | None) -> list[Overview]:
    """One for each run in the file, or one for its cases."""
    try:
        with loader.loading({"run": file}, files, Policy(metric=metric)) as loaded:
            return [_of_run(loaded, file, files, metric)]
    except SeveralRuns as several:
        if len(several.runs) > _MOST_RUNS:
            raise
        return [found for run in several.runs for found in overviews(run, files, metric)]
    except Refusal as refusal:
        if metric is not None or files.cases is not None:
            raise
        return [_of_cases_only(file, files, refusal)]


def _of_cases_only(file: str, files: Files, as_run: Refusal) -> Overview:
    """A list of ids or a benchmark's checkout is no run. For any other file, `as_run` stands."""
    try:
        suite = loader.load_suite(file, files)
    except Refusal:
        raise as_run from None
    if suite.table.metrics is not None:
        raise as_run
    side = "all" if suite.rows[HELD_OUT].any() else "optimize"
    return _of_suite(suite.table, suite.rows, side, list(_warnings(suite.table)))


def _of_suite(table: Table, rows: pl.DataFrame, side: str, warnings: list[str]) -> Overview:
    return Overview(
        file=table.name,
        format=table.format,
        kind="suite",
        split=side,
        cases=rows["id"].n_unique(),
        rows=rows.height,
        ids=rows["id"].unique().sort().head(3).to_list(),
        columns=dict(table.roles),
        fields=_fields(rows, set()),
        warnings=warnings,
    )


def _of_run(loaded: Loaded, file: str, files: Files, metric: str | None) -> Overview:
    run, side = loaded.runs["run"], loaded.policy.split or "all"
    warnings = [*(note.message for note in loaded.findings), *_warnings(run.table)]
    if metric is None and files.cases is None and _holds_cases(run):
        return _of_suite(run.table, run.rows, side, warnings)
    uncounted = run.table.unlisted is not None and loaded.suite is None
    if uncounted:
        run = replace(run, table=replace(run.table, unlisted=None))
        warnings.append("It lists only successes, so it has no mean without --cases.")
    aligned = select(
        AlignedRuns.of({"run": run}, loaded.suite), Policy(split=side), loaded.scope
    ).aligned
    arm = aligned.arms[0]
    counts = np.bincount(arm.case, minlength=aligned.cases.height)
    present = counts[counts > 0] if counts.any() else np.zeros(1, dtype=int)
    most = max(int(present.max()), run.table.trials or 1)
    chosen, notes = _choices(aligned, metric)
    shown = [metric] if metric else _metric_names(aligned)
    metrics = [
        MetricSummary(name=name)
        if uncounted
        else _metric(aligned, name, chosen, strict=bool(metric))
        for name in shown
    ]
    for each in metrics:
        if each.mean is not None and each.reported is None and run.table.headline:
            found = headline(run, each.name, each.rate, None)
            notes += [note.message for note in found]
    grader, task = comparability.stated(replace(run, rows=arm.rows), metric or chosen)
    return Overview(
        file=run.name,
        format=run.table.format,
        kind="run",
        split=side,
        cases=aligned.cases.height,
        rows=arm.rows.height,
        ids=aligned.cases["id"].head(3).to_list(),
        repeats=Repeats(int(present.min()), most, run.table.aggregate if most > 1 else None),
        holes=HoleSummary(int(arm.failed.sum()), _absent(aligned), arm.unknown),
        columns=dict(run.table.roles),
        labels=list(files.score_of),
        model=run.table.model,
        grader=grader,
        task=task,
        metrics=metrics,
        fields=_fields(arm.rows, {"trial", "error", *options.USAGE, *run.metrics().values()})
        + [
            FieldSummary(name, of(arm.rows["id"]).n_unique())
            for name, of in run.table.derived.items()
        ],
        warnings=[*warnings, *notes],
    )


def _choices(aligned: AlignedRuns, metric: str | None) -> tuple[str | None, list[str]]:
    """The metric that `compare` would take if none were named, and what it would say or ask."""
    arm = aligned.arms[0]
    notes = list(flags.of_flags(arm, True))
    chosen, asked = arm.table.default_metric, []
    if metric is None and (arm.metrics() or not _has_outputs(arm)):
        try:
            schema = resolve.resolve(aligned, Policy())
            chosen = schema.main.name
            notes += schema.findings
        except Refusal as refusal:
            asked = [f"No metric is taken by default: {refusal.problem}. {refusal.remedy}"]
    return chosen, [*dict.fromkeys(note.message for note in notes), *asked]


def _has_outputs(arm: Run) -> bool:
    return not {"text", "items"}.isdisjoint(arm.rows.columns)


def _holds_cases(run: Run) -> bool:
    """Whether a plain table has nothing in it that a system could have produced."""
    if run.table.metrics is not None or run.table.unlisted is not None:
        return False
    results = {"trial", "error", *names.OUTPUTS, *options.USAGE}
    scores = {cells.normal_name(name) for name in run.metrics()} - _OF_A_CASE
    found = outcome.search(AlignedRuns.of({"run": run}, None))
    scores |= {each.name for each in found if each.kind <= outcome.Kind.VERDICT} - {"label"}
    return not scores and results.isdisjoint(run.rows.columns)


def _warnings(table: Table) -> Iterator[str]:
    yield from (note[:1].upper() + note[1:] for note in table.notes)
    yield from (Finding(each.key, **each.params, role="run").message for each in table.findings)
    if table.partial and table.unlisted is None:
        yield f"It cannot serve as a suite, because {table.partial}."
    if table.positional:
        yield "The ids are only positions, so other runs must take the cases in the same order."


def _metric_names(aligned: AlignedRuns) -> list[str]:
    run = aligned.arms[0]
    found = (each for each in outcome.search(aligned) if each.kind <= outcome.Kind.VERDICT)
    derived = [each.name for each in found if not each.labels]
    measured = [
        name
        for name in options.USAGE
        if name in run.rows.columns and run.rows[name].null_count() < run.rows.height
    ]
    counters = [bare(name) for name in run.rows.columns if name.startswith("metrics.")]
    return list(dict.fromkeys([*run.metrics(), *derived, *counters, *measured]))


def _units(aligned: AlignedRuns, measure: Scores) -> Units:
    return Units.of(aligned, [ScoredRun(aligned.arms[0], measure)], _AS_MEANS)


def _absent(aligned: AlignedRuns) -> int:
    """Trials without a row. They are the same under every metric, and also if there is none."""
    zeros = np.zeros(aligned.arms[0].rows.height)
    measure = Scores(MetricInfo(name="rows"), zeros, Grader("recorded", ""))
    return _units(aligned, measure).outcomes(measure, 0)[0].absent


def _metric(aligned: AlignedRuns, name: str, chosen: str | None, *, strict: bool) -> MetricSummary:
    arm = aligned.arms[0]
    table = replace(arm.table, reading=replace(arm.table.reading, metric=name))
    aligned = replace(aligned, arms=(replace(arm, table=table),))
    try:
        source = resolve.recorded(aligned, name)
        measure = of_column(aligned.arms[0], source)
    except Refusal as refusal:
        if strict:
            raise
        return MetricSummary(name=name, problem=f"{refusal.problem}. {refusal.remedy}")
    units, scale = _units(aligned, measure), measure.metric
    scores = units.fold(measure, 0).scores
    known = scores[~np.isnan(scores)]
    mean = float(known.mean()) if len(known) else None
    holes = units.outcomes(measure, 0)[0]
    reported = table.headline.get(scale.name)
    differs = holes.total and reported is not None and abs(reported - (mean or 0)) > 1e-9
    return MetricSummary(
        name=name,
        mean=mean,
        reported=reported if differs and table.aggregate in (None, "mean") else None,
        headline=reported,
        rate=scale.rate,
        ungraded=0 if scale.usage else holes.ungraded,
        default=name == table.default_metric,
        chosen=cells.normal_name(name) == cells.normal_name(chosen or ""),
        lower_is_better=scale.lower_is_better,
        unsure_direction=not (source.is_directed or source.lower_is_better),
    )


def _fields(rows: pl.DataFrame, results: set[str]) -> list[FieldSummary]:
    return [
        FieldSummary(bare(column.name), cells.as_text(column).drop_nulls().n_unique())
        for column in rows
        if column.name not in ("id", *results)
        and not column.name.startswith(("\0", "scores.", "metrics."))
        and column.null_count() < len(column)
    ]
