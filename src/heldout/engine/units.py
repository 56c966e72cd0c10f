"""Each independent input once: clones and repeats folded, holes named."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from heldout.core.findings import Refusal
from heldout.core.policy import Policy
from heldout.core.report import Holes
from heldout.engine import repeats
from heldout.engine.paired import Arm, Grouping, Weights
from heldout.engine.selection import BALANCE, CLUSTER, WEIGHT
from heldout.metrics.base import MetricInfo, Pooling, ScoredRun, Scores
from heldout.readers import cells
from heldout.schema import weights
from heldout.schema.cases import AlignedRuns
from heldout.stats import scores as trials
from heldout.stats.base import Bools, Floats, Ints
from heldout.stats.bootstrap import Tally

Codes = NDArray[np.int8]

OUTCOMES = ("scored", "error", "absent", "ungraded")


@dataclass(frozen=True)
class Trials:
    """The rows of one arm that count, the input of each, and each input's number of trials."""

    rows: Ints
    unit: Ints
    runs: Ints


@dataclass(frozen=True)
class Units:
    """The independent inputs. `first` is the case that stands for each, `of_case` the reverse."""

    aligned: AlignedRuns
    first: Ints
    of_case: Ints
    aggregate: str | None
    arms: tuple[Trials, ...]

    @classmethod
    def of(cls, aligned: AlignedRuns, scored: Sequence[ScoredRun], policy: Policy) -> Self:
        size = aligned.cases.height
        leader = _leaders(aligned.cases, needs_all=policy.trials == "all")
        leads = leader == np.arange(size)
        of_case = (np.cumsum(leads) - 1)[leader]
        aggregate = repeats.declared_aggregate(aligned, policy)
        counts = [np.bincount(arm.case, minlength=size) for arm in aligned.arms]
        kept = []
        for side, arm in enumerate(aligned.arms):
            counted = np.ones(len(arm.case), dtype=bool)
            if counts[side].max(initial=0) > 1 or not leads.all():
                signatures = scored[side].outputs().hash_rows().to_numpy()
                counted = repeats.distinct_rows(arm, signatures, declared=aggregate is not None)
                if policy.trials is None:
                    _require_same_outputs(aligned, side, leader, signatures * counted)
            kept.append(counted)
        if aggregate is None:
            repeats.require_whole(aligned, counts)
            runs = [np.ones(size, dtype=np.int64)] * len(scored)
            if leads.all() and all(arm.one_to_one(size) for arm in aligned.arms):
                each = Trials(leader, leader, runs[0])  # Nothing to fold, so one index serves all.
                return cls(aligned, leader, leader, None, (each,) * len(scored))
        else:
            counts = [
                np.bincount(arm.case[counted], minlength=size)
                for arm, counted in zip(aligned.arms, kept, strict=True)
            ]
            runs = repeats.planned_runs(aligned, counts)
            repeats.require_no_strays(aligned, counts, runs)
            if aggregate in ("all", "any", "majority"):
                repeats.require_even(aligned, counts, runs, aggregate)
        # An explicit --trials pools an input's clones as further trials. Else they are copies.
        pooled = leads | (policy.trials is not None)
        arms = []
        for arm, counted, planned in zip(aligned.arms, kept, runs, strict=True):
            rows = np.flatnonzero(counted & pooled[arm.case])
            total = np.bincount(of_case, weights=planned * pooled).astype(np.int64)
            arms.append(Trials(rows, of_case[arm.case[rows]], total))
        units = cls(aligned, np.flatnonzero(leads), of_case, aggregate, tuple(arms))
        units._require_reducible(scored[0].main.metric)
        return units

    def __len__(self) -> int:
        return len(self.first)

    def column(self, name: str) -> pl.Series:
        """A column of the cases, for the case that stands for each input."""
        column = self.aligned.cases[name]
        return column if len(self) == len(column) else column.gather(self.first)

    def shared(self, values: pl.Series, what: str) -> pl.Series:
        """Each input's value, from one per case. Clones that differ in it are refused."""
        if len(self) == len(values):
            return values
        leader = self.first[self.of_case]
        for case in values.ne_missing(values.gather(leader)).arg_true().head(1):
            raise Refusal.of(
                "conflicting_clones", what=what, **_clones(self.aligned.cases, leader, case)
            )
        return values.gather(self.first)

    @cached_property
    def clusters(self) -> Grouping | None:
        """Each input's cluster. One that has none stands alone."""
        if CLUSTER not in self.aligned.cases.columns:
            return None
        values = self.column(CLUSTER)
        return grouping(
            values.fill_null("\0" + self.column("id")) if values.has_nulls() else values
        )

    def weights(self, policy: Policy) -> Weights | None:
        """Return what each input counts for. Under both options, weights count within a value."""
        cases, balance = self.aligned.cases, weights.balanced_by(self.aligned, policy)
        if not (policy.weight or balance):
            return None
        values = np.ones(len(self))
        if policy.weight:
            given = pl.Series(weights.as_weights(cases, cases[WEIGHT], policy.weight))
            values = self.shared(given, policy.weight).to_numpy()
        if balance:
            for case in cases[BALANCE].is_null().arg_true().head(1):
                raise Refusal.of("bad_weight.missing", field=balance, case=cases["id"][case])
            codes = grouping(self.shared(cases[BALANCE], balance)).codes
            values = values / np.bincount(codes, values)[codes]
        field = " and ".join(filter(None, (policy.weight, balance)))
        if len(self) and (policy.weight or policy.balance):
            return Weights(field, values / values.mean())
        return Weights.of(field, values)

    def any(self, cases: Bools) -> Bools:
        """The inputs that have one of these cases."""
        found = np.zeros(len(self), dtype=bool)
        found[self.of_case[cases]] = True
        return found

    def fold(
        self, scores: Scores, side: int, forfeited: Bools | None = None, worst: float = np.nan
    ) -> Arm:
        """Return one run's score on each input. The `forfeited` ones get the score `worst`."""
        metric, forfeited = scores.metric, forfeited if np.any(forfeited) else None
        values, completed = self._fold(scores, side, metric.worst), None
        counted, failed = self.arms[side], self.aligned.arms[side].failed
        if metric.usage and not scores.pooling and not np.isnan(scores.values[failed]).all():
            # What a crashed trial cost counts in a mean, where it has a figure.
            spent = scores.values[counted.rows]
            known = ~np.isnan(spent)
            values, completed = self._means(spent[known], counted.unit[known]), values
        for each in () if forfeited is None else (values, completed):
            if each is not None:
                each[forfeited] = worst
        best = self._with_best_holes(scores, side)
        if scores.pooling is None:
            return Arm(values, None, None if best is None else Arm(best), completed)
        low, high = self._tallies(scores, scores.pooling, side, forfeited)
        return Arm(values, low, Arm(values if best is None else best, high) if high else None)

    def _tallies(
        self, scores: Scores, pooling: Pooling, side: int, forfeited: Bools | None
    ) -> tuple[Tally, Tally | None]:
        """Return a run's tally with its holes at their worst and, if it has any, at their best.

        Every trial counts in the figure, and an input's trials are resampled together.
        """
        arm, counted = self.aligned.arms[side], self.arms[side]
        for unit in np.flatnonzero(counted.runs != counted.runs.max(initial=0))[:1].tolist():
            raise Refusal.of(
                "uneven_trials.pooled",
                arm.name,
                metric=pooling.metric.name,
                case=self.column("id")[unit],
                runs=counted.runs[unit],
                most=counted.runs.max(),
            )
        kept = ~np.isnan(scores.values[counted.rows]) & ~arm.failed[counted.rows]
        if forfeited is not None:
            kept &= ~forfeited[counted.unit]
        lacking = counted.runs - np.bincount(counted.unit[kept], minlength=len(self))
        holes = np.repeat(np.arange(len(self)), lacking)
        inputs = np.concatenate([counted.unit[kept], holes])
        starts = arm.rows.height + len(self.of_case) * np.arange(3)
        rows = (np.concatenate([counted.rows[kept], start + self.first[holes]]) for start in starts)
        low, high, wrong = (Tally(pooling.table, each, inputs, len(self)) for each in rows)
        if not len(holes):
            return low, None
        return replace(low, mistaken=wrong) if pooling.mistakes else low, high

    def outcomes(self, measure: Scores, side: int) -> tuple[Holes, Codes]:
        """An arm's holes, counted by trial, and each input's outcome as an index of OUTCOMES."""
        arm, counted = self.aligned.arms[side], self.arms[side]
        outcome = np.zeros(len(self), dtype=np.int8)
        if self._is_whole(measure, side):
            return Holes(unknown=arm.unknown), outcome
        failed = arm.failed[counted.rows]
        ungraded = np.isnan(measure.values[counted.rows]) & ~failed
        absent = counted.runs - np.bincount(counted.unit, minlength=len(self))
        outcome[counted.unit[ungraded]] = OUTCOMES.index("ungraded")
        outcome[absent > 0] = OUTCOMES.index("absent")
        outcome[counted.unit[failed]] = OUTCOMES.index("error")
        holes = Holes(int(failed.sum()), int(absent.sum()), int(ungraded.sum()), arm.unknown)
        return holes, outcome

    def _is_whole(self, measure: Scores, side: int) -> bool:
        """Whether an arm has one row for each input, in their order, and a score in every row."""
        arm = self.aligned.arms[side]
        plain = self.aggregate is None and len(self) == len(self.of_case)
        holed = arm.failed.any() or np.isnan(measure.values).any()
        return plain and arm.one_to_one(len(self)) and not holed

    def _scored(self, measure: Scores, side: int) -> tuple[Floats, Ints]:
        counted = self.arms[side]
        scores = measure.values[counted.rows]
        scored = ~np.isnan(scores) & ~self.aligned.arms[side].failed[counted.rows]
        return scores[scored], counted.unit[scored]

    def _with_best_holes(self, measure: Scores, side: int) -> Floats | None:
        if measure.metric.bounds is None or self._is_whole(measure, side):
            return None
        scored = np.bincount(self._scored(measure, side)[1], minlength=len(self))
        holed = scored < self.arms[side].runs
        if measure.applies is not None:
            holed &= measure.applies[self.first]
        return self._fold(measure, side, measure.metric.best) if holed.any() else None

    def _fold(self, measure: Scores, side: int, fill: float) -> Floats:
        """Each input's score in one arm, with `fill` as the score of every hole."""
        if self._is_whole(measure, side):
            return measure.values.astype(np.float64)
        metric, runs = measure.metric, self.arms[side].runs
        scores, unit = self._scored(measure, side)
        if runs.max(initial=1) == 1:
            folded = np.full(len(self), fill)
            folded[unit] = scores
            return folded
        if metric.usage:
            return self._means(scores, unit)
        scored = np.bincount(unit, minlength=len(self))
        if self.aggregate in (None, "mean") or not metric.rate:
            filled = np.where(scored < runs, (runs - scored) * fill, 0.0)
            return (trials.totals(scores, unit, len(self)) + filled) / runs
        passes = np.bincount(unit[scores == metric.best], minlength=len(self))
        passes = passes + (runs - scored) * (fill == metric.best)
        share = trials.reduce(str(self.aggregate), passes, runs)
        return 1 - share if metric.lower_is_better else share

    def _means(self, values: Floats, unit: Ints) -> Floats:
        """Each input's mean over the values that it has, or NaN if it has none."""
        count = np.bincount(unit, minlength=len(self))
        return trials.totals(values, unit, len(self)) / np.where(count, count, np.nan)

    def _require_reducible(self, metric: MetricInfo) -> None:
        if self.aggregate in (None, "mean"):
            return
        if not metric.rate:
            raise Refusal.of("trials_need_yes_no", aggregate=self.aggregate, metric=metric.name)
        needed = trials.draws(str(self.aggregate)) or 1
        for arm, counted in zip(self.aligned.arms, self.arms, strict=True):
            for unit in np.flatnonzero(counted.runs < needed)[:1].tolist():
                raise Refusal.of(
                    "too_few_trials",
                    arm.name,
                    aggregate=self.aggregate,
                    needed=needed,
                    case=self.column("id")[unit],
                    runs=counted.runs[unit],
                )


