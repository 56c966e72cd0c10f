"""How the values of the cases' fields fall on the two sides, for the preview of a split."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import msgspec
import polars as pl
from msgspec import Struct

from heldout.core import wording
from heldout.holdout.sides import field, values
from heldout.readers import cells, columns
from heldout.schema import names
from heldout.schema.suite import HELD_OUT, Suite

_MOST_FIELDS = 12
_PAIRED = 4
_MOST_PAIRS = 2


class Balance(Struct, frozen=True, kw_only=True):
    """How the values of some fields, taken together, fall on the sides."""

    fields: tuple[str, ...]
    values: int
    untested: int  # The values that no held-out case has.
    twins: int  # The held-out cases whose value an optimize case has too.

    @property
    def name(self) -> str:
        return " and ".join(self.fields)


def balances(suite: Suite, asked: Sequence[tuple[str, ...]]) -> list[Balance]:
    """Return the balance of the fields asked for, of others that cases share, and of pairs."""
    for fields in asked:
        values(suite, fields, wording.current_spelling()("by", None))
    shared = sorted(_shared(suite), key=lambda each: -each.values)[:_MOST_FIELDS]
    plain = [each for each in shared if each.fields[0] not in ("input", "expected")]
    pairs = []
    for first, second in combinations(plain[:_PAIRED], 2):
        pair = _balance(suite, first.fields + second.fields)
        if pair.twins and pair.values > first.values:
            pairs.append(pair)
    pairs = sorted(pairs, key=lambda pair: -pair.twins)[:_MOST_PAIRS]
    found = [*(_balance(suite, fields) for fields in asked), *pairs, *shared]
    return list({frozenset(each.fields): each for each in found}.values())


def _shared(suite: Suite) -> Iterator[Balance]:
    """Yield the balance of each field in which some cases agree, and not all."""
    known: list[pl.Series] = []
    for name in sorted(_fields(suite), key=lambda name: "." in name):
        column = field(suite, name)
        if column is None or any(map(column.equals, known)):
            continue
        known.append(column)
        ends_id = suite.rows.select(pl.col("id").str.ends_with(pl.lit("/" + column)).all()).item()
        if not ends_id and 1 < column.drop_nulls().n_unique() < column.count():
            yield _balance(suite, (name,))


def _fields(suite: Suite) -> Iterator[str]:
    """Yield every field, and in place of a small object its entries. Usual names come first."""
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
    keys = {str(n): field(suite, name) for n, name in enumerate(fields)}
    counts = (
        pl.DataFrame({**keys, "held": suite.rows[HELD_OUT]})
        .filter(pl.any_horizontal(pl.col(list(keys)).is_not_null()))
        .group_by(list(keys))
        .agg(pl.col("held").sum(), open=(~pl.col("held")).any())
    )
    untested, twins = (counts["held"] == 0).sum(), counts.filter("open")["held"].sum()
    return Balance(fields=fields, values=counts.height, untested=int(untested), twins=int(twins))
