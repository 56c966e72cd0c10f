"""The cases in id order, with both arms' rows looked up by case."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np
import polars as pl

from heldout.core import options
from heldout.core.findings import Refusal, listed, quoted
from heldout.readers import cells, columns
from heldout.schema import failures
from heldout.schema import run as order
from heldout.schema.run import Run
from heldout.schema.suite import Suite
from heldout.stats.base import Bools, Ints

CASE = "\0case"


@dataclass(frozen=True)
class Arm:
    """One run's rows, in the order of their CASE: an index into the pairing's cases."""

    role: str
    run: Run
    rows: pl.DataFrame
    unknown: int

    @cached_property
    def case(self) -> Ints:
        return self.rows[CASE].to_numpy().astype(np.int64)

    @cached_property
    def flags(self) -> list[failures.Flag]:
        return failures.flags(self.run.table, self.rows)

    @cached_property
    def errors(self) -> pl.Series:
        """Each row's error message, or null."""
        said = [cells.as_errors(self.rows["error"])] if "error" in self.rows.columns else []
        said += [flag.marks for flag in self.flags if flag.kind == "error"]
        if not said:
            return pl.repeat(None, self.rows.height, dtype=pl.String, eager=True)
        return reduce(pl.Series.fill_null, said)

    @cached_property
    def failed(self) -> Bools:
        if "error" not in self.rows.columns and not self.flags:
            return np.zeros(self.rows.height, dtype=bool)
        return self.errors.is_not_null().to_numpy()

    def one_to_one(self, cases: int) -> bool:
        """Whether each of so many cases has exactly one row."""
        return len(self.case) == cases and bool((self.case[1:] != self.case[:-1]).all())

    def where(self, row: int) -> str:
        return self.run.table.where(self.rows[columns.PLACE][row])


@dataclass(frozen=True)
class Pairing:
    """`cases` has `id`, the suite's columns, and what the runs add to each case's contract.

    `arms` is the baseline and the candidate, or empty where only the suite's fields are wanted.
    """

    cases: pl.DataFrame
    arms: tuple[Arm, ...]
    suite: Suite | None

    @classmethod
    def of(cls, baseline: Run, candidate: Run, suite: Suite | None) -> Self:
        runs = [replace(run, rows=order.by_id(run.rows)) for run in (baseline, candidate)]
        cases = suite.rows if suite else _union(runs)
        first, second = (
            _arm(role, run, cases["id"]) for role, run in zip(options.ROLES, runs, strict=True)
        )
        pairing = cls(cases, (first, second), suite)
        return replace(pairing, cases=cases.with_columns(pairing._contract()))

    @property
    def every_case(self) -> pl.DataFrame:
        """The cases, selected or not. Whether a flag applies must not depend on the split."""
        if self.suite is None or {"expected", "oracle"}.isdisjoint(self.suite.rows.columns):
            return self.cases  # Then the runs say what is expected.
        return self.suite.rows

    def keep(self, mask: Bools) -> Self:
        """Only these cases."""
        if mask.all():
            return self
        index = np.cumsum(mask) - 1
        first, second = (
            replace(
                arm,
                rows=arm.rows.with_columns(pl.Series(CASE, index[arm.case])).filter(mask[arm.case]),
            )
            for arm in self.arms
        )
        return replace(self, cases=self.cases.filter(mask), arms=(first, second))

    def field(self, name: str) -> pl.Series | None:
        """A field of each case as text: from the suite, else the runs, else the id."""
        if (column := columns.lookup(self.cases, name)) is not None:
            return cells.as_ids(column)
        if (column := self._from_runs(name)) is not None:
            return column
        for arm in self.arms:
            if derived := columns.find(arm.run.table.derived, name):
                return arm.run.table.derived[derived](self.cases["id"])
        return None

    def required_field(self, name: str, flag: str) -> pl.Series:
        column = self.field(name)
        if column is None or (len(column) and column.null_count() == len(column)):
            frames = (self.cases, *(arm.rows for arm in self.arms))
            known = {field for frame in frames for field in columns.visible(frame)}
            known.update(*(arm.run.table.derived for arm in self.arms))
            raise Refusal(
                f"{flag} names {quoted(name)}, but no case has that field",
                f"Choose from {listed(sorted(known - {name}), 30)}, or give --cases that have it.",
            )
        return column

    def _contract(self) -> list[pl.Series]:
        """What the runs say of each case that the suite does not. They must agree on it."""
        own = set(self.cases.columns)
        if own & {"expected", "oracle"}:
            own |= {"expected", "oracle"}
        added = []
        for name in ("expected", "oracle", "fingerprint", "input_ref", "must_pass"):
            if name in ("input_ref", "must_pass"):
                column = self.field(name)
            else:
                column = self._from_runs(name, exact=True)
            if column is not None and (name not in own or name == "input_ref"):
                added.append(column.alias(name))
            elif column is not None and name == "fingerprint":
                self._require_same_documents(column)
        return added

    def _require_same_documents(self, fingerprints: pl.Series) -> None:
        differs = fingerprints != cells.as_text(self.cases["fingerprint"])
        for case in differs.fill_null(False).arg_true().head(1):
            raise Refusal(
                f"case {quoted(self.cases['id'][case])} is a different document in the runs",
                "Give the version of the cases that both systems were run on.",
                self.suite.name if self.suite else None,
            )

    def _from_runs(self, name: str, *, exact: bool = False) -> pl.Series | None:
        found = [
            (arm, cells.as_text(column) if exact else cells.as_ids(column))
            for arm in self.arms
            if (
                column := arm.rows.get_column(name, default=None)
                if exact
                else columns.lookup(arm.rows, name)
            )
            is not None
        ]
        if not found:
            return None
        whole = all(arm.one_to_one(self.cases.height) for arm, _ in found)
        if whole and found[0][1].equals(found[-1][1]):
            return found[0][1]
        values = pl.concat([column for _, column in found])
        case = np.concatenate([arm.case for arm, _ in found])
        given = np.flatnonzero(values.is_not_null().to_numpy())
        source = np.full(self.cases.height, -1)
        source[case[given[::-1]]] = given[::-1]
        index = pl.Series(source)
        merged = values.gather(index.set(index < 0, None))
        for arm, column in found:
            stated = merged.gather(arm.case)
            differs = (column != stated).fill_null(False)
            if differs.any() and exact:  # 27 and 27.0 are the same answer.
                ours, theirs = (c.cast(pl.Decimal(38, 10), strict=False) for c in (column, stated))
                differs &= column.str.strip_chars() != stated.str.strip_chars()
                differs = (differs & (ours != theirs).fill_null(True)).fill_null(False)
            if differs.any():
                raise _disagreement(name, arm, int(differs.arg_true()[0]), column, stated)
        return merged


