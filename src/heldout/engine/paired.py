"""The arrays that gates decide on: one entry per independent input."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from heldout.stats.base import Bools, Floats, Ints
from heldout.stats.bootstrap import Tally
from heldout.stats.scores import mean

if TYPE_CHECKING:
    from heldout.baselines.anchor import Past


@dataclass(frozen=True, kw_only=True)
class Scale:
    """A metric's scale.

    Attributes:
        bounds: The lowest and highest possible score, if known.
        usage: Cost, tokens or seconds with no declared range. They are compared wherever both arms
            have a figure, crashed or not.
        rate: Every trial is a pass (1) or a failure (0).
        duel: The arms were judged against each other, so a tie is half a point for each.
        per_case: Whether a single case has a score at all. Under a user's function it has none.
        quantile: Which quantile of the cases' scores this is, if it is one.
        signature: The settings of the library that computes it.
    """

    name: str
    bounds: tuple[float, float] | None = None
    lower_is_better: bool = False
    usage: bool = False
    rate: bool = False
    duel: bool = False
    per_case: bool = True
    quantile: Fraction | None = None
    signature: str | None = None

    @property
    def sign(self) -> int:
        return -1 if self.lower_is_better else 1

    @property
    def width(self) -> float | None:
        return None if self.bounds is None else self.bounds[1] - self.bounds[0]

    @property
    def worst(self) -> float:
        return np.nan if self.bounds is None else self.bounds[self.lower_is_better]

    @property
    def best(self) -> float:
        return np.nan if self.bounds is None else self.bounds[not self.lower_is_better]


@dataclass(frozen=True)
class Tallies:
    """What a figure of the whole run is made from, for each of a sample's arrays of scores."""

    baseline: Tally | None
    candidate: Tally
    hopeful: Tally | None = None
    generous: Tally | None = None

    def take(self, index: Bools | Ints) -> "Tallies":
        baseline, hopeful, generous = (
            tally and tally.take(index) for tally in (self.baseline, self.hopeful, self.generous)
        )
        return Tallies(baseline, self.candidate.take(index), hopeful, generous)


