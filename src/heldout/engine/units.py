"""Each independent input once: clones and repeats folded, holes named."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from heldout.core.findings import Refusal, quoted
from heldout.core.policy import Policy
from heldout.core.report import Holes
from heldout.engine import repeats
from heldout.engine.paired import Paired, Scale, Tallies
from heldout.metrics.base import Measure, Pooling, Scoring
from heldout.readers import cells
from heldout.schema.cases import Pairing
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

    pairing: Pairing
    first: Ints
    of_case: Ints
    aggregate: str | None
    arms: tuple[Trials, Trials]

    @classmethod
    def of(cls, pairing: Pairing, scoring: Scoring, policy: Policy) -> Self:
        size = pairing.cases.height
        leader = _leaders(pairing.cases, needs_all=policy.trials == "all")
        leads = leader == np.arange(size)
        of_case = (np.cumsum(leads) - 1)[leader]
        aggregate = repeats.declared_aggregate(pairing, policy)
        counts = [np.bincount(arm.case, minlength=size) for arm in pairing.arms]
        kept = []
        for side, arm in enumerate(pairing.arms):
            counted = np.ones(len(arm.case), dtype=bool)
            if counts[side].max(initial=0) > 1 or not leads.all():
                signatures = scoring.outputs(arm, side).hash_rows().to_numpy()
                counted = repeats.distinct_rows(arm, signatures, declared=aggregate is not None)
                if policy.trials is None:
                    _require_same_outputs(pairing, side, leader, signatures * counted)
            kept.append(counted)
        if aggregate is None:
            repeats.require_whole(pairing, counts)
            runs = [np.ones(size, dtype=np.int64)] * 2
            if leads.all() and all(arm.one_to_one(size) for arm in pairing.arms):
                each = Trials(leader, leader, runs[0])  # Nothing to fold, so one index serves all.
                return cls(pairing, leader, leader, None, (each, each))
        else:
            counts = [
                np.bincount(arm.case[counted], minlength=size)
                for arm, counted in zip(pairing.arms, kept, strict=True)
            ]
            runs = repeats.planned_runs(pairing, counts)
            repeats.require_no_strays(pairing, counts, runs)
            if aggregate in ("all", "any", "majority"):
                repeats.require_even(pairing, counts, runs, aggregate)
        # An explicit --trials pools an input's clones as further trials. Else they are copies.
        pooled = leads | (policy.trials is not None)
        arms = []
        for arm, counted, planned in zip(pairing.arms, kept, runs, strict=True):
            rows = np.flatnonzero(counted & pooled[arm.case])
            total = np.bincount(of_case, weights=planned * pooled).astype(np.int64)
            arms.append(Trials(rows, of_case[arm.case[rows]], total))
        units = cls(pairing, np.flatnonzero(leads), of_case, aggregate, (arms[0], arms[1]))
        units._require_reducible(scoring.primary.metric)
        return units

    def __len__(self) -> int:
        return len(self.first)

    def column(self, name: str) -> pl.Series:
        """A column of the cases, for the case that stands for each input."""
        column = self.pairing.cases[name]
        return column if len(self) == len(column) else column.gather(self.first)

    def shared(self, values: pl.Series, what: str) -> pl.Series:
        """Each input's value, from one per case. Clones that differ in it are refused."""
        if len(self) == len(values):
            return values
        leader = self.first[self.of_case]
        for case in values.ne_missing(values.gather(leader)).arg_true().head(1):
            raise _conflict(self.pairing.cases, int(leader[case]), case, what, "")
        return values.gather(self.first)

    def averaging(self) -> Self:
        """The same inputs, with repeats reduced by their mean."""
        return replace(self, aggregate="mean")

    def any(self, cases: Bools) -> Bools:
        """The inputs that have one of these cases."""
        found = np.zeros(len(self), dtype=bool)
        found[self.of_case[cases]] = True
        return found

    def sample(self, measure: Measure, clusters: Ints | None, forfeited: Bools) -> Paired:
        metric = measure.metric
        baseline, candidate = (self._fold(measure, side, metric.worst) for side in (0, 1))
        if forfeited.any():
            candidate[forfeited] = (
                metric.worst if metric.bounds else _worst(metric, baseline, candidate)
            )
        hopeful, generous = (self._with_best_holes(measure, side) for side in (0, 1))
        sample = Paired(metric, baseline, candidate, hopeful, clusters, generous)
        if metric.usage and measure.pooling is None:
            sample = self._with_crashes(sample, measure, forfeited)
        if measure.pooling is not None:
            sample = self._tallied(sample, measure, measure.pooling, forfeited)
        return sample if measure.applies is None else sample.take(measure.applies[self.first])

    def _with_crashes(self, sample: Paired, measure: Measure, forfeited: Bools) -> Paired:
        """What a crashed trial cost counts in a mean, where it has a figure."""
        arms = zip(self.pairing.arms, measure.scores, strict=True)
        if not any((arm.failed & ~np.isnan(scores)).any() for arm, scores in arms):
            return sample
        means = []
        for counted, scores in zip(self.arms, measure.scores, strict=True):
            known = ~np.isnan(scores[counted.rows])
            means.append(self._means(scores[counted.rows][known], counted.unit[known]))
        if forfeited.any():
            means[1][forfeited] = _worst(measure.metric, *means)
        completed = sample.baseline, sample.candidate
        return replace(sample, baseline=means[0], candidate=means[1], completed=completed)

    def _tallied(
        self, sample: Paired, measure: Measure, pooling: Pooling, forfeited: Bools
    ) -> Paired:
        """Every trial counts in the figure, and an input's trials are resampled together."""
        worst, best = [], []
        for side, (arm, counted) in enumerate(zip(self.pairing.arms, self.arms, strict=True)):
            for unit in np.flatnonzero(counted.runs != counted.runs.max(initial=0))[:1].tolist():
                raise Refusal(
                    f"{pooling.metric.name} pools all trials, so each case needs equally many, but "
                    f"{quoted(self.column('id')[unit])} has {counted.runs[unit]} and others "
                    f"{counted.runs.max()}",
                    "Run the missing trials, or compare a mean.",
                    arm.run.name,
                )
            kept = ~np.isnan(measure.scores[side][counted.rows]) & ~arm.failed[counted.rows]
            if side:
                kept &= ~forfeited[counted.unit]
            lacking = counted.runs - np.bincount(counted.unit[kept], minlength=len(self))
            holes = np.repeat(np.arange(len(self)), lacking)
            inputs = np.concatenate([counted.unit[kept], holes])
            low, high, wrong = (
                Tally(
                    pooling.tables[side],
                    np.concatenate([counted.rows[kept], start + self.first[holes]]),
                    inputs,
                    len(self),
                )
                for start in arm.rows.height + len(self.of_case) * np.arange(3)
            )
            worst.append(replace(low, mistaken=wrong) if pooling.mistakes and len(holes) else low)
            best.append(high if len(holes) else None)
        hopeful = sample.baseline if sample.hopeful is None else sample.hopeful
        generous = sample.candidate if sample.generous is None else sample.generous
        return replace(
            sample,
            metric=pooling.metric,
            hopeful=hopeful if best[0] else None,
            generous=generous if best[1] else None,
            tallies=Tallies(worst[0], worst[1], best[0], best[1]),
        )

    def outcomes(self, measure: Measure, side: int) -> tuple[Holes, Codes]:
        """An arm's holes, counted by trial, and each input's outcome as an index of OUTCOMES."""
        arm, counted = self.pairing.arms[side], self.arms[side]
        outcome = np.zeros(len(self), dtype=np.int8)
        if self._is_whole(measure, side):
            return Holes(unknown=arm.unknown), outcome
        failed = arm.failed[counted.rows]
        ungraded = np.isnan(measure.scores[side][counted.rows]) & ~failed
        absent = counted.runs - np.bincount(counted.unit, minlength=len(self))
        outcome[counted.unit[ungraded]] = OUTCOMES.index("ungraded")
        outcome[absent > 0] = OUTCOMES.index("absent")
        outcome[counted.unit[failed]] = OUTCOMES.index("error")
        holes = Holes(int(failed.sum()), int(absent.sum()), int(ungraded.sum()), arm.unknown)
        return holes, outcome

    def _is_whole(self, measure: Measure, side: int) -> bool:
        """Whether an arm has one row for each input, in their order, and a score in every row."""
        arm = self.pairing.arms[side]
        plain = self.aggregate is None and len(self) == len(self.of_case)
        holed = arm.failed.any() or np.isnan(measure.scores[side]).any()
        return plain and arm.one_to_one(len(self)) and not holed

    def _scored(self, measure: Measure, side: int) -> tuple[Floats, Ints]:
        counted = self.arms[side]
        scores = measure.scores[side][counted.rows]
        scored = ~np.isnan(scores) & ~self.pairing.arms[side].failed[counted.rows]
        return scores[scored], counted.unit[scored]

    def _with_best_holes(self, measure: Measure, side: int) -> Floats | None:
        if measure.metric.bounds is None or self._is_whole(measure, side):
            return None
        scored = np.bincount(self._scored(measure, side)[1], minlength=len(self))
        holed = scored < self.arms[side].runs
        if measure.applies is not None:
            holed &= measure.applies[self.first]
        return self._fold(measure, side, measure.metric.best) if holed.any() else None

    def _fold(self, measure: Measure, side: int, fill: float) -> Floats:
        """Each input's score in one arm, with `fill` as the score of every hole."""
        if self._is_whole(measure, side):
            return measure.scores[side].astype(np.float64)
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

    def _require_reducible(self, metric: Scale) -> None:
        if self.aggregate in (None, "mean"):
            return
        if not metric.rate:
            raise Refusal(
                f"{self.aggregate} counts passes, but {metric.name} is not a yes/no score",
                "Use --trials mean, or a metric that is 0 or 1.",
            )
        needed = trials.draws(str(self.aggregate)) or 1
        for arm, counted in zip(self.pairing.arms, self.arms, strict=True):
            for unit in np.flatnonzero(counted.runs < needed)[:1].tolist():
                raise Refusal(
                    f"{self.aggregate} needs {needed} trials of each case, but case "
                    f"{quoted(self.column('id')[unit])} has {counted.runs[unit]}",
                    "Run more trials, or lower K.",
                    arm.run.name,
                )