def _disagreement(name: str, arm: Arm, row: int, column: pl.Series, stated: pl.Series) -> Refusal:
    case = quoted(arm.rows["id"][row])
    values = f"{quoted(column[row])} here and {quoted(stated[row])} elsewhere"
    same_cases = "Run both systems on the same version of the same cases."
    shuffled = " If each run only shuffled the same options, add --field expected=@none."
    are_letters = {column[row], stated[row]} <= set("ABCDEFGHIJ")
    problem, remedy = {
        "expected": (
            f"the runs disagree on the expected answer of case {case}: {values}",
            same_cases + shuffled * (are_letters and arm.run.table.metrics is None),
        ),
        "oracle": (f"the runs disagree on the oracle of case {case}", same_cases),
        "fingerprint": (f"case {case} is a different document in each run", same_cases),
    }.get(
        name,
        (
            f"{name} of case {case} is {values}",
            "Use a field that describes the case, not the run, or give it in --cases.",
        ),
    )
    return Refusal(problem, remedy, arm.where(row))


def _union(runs: list[Run]) -> pl.DataFrame:
    for run in runs:
        if run.table.unlisted is not None:
            raise Refusal(
                "this file lists only successes, so it does not say how many cases there were",
                "Give every instance id with --cases (a text file, one id a line).",
                run.name,
            )
    first, second = (run.rows.select("id") for run in runs)
    ids = first if first.equals(second) else first.merge_sorted(second, "id")
    if planned := list(dict.fromkeys(case for run in runs for case in run.table.planned)):
        ids = ids.merge_sorted(order.by_id(pl.DataFrame({"id": planned})), "id")
    repeated = ids["id"][1:] == ids["id"][:-1]
    return ids.filter(pl.Series([True]).append(~repeated)) if repeated.any() else ids


def _arm(role: str, run: Run, ids: pl.Series) -> Arm:
    rows = run.rows
    if run.table.unlisted is not None:
        if rows.height and not rows["id"].is_in(ids.implode()).any():
            raise Refusal(
                f"none of its ids, such as {quoted(rows['id'][0])}, is in the suite",
                "Give the --cases that this run was made on.",
                run.name,
            )
        others = ids.filter(~ids.is_in(rows["id"].implode())).to_frame()
        filled = others.with_columns(**{k: pl.lit(v) for k, v in run.table.unlisted.items()})
        rows = pl.concat([rows, filled], how="diagonal_relaxed")
    if rows["id"].equals(ids):
        known = rows.with_row_index(CASE)
    else:
        known = rows.join(ids.to_frame().with_row_index(CASE), on="id", maintain_order="left")
        if not known[CASE].is_sorted():
            known = known.sort(CASE, maintain_order=True)
    return Arm(role, replace(run, rows=run.rows.clear()), known, rows.height - known.height)
