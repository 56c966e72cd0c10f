"""The cases that a run may ask for, and the order in which it does."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain
from typing import Any, Self

import msgspec
import numpy as np
import polars as pl

from heldout.api import loader
from heldout.core.findings import Refusal, listed, quoted
from heldout.core.options import HOLES, Files, Reading, RunOptions
from heldout.core.policy import Policy
from heldout.engine import Inputs
from heldout.engine.measure import must_pass
from heldout.engine.selection import CLUSTER, NO_VALUE, select, slice_column
from heldout.holdout.input_loader import InputLoader
from heldout.readers import Data
from heldout.readers.columns import (
    PLACE,
    POSITION,
)
from heldout.readers.table import Record
from heldout.runner.looks import Looks
from heldout.schema import loading
from heldout.schema.cases import Pairing
from heldout.schema.suite import Suite
from heldout.stats.clusters import weighted_size
from heldout.stats.sequential import shuffled

_UNITS_OF_A_SLICE = 20


@dataclass(frozen=True)
class Material:
    """All that is read before anything is run. Under a seal it is the optimize side.

    Attributes:
        suite: The cases, with their records.
        cases: A row for each selected case: its `id`, its `input`, its `unit`, `must_pass`, and
            its value of each slice field that the suite has.
    """

    loaded: loader.Loaded
    suite: Suite
    cases: pl.DataFrame
    reading: Reading

    @classmethod
    def read(cls, against: Data | None, files: Files, policy: Policy, with_text: bool) -> Self:
        if files.cases is None:
            raise Refusal("there are no cases to run", "Give them with --cases.")
        stored = {} if against is None else {"baseline": against}
        loaded = loader.load(stored, files, policy, with_text=with_text, to_run=True)
        loaded = replace(loaded, policy=replace(loaded.policy, split=loaded.policy.split or "all"))
        assert loaded.suite is not None
        return cls(loaded, loaded.suite, _units(loaded), files.into(Reading))

    @property
    def policy(self) -> Policy:
        return self.loaded.policy

    @cached_property
    def records(self) -> dict[str, Record]:
        """Each case as its file has it. One that is known by its position gets that as its id."""
        pairs = zip(self.suite.rows["id"], self.suite.records(), strict=True)
        if self.suite.table.reading.id_field == POSITION:
            return {case: record | {"id": case} for case, record in pairs}
        return dict(pairs)

    def require_fields(self, inputs: Inputs, *, holes: bool) -> None:
        """Some file must have each named field. One that marks holes may be slow to appear."""
        named = (text for text in self.reading.field if holes or not text.startswith(HOLES))
        reading = replace(self.reading, field=tuple(named))
        if reading.stated:
            InputLoader([], reading).require_id_field(
                [inputs.candidate, inputs.baseline, self.suite]
            )

    def digests(self, ids: Sequence[str]) -> dict[str, str]:
        """Of these cases, and of all that was read about them, and how."""
        loaded, wanted = self.loaded, pl.Series(ids, dtype=pl.String)
        read = {"stored baseline": loaded.runs.get("baseline")}
        found = {"cases": digest({case: self.records.get(case) for case in ids})}
        for name, each in (read | {"labels": loaded.labels, "trusted": loaded.trusted}).items():
            if each is not None:
                rows = each.only(wanted).rows.drop(PLACE, strict=False)
                given = ({k: v for k, v in row.items() if v is not None} for row in rows.to_dicts())
                found[name] = digest(sorted(map(digest, given)))
        return found | {name: digest(way) for name, way in self.reading.stated.items()}


def digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, enc_hook=str, order="sorted")).hexdigest()


def _units(loaded: loader.Loaded) -> pl.DataFrame:
    """The engine's own selection, made before there are results."""
    assert loaded.suite is not None
    run = loaded.runs.get("baseline") or loading.read_run(loaded.suite.rows.select("id"), "cases")
    pairing, policy = Pairing.of(run, run, loaded.suite), loaded.policy
    if pairing.arms[0].rows.is_empty() and pairing.cases.height:
        raise Refusal(
            f"the baseline has none of the cases, such as {quoted(pairing.cases['id'][0])}",
            "Give results that were made on these cases, or name the id with --id-field.",
            run.name,
        )
    # Results may bring the fields of slices. A cluster must be known beforehand.
    pairing = select(pairing, replace(policy, slice=(), require_slice=()), loaded.scope).pairing
    for name, value in sorted(policy.required_slices):
        if (known := pairing.field(name)) is not None and value not in known.fill_null(NO_VALUE):
            remedy = f"Give --require-slice one of {listed(known.drop_nulls().unique().sort())}."
            raise Refusal(f"no selected case has {name} {quoted(value)}", remedy)
    cases = pairing.cases
    if cases.is_empty():
        raise Refusal("no case is selected", "Check --split and --trained-on.", loaded.suite.name)
    given = pl.coalesce("input_ref", "id") if "input_ref" in cases.columns else pl.col("id")
    unit = pl.coalesce(pl.col(CLUSTER).first().over(given), given) if policy.cluster else given
    marked = must_pass(cases) if "must_pass" in cases.columns else np.zeros(cases.height, bool)
    slices = {
        slice_column(name): values.fill_null(NO_VALUE)
        for name in policy.slice_fields
        if (values := pairing.field(name)) is not None
    }
    return cases.select("id", input=given, unit=unit, must_pass=pl.Series(marked), **slices)


@dataclass(frozen=True)
class Order:
    """Ids in the order of their units. Clones, and the cases of a cluster, stay together."""

    ids: list[str]
    ends: list[int]
    unit_size: float
    owed: int
    for_slices: int

    @classmethod
    def of(cls, material: Material, seed: int, only: Collection[str] | None = None) -> Self:
        cases = material.cases
        if only is not None:
            cases = cases.filter(pl.col("id").is_in(list(only)))
        grouped = cases.group_by("unit").agg("id", pl.n_unique("input"), pl.any("must_pass"))
        members: Mapping[str, list[str]] = dict(grouped.select("unit", "id").iter_rows())
        units, marked = shuffled(members, seed), set(grouped.filter("must_pass")["unit"])
        return cls(
            ids=list(chain.from_iterable(members[unit] for unit in units)),
            ends=list(accumulate(len(members[unit]) for unit in units)),
            unit_size=weighted_size(grouped["input"].to_numpy().astype(np.float64)),
            for_slices=_units_for_slices(cases, units, material.policy),
            owed=max((n for n, unit in enumerate(units, 1) if unit in marked), default=0),
        )

    def first(self, units: int) -> list[str]:
        return self.ids[: self.ends[units - 1]]

    def looks(self, policy: Policy, how: RunOptions) -> Looks:
        looks = Looks.of(len(self.ends), policy, how)
        return replace(looks, unit_size=self.unit_size, owed=self.owed, for_slices=self.for_slices)


def _units_for_slices(cases: pl.DataFrame, order: list[str], policy: Policy) -> int:
    """Return how many units it takes for every slice to have 20, or all of its own.

    Where only the results name the slices, any unit may hold one that is yet unseen.
    """
    columns = [slice_column(name) for name in policy.slice_fields]
    if not columns or not set(columns) <= set(cases.columns):
        return len(order) if columns else 0
    placed = cases.join(pl.DataFrame({"unit": order}).with_row_index("place", 1), on="unit")
    reached = pl.col("place").unique().sort().head(_UNITS_OF_A_SLICE).max()
    return max(
        int(placed.group_by(name).agg(reached)["place"].to_numpy().max()) for name in columns
    )
