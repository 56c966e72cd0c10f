"""Several rows for one case: how they are to be reduced, and how many there should have been."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from heldout.core.findings import Finding, Refusal
from heldout.core.policy import TRIALS, Policy
from heldout.engine.selection import Selection
from heldout.metrics.base import ScoredRun
from heldout.readers import columns
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import CASE, Run, has_repeats, trial_columns, trial_labels
from heldout.stats.base import Bools, Floats, Ints

Signatures = NDArray[np.uint64]


def declared_aggregate(aligned: AlignedRuns, policy: Policy) -> str | None:
    """The user's aggregate, else the one that the logs with repeats agree on."""
    if policy.trials is not None:
        return policy.trials
    repeating = [
        arm for arm in aligned.arms if (arm.table.trials or 1) > 1 or has_repeats(arm.case)
    ]
    declared = {arm.table.aggregate for arm in repeating}
    if not declared or None in declared:
        return None
    aggregate = str(min(declared, key=str))
    if len(declared) > 1 or not re.fullmatch(TRIALS, aggregate):
        raise Refusal.of("trials_aggregate_unclear", ways=sorted(map(str, declared)))
    return aggregate


def distinct_rows(arm: Run, signatures: Signatures, *, declared: bool) -> Bools:
    """Which rows count: one per case or, with a declared aggregate, one per trial."""
    labels = trial_labels(arm) if declared else None
    if declared and labels is None:
        return np.ones(len(arm.case), dtype=bool)
    keys = arm.rows.select(CASE) if labels is None else arm.rows.select(CASE, trial=labels)
    first = (
        keys.with_row_index("row").select(pl.col("row").min().over(keys.columns)).to_series()
    ).to_numpy()
    for row in np.flatnonzero(signatures != signatures[first])[:1].tolist():
        earlier = arm.table.place(arm.rows[columns.PLACE][int(first[row])])
        case, trial = arm.rows["id"][row], None if labels is None else labels[row]
        what = Finding("row_of" if trial is None else "row_of.trial", case=case, trial=trial)
        counts = np.bincount(arm.case)
        repeated = labels is None and 2 * (counts > 1).sum() > (counts > 0).sum()
        key = "conflicting_rows.repeats" if repeated else "conflicting_rows"
        raise Refusal.of(key, arm.where(row), row=what, earlier=earlier)
    return np.asarray(first == np.arange(len(first)))


def planned_runs(aligned: AlignedRuns, counts: list[Ints]) -> list[Ints]:
    """How many trials each case should have in each arm, given how many it has.

    A trial that is missing would otherwise vanish from the mean, so that dropping its failed
    trials would help an arm. Only a case that is equally short in two like arms is left as it is.
    """
    fullest = []
    for arm, count in zip(aligned.arms, counts, strict=True):
        labels = trial_labels(arm)
        numbered = 0 if labels is None else labels.n_unique()
        if numbered > 4 * count.max(initial=1):  # These are run ids, not trial numbers.
            numbered = 0
        fullest.append(max(arm.table.trials or 1, int(count.max(initial=1)), numbered))
    larger, alike = np.max(counts, axis=0), len(set(fullest)) == 1
    if alike and fullest[0] > 1:
        larger = np.maximum(larger, _numbered_in_either(aligned, fullest[0]))
    return [
        np.where(larger > 0, larger, full)
        if alike and arm.table.trials is None
        else np.full(len(larger), full)
        for arm, full in zip(aligned.arms, fullest, strict=True)
    ]


def _numbered_in_either(aligned: AlignedRuns, most: int) -> Ints:
    """Each case's trial numbers over both arms, if they share one numbering.

    Two arms that each lack another trial of a case are not equally short of it.
    """
    labels = [trial_labels(arm) for arm in aligned.arms]
    keys = [
        arm.rows.select(CASE, trial=own)
        for arm, own in zip(aligned.arms, labels, strict=True)
        if own is not None
    ]
    if len(keys) < len(labels) or (both := pl.concat(keys).unique())["trial"].n_unique() > most:
        return np.zeros(aligned.cases.height, dtype=np.int64)
    return np.bincount(both[CASE].to_numpy(), minlength=aligned.cases.height)


