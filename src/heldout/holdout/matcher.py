"""Recognises a seal's cases in any table, so that the loader can withhold the held-out ones."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import polars as pl

from heldout import readers
from heldout.core.findings import Refusal
from heldout.holdout import corpus, seal
from heldout.holdout.filter import as_series
from heldout.holdout.project import Project
from heldout.holdout.state import State
from heldout.readers import Data, cells, columns
from heldout.readers.digests import TextSpool
from heldout.readers.table import Table
from heldout.schema import case_ids, names
from heldout.schema.suite import Suite


@dataclass(frozen=True)
class HoldoutMatch:
    """What a seal finds in one table, by the ids that the table was read with.

    Attributes:
        held_out: The ids of held-out cases.
        unsealed: The ids of cases that joined the corpus after the seal, and may yet be held out.
        related: Whether any row is a case of this project at all.
    """

    held_out: pl.Series
    unsealed: pl.Series
    related: bool


@dataclass(frozen=True)
class HoldoutMatcher:
    project: Project
    state: State

    @classmethod
    def of(cls, project: Project) -> Self | None:
        """As last seen, without asking any remote. None if nothing is sealed there."""
        return cls(project, state) if (state := project.last_seen()) else None

    @property
    def name(self) -> str:
        return str(self.project.store.folder)

    @cached_property
    def held_out(self) -> pl.Series:
        """The held-out ids, with those of cases that have left the corpus."""
        opened = set(self.open)
        return as_series([c.id for c in self.state.seal.cases if c.held_out and c.id not in opened])

    @cached_property
    def open(self) -> pl.Series:
        return as_series(self.state.seal.ids(held_out=False))

    @cached_property
    def _plain(self) -> Suite | None:
        try:
            return corpus.plain(self.project, self.state.plan)
        except Refusal:  # `gate` and `status` report a corpus that cannot be read.
            return None

    @cached_property
    def moved(self) -> pl.Series:
        """The open ids under which the corpus now has a held-out case, as after renumbering."""
        if self.state.seal.vault is not None or self._plain is None:
            return as_series([])
        rows = self._plain.only(self.open).rows
        digests, secret, _ = self._recognised([rows], "input" if "input" in rows else "content")
        return rows["id"].filter(_among(digests, secret))

    def open_cases(self) -> Suite | None:
        if self.state.seal.vault is not None:
            return corpus.open_side(self.project, self.state)
        ids = self.open.filter(~_among(self.open, self.moved))
        return self._plain and self._plain.only(ids)

    def has_oracles(self) -> bool:
        try:
            cases = self.open_cases()
        except Refusal:  # If these cases are needed, that is said then.
            return False
        return cases is not None and "oracle" in cases.rows.columns

    def is_corpus(self, data: Data) -> bool:
        """Return whether this names the project's own cases, even if they have moved to a vault."""
        own = (self.project.root / self.state.plan.cases, self.project.store.optimize)
        return readers.is_path(data) and os.path.realpath(data) in map(os.path.realpath, own)

    def id_field_of(self, table: Table) -> str | None:
        """Return the plan's id field, but `id` in place of position if a table has sealed ids."""
        id_field, live = self.state.plan.reading.id_field, pl.concat([self.held_out, self.open])
        if id_field != columns.POSITION:
            return id_field
        column = columns.lookup(table.rows, "id")
        if column is not None and _among(ids := cells.as_ids(column), live).all():
            # As many rows as cases, with ids that repeat: these are the ids that positions replace.
            return id_field if len(ids) == len(live) > ids.n_unique() else "id"
        return id_field

    def sight(self, table: Table) -> HoldoutMatch:
        """Return which of this table's cases the seal holds out, or has yet to give a side."""
        id_field = table.reading.id_field
        if id_field == self.state.plan.reading.id_field == columns.POSITION:
            self._require_whole(table)
        rows = case_ids.identified(table)
        planned = as_series(list(table.planned))
        ids = rows["id"]
        held, opened = _among(ids, self.held_out), _among(ids, self.open)
        stranger = ~(held | opened)
        held |= _among(ids, self.moved)
        if stranger.any():
            held |= self._may_be_held(ids)
            opened |= stranger & _among(_normal_ids(ids), _normal_ids(self.open))
        # Under the plan's own id field, a known id is believed. Under another, it may be chance.
        doubted = stranger | (id_field != self.id_field_of(table))
        aside = table.reading.aside or TextSpool()
        for alias in self._aliases(table) if doubted.any() else ():
            names_held, names_open = zip(
                *(
                    (self._may_be_held(piece), _among(piece, self.open))
                    for piece in aside.pieces(alias.set(~doubted, None))
                ),
                strict=True,
            )
            held |= pl.concat(names_held)
            opened |= pl.concat(names_open)
        for digests, secret, known in self._contents(rows, aside, with_whole=bool(stranger.any())):
            held |= _among(digests, secret)
            opened |= _among(digests, known)
        unsealed = ids.clear()
        if (stranger.any() or len(planned)) and self._plain is not None:
            new = self._plain.rows["id"]
            new = new.filter(~_among(new, pl.concat([self.held_out, self.open])))
            unsealed = new.filter(_among(new, pl.concat([ids.filter(~held), planned])))
        return HoldoutMatch(
            pl.concat([ids.filter(held), planned.filter(self._may_be_held(planned))]),
            unsealed,
            bool((held | opened).any()) or len(unsealed) > 0,
        )

    def _may_be_held(self, ids: pl.Series) -> pl.Series:
        """Return which are held-out ids, in any spelling that is not an open case's own."""
        if ids.is_empty():
            return _among(ids, self.held_out)
        return _among(_normal_ids(ids), _normal_ids(self.held_out)) & ~_among(ids, self.open)

    def _require_whole(self, table: Table) -> None:
        sides = (len(self.open), len(self.state.seal.ids(held_out=True)))
        if all(sides) and table.rows.height in sides:
            raise Refusal.of("positions_of_one_side", table.name)

    def _aliases(self, table: Table) -> Iterator[pl.Series]:
        """Other columns that may name the cases. A bare number does so only in an id column."""
        id_field = self.id_field_of(table)
        if id_field == columns.POSITION:
            yield pl.int_range(1, table.rows.height + 1, eager=True).cast(pl.String)
        for name in (id_field or "id", *names.ID):
            if (column := columns.lookup(table.rows, name)) is not None:
                yield cells.as_ids(column)
        for column in table.rows:
            name = cells.normal_name(column.name)
            if column.dtype == pl.String and name not in (columns.PLACE, *names.TEXT, "expected"):
                yield column.set(column.cast(pl.Float64, strict=False).is_not_null(), None)

    def _contents(
        self, rows: pl.DataFrame, aside: TextSpool, *, with_whole: bool
    ) -> Iterator[tuple[pl.Series, pl.Series, pl.Series]]:
        if self.state.seal.vault is not None:  # Keyed digests, so that no guess can be confirmed.
            return
        rows = case_ids.standardised(rows, names.CONTRACT, names.SUITE_ALIASES)
        if "input" in rows.columns:
            yield self._recognised(aside.frames(rows.select("input")), "input")
        elif with_whole and "expected" in rows.columns:
            yield self._recognised(aside.frames(rows), "content")

    def _recognised(
        self, parts: Iterable[pl.DataFrame], kind: str
    ) -> tuple[pl.Series, pl.Series, pl.Series]:
        """Return the rows' digests, those that only held-out cases have, and open cases' ones."""
        digests: list[str | None] = []
        for rows in parts:
            if kind == "input":
                digests += seal.input_digests(rows)
            else:
                digests += seal.content_digests(rows, self.state.plan.reading)
        secret, known = (
            {getattr(c, kind) for c in self.state.seal.cases if c.held_out == side} - {None}
            for side in (True, False)
        )
        return (
            pl.Series(digests, dtype=pl.String),
            as_series(list(secret - known)),
            as_series(list(known)),
        )


def _normal_ids(ids: pl.Series) -> pl.Series:
    """Ids without what spreadsheets, data frames and people change: 001, 1.0 and 1e0 are all 1."""
    text = pl.first().str.normalize("NFKC").str.to_lowercase()
    number = text.str.replace_all(r"^'|,(\d{3})", "$1").cast(pl.Float64, strict=False)
    words = text.str.replace_all(r"[\s_-]+", "-").str.replace_all(r"(^|\D)0+(\d)", "$1$2")
    loose = pl.when(number.abs() < 2**53).then(number.cast(pl.String)).otherwise(words)
    return ids.to_frame().select(loose).to_series()


def _among(values: pl.Series, others: pl.Series) -> pl.Series:
    return values.is_in(others.implode()).fill_null(False)
