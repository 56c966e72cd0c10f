"""`baseline save`: runs of one system, scored as a comparison would score them, as one save."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from msgspec import Struct

from heldout.baselines import doubts, drift, edits, noise, store
from heldout.baselines.changes import SuiteChanges, digests_of
from heldout.baselines.drift import fold_save
from heldout.baselines.save import (
    SCHEMA,
    SCORING,
    EncodedColumn,
    RunFacts,
    Save,
    ScoringOptions,
    as_saved,
)
from heldout.core import options
from heldout.core.findings import Finding, Refusal
from heldout.core.options import Files
from heldout.core.policy import Measurement, Policy
from heldout.core.report import Noise, Note, in_words
from heldout.engine.measure import Loaded, Scored, score_runs
from heldout.metrics.base import ScoredRun, Scores
from heldout.metrics.scoring import of_column
from heldout.readers import Data, cells, columns, is_path
from heldout.schema import failures, graders, judgments, names, resolve, weights
from heldout.schema.run import CASE, GRADED_OUTPUTS, UNSCORED, Graded, trial_labels
from heldout.stats.base import Floats
from heldout.storage import repository

_INTERNAL = (columns.GRADER, UNSCORED, judgments.OPPONENT, judgments.FIRST, judgments.SECOND)
_MOST_GRADERS = 10  # A column with more values than this holds verdicts, and names no grader.


class SaveResult(Struct, frozen=True, kw_only=True):
    """What `save` did. `noise` is in the units of the main metric, a share of passes if `rate`."""

    name: str
    save: str
    path: str
    anchor: bool
    rose: bool  # It became the anchor by being better than the last.
    cases: int
    runs: int
    rate: bool
    noise: Noise | None
    warnings: list[Note]


@dataclass(frozen=True)
class SaveDraft:
    """A save that is not yet written. With `resets`, the user has made it the only anchor."""

    baseline: store.Baseline
    made: Save
    back: drift.WayBack | None
    resets: bool
    rate: bool
    noise: Noise | None
    warnings: list[Note]

    def write(self, *, gained: bool = False) -> SaveResult:
        """Add it to the baseline, as the anchor if it is better or the suites together `gained`."""
        made, rose = self.made, False
        if self.back and (gained or self.back.is_a_loss()):
            made, rose = drift.as_anchor(made, self.back.step), True
        entry = self.baseline.add(made, moves_anchor=self.resets or rose)
        return SaveResult(
            name=self.baseline.name,
            save=entry.id,
            path=os.path.relpath(entry.path),
            anchor=made.anchor is None,
            rose=rose,
            cases=len(made.ids),
            runs=made.runs,
            rate=self.rate,
            noise=self.noise,
            warnings=self.warnings,
        )


def draft(
    name: str,
    runs: Sequence[Data],
    files: Files,
    how: Measurement,
    load: Callable[[Mapping[str, Data], Files, Policy], Loaded],
    *,
    anchor: bool,
    with_text: bool,
) -> SaveDraft:
    """Score runs of one system as the next save of the baseline of this name."""
    baseline = store.Baseline.of(name.removeprefix("@"))
    _require_distinct(runs, files)
    loaded = load({f"run {n}": run for n, run in enumerate(runs, 1)}, files, how.asking())
    _require_one_system(loaded, files)
    scored, has_main = _score(loaded)
    main, policy = scored.runs[0].main, loaded.policy
    graded = _graded(scored.runs[0], policy)
    numbers, fields = zip(
        *(_rows(scored, run, policy, with_text) for run in scored.runs), strict=True
    )
    metrics = sorted(set.intersection(*(set(each.columns) for each in numbers)))
    is_graded = graded is not None and graded.name == main.metric.name
    metric = graded.column if graded and is_graded else columns.find(metrics, main.metric.name)
    if main.pooling and not with_text and metric is None:
        raise Refusal.of("save_needs_outputs", metric=main.metric.name)
    scores = pl.concat(each.select(metrics) for each in numbers)
    rows = pl.concat(fields, how="diagonal_relaxed")
    ids, case = scored.aligned.cases["id"].to_list(), rows[CASE].to_list()
    made = Save(
        schema=SCHEMA,
        saved_at=baseline.next_time().isoformat(timespec="microseconds"),
        commit=repository.commit(Path.cwd()),
        anchor=None,
        options=_options(files, loaded),
        runs=len(runs),
        facts=_facts(scored, loaded, metrics),
        scoring=ScoringOptions.of(metric if has_main else None, policy),
        graded=graded,
        ids=ids,
        case=None if case == list(range(len(ids))) else case,
        errors=rows["error"].arg_true().to_list(),
        scores={column.name: _compact(column) for column in scores},
        fields={column.name: EncodedColumn.of(column) for column in rows.drop(CASE, "error")},
        digests=edits.pack(_digests(loaded), ids),
        doubts=list(dict.fromkeys(doubt for doubt, _, _ in doubts.collect(scored))),
    )
    findings, found, snapshot = [*loaded.findings, *scored.findings], None, None
    if made.scoring.metric:
        snapshot = fold_save(made, made.scoring.metric, main.metric, set(ids))
        found = noise.summarise(snapshot.flakiness(), policy.alpha)
        findings += [Finding("holes", trials=snapshot.holes)] if snapshot.holes else []
    if not made.digests:
        findings.append(Finding("edits_unseen"))
    back = None
    if baseline.entries and not anchor:
        known = len(baseline.entries[-1].read()[0].ids)
        if 2 * len(ids) < known and policy.split in (None, "all"):
            raise Refusal.of("save_too_small", f"@{baseline.name}", cases=len(ids), known=known)
        made, back = drift.with_anchors(made, snapshot, baseline, policy.alpha)
    return SaveDraft(
        baseline, made, back, anchor, main.metric.rate, found, list(in_words(findings))
    )


def gained_on_average(drafts: Sequence[SaveDraft], weights: Sequence[float]) -> bool:
    """Return whether the suites' weighted average is shown to be above that of their anchors."""
    ways = [(each.back, weight) for each, weight in zip(drafts, weights, strict=True) if each.back]
    return len(ways) > 1 and drift.WayBack.on_average(*zip(*ways, strict=True)).is_a_loss()