@dataclass(frozen=True)
class Paired:
    """Both arms' scores on one metric. Holes have the worst score, or NaN if there is none.

    Attributes:
        hopeful: The baseline's scores with its holes given the best score. None without holes.
        clusters: The number of each input's cluster.
        generous: The candidate's scores with its holes given the best score. None without holes.
        tallies: For a metric that is no mean. The scores then only show which cases changed.
        unseen: The size of the cluster that the suite's average case is in, if these inputs are
            only a part of the suite.
        completed: Both arms' cost or time without that of crashed trials, if any has a figure.
        whole_range: The `range` of the sample that this one is a part of.
    """

    metric: Scale
    baseline: Floats
    candidate: Floats
    hopeful: Floats | None = None
    clusters: Ints | None = None
    generous: Floats | None = None
    tallies: Tallies | None = None
    unseen: float = 0.0
    whole_range: tuple[float, float] | None = None
    completed: tuple[Floats, Floats] | None = None

    def take(self, index: Bools | Ints) -> "Paired":
        hopeful = None if self.hopeful is None else self.hopeful[index]
        clusters = None if self.clusters is None else self.clusters[index]
        if clusters is not None:
            clusters = np.unique(clusters, return_inverse=True)[1]
        generous = None if self.generous is None else self.generous[index]
        scores = self.baseline[index], self.candidate[index]
        tallies = self.tallies and self.tallies.take(index)
        completed = self.completed and (self.completed[0][index], self.completed[1][index])
        return Paired(
            self.metric,
            *scores,
            hopeful,
            clusters,
            generous,
            tallies,
            self.unseen,
            self.range,
            completed,
        )

    @cached_property
    def range(self) -> tuple[float, float]:
        """The scores that a test allows for: the metric's bounds, or else an assumed range.

        That takes in zero and every value of both arms, since scores that stay near 85 can still
        collapse to 0. The values of a resampled metric are its two figures.
        """
        if known := self.metric.bounds or self.whole_range:
            return known
        values = (
            np.array(self.figures) if self.tallies else np.append(self.baseline, self.candidate)
        )
        values = values[np.isfinite(values)]
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        is_share = not self.metric.per_case and low == 0 and high <= 1
        return low, 1.0 if is_share else high

    @property
    def width(self) -> float:
        return self.range[1] - self.range[0]

    @property
    def candidate_is_all_holes(self) -> bool:
        if self.generous is None or not self.metric.per_case:
            return False
        return bool((np.abs(self.generous - self.candidate) >= self.width * (1 - 1e-12)).all())

    def measured(self) -> "Paired":
        """The inputs that have a score in both arms. A tally has its own way with holes."""
        missing = np.isnan(self.gains)
        return self.take(~missing) if missing.any() and not self.tallies else self

    @property
    def gains_by_silence(self) -> bool:
        """Whether the candidate has holes that may score better than wrong outputs would."""
        return bool(self.tallies and self.tallies.candidate.mistaken)

    def with_mistakes(self) -> "Paired":
        """The sample if every hole of the candidate had been a wrong output."""
        if self.tallies is None or (mistaken := self.tallies.candidate.mistaken) is None:
            return self
        return replace(self, tallies=replace(self.tallies, candidate=mistaken))

    def without_crashes(self, trust_holes: bool = False) -> "Paired":
        """With `trust_holes` the baseline's crashes are its own fault, and still count."""
        if self.completed is None:
            return self
        baseline = self.baseline if trust_holes else self.completed[0]
        return replace(self, baseline=baseline, candidate=self.completed[1], completed=None)

    def with_hope(self) -> "Paired":
        if self.hopeful is None:
            return self
        tallies = self.tallies
        tallies = tallies and replace(tallies, baseline=tallies.hopeful, hopeful=None)
        return replace(self, baseline=self.hopeful, hopeful=None, tallies=tallies)

    def with_generosity(self) -> "Paired":
        if self.generous is None:
            return self
        tallies = self.tallies
        if tallies and tallies.generous:
            tallies = replace(tallies, candidate=tallies.generous, generous=None)
        return replace(self, candidate=self.generous, generous=None, tallies=tallies)

    def alone(self) -> "Paired":
        """The candidate against an arm that scores 0, so that the gain is its own figure."""
        tallies = self.tallies and Tallies(None, self.tallies.candidate)
        zeros = np.zeros(len(self.candidate))
        kept = self.clusters, None, tallies, self.unseen, self.range
        return Paired(self.metric, zeros, self.candidate, None, *kept)

    def versus(self, other: "Paired") -> "Paired":
        """This sample's baseline, with the other's baseline as the candidate."""
        tallies = self.tallies
        if tallies and other.tallies and other.tallies.baseline:
            tallies = replace(tallies, candidate=other.tallies.baseline)
        scores = self.baseline, other.baseline, self.hopeful
        pair = Paired(self.metric, *scores, self.clusters, None, tallies, self.unseen)
        if self.completed or other.completed:
            completed = self.without_crashes().baseline, other.without_crashes().baseline
            pair = replace(pair, completed=completed)
        # What is known of each run is not worked out again for each of its pairs.
        vars(pair)["figures"] = self.figures[0], other.figures[0]
        if self.binary and other.binary and not self.metric.duel:
            vars(pair)["binary"] = True
        return pair

    @cached_property
    def figures(self) -> tuple[float, float]:
        """The metric in each arm."""
        if tallies := self.tallies:
            return tallies.baseline.value if tallies.baseline else 0.0, tallies.candidate.value
        return (mean(self.baseline), mean(self.candidate)) if len(self.gains) else (np.nan, np.nan)

    @cached_property
    def gains(self) -> Floats:
        """How much better the candidate is on each input. Rounding error is not a gain."""
        gains = self.metric.sign * (self.candidate - self.baseline)
        gains[np.abs(gains) <= 1e-13 * np.abs(self.baseline)] = 0.0
        return gains

    @cached_property
    def binary(self) -> bool:
        """Whether every case is won, lost or tied outright, as when scores are ends of a range."""
        bounds = None if self.tallies else self.metric.bounds
        if self.metric.duel and bounds:
            return bool(np.isin(self.gains, (-1, 0, 1)).all())
        return bounds is not None and all(
            ((arm == bounds[0]) | (arm == bounds[1])).all()
            for arm in (self.baseline, self.candidate)
        )