def _leaders(cases: pl.DataFrame, *, needs_all: bool) -> Ints:
    """For each case, the first with the same input. Their oracles differ only if all must pass."""
    if "input_ref" not in cases.columns:
        return np.arange(cases.height)
    inputs = cases.select(input=pl.coalesce("input_ref", "id")).with_row_index("case")
    leader = inputs.select(pl.col("case").min().over("input")).to_series().to_numpy()
    for name in () if needs_all else {"oracle", "expected"} & set(cases.columns):
        column = cells.as_text(cases[name])
        for case in column.ne_missing(column.gather(leader)).arg_true().head(1):
            raise Refusal.of("conflicting_clones.answers", **_clones(cases, leader, case))
    return leader.astype(np.int64)


def _require_same_outputs(
    aligned: AlignedRuns, side: int, leader: Ints, signatures: repeats.Signatures
) -> None:
    arm = aligned.arms[side]
    outputs = np.zeros(len(leader), dtype=np.uint64)
    np.add.at(outputs, arm.case, signatures)
    for case in np.flatnonzero(outputs != outputs[leader])[:1].tolist():
        clones = _clones(aligned.cases, leader, case)
        raise Refusal.of("conflicting_clones.outputs", arm.name, what=arm.role, **clones)


def _clones(cases: pl.DataFrame, leader: Ints, case: int) -> dict[str, str]:
    """Return a case, the first with the same input, and the input_ref that they share."""
    first = int(leader[case])
    shared = cases["input_ref"][case] or cases["input_ref"][first]
    return {"case": cases["id"][first], "other": cases["id"][case], "shared": shared}


def grouping(values: pl.Series) -> Grouping:
    # Related cases tend to have neighbouring ids, so each run of one value is looked up once.
    lengths, values = values.rle().struct.unnest()
    names = values.unique().sort()
    codes = values.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64)
    return Grouping(names.to_list(), np.repeat(codes, lengths.to_numpy()))
