"""Which cases must stay on one side of the split."""

from collections.abc import Hashable, Iterator, Sequence

import polars as pl

from heldout.cycle.record.plan import SplitRule, several
from heldout.model.errors import Refusal, listed, quoted
from heldout.readers import Suite
from heldout.readers.tables import cells, columns


def field(suite: Suite, name: str) -> pl.Series | None:
    column = columns.lookup(suite.rows, name)
    if column is None and name in suite.table.derived:
        column = suite.table.derived[name](suite.rows["id"])
    return None if column is None else cells.as_ids(column)


def values(suite: Suite, fields: Sequence[str], key: str) -> list[Hashable]:
    """Each case's values of these fields together, or None if it has none. `key` asked for them."""
    found = []
    for name in fields:
        column = field(suite, name)
        if column is None or column.null_count() == len(column):
            raise Refusal(
                f"{key} names {quoted(name)}, but no case has that field",
                f"Choose from {listed(columns.visible(suite.rows), 30)}.",
                suite.name,
            )
        found.append(column.to_list())
    return [value if any(value) else None for value in zip(*found, strict=True)]


def inputs(suite: Suite) -> pl.Series:
    """The independent input that each case stands for."""
    refs, ids = field(suite, "input_ref"), suite.rows["id"]
    return ids if refs is None else refs.fill_null(ids)


def groups(suite: Suite, rule: SplitRule, text_field: str | None) -> list[int]:
    """Each case's group, numbered in the order of the groups' first ids."""
    parents = list(range(suite.rows.height))

    def root(case: int) -> int:
        while parents[case] != case:
            parents[case] = parents[parents[case]]
            case = parents[case]
        return case

    if not (links := list(_links(suite, rule, text_field))):
        return parents
    for keys in links:
        first: dict[Hashable, int] = {}
        for case, key in enumerate(keys):
            if key is not None and (other := first.setdefault(key, case)) != case:
                parents[root(case)] = root(other)
    numbers: dict[int, int] = {}
    return [numbers.setdefault(root(case), len(numbers)) for case in range(len(parents))]


def _links(suite: Suite, rule: SplitRule, text_field: str | None) -> Iterator[Sequence[Hashable]]:
    if (refs := inputs(suite)).is_duplicated().any():
        yield refs.to_list()
    if rule.group:
        yield values(suite, several(rule.group), "group")
    if rule.near_copies:
        from heldout import leaks

        threshold = leaks.THRESHOLD if rule.near_copies is True else rule.near_copies
        sets = leaks.groups(leaks.texts_of(suite, text_field), threshold=threshold)
        number = {case: n for n, members in enumerate(sets) for case in members}
        yield [number.get(case) for case in suite.rows["id"]]
