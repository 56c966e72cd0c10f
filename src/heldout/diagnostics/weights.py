"""The search for a number that says how much each case counts, although nothing weighs by it."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from heldout.core.checks import Guard
from heldout.core.findings import Finding
from heldout.diagnostics.base import Found, Inspection, case_means
from heldout.readers import cells, columns
from heldout.schema import failures, names
from heldout.schema.cases import AlignedRuns
from heldout.stats.base import Floats

_BEYOND_CHANCE = 3  # Standard errors.


def find_unused(aligned: AlignedRuns, gains: Floats) -> tuple[str, Floats] | None:
    """Return the field of the cases that would lower their mean gain most, as a weight.

    Unless it is called a weight, it must lie on the losses more than chance explains.
    """
    known, found = ~np.isnan(gains), []
    for name, weights in _numbers_of_cases(aligned) if known.any() else ():
        given, gain = weights[known], gains[known]
        if given.min() < 0 or np.ptp(given) == 0:
            continue
        shift = np.average(gain, weights=given) - gain.mean()
        by_chance = gain.std() * given.std() / given.mean() / np.sqrt(len(gain))
        is_amount = given.min() > 0 or len(np.unique(given)) > 2  # And no yes/no.
        if _is_called_weight(name) or (is_amount and shift < -_BEYOND_CHANCE * by_chance):
            found.append((shift, name, weights))
    return min(found, key=lambda each: each[:2])[1:] if found else None


def find_reversed_guards(inspection: Inspection) -> Iterator[Found]:
    """Yield a doubt for each guard whose margin the loss exceeds only under an unused weight."""
    aligned, policy = inspection.aligned, inspection.policy
    if policy.weight or policy.balance or any(arm.table.balance for arm in aligned.arms):
        return
    for guard in (check for check in policy.checks if isinstance(check, Guard)):
        each = [run.checks[guard] for run in inspection.scored]
        if each[0].pooling:
            continue
        before, after = case_means(aligned, (scores.values for scores in each))
        losses = each[0].metric.sign * (before - after)
        if (found := find_unused(aligned, -losses)) is None:
            continue
        known = ~np.isnan(losses)
        plain, weighted = (
            _exceeds(guard, losses[known], before[known], by) for by in (None, found[1][known])
        )
        if weighted and not plain:
            yield Finding("weight_unused.guard", field=found[0], metric=each[0].metric.name)


def _exceeds(guard: Guard, losses: Floats, baseline: Floats, weights: Floats | None) -> bool:
    scale = abs(np.average(baseline, weights=weights)) if guard.relative else 1
    return bool(np.average(losses, weights=weights) >= guard.margin * scale)


def _is_called_weight(name: str) -> bool:
    return cells.normal_name(name).endswith(("weight", "weights"))


def _numbers_of_cases(aligned: AlignedRuns) -> Iterator[tuple[str, Floats]]:
    """Yield the numbers that the suite has, or that the runs agree on. A blank is 1."""
    frames = aligned.cases, *(arm.rows for arm in aligned.arms)
    for name in dict.fromkeys(name for frame in frames for name in columns.visible(frame)):
        if name in names.KNOWN or not (_is_called_weight(name) or failures.may_weigh(name)):
            continue
        in_suite, *in_runs = (_numbers(frame, name) for frame in frames)
        if in_suite is not None:
            yield name, np.nan_to_num(in_suite, nan=1.0)
            continue
        arms = zip(aligned.arms, in_runs, strict=True)
        if any(own is None for own in in_runs) and not _is_called_weight(name):
            continue
        by_row = (np.full(len(arm.case), np.nan) if own is None else own for arm, own in arms)
        means = case_means(aligned, by_row)
        least, most = np.fmin.reduce(means), np.fmax.reduce(means)
        if np.allclose(least, most, equal_nan=True):
            yield name, np.nan_to_num(least, nan=1.0)


def _numbers(rows: pl.DataFrame, name: str) -> Floats | None:
    column = columns.lookup(rows, name)
    if column is None or not cells.is_numeric(column):
        return None
    return cells.as_numbers(column)[0].to_numpy()