def _options(files: Files, loaded: Loaded) -> dict[str, Any]:
    """Return the options to remember. A function of the user's cannot be stored."""
    for copied in filter(None, map(as_saved, loaded.runs.values())):
        return dict(copied.options)
    stated = {} if loaded.policy.functions else loaded.policy.stated()
    return files.stated | {name: stated[name] for name in SCORING if stated.get(name)}


def _require_distinct(runs: Sequence[Data], files: Files) -> None:
    if not runs:
        raise Refusal.of("nothing_to_save")
    paths = [os.path.realpath(run) for run in runs if is_path(run)]
    if twice := {path for path in paths if paths.count(path) > 1}:
        raise Refusal.of("run_given_twice.save", path=min(twice))
    if files.labels and len(runs) > 1:
        raise Refusal.of("labels_for_repeats")


def _require_one_system(loaded: Loaded, files: Files) -> None:
    first, *others = runs = list(loaded.runs.values())
    if len(models := {run.table.model for run in runs} - {None}) > 1:
        raise Refusal.of("repeats_of_several_systems", models=sorted(map(str, models)))
    if any(map(as_saved, runs)) and (others or files.cases is not None):
        raise Refusal.of("save_copied_with_changes")
    for run in others:
        if edited := SuiteChanges.of(first, run, None).edited.ids:
            case = min(edited)
            raise Refusal.of("repeats_on_other_versions", run.name, case=case, first=first.name)


def _score(loaded: Loaded) -> tuple[Scored, bool]:
    """Return the runs' scores on every case, and whether one metric is the main one.

    Every score is saved, so among several none need be chosen yet. A doubt is saved even if it was
    accepted, since each comparison answers for what it accepts.
    """
    runs, policy = list(loaded.runs.values()), replace(loaded.policy, accept=(), trust_holes=False)
    repeating = (
        r for r in runs if "trial" in r.rows.columns and r.rows["id"].is_duplicated().any()
    )
    if policy.trials is None and any(run.table.aggregate is None for run in repeating):
        policy = replace(policy, trials="mean")
    by_role = loaded.runs if len(runs) > 1 else {"baseline": runs[0]}  # Labels name this role.
    context, has_main = replace(loaded, recall=doubts.recall), True
    try:
        scored = score_runs(by_role, context, policy)
    except Refusal as refusal:
        if refusal.code != "several_metrics" or not runs[0].metrics():
            raise
        policy, has_main = replace(policy, metric=next(iter(runs[0].metrics()))), False
        scored = score_runs(by_role, context, policy)
    return doubts.lasting(scored.whole or scored, policy), has_main


def _is_graded_now(scores: Scores) -> bool:
    return not scores.recorded and not scores.pooling


def _graded(scored: ScoredRun, policy: Policy) -> Graded | None:
    """Return how heldout graded the outputs, if it did so now or when a copied save was made."""
    main = scored.main
    if not _is_graded_now(main):
        return scored.run.graded
    versions = {k: str(v) for k, v in sorted(main.method.items()) if k not in ("oracle", "extract")}
    return Graded(
        asked=policy.metric or resolve.ORACLE,
        name=main.metric.name,
        grader=main.grader,
        oracle=policy.oracle,
        extract=policy.extract,
        versions=versions,
    )


def _numbers(scored: Scored, own: ScoredRun, policy: Policy) -> dict[str, Floats]:
    """Return every number that a later comparison could ask for. An answer is not one of them."""
    run, main, found = own.run, own.main, {}
    alone = replace(scored.aligned, arms=(run,))
    answers = (*names.SUITE_ALIASES["expected"], *names.GOLD)
    offered = [name for name in run.metrics() if cells.normal_name(name) not in answers]
    known = set(run.rows.columns) & {*options.USAGE, *names.OUTPUTS} - {*GRADED_OUTPUTS}
    for name in (*offered, *sorted(known)):
        with suppress(Refusal):  # Only the main metric must be sound.
            found[name] = of_column(run, resolve.recorded(alone, name)).values
    if _is_graded_now(main) and (graded := _graded(own, policy)):
        found[graded.column] = main.values
    elif not main.pooling:
        found[columns.find(found, main.metric.name) or main.metric.name] = main.values
    return found


