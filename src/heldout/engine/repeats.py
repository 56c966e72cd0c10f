"""Several rows for one case: how they are to be reduced, and how many there should have been."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from heldout.core.findings import Finding, Refusal
from heldout.core.policy import TRIALS, Policy
from heldout.metrics.base import ScoredRun
from heldout.readers import columns
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import CASE, Run, has_repeats, trial_columns, trial_labels
from heldout.stats.base import Bools, Ints


def declared_aggregate(aligned: AlignedRuns, policy: Policy) -> str | None:
    """Return the user's aggregate, or else the one that the logs with repeats agree on."""
    if policy.trials is not None:
        return policy.trials
    tables = (run.table for run in aligned.arms if _planned_by_log(run) or has_repeats(run.case))
    declared = {table.aggregate for table in tables}
    if not declared or None in declared:
        return None
    ways = sorted(map(str, declared))
    if len(ways) > 1 or not re.fullmatch(TRIALS, ways[0]):
        raise Refusal.of("trials_aggregate_unclear", ways=ways)
    return ways[0]


def _planned_by_log(run: Run) -> bool:
    return (run.table.trials or 1) > 1


def _most_repeat(case: Ints) -> bool:
    """Return whether most of the cases that these rows are of have several."""
    counts = np.bincount(case)
    return bool(2 * (counts > 1).sum() > (counts > 0).sum())


def distinct_rows(run: Run, signatures: NDArray[np.uint64], *, declared: bool) -> Bools:
    """Return which rows count: one per case or, with a declared aggregate, one per trial."""
    labels = trial_labels(run) if declared else None
    if declared and labels is None:
        return np.ones(len(run.case), dtype=bool)
    keys = run.rows.select(CASE, trial=labels).with_row_index("row")
    first = keys.select(pl.col("row").min().over(CASE, "trial")).to_series().to_numpy()
    for row in np.flatnonzero(signatures != signatures[first])[:1].tolist():
        earlier = run.table.place(run.rows[columns.PLACE][int(first[row])])
        case, trial = run.rows["id"][row], keys["trial"][row]
        what = Finding("row_of" if trial is None else "row_of.trial", case=case, trial=trial)
        variant = ".repeats" if trial is None and _most_repeat(run.case) else ""
        raise Refusal.of(f"conflicting_rows{variant}", run.where(row), row=what, earlier=earlier)
    return np.asarray(first == np.arange(len(first)))


def plan_trials(aligned: AlignedRuns, kept: list[Bools], aggregate: str | None) -> list[Ints]:
    """Return how many trials each case should have in each run, given the rows that count.

    A trial that is missing would otherwise vanish from the mean, so that dropping its failed
    trials would help a run. Only a case that is equally short in two like runs is left as it is.
    """
    size, runs = aligned.cases.height, aligned.arms
    once = [np.ones(size, dtype=np.int64)] * len(runs)
    if aggregate is None and not any(map(trial_columns, runs)):
        return once
    cases = (run.case[own] if aggregate else run.case for run, own in zip(runs, kept, strict=True))
    counts, labels = [np.bincount(own, minlength=size) for own in cases], [*map(trial_labels, runs)]
    fullest = list(map(_count_rounds, runs, counts, labels))
    larger, alike = np.max(counts, axis=0), len(set(fullest)) == 1
    if alike and fullest[0] > 1 and all(own is not None for own in labels):
        # Two runs that each lack another trial of a case are not equally short of it.
        keys = (run.rows.select(CASE, trial=own) for run, own in zip(runs, labels, strict=True))
        if (either := pl.concat(keys).unique())["trial"].n_unique() <= fullest[0]:
            larger = np.maximum(larger, np.bincount(either[CASE].to_numpy(), minlength=size))
    planned = [
        np.where((larger > 0) & alike & (run.table.trials is None), larger, full)
        for run, full in zip(runs, fullest, strict=True)
    ]
    for side, run in enumerate(runs):
        if aggregate is None:
            _require_every_trial(aligned, run, counts[side], planned[side])
        elif run.table.trials is None:
            _require_no_strays(aligned, side, counts, planned[side])
    if aggregate in ("all", "any", "majority"):
        _require_even(aligned, counts, planned, aggregate)
    return planned if aggregate else once


