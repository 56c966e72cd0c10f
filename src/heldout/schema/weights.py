"""How much each case counts: --weight, --balance, and a harness that weighs its tasks equally."""

import polars as pl

from heldout.core.findings import Refusal
from heldout.core.options import NO_COLUMN
from heldout.core.policy import Policy
from heldout.readers import cells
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