def require_no_strays(aligned: AlignedRuns, counts: list[Ints], runs: list[Ints]) -> None:
    """A few cases with a row too many must not leave every other case a trial short."""
    for side, (arm, count, planned) in enumerate(zip(aligned.arms, counts, runs, strict=True)):
        other = max(counts[:side] + counts[side + 1 :] or [count], key=np.sum)
        most, present = count.max(initial=0), count > 0
        if arm.table.trials is not None or most <= 1:
            continue
        fullest, short = count == most, present & (count < planned)
        others_too = 2 * (other >= most).sum() > (other > 0).sum()
        retried = np.bincount(arm.case[arm.failed], minlength=len(count))[fullest].all()
        # Numbered trials that a fair part of the cases have are a round that was cut short.
        few = 2 if retried or trial_labels(arm) is None else 5
        if few * fullest.sum() < present.sum() and short.any() and not others_too:
            case = int(fullest.argmax())
            raise Refusal.of(
                "extra_trials",
                arm.where(int(np.searchsorted(arm.case, case, "right")) - 1),
                case=aligned.cases["id"][case],
                most=most,
            )


def require_even(
    aligned: AlignedRuns, counts: list[Ints], runs: list[Ints], aggregate: str
) -> None:
    """Refuse unequal numbers of trials where the number itself would move the score."""
    most = max(int(planned.max(initial=1)) for planned in runs)
    for arm, count, planned in zip(aligned.arms, counts, runs, strict=True):
        known = planned if trial_labels(arm) is not None else np.where(count > 0, count, planned)
        for case in np.flatnonzero(known != most)[:1].tolist():
            raise Refusal.of(
                "uneven_trials",
                arm.name,
                aggregate=aggregate,
                case=aligned.cases["id"][case],
                known=known[case],
                most=most,
            )


def require_whole(aligned: AlignedRuns, counts: list[Ints]) -> None:
    """Undeclared repeats collapse only if they agree, and a missing trial agrees with nothing."""
    if not any(map(trial_columns, aligned.arms)):
        return
    for arm, count, planned in zip(
        aligned.arms, counts, planned_runs(aligned, counts), strict=True
    ):
        labels = trial_labels(arm)
        if labels is None or labels.n_unique() < 2:
            continue
        for case in np.flatnonzero((count > 0) & (count < planned))[:1].tolist():
            raise Refusal.of(
                "missing_trials",
                arm.name,
                case=aligned.cases["id"][case],
                count=count[case],
                planned=planned[case],
            )


def without_retries(selection: Selection, runs: Sequence[ScoredRun]) -> Selection:
    """Keep one row for each case or numbered trial: the first with a score, or else the last."""
    arms, findings = [], list(selection.findings)
    for scored in runs:
        kept, replaced, ignored = _settled(scored.run, scored.main.values)
        arms.append(kept)
        counts = {"retried": replaced, "retry_ignored": ignored}
        findings += [Finding(key, role=kept.role, rows=n) for key, n in counts.items() if n]
    aligned = replace(selection.aligned, arms=tuple(arms))
    return replace(selection, aligned=aligned, findings=findings)


def _settled(arm: Run, scores: Floats) -> tuple[Run, int, int]:
    scored = ~np.isnan(scores) & ~arm.failed
    keys, labels, table = arm.rows.select(CASE), trial_labels(arm), arm.table
    # Numbers that only count retries, as an `attempt` does, seldom have two scores for a case.
    counts = np.bincount(arm.case[scored])
    numbered = labels is not None and labels.n_unique() > 1
    if numbered and ((table.trials or 1) > 1 or 2 * (counts > 1).sum() > (counts > 0).sum()):
        keys, rows = keys.with_columns(trial=labels), arm.rows
        table = replace(table, aggregate=table.aggregate or "mean")
    else:
        rows = arm.rows.drop(trial_columns(arm))
    row = pl.col("row")
    chosen = pl.coalesce(row.filter("scored").min(), row.max()).over(keys.columns)
    indexed = keys.with_columns(scored=scored).with_row_index("row")
    offset = indexed.select(row.cast(pl.Int64) - chosen).to_series().to_numpy()
    kept = replace(arm, rows=rows.filter(offset == 0), table=table)
    return kept, int((offset < 0).sum()), int((offset > 0).sum())