def _worst(metric: Scale, *arms: Floats) -> float:
    """The worst value seen, which stands in for a worst score where there is no range."""
    return float(metric.sign * np.fmin.reduce(metric.sign * np.concatenate(arms)))


def _leaders(cases: pl.DataFrame, *, needs_all: bool) -> Ints:
    """For each case, the first with the same input. Their oracles differ only if all must pass."""
    if "input_ref" not in cases.columns:
        return np.arange(cases.height)
    inputs = cases.select(input=pl.coalesce("input_ref", "id")).with_row_index("case")
    leader = inputs.select(pl.col("case").min().over("input")).to_series().to_numpy()
    for name in () if needs_all else {"oracle", "expected"} & set(cases.columns):
        column = cells.as_text(cases[name])
        for case in column.ne_missing(column.gather(leader)).arg_true().head(1):
            way_on = ". If the input must satisfy them all, count it once with --trials all"
            raise _conflict(cases, int(leader[case]), case, "oracles or expected answers", way_on)
    return leader.astype(np.int64)


def _require_same_outputs(
    pairing: Pairing, side: int, leader: Ints, signatures: repeats.Signatures
) -> None:
    arm = pairing.arms[side]
    outputs = np.zeros(len(leader), dtype=np.uint64)
    np.add.at(outputs, arm.case, signatures)
    for case in np.flatnonzero(outputs != outputs[leader])[:1].tolist():
        raise _conflict(
            pairing.cases,
            int(leader[case]),
            case,
            f"{arm.role} outputs or labels (a missing one differs too)",
            ", or declare them repeats with --trials",
            arm.run.name,
        )


def _conflict(
    cases: pl.DataFrame, leader: int, case: int, what: str, option: str, where: str | None = None
) -> Refusal:
    shared = cases["input_ref"][case] or cases["input_ref"][leader]
    return Refusal(
        f"conflicting clones: cases {quoted(cases['id'][leader])} and {quoted(cases['id'][case])} "
        f"share the input_ref {quoted(shared)} but have different {what}",
        f"Keep one of them, or correct the input_ref{option}.",
        where,
    )
