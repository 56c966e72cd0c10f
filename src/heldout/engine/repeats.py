"""Several rows for one case: how they are to be reduced, and how many there should have been."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from heldout.core import phrases
from heldout.core.findings import Refusal, quoted
from heldout.core.policy import TRIALS, Policy
from heldout.core.report import Note
from heldout.engine.selection import Selection
from heldout.metrics.base import Measure
from heldout.readers import cells, columns
from heldout.schema import names, roles
from heldout.schema.cases import CASE, Arm, Pairing
from heldout.stats.base import Bools, Floats, Ints

Signatures = NDArray[np.uint64]

_DECLARE = (
    "If they are repeats, say how to combine them, as with --trials mean "
    "(or all, any, majority, pass@K or pass^K); else keep one row."
)
_RESUMED = (
    "Keep one row or, if the run was resumed, add --trials last: a later row then replaces one "
    "that has no score."
)


def declared_aggregate(pairing: Pairing, policy: Policy) -> str | None:
    """The user's aggregate, else the one that the logs with repeats agree on."""
    if policy.trials is not None:
        return policy.trials
    repeating = [
        arm for arm in pairing.arms if (arm.run.table.trials or 1) > 1 or _has_repeats(arm.case)
    ]
    declared = {arm.run.table.aggregate for arm in repeating}
    if not declared or None in declared:
        return None
    aggregate = str(min(declared, key=str))
    if len(declared) > 1 or not re.fullmatch(TRIALS, aggregate):
        ways = " and ".join(f"{a.run.name} by {quoted(a.run.table.aggregate)}" for a in repeating)
        raise Refusal(
            f"the logs do not name one supported way to combine repeats: {ways}",
            "Choose with --trials (mean, all, any, majority, pass@K or pass^K).",
        )
    return aggregate


def _has_repeats(case: Ints) -> bool:
    return bool((case[1:] == case[:-1]).any())


def trial_labels(arm: Arm) -> pl.Series | None:
    """The rows' trial numbers, if all have one."""
    found = trial_columns(arm)
    if len(found) > 1:
        if not _has_repeats(arm.case):
            return None
        found = [name for name in found if arm.rows[name].n_unique() > 1] or found[:1]
        if arm.rows.n_unique(found) > min(arm.rows[name].n_unique() for name in found):
            roles.require_one(arm.run.table, arm.rows, "trial", names.RUN_ALIASES)
    labels = cells.as_ids(arm.rows[found[0]]) if found else None
    return None if labels is None or labels.has_nulls() else labels


def trial_columns(arm: Arm) -> list[str]:
    """`trial`, or else the several columns that have other names for it."""
    if "trial" in arm.rows.columns:
        return ["trial"]
    others = roles.aliases(arm.run.table, names.RUN_ALIASES).get("trial", [])
    return [name for name in others if len(others) > 1 and name in arm.rows.columns]


def distinct_rows(arm: Arm, signatures: Signatures, *, declared: bool) -> Bools:
    """Which rows count: one per case or, with a declared aggregate, one per trial."""
    labels = trial_labels(arm) if declared else None
    if declared and labels is None:
        return np.ones(len(arm.case), dtype=bool)
    keys = arm.rows.select(CASE) if labels is None else arm.rows.select(CASE, trial=labels)
    first = (
        keys.with_row_index("row").select(pl.col("row").min().over(keys.columns)).to_series()
    ).to_numpy()
    for row in np.flatnonzero(signatures != signatures[first])[:1].tolist():
        earlier = arm.run.table.place(arm.rows[columns.PLACE][int(first[row])])
        trial = "" if labels is None else f", trial {quoted(labels[row])},"
        counts = np.bincount(arm.case)
        repeated = labels is None and 2 * (counts > 1).sum() > (counts > 0).sum()
        raise Refusal(
            f"case {quoted(arm.rows['id'][row])}{trial} also appears on {earlier} "
            "with another result",
            _DECLARE if repeated else _RESUMED,
            arm.where(row),
        )
    return np.asarray(first == np.arange(len(first)))


def planned_runs(pairing: Pairing, counts: list[Ints]) -> list[Ints]:
    """How many trials each case should have in each arm, given how many it has.

    A trial that is missing would otherwise vanish from the mean, so that dropping its failed
    trials would help an arm. Only a case that is equally short in two like arms is left as it is.
    """
    fullest = []
    for arm, count in zip(pairing.arms, counts, strict=True):
        labels = trial_labels(arm)
        numbered = 0 if labels is None else labels.n_unique()
        if numbered > 4 * count.max(initial=1):  # These are run ids, not trial numbers.
            numbered = 0
        fullest.append(max(arm.run.table.trials or 1, int(count.max(initial=1)), numbered))
    larger = np.maximum(*counts)
    if fullest[0] == fullest[1] > 1:
        larger = np.maximum(larger, _numbered_in_either(pairing, fullest[0]))
    return [
        np.where(larger > 0, larger, full)
        if fullest[0] == fullest[1] and arm.run.table.trials is None
        else np.full(len(larger), full)
        for arm, full in zip(pairing.arms, fullest, strict=True)
    ]


