"""How much each case counts: --weight, --balance, and a harness that weighs its tasks equally."""

import numpy as np
import polars as pl

from heldout.core.findings import Refusal
from heldout.core.options import NO_COLUMN
from heldout.core.policy import Policy
from heldout.readers import cells, columns
from heldout.schema.cases import AlignedRuns
from heldout.stats.base import Floats


def balanced_by(aligned: AlignedRuns, policy: Policy) -> str | None:
    """Return the field whose values count equally: the user's, or else the one that a log names."""
    if policy.balance or policy.weight:
        return None if policy.balance == NO_COLUMN else policy.balance
    return next(filter(None, (arm.table.balance for arm in aligned.arms[::-1])), None)


def as_weights(cases: pl.DataFrame, column: pl.Series, name: str) -> Floats:
    """Return a field's values as weights. Each must be a number above zero."""
    numbers, junk = cells.as_numbers(column)
    for case in (junk | ~(numbers > 0).fill_null(False)).arg_true().head(1):
        key = "bad_weight.missing" if column[case] is None else "bad_weight"
        raise Refusal.of(key, field=name, case=cases["id"][case], value=column[case])
    return numbers.to_numpy()


def unused(aligned: AlignedRuns, policy: Policy) -> tuple[str, Floats] | None:
    """Return a field that is called a weight and looks like one, although nothing weighs by it."""
    if policy.weight or policy.balance:
        return None
    frames = aligned.cases, *(arm.rows for arm in aligned.arms)
    names = dict.fromkeys(name for frame in frames for name in columns.visible(frame))
    for name in (name for name in names if cells.normal_name(name).endswith("weight")):
        try:
            column = aligned.field(name)
        except Refusal:  # The runs disagree on it, so it does not describe the cases.
            continue
        if column is not None and cells.is_numeric(column):
            values = cells.as_numbers(column)[0].fill_null(1.0).to_numpy()
            if values.min() >= 0 and np.ptp(values) > 0:
                return name, values
    return None
