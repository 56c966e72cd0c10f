"""One sample held against one threshold."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np

from heldout.core import phrases
from heldout.core.checks import Check
from heldout.core.findings import Finding
from heldout.core.report import Estimate, Verdict
from heldout.engine import resampling
from heldout.engine.paired import Paired
from heldout.stats import judge, levels
from heldout.stats.base import Floats
from heldout.stats.paired import SPARSE, Inference, infer, with_drop_test, with_weighted_drop_test
from heldout.stats.scores import tally, varies


@dataclass(frozen=True)
class Assessment:
    """Inference on a sample's gain. `threshold` is a gain too: more is better on every metric.

    Attributes:
        sample: The inputs that have a score in both arms.
        left_out: How many do not.
        means: The arms' means where they are not the sample's own, as after a correction.
        blocked: Why the sample can show nothing, if that is known from the start.
        unproven: Why it can show no gain, although it can show a loss.
        method: "t" if the user chose it.
        watching: Whether the paired t may show a drop too.
        margin_of: The baseline's figure, where the threshold is a share of it.
        own_figure: Whether the gain is the candidate's own figure, as for a floor.
        primaries: How many metrics must pass the gate. Any one fails at that share of alpha.
    """

    sample: Paired
    inference: Inference
    threshold: float
    alpha: float
    left_out: int = 0
    means: tuple[float, float] | None = None
    blocked: Finding | None = None
    unproven: Finding | None = None
    method: str | None = None
    watching: bool = False
    margin_of: float | None = None
    own_figure: bool = False
    primaries: int = 1

    @classmethod
    def of(cls, sample: Paired, threshold: float, alpha: float, method: str | None = None) -> Self:
        if sample.is_pooled:
            inference, blocked = resampling.inferred(sample, alpha)
            rare = resampling.rare_class(sample)
            return cls(sample, inference, threshold, alpha, 0, sample.figures, blocked, rare)
        measured = sample.measured()
        left_out = len(sample.gains) - len(measured.gains)
        inference = infer(
            measured.gains,
            (-sample.width, sample.width),
            binary=measured.binary,
            clusters=measured.clusters,
            weights=measured.weights,
            unseen=sample.unseen,
            method=method,
        )
        return cls(measured, inference, threshold, alpha, left_out, method=method)

    @classmethod
    def alone(cls, sample: Paired, limit: float, alpha: float, method: str | None = None) -> Self:
        """The candidate's own figure, against a floor or, where less is better, a ceiling."""
        sample, sign = sample.alone(), sample.metric.sign
        metric, measured = sample.metric, sample.measured()
        if sample.is_pooled and metric.quantile:
            values = np.where(np.isnan(sample.gains), -np.inf, sample.gains)
            share = metric.quantile if metric.lower_is_better else 1 - metric.quantile
            inference = levels.of_quantile(values, float(share))
            return cls(sample, inference, sign * limit, alpha, 0, sample.figures, own_figure=True)
        if sample.is_pooled:
            return replace(cls.of(sample, sign * limit, alpha), own_figure=True)
        low, high = sorted(sign * end for end in sample.range)
        inference = levels.of_mean(
            measured.gains, (low, high), measured.clusters, method, measured.weights
        )
        blocked = None
        if left_out := len(sample.gains) - len(measured.gains):  # They may be the slow ones.
            blocked = Finding("holes_without_range.limit", cases=left_out)
        return cls(
            measured, inference, sign * limit, alpha, left_out, blocked=blocked, own_figure=True
        )

    def watching_for_drops(self) -> Self:
        """The assessment for a check that passes unless a drop is shown."""
        sample = self.sample
        if self.means is not None or _is_one_run_against_several(sample):
            return self
        inference = _with_drop_test(self.inference, sample.gains, sample, binary=sample.binary)
        return replace(self, inference=inference, watching=True)

    def relative(self, share: float) -> Self:
        """Against a margin that is a share of the baseline's figure, itself only an estimate.

        So the test must also hold with each case's own share of its baseline as the margin.
        """
        sample, level = self.sample, self.sample.figures[0]
        if not math.isfinite(level):
            return self
        if not sample.width and self.n:
            return replace(self, blocked=Finding("all_zero"), threshold=0.0)
        moving = share if level >= 0 else -share
        if sample.is_pooled:
            shifted = resampling.inferred(sample, self.alpha, share=moving)[0]
        else:
            gains = sample.gains + moving * (sample.baseline - level) * varies(sample.baseline)
            corners = [
                sample.metric.sign * (after - before) + moving * (before - level)
                for before, after in itertools.product(sample.range, repeat=2)
            ]
            span, groups = (min(corners), max(corners)), sample.clusters
            shifted = infer(
                gains,
                span,
                clusters=groups,
                weights=sample.weights,
                unseen=sample.unseen,
                method=self.method,
            )
            if self.watching:
                shifted = _with_drop_test(shifted, gains, sample, binary=False)
        inference = self.inference if shifted.limit else self.inference.widened(shifted)
        threshold = -share * abs(level)
        return replace(self, inference=inference, threshold=threshold, margin_of=abs(level))

    @classmethod
    def corrected(cls, sample: Paired, trusted: Paired, threshold: float, alpha: float) -> Self:
        """The difference that trusted labels would show, from a judge's and a random subset's."""
        known = ~np.isnan(trusted.gains)
        lean, inference = judge.correct(
            trusted.gains[known], sample.gains[known], sample.gains[~known], sample.width
        )
        baseline, candidate = (
            judge.estimate(labels[known], scores[known], scores[~known], lean)
            for labels, scores in (
                (trusted.baseline, sample.baseline),
                (trusted.candidate, sample.candidate),
            )
        )
        used = sample if known.sum() >= judge.FEWEST_TO_COMBINE else trusted.take(known)
        return cls(used, inference, threshold, alpha, means=(baseline, candidate))

    @property
    def n(self) -> int:
        return len(self.sample.gains)

    @property
    def is_clustered(self) -> bool:
        """Whether some cluster has more than one case."""
        return (self.inference.clusters or self.n) < self.n

    @property
    def is_corrected(self) -> bool:
        """Whether trusted labels corrected the difference."""
        return self.means is not None and not self.sample.is_pooled

    @cached_property
    def p(self) -> float:
        return self.inference.gain.p(self.threshold)

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The bounds on the gain."""
        return self.inference.interval(self.alpha)

    @property
    def in_units(self) -> tuple[float, float]:
        """The bounds on candidate minus baseline."""
        lower, upper = self.interval
        return (-upper, -lower) if self.sample.metric.lower_is_better else (lower, upper)

    @property
    def assumed_range(self) -> tuple[float, float] | None:
        """The range that the test allowed for, if the metric has none of its own."""
        low, high = self.inference.span
        used = self.inference.padding and low < high
        return self.sample.range if used and self.sample.metric.bounds is None else None

    def size(self, gain: float) -> str:
        """A gain without its sign, in the terms of the margin."""
        if self.margin_of:
            return f"{phrases.number(100 * abs(gain) / self.margin_of, 3)}%"
        return phrases.amount(gain, self.sample.metric.rate)

    @property
    def above(self) -> bool:
        return self.p < self.alpha and not self.unproven

    def below(self, tests: int = 1) -> bool:
        """Whether the gain is shown to be under the threshold, allowing for so many tests."""
        return self.inference.below(self.threshold, self.alpha / tests / self.primaries)

    @cached_property
    def gain(self) -> float:
        if self.means is not None:
            before, after = self.means
            same = math.isfinite(before) and math.isclose(before, after, rel_tol=1e-13)
            return 0.0 if same else self.sample.metric.sign * (after - before)
        return self.sample.mean(self.sample.gains) if self.n else math.nan

    @property
    def best_case_gain(self) -> float:
        """The gain if every hole of the candidate had been a perfect result."""
        sample = self.sample
        best = replace(sample, after=sample.after.best_case or sample.after)
        return self.gain + sample.metric.sign * (best.figures[1] - sample.figures[1])

    @cached_property
    def estimate(self) -> Estimate:
        sample, metric = self.sample, self.sample.metric
        means = self.means or sample.figures
        lower, upper = self.in_units
        gains = sample.gains
        if metric.quantile:  # A case with no value counts as the worst.
            holes = np.isnan(sample.baseline) * 1.0 - np.isnan(sample.candidate)
            gains = np.where(np.isnan(gains), holes, gains)
        wins, losses = tally(gains)
        return Estimate(
            metric=metric.name,
            n=self.n,
            baseline=_finite(means[0]),
            candidate=_finite(means[1]),
            delta=_finite(metric.sign * self.gain),
            lower=_finite(lower),
            upper=_finite(upper),
            p=self.p,
            wins=wins,
            losses=losses,
            ties=self.n - wins - losses,
            clusters=self.inference.clusters,
            method=self.inference.method,
            df=self.inference.df,
            alpha=self.alpha,
            threshold=metric.sign * self.threshold + 0.0,
            lower_is_better=metric.lower_is_better,
            rate=metric.rate,
            left_out=self.left_out,
            assumed_range=self.assumed_range,
            weighted_by=sample.weighting.field if sample.weighting else None,
        )

    def fields(self) -> dict[str, Any]:
        """The estimate's fields, to build a guard's or a slice's result from."""
        return msgspec.structs.asdict(self.estimate)