def _numbered_in_either(pairing: Pairing, most: int) -> Ints:
    """Each case's trial numbers over both arms, if they share one numbering.

    Two arms that each lack another trial of a case are not equally short of it.
    """
    labels = [trial_labels(arm) for arm in pairing.arms]
    keys = [
        arm.rows.select(CASE, trial=own)
        for arm, own in zip(pairing.arms, labels, strict=True)
        if own is not None
    ]
    if len(keys) < 2 or (both := pl.concat(keys).unique())["trial"].n_unique() > most:
        return np.zeros(pairing.cases.height, dtype=np.int64)
    return np.bincount(both[CASE].to_numpy(), minlength=pairing.cases.height)


def require_no_strays(pairing: Pairing, counts: list[Ints], runs: list[Ints]) -> None:
    """A few cases with a row too many must not leave every other case a trial short."""
    for arm, count, planned, other in zip(pairing.arms, counts, runs, counts[::-1], strict=True):
        most, present = count.max(initial=0), count > 0
        if arm.run.table.trials is not None or most <= 1:
            continue
        fullest, short = count == most, present & (count < planned)
        others_too = 2 * (other >= most).sum() > (other > 0).sum()
        retried = np.bincount(arm.case[arm.failed], minlength=len(count))[fullest].all()
        # Numbered trials that a fair part of the cases have are a round that was cut short.
        few = 2 if retried or trial_labels(arm) is None else 5
        if few * fullest.sum() < present.sum() and short.any() and not others_too:
            case = int(fullest.argmax())
            raise Refusal(
                f"case {quoted(pairing.cases['id'][case])} has {most} rows, but most cases have "
                "fewer, and would count as missing trials",
                "Remove the extra rows, or run the missing trials. If the run was resumed, use "
                "--trials last: a later row then replaces one that has no score.",
                arm.where(int(np.searchsorted(arm.case, case, "right")) - 1),
            )


def require_even(pairing: Pairing, counts: list[Ints], runs: list[Ints], aggregate: str) -> None:
    """Refuse unequal numbers of trials where the number itself would move the score."""
    most = max(int(planned.max(initial=1)) for planned in runs)
    for arm, count, planned in zip(pairing.arms, counts, runs, strict=True):
        known = planned if trial_labels(arm) is not None else np.where(count > 0, count, planned)
        for case in np.flatnonzero(known != most)[:1].tolist():
            raise Refusal(
                f"--trials {aggregate} needs the same number of trials everywhere, but case "
                f"{quoted(pairing.cases['id'][case])} has {known[case]} and others have {most}",
                "Run the missing trials, or use mean, pass@K or pass^K.",
                arm.run.name,
            )


def require_whole(pairing: Pairing, counts: list[Ints]) -> None:
    """Undeclared repeats collapse only if they agree, and a missing trial agrees with nothing."""
    if not any(map(trial_columns, pairing.arms)):
        return
    for arm, count, planned in zip(
        pairing.arms, counts, planned_runs(pairing, counts), strict=True
    ):
        labels = trial_labels(arm)
        if labels is None or labels.n_unique() < 2:
            continue
        for case in np.flatnonzero((count > 0) & (count < planned))[:1].tolist():
            raise Refusal(
                f"case {quoted(pairing.cases['id'][case])} has {count[case]} of "
                f"{planned[case]} trials",
                f"{_DECLARE} If the run was resumed, add --trials last.",
                arm.run.name,
            )


def settled(selection: Selection, measure: Measure) -> Selection:
    """One row for each case or numbered trial: the first with a score, or else the last."""
    arms, notes = [], []
    for arm, scores in zip(selection.pairing.arms, measure.scores, strict=True):
        kept, replaced, ignored = _settled(arm, scores)
        arms.append(kept)
        if replaced:
            rows = phrases.count(replaced, "row")
            message = f"The {arm.role} ran {rows} with no score again, and the later row counts."
            notes.append(Note("retried", message))
        if ignored:
            message = (
                f"The {arm.role} has {phrases.count(ignored, 'row')} for what it had already "
                "scored. The first score counts."
            )
            notes.append(Note("retry_ignored", message))
    pairing = replace(selection.pairing, arms=tuple(arms))
    return replace(selection, pairing=pairing, warnings=[*selection.warnings, *notes])


def _settled(arm: Arm, scores: Floats) -> tuple[Arm, int, int]:
    scored = ~np.isnan(scores) & ~arm.failed
    keys, labels, table = arm.rows.select(CASE), trial_labels(arm), arm.run.table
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
    kept = replace(arm, rows=rows.filter(offset == 0), run=replace(arm.run, table=table))
    return kept, int((offset < 0).sum()), int((offset > 0).sum())