def _count_rounds(run: Run, counts: Ints, labels: pl.Series | None) -> int:
    """Return the most trials that a run has, numbers or planned for any case."""
    most, numbered = int(counts.max(initial=1)), 0 if labels is None else labels.n_unique()
    are_run_ids = numbered > 4 * most  # So many are no trial numbers.
    return max(run.table.trials or 1, most, 0 if are_run_ids else numbered)


def _require_every_trial(aligned: AlignedRuns, run: Run, counts: Ints, planned: Ints) -> None:
    """Refuse a missing trial among undeclared repeats, which count as one only if all agree."""
    if (labels := trial_labels(run)) is not None and labels.n_unique() > 1:
        for case in np.flatnonzero((counts > 0) & (counts < planned))[:1].tolist():
            has = {"count": counts[case], "planned": planned[case]}
            raise Refusal.of("missing_trials", run.name, case=aligned.cases["id"][case], **has)


def _require_no_strays(aligned: AlignedRuns, side: int, counts: list[Ints], planned: Ints) -> None:
    """Refuse a few cases with a row too many, which would leave every other a trial short."""
    run, count = aligned.arms[side], counts[side]
    other = max(counts[:side] + counts[side + 1 :] or [count], key=np.sum)
    most, present = count.max(initial=0), count > 0
    others_too = 2 * (other >= most).sum() > (other > 0).sum()
    if most <= 1 or others_too or not (present & (count < planned)).any():
        return
    fullest = count == most
    retried = np.bincount(run.case[run.failed], minlength=len(count))[fullest].all()
    # Numbered trials that a fair part of the cases have are a round that was cut short.
    few = 2 if retried or trial_labels(run) is None else 5
    if few * fullest.sum() < present.sum():
        case = int(fullest.argmax())
        where = run.where(int(np.searchsorted(run.case, case, "right")) - 1)
        raise Refusal.of("extra_trials", where, case=aligned.cases["id"][case], most=most)


def _require_even(aligned: AlignedRuns, counts: list[Ints], planned: list[Ints], how: str) -> None:
    """Refuse unequal numbers of trials, where the number itself would move the score."""
    most = max(int(own.max(initial=1)) for own in planned)
    for run, count, own in zip(aligned.arms, counts, planned, strict=True):
        known = own if trial_labels(run) is not None else np.where(count > 0, count, own)
        for case in np.flatnonzero(known != most)[:1].tolist():
            has = {"case": aligned.cases["id"][case], "known": known[case], "most": most}
            raise Refusal.of("uneven_trials", run.name, aggregate=how, **has)


def drop_retries(scored: ScoredRun) -> tuple[Run, list[Finding]]:
    """Keep one row for each case or numbered trial: the first with a score, or else the last."""
    run, has_score = scored.run, ~np.isnan(scored.main.values) & ~scored.run.failed
    labels, table, rows = trial_labels(run), run.table, run.rows
    # Numbers that only count retries, as an `attempt` does, seldom have two scores for a case.
    numbered = labels is not None and labels.n_unique() > 1
    if numbered and (_planned_by_log(run) or _most_repeat(run.case[has_score])):
        table = replace(table, aggregate=table.aggregate or "mean")
    else:
        labels, rows = None, rows.drop(trial_columns(run))
    keys = rows.select(CASE, trial=labels, has_score=has_score).with_row_index("row")
    row = pl.col("row").cast(pl.Int64)
    chosen = pl.coalesce(row.filter("has_score").min(), row.max()).over(CASE, "trial")
    offset = keys.select(row - chosen).to_series().to_numpy()
    counts = {"retried": int((offset < 0).sum()), "retry_ignored": int((offset > 0).sum())}
    findings = [Finding(key, role=run.role, rows=n) for key, n in counts.items() if n]
    return replace(run, rows=rows.filter(offset == 0), table=table), findings