@dataclass(frozen=True)
class Grouping:
    """The value of a field for each input: `codes` index `values`."""

    values: Sequence[str]
    codes: Ints

    def members(self) -> list[Ints]:
        order = np.argsort(self.codes, kind="stable")
        sizes = np.bincount(self.codes, minlength=len(self.values))
        return np.split(order, np.cumsum(sizes)[:-1]) if len(sizes) else []


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Everything that a verdict rests on.

    Attributes:
        guards: A sample for each of the policy's guards, in the same order.
        also: Likewise for each metric that must pass the gate too.
        limits: Likewise for each floor and ceiling.
        cluster_names: The value of each cluster number, for messages.
        must_pass: The inputs that the candidate must get right.
        retrieval: Recall@k and reciprocal rank of the ranked_recall inputs, if there are any.
        trusted: Trusted labels for the primary metric, NaN where there are none.
        unrun: The inputs that the baseline has no row for, and that no suite or log says it owed.
        only_crashes: Whether every hole of the baseline is an error of the system itself.
        crashed: On how many inputs the baseline alone has an error, and the candidate alone an
            error or no row. It is counted only for `regression`, and where usage must pass.
        graded: Whether heldout itself graded the outputs, for a primary metric that is a mean.
        flaky: The inputs whose losses are noise, which --max-broken does not count.
    """

    primary: Paired
    guards: Sequence[Paired] = ()
    also: Sequence[Paired] = ()
    limits: Sequence[Paired] = ()
    slices: Mapping[str, Grouping] = field(default_factory=dict)
    cluster_names: Sequence[str] = ()
    must_pass: Bools | None = None
    retrieval: tuple[Paired, Paired] | None = None
    trusted: Paired | None = None
    unrun: Bools | None = None
    only_crashes: bool = True
    crashed: tuple[int, int] = (0, 0)
    graded: bool = False
    flaky: Bools | None = None
    past: "Past | None" = None

    @property
    def labelled(self) -> Paired:
        """The best knowledge of each input: its trusted labels if it has them, else its scores."""
        if self.trusted is None:
            return self.primary
        unknown = np.isnan(self.trusted.gains)
        return replace(
            self.primary,
            baseline=np.where(unknown, self.primary.baseline, self.trusted.baseline),
            candidate=np.where(unknown, self.primary.candidate, self.trusted.candidate),
        )

    @property
    def compared(self) -> list[Paired]:
        """Every sample in which the arms are held against each other."""
        return [self.primary, *self.guards, *self.also]

    @property
    def resampled(self) -> list[Paired]:
        """Those that take the bootstrap. A limit on a quantile has an exact test."""
        limits = (sample for sample in self.limits if not sample.metric.quantile)
        return [sample for sample in (*self.compared, *limits) if sample.tallies]

    @property
    def one_look(self) -> str | None:
        """What is asked here, if anything, whose test holds only for a single, whole look."""
        pooled = (sample.metric.name for sample in self.compared if sample.tallies)
        limits = (
            f"the {'ceiling' if metric.lower_is_better else 'floor'} on {metric.name}"
            for metric in (sample.metric for sample in self.limits)
        )
        return next(pooled, None) or next(limits, None)

    @property
    def has_baseline_holes(self) -> bool:
        return any(sample.hopeful is not None for sample in self.compared)

    @property
    def gains_by_silence(self) -> bool:
        return any(sample.gains_by_silence for sample in (*self.compared, *self.limits))

    def viewed(self, view: Callable[[Paired], Paired]) -> Self:
        return replace(
            self,
            primary=view(self.primary),
            guards=[*map(view, self.guards)],
            also=[*map(view, self.also)],
            limits=[*map(view, self.limits)],
        )

    def with_hope(self) -> Self:
        """The evidence if every hole of the baseline had been a perfect result."""
        return replace(
            self.viewed(Paired.with_hope),
            retrieval=self.retrieval
            and (self.retrieval[0].with_hope(), self.retrieval[1].with_hope()),
            trusted=self.trusted and self.trusted.with_hope(),
        )