def _fields(
    scored: Scored, own: ScoredRun, policy: Policy, with_text: bool
) -> dict[str, pl.Series]:
    """Return what each row needs beside its numbers."""
    run, aligned = own.run, scored.aligned
    fields = {CASE: run.rows[CASE], "error": pl.Series(run.failed)}
    if _is_graded_now(own.main) and own.main.applies is not None:
        fields[UNSCORED] = pl.Series(~own.main.applies[run.case])
    balance = weights.balanced_by(aligned, policy)
    for name in filter(None, ("input_ref", "must_pass", *policy.case_fields, balance)):
        if name != "id" and (column := aligned.field(name)) is not None:
            fields[name] = column.gather(run.case)
    texts = (*GRADED_OUTPUTS, "expected", "oracle") if with_text else ()
    for column in (*run.rows, *graders.inner_fields(run.rows, graders.may_name_grading)):
        if column.name in (*_INTERNAL, *texts):
            fields[column.name] = column
        elif _may_name_grader(column):
            fields[column.name] = cells.shortened(cells.comparable(column))
    fields |= {columns.DOUBT + k: rows for k, rows in failures.marked(run.table, run.rows).items()}
    for doubt, doubted, rows in doubts.collect(scored):
        if doubt.column and doubted and doubted.role == run.role:
            fields[doubt.column] = pl.Series(rows) | fields.get(doubt.column, False)
    return fields


def _may_name_grader(column: pl.Series) -> bool:
    if graders.grading_kind(column.name) or graders.is_setting(column.name):
        return column.n_unique() <= _MOST_GRADERS
    return graders.may_name_grading(column.name) and column.drop_nulls().n_unique() == 1


def _rows(
    scored: Scored, own: ScoredRun, policy: Policy, with_text: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the numbers and the other fields of each trial of one run. Copied rows count once."""
    run, fields = own.run, _fields(scored, own, policy, with_text)
    trial = []
    if len(scored.runs) > 1:
        trial.append(pl.lit(run.role))
    if scored.units.aggregate is not None:
        labels = trial_labels(run)
        trial.append(pl.int_range(1, pl.len() + 1).over(CASE) if labels is None else pl.lit(labels))
    if trial:
        fields["trial"] = run.rows.with_columns(trial=pl.concat_str(trial, separator="/"))["trial"]
    keys = pl.DataFrame({name: fields[name] for name in (CASE, "trial") if name in fields})
    counted = keys.to_struct().is_first_distinct()
    # A number that also groups or grades the cases is kept as a field, unless it is the metric.
    taken = {cells.normal_name(columns.bare(name)) for name in fields}
    taken.discard(cells.normal_name(own.main.metric.name))
    numbers = [
        pl.Series(name, values, nan_to_null=True).filter(counted)
        for name, values in _numbers(scored, own, policy).items()
        if cells.normal_name(name) not in taken
    ]
    others = pl.DataFrame(fields).drop([each.name for each in numbers], strict=False)
    return pl.DataFrame(numbers), others.filter(counted)


def _compact(scores: pl.Series) -> list[int | float | None]:
    return [int(s) if s is not None and s.is_integer() and abs(s) < 2**53 else s for s in scores]


def _facts(scored: Scored, loaded: Loaded, metrics: list[str]) -> RunFacts:
    runs, aggregate = scored.aligned.arms, scored.units.aggregate
    table = runs[0].table
    trials, declared = table.trials, table.metrics
    if len(runs) > 1:
        aggregate = aggregate or "mean"
        trials = sum(int(np.bincount(run.case).max(initial=run.table.trials or 1)) for run in runs)
    return RunFacts(
        format=table.format,
        model=next(filter(None, (run.table.model for run in runs)), None),
        graders={name: by for run in runs for name, by in run.table.graders.items()},
        tasks={name: version for run in runs for name, version in run.table.tasks.items()},
        metrics=None if declared is None else {n: c for n, c in declared.items() if n in metrics},
        lost=0 if loaded.suite else table.lost,
        default_metric=table.default_metric,
        lower_is_better=sorted(table.lower_is_better),
        ranges=dict(table.ranges),
        trials=trials,
        aggregate=aggregate or table.aggregate,
        balance=table.balance,
        partial=table.partial,
        positional=table.positional or table.reading.id_field == columns.POSITION,
    )


def _digests(loaded: Loaded) -> edits.Digests:
    found = dict(edits.digests(loaded.suite.rows, "cases")) if loaded.suite else {}
    for run in loaded.runs.values():
        for key, by_id in digests_of(run).items():
            found[key] = {**found.get(key, {}), **by_id}
    return found