def _with_drop_test(
    inference: Inference, gains: Floats, sample: Paired, *, binary: bool
) -> Inference:
    if sample.weighting:
        return with_weighted_drop_test(inference, gains, sample.weighting.values, sample.clusters)
    return with_drop_test(inference, gains, binary=binary, clusters=sample.clusters)


def _is_one_run_against_several(sample: Paired) -> bool:
    """One yes/no run less the mean of a few is skewed, and there t raises too many false alarms."""
    if not sample.metric.rate or sample.binary or np.count_nonzero(sample.gains) < SPARSE:
        return False
    return bool(np.isin(sample.candidate, (0, 1)).all())


def _finite(value: float) -> float | None:
    return value + 0.0 if math.isfinite(value) else None


@dataclass(frozen=True)
class Result:
    """What one criterion found, and what that means for the gate.

    Attributes:
        subject: The check, the slice's field and value, or a name for what was tested. None for
            the main metric.
        own_verdict: Its own verdict, where that does not bind the gate, as for an optional slice.
        report_fields: What it adds to the report.
    """

    verdict: Verdict
    reasons: tuple[Finding, ...] = ()
    assessed: Assessment | None = None
    subject: Check | tuple[str, str] | str | None = None
    own_verdict: Verdict | None = None
    report_fields: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, verdict: Verdict, key: str, /, **params: Any) -> Self:
        return cls(verdict, (Finding(key, **params),))

    @property
    def shown_verdict(self) -> Verdict:
        return self.own_verdict or self.verdict
