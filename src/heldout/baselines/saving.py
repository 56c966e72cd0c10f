"""`baseline save`: runs of one system, scored as a comparison would score them, as one save."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from msgspec import Struct

from heldout.baselines import comparison, edits, history, store
from heldout.baselines.changes import Changes, digests_of
from heldout.baselines.save import SCHEMA, Coded, Log, Save, Shown, packed, saved
from heldout.core import options
from heldout.core.findings import Finding, Refusal
from heldout.core.options import Files
from heldout.core.policy import Measurement, Policy
from heldout.core.report import Noise, Note, in_words
from heldout.diagnostics import comparability
from heldout.engine.measure import Loaded, Scored, score_runs
from heldout.metrics.recorded import of_column
from heldout.readers import Data, cells, columns, is_path
from heldout.schema import judgments, names, resolve
from heldout.schema.resolve import ORACLE
from heldout.schema.run import CASE, GRADED_OUTPUTS, UNSCORED, Graded, Run, trial_labels
from heldout.stats.base import Floats
from heldout.storage import repository

_ANSWERS = (*names.SUITE_ALIASES["expected"], "label")
_HIDDEN = (columns.GRADER, UNSCORED, judgments.OPPONENT, judgments.FIRST, judgments.SECOND)
_MOST_RULERS = 10  # A column with more values than this holds verdicts, and names no grader.


class SaveResult(Struct, frozen=True, kw_only=True):
    """What `save` did. `noise` is in the units of the main metric, a share of passes if `rate`."""

    name: str
    save: str
    path: str
    anchor: bool
    cases: int
    runs: int
    rate: bool
    noise: Noise | None
    warnings: list[Note]


def save(
    name: str,
    runs: Sequence[Data],
    files: Files,
    how: Measurement,
    load: Callable[[Mapping[str, Data], Files, Policy], Loaded],
    *,
    anchor: bool,
    with_text: bool,
) -> SaveResult:
    baseline, policy = store.Baseline.of(name.removeprefix("@")), how.asking()
    _require_distinct(runs, files)
    results = {f"run {number}": run for number, run in enumerate(runs, 1)}
    loaded = load(results, files, policy)
    _require_one_system(loaded, files)
    each = [_measured(loaded, label) for label in results]
    first, earlier = each[0], None
    primary = first.runs[0].main
    if primary.pooling and not with_text and primary.metric.name not in _scores(first):
        raise Refusal.of("save_needs_outputs", metric=primary.metric.name)
    if baseline.entries and not anchor:
        last = len(baseline.entries) - 1
        earlier = baseline.entries[baseline.anchor_of(last, baseline.entries[last].read()[0])].id
    graded = _graded(first, loaded.policy)
    frames = [_rows(part, graded, loaded.policy, with_text) for part in each]
    held = sorted(set.intersection(*(set(scores.columns) for scores, _ in frames)))
    scores = pl.concat(scores.select(held) for scores, _ in frames)
    fields = pl.concat(
        [_numbered(fields, number, len(each)) for number, (_, fields) in enumerate(frames, 1)],
        how="diagonal_relaxed",
    )
    ids = sorted({case for part in each for case in part.units.aligned.cases["id"]})
    case = fields["id"].cast(pl.Enum(ids)).to_physical().to_list()
    made = Save(
        schema=SCHEMA,
        saved_at=baseline.next_time().isoformat(timespec="microseconds"),
        commit=repository.commit(Path.cwd()),
        anchor=earlier,
        runs=len(runs),
        log=_log(each, loaded, held),
        shown=Shown(
            metric=_shown(first, graded, loaded, held),
            range=policy.bounds,
            lower_is_better=policy.lower_is_better,
            higher_is_better=policy.higher_is_better,
            cluster=policy.cluster,
        ),
        graded=graded,
        ids=ids,
        case=None if case == list(range(len(ids))) else case,
        errors=fields["error"].arg_true().to_list(),
        scores={column.name: _compact(column) for column in scores},
        fields={column.name: Coded.of(column) for column in fields.drop("id", "error")},
        digests=packed(_digests(loaded), ids),
    )
    noise, holes = None, 0
    if made.shown.metric:
        own = history.snapshot(made, made.shown.metric, primary.metric, set(ids))
        noise, holes = comparison.noise(own.flakiness(), policy.alpha), own.holes
    entry = baseline.add(made, moves_anchor=anchor)
    return SaveResult(
        name=baseline.name,
        save=entry.id,
        path=os.path.relpath(entry.path),
        anchor=earlier is None,
        cases=len(ids),
        runs=len(runs),
        rate=primary.metric.rate,
        noise=noise,
        warnings=[*in_words([*loaded.findings, *_cautions(made, holes)])],
    )


def _require_distinct(runs: Sequence[Data], files: Files) -> None:
    if not runs:
        raise Refusal.of("nothing_to_save")
    paths = [os.path.realpath(run) for run in runs if is_path(run)]
    if twice := {path for path in paths if paths.count(path) > 1}:
        raise Refusal.of("run_given_twice.save", twice=twice)
    if files.labels and len(runs) > 1:
        raise Refusal.of("labels_for_repeats")


def _require_one_system(loaded: Loaded, files: Files) -> None:
    runs = list(loaded.runs.values())
    if len(models := {run.table.model for run in runs} - {None}) > 1:
        raise Refusal.of("repeats_of_several_systems", str=sorted(map(str, models)))
    if any(map(saved, runs)) and (len(runs) > 1 or files.cases is not None):
        raise Refusal.of("save_copied_with_changes")
    for run in runs[1:]:
        if edited := Changes.of(runs[0], run, None).edited.ids:
            raise Refusal.of(
                "repeats_on_other_versions", run.name, edited=min(edited), name=runs[0].name
            )


def _measured(loaded: Loaded, label: str) -> Scored:
    """One run as the baseline. Holding it against the first shows any other grader or answer."""
    run, policy = loaded.runs[label], loaded.policy
    numbered = "trial" in run.rows.columns and run.rows["id"].is_duplicated().any()
    if policy.trials is None and run.table.aggregate is None and numbered:
        policy = replace(policy, trials="mean")
    if _has_no_default(run, loaded):
        policy = replace(policy, metric=next(iter(run.metrics())))
    alone = score_runs({"baseline": run}, loaded, policy)
    if label != (first := next(iter(loaded.runs))):
        repeated = "last" if policy.trials == "last" else "mean"
        score_runs(loaded.pair(first, label).by_role, loaded, replace(policy, trials=repeated))
    return alone.whole or alone


def _has_no_default(run: Run, loaded: Loaded) -> bool:
    """Whether it has several scores and no main one. All are saved, so none need be chosen yet."""
    policy = loaded.policy
    stated = {*run.rows.columns, *(loaded.suite.rows.columns if loaded.suite else ())}
    if policy.metric or policy.oracle or policy.extract or run.table.default_metric:
        return False
    offered = [cells.normal_name(name) for name in run.metrics()]
    if run.table.metrics is not None:
        return len(offered) > 1
    raw = {"expected", "text"} <= stated or {"oracle", "items"} & stated
    usual = [name for name in offered if name in names.SCORE]
    return "score" not in offered and len(usual or ([] if raw else offered)) > 1


def _shown(first: Scored, graded: Graded | None, loaded: Loaded, held: list[str]) -> str | None:
    if _has_no_default(next(iter(loaded.runs.values())), loaded):
        return None
    name = first.runs[0].main.metric.name
    return graded.column if graded and name == graded.name else columns.find(held, name)


def _graded(measured: Scored, policy: Policy) -> Graded | None:
    scoring = measured.runs[0]
    if scoring.main.recorded or scoring.main.pooling:
        return scoring.run.graded
    return Graded(
        asked=policy.metric or ORACLE,
        name=scoring.main.metric.name,
        grader=scoring.main.grader,
        oracle=policy.oracle,
        extract=policy.extract,
        versions={
            name: str(v)
            for name, v in sorted(scoring.main.method.items())
            if name not in ("oracle", "extract")
        },
    )


def _scores(measured: Scored) -> dict[str, Floats]:
    """Every number that a later comparison could ask for. An answer that is a number is none."""
    aligned, primary = measured.units.aligned, measured.runs[0].main
    arm, found = aligned.arms[0], {}
    offered = [n for n in arm.metrics() if cells.normal_name(n) not in _ANSWERS]
    known = set(arm.rows.columns) & {*options.USAGE, *names.OUTPUTS} - {*GRADED_OUTPUTS}
    for name in (*offered, *sorted(known)):
        with suppress(Refusal):  # Only the main metric must be sound.
            found[name] = of_column(arm, resolve.recorded(aligned, name)).values
    if primary.recorded and not primary.pooling:
        found[columns.find(found, primary.metric.name) or primary.metric.name] = primary.values
    return found


def _rows(
    measured: Scored, graded: Graded | None, policy: Policy, with_text: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The scores and the other fields of each trial that counts."""
    aligned, primary = measured.units.aligned, measured.runs[0].main
    arm, scores = aligned.arms[0], _scores(measured)
    fields = {"id": arm.rows["id"], "error": pl.Series(arm.failed)}
    if graded and not primary.recorded and not primary.pooling:
        scores[graded.column] = primary.values
        if primary.applies is not None:
            fields[UNSCORED] = pl.Series(~primary.applies[arm.case])
    for name in filter(None, ("input_ref", "must_pass", policy.cluster)):
        if name != "id" and (column := aligned.field(name)) is not None:
            fields[name] = column.gather(arm.case)
    texts = (*GRADED_OUTPUTS, "expected", "oracle") if with_text else ()
    for column in arm.rows:
        if column.name in (*_HIDDEN, *texts):
            fields[column.name] = column
        elif comparability.names_ruler(column.name) and column.n_unique() <= _MOST_RULERS:
            fields[column.name] = cells.shortened(cells.comparable(column))
    labels, counts = trial_labels(arm), arm.rows[CASE].is_first_distinct()
    if measured.units.aggregate is not None:
        order = arm.rows.select(pl.int_range(1, pl.len() + 1).over(CASE)).to_series()
        fields["trial"] = order.cast(pl.String) if labels is None else labels
        keys = pl.DataFrame({"case": arm.case, "trial": fields["trial"]})
        counts = keys.to_struct().is_first_distinct()
    taken = {cells.normal_name(columns.bare(name)) for name in fields} - {"id"}
    main = cells.normal_name(primary.metric.name)
    kept = {k: v for k, v in scores.items() if cells.normal_name(k) not in taken - {main}}
    fields = {k: v for k, v in fields.items() if k not in kept}
    numbers = (pl.Series(k, v, nan_to_null=True).filter(counts) for k, v in kept.items())
    return pl.DataFrame([*numbers]), pl.DataFrame(fields).filter(counts)


