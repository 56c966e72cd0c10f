"""A suite's cases as Python objects, for whoever runs them."""

import warnings
from collections.abc import Mapping
from typing import Any

from heldout.api import loader
from heldout.core.findings import Refusal
from heldout.core.options import Reading
from heldout.core.policy import Policy, Side
from heldout.readers import Data
from heldout.schema.suite import Case, cases_of, filtered


def load_cases(
    path: Data,
    *,
    split: Side | None = None,
    where: Mapping[str, Any] | None = None,
    limit: int | None = None,
    id_field: str | None = None,
    **reading: Any,
) -> list[Case]:
    """Return a suite's cases, in the file's order.

    Sides are drawn on the full corpus before any filter, so filtering never moves a case.

    Args:
        path: The full corpus.
        split: "optimize" or "heldout" for one side. Default: all, or optimize under a seal.
        where: Fields, each with the value, or collection of values, that a case must have.
        limit: The most cases to return.
        id_field: The field that holds the case id, if it has no usual name.
        **reading: The other flags of `heldout split` that say how to read the file.

    Raises:
        Refusal: If the file cannot be trusted, or a filter names a field that no case has.
    """
    side = Policy.of({"split": split}).split
    if limit is not None and limit < 0:
        raise Refusal.of("bad_option.limit", limit=limit)
    how = Reading.of(reading | {"id_field": id_field})
    suite = loader.load_suite(path, how, keep_records=True, side=side)
    for note in (*suite.table.notes, *(each.message for each in suite.table.findings)):
        warnings.warn(note, stacklevel=2)
    if side in ("optimize", "heldout"):
        suite = suite.side(side == "heldout")
    return cases_of(filtered(suite, where or {}))[:limit]
