"""A suite's cases and their sides, for `load_cases` and `heldout split`."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from heldout.api import loader
from heldout.core.options import Reading, require
from heldout.core.policy import Policy, Side
from heldout.readers import Data
from heldout.schema.suite import Case, Suite, cases_of, filtered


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
    require("limit", limit, (limit or 0) >= 0, "0 or more")
    how = Reading.of(reading | {"id_field": id_field})
    suite = select_cases(path, how, side, where or {}, partial(warnings.warn, stacklevel=3))
    return cases_of(suite)[:limit]


def select_cases(
    path: Data,
    reading: Reading,
    side: Side | None,
    where: Mapping[str, Any],
    warn: Callable[[str], None],
    *,
    only_ids: bool = False,
) -> Suite:
    """Return the cases of a side that match `where`. A seal shows held-out ids, but no content."""
    if only_ids and not where:
        suite = loader.load_sides(path, reading)
    else:
        suite = loader.load_suite(path, reading, keep_records=not only_ids, side=side)
    for note in (*suite.table.notes, *(each.message for each in suite.table.findings)):
        warn(note)
    suite = filtered(suite, where)
    return suite.side(side == "heldout") if side in ("optimize", "heldout") else suite