def _numbered(fields: pl.DataFrame, run: int, runs: int) -> pl.DataFrame:
    if runs == 1:
        return fields
    within = "/" + pl.col("trial") if "trial" in fields.columns else pl.lit("")
    return fields.with_columns(trial=pl.lit(f"run {run}") + within)


def _compact(scores: pl.Series) -> list[int | float | None]:
    return [int(s) if s is not None and s.is_integer() and abs(s) < 2**53 else s for s in scores]


def _log(each: Sequence[Scored], loaded: Loaded, held: list[str]) -> Log:
    runs = list(loaded.runs.values())
    table, aggregate = runs[0].table, each[0].units.aggregate
    trials = table.trials
    if len(runs) > 1:
        aggregate = aggregate or "mean"
        counts = (np.bincount(m.units.aligned.arms[0].case).max(initial=1) for m in each)
        trials = sum(max(int(n), r.table.trials or 1) for n, r in zip(counts, runs, strict=True))
    return Log(
        format=table.format,
        model=next(filter(None, (run.table.model for run in runs)), None),
        graders={name: by for run in runs for name, by in run.table.graders.items()},
        tasks={name: version for run in runs for name, version in run.table.tasks.items()},
        metrics=None
        if table.metrics is None
        else {n: c for n, c in table.metrics.items() if n in held},
        lost=0 if loaded.suite else table.lost,
        default_metric=table.default_metric,
        lower_is_better=sorted(table.lower_is_better),
        ranges=dict(table.ranges),
        trials=trials,
        aggregate=aggregate or table.aggregate,
        partial=table.partial,
        positional=table.positional or table.reading.id_field == columns.POSITION,
    )


def _digests(loaded: Loaded) -> edits.Digests:
    found = dict(edits.digests(loaded.suite.rows, "cases")) if loaded.suite else {}
    for run in loaded.runs.values():
        for key, by_id in digests_of(run).items():
            found[key] = {**found.get(key, {}), **by_id}
    return found


def _cautions(made: Save, holes: int) -> Iterator[Finding]:
    if holes:
        yield Finding("holes", trials=holes)
    if not made.digests:
        yield Finding("edits_unseen")
