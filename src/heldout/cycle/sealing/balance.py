"""What a split leaves untested, and how much of the hold-out has a twin on the open side."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import msgspec
import polars as pl
from msgspec import Struct

from heldout.cycle.sealing import relatives
from heldout.readers import Suite
from heldout.readers.tables import cells, columns, names
from heldout.readers.tables.suite import HELD_OUT

_MOST_FIELDS = 12
_PAIRED = 4
_MOST_PAIRS = 2


class Balance(Struct, frozen=True, kw_only=True):
    """How the values of some fields, taken together, fall on the sides.

    Attributes:
        untested: The values that no held-out case has.
        twins: The held-out cases whose value an optimize case has too.
    """

    fields: tuple[str, ...]
    values: int
    untested: int
    twins: int


def of(suite: Suite, asked: Sequence[tuple[str, ...]]) -> list[Balance]:
    """For the fields asked for, the finest others that cases share, and pairs of those."""
    for fields in asked:
        relatives.values(suite, fields, "--by")
    shared = sorted(_shared(suite), key=lambda each: -each.values)[:_MOST_FIELDS]
    plain = [each for each in shared if each.fields[0] not in ("input", "expected")]
    pairs = [
        pair
        for first, second in combinations(plain[:_PAIRED], 2)
        if first.values < (pair := _balance(suite, first.fields + second.fields)).values
        and pair.twins
    ]
    pairs = sorted(pairs, key=lambda pair: -pair.twins)[:_MOST_PAIRS]
    found = [*(_balance(suite, fields) for fields in asked), *pairs, *shared]
    return list({frozenset(each.fields): each for each in found}.values())


def _shared(suite: Suite) -> Iterator[Balance]:
    known: list[pl.Series] = []
    for name in sorted(_fields(suite), key=lambda name: "." in name):
        column = relatives.field(suite, name)
        if column is None or any(column.equals(other) for other in known):
            continue
        known.append(column)
        in_id = suite.rows.select(pl.col("id").str.ends_with(pl.lit("/" + column)).all()).item()
        if in_id:  # It only numbers the cases of a folder.
            continue
        if 1 < column.drop_nulls().n_unique() < column.count():
            yield _balance(suite, (name,))


def _fields(suite: Suite) -> Iterator[str]:
    """Every field, and in place of a small object its entries. Standard names come first."""
    for name in sorted(columns.visible(suite.rows), key=lambda name: name not in names.CONTRACT):
        column = columns.lookup(suite.rows, name)
        if column is None or cells.normal_name(name) in (*names.ID, "must_pass"):
            continue
        try:
            inner = msgspec.json.decode(str(column[0]), type=dict[str, str])
        except msgspec.DecodeError:
            inner = {}
        yield from [f"{name}.{key}" for key in inner] if 0 < len(inner) <= 5 else [name]


def _balance(suite: Suite, fields: tuple[str, ...]) -> Balance:
    keys = {str(n): relatives.field(suite, name) for n, name in enumerate(fields)}
    counts = (
        pl.DataFrame({**keys, "held": suite.rows[HELD_OUT]})
        .filter(pl.any_horizontal(pl.col(list(keys)).is_not_null()))
        .group_by(list(keys))
        .agg(pl.col("held").sum(), open=(~pl.col("held")).any())
    )
    return Balance(
        fields=fields,
        values=counts.height,
        untested=int((counts["held"] == 0).sum()),
        twins=int(counts.filter("open")["held"].sum()),
    )
