"""The cases that a run may ask for, and the order in which it does."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain
from typing import Any, Protocol, Self

import msgspec
import numpy as np
import polars as pl

from heldout.core.findings import Refusal
from heldout.core.options import HOLES, NO_COLUMN, Files, Reading, RunOptions
from heldout.core.policy import Policy
from heldout.engine.measure import Inputs, Loaded
from heldout.engine.selection import CLUSTER, NO_VALUE, select, slice_column
from heldout.readers import Data
from heldout.readers.columns import PLACE, POSITION
from heldout.readers.table import Record
from heldout.runner.looks import Looks
from heldout.runner.stored import Gaps, with_gaps
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import Run
from heldout.schema.suite import Suite
from heldout.stats.clusters import weighted_size
from heldout.stats.sequential import shuffled

_UNITS_OF_A_SLICE = 20


class Loader(Protocol):
    """How a run reads users' files, so that any seal applies. `api.loader` is one."""

    def load(
        self,
        results: Mapping[str, Data],
        files: Files,
        policy: Policy,
        *,
        with_text: bool,
        to_run: bool,
    ) -> Loaded: ...

    def batch_reader(
        self, cases: Data, reading: Reading, policy: Policy
    ) -> Callable[[Data, str], Run]: ...

    def require_fields(self, reading: Reading, read: Sequence[Run | Suite]) -> None: ...


@dataclass(frozen=True)
class Workload:
    """All that is read before anything is run. Under a seal it is the optimize side.

    Attributes:
        suite: The cases, with their records.
        cases: A row for each selected case: its `id`, its `input`, its `unit`, `must_pass`, and
            its value of each slice field that the suite has.
        gaps: What the baseline is run on, if it is also stored.
    """

    loaded: Loaded
    suite: Suite
    cases: pl.DataFrame
    reading: Reading
    loader: Loader
    gaps: Gaps | None = None

    @classmethod
    def read(
        cls,
        loader: Loader,
        against: Data | None,
        files: Files,
        policy: Policy,
        with_text: bool,
        *,
        runs_baseline: bool = False,
    ) -> Self:
        if files.cases is None:
            raise Refusal.of("no_cases_to_run")
        stored = {} if against is None else {"baseline": against}
        loaded = loader.load(stored, files, policy, with_text=with_text, to_run=True)
        loaded = replace(loaded, policy=replace(loaded.policy, split=loaded.policy.split or "all"))
        gaps = None
        if stored and runs_baseline:
            loaded, gaps = with_gaps(loaded)
        assert loaded.suite is not None
        return cls(loaded, loaded.suite, _select_cases(loaded), files.into(Reading), loader, gaps)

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
            self.loader.require_fields(reading, [inputs.candidate, inputs.baseline, self.suite])

    def digests(self, ids: Sequence[str]) -> dict[str, str]:
        """Return digests of these cases, of all that was read about them, and how."""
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


def _select_cases(loaded: Loaded) -> pl.DataFrame:
    """Return `Workload.cases`: the engine's own selection, made before there are results."""
    assert loaded.suite is not None
    aligned, policy = AlignedRuns.of(loaded.runs, loaded.suite), loaded.policy
    for run in (run for run in aligned.arms if run.rows.is_empty() and aligned.cases.height):
        raise Refusal.of("baseline_lacks_cases", run.name, case=aligned.cases["id"][0])
    # Results may bring the fields of slices and weights. A cluster must be known beforehand.
    before = replace(policy, slice=(), require_slice=(), weight=None, balance=NO_COLUMN)
    aligned = select(aligned, before, loaded.scope).aligned
    for name, value in sorted(policy.required_slices):
        if (known := aligned.field(name)) is not None and value not in known.fill_null(NO_VALUE):
            offered = known.drop_nulls().unique().sort()
            raise Refusal.of("no_such_slice.run", name=name, value=value, known=offered)
    cases = aligned.cases
    if cases.is_empty():
        raise Refusal.of("no_case_selected", loaded.suite.name)
    given = pl.coalesce("input_ref", "id") if "input_ref" in cases.columns else pl.col("id")
    unit = pl.coalesce(pl.col(CLUSTER).first().over(given), given) if policy.cluster else given
    marked = aligned.must_pass
    slices = {
        slice_column(name): values.fill_null(NO_VALUE)
        for name in policy.slice_fields
        if (values := aligned.field(name)) is not None
    }
    return cases.select("id", input=given, unit=unit, must_pass=pl.Series(marked), **slices)


@dataclass(frozen=True)
class Order:
    """Ids in the order of their units. Clones, and the cases of a cluster, stay together."""

    ids: list[str]
    ends: list[int]
    unit_size: float
    for_must_pass: int
    for_slices: int

    @classmethod
    def of(cls, workload: Workload, seed: int, only: Collection[str] | None = None) -> Self:
        cases = workload.cases
        if only is not None:
            cases = cases.filter(pl.col("id").is_in(list(only)))
        grouped = cases.group_by("unit").agg("id", pl.n_unique("input"), pl.any("must_pass"))
        members: Mapping[str, list[str]] = dict(grouped.select("unit", "id").iter_rows())
        units, marked = shuffled(members, seed), set(grouped.filter("must_pass")["unit"])
        return cls(
            ids=list(chain.from_iterable(members[unit] for unit in units)),
            ends=list(accumulate(len(members[unit]) for unit in units)),
            unit_size=weighted_size(grouped["input"].to_numpy().astype(np.float64)),
            for_slices=_units_for_slices(cases, units, workload.policy),
            for_must_pass=max((n for n, unit in enumerate(units, 1) if unit in marked), default=0),
        )

    def first(self, units: int) -> list[str]:
        return self.ids[: self.ends[units - 1]]

    def looks(self, policy: Policy, how: RunOptions, candidates: int = 1) -> Looks:
        looks = Looks.of(len(self.ends), policy, how, candidates)
        return replace(
            looks,
            unit_size=self.unit_size,
            for_must_pass=self.for_must_pass,
            for_slices=self.for_slices,
        )


def _units_for_slices(cases: pl.DataFrame, order: list[str], policy: Policy) -> int:
    """Return how many units it takes for every slice to have 20, or all of its own.

    Where only the results name the slices, any unit may hold one that is yet unseen.
    """
    columns = [slice_column(name) for name in policy.slice_fields]
    if not columns or not set(columns) <= set(cases.columns):
        return len(order) if columns else 0
    ranked = cases.join(pl.DataFrame({"unit": order}).with_row_index("place", 1), on="unit")
    enough = pl.col("place").unique().sort().head(_UNITS_OF_A_SLICE).max()
    return max(int(ranked.group_by(name).agg(enough)["place"].to_numpy().max()) for name in columns)
