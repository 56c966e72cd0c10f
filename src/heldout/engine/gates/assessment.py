"""One sample held against one threshold."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np

from heldout.engine.evidence.sample import Sample
from heldout.model import phrases
from heldout.model.findings import Estimate, Note, Verdict
from heldout.stats.paired import Inference, infer
from heldout.stats.scores import mean, tally, varies

WORST_FIRST: tuple[Verdict, ...] = ("fail", "insufficient", "pass")


@dataclass(frozen=True)
class Ruling:
    """One check's verdict, and why."""

    verdict: Verdict
    reasons: tuple[Note, ...]

    @classmethod
    def of(cls, verdict: Verdict, code: str, message: str, *more: Note) -> Self:
        return cls(verdict, (Note(code, message), *more))


@dataclass(frozen=True)
class Assessment:
    """Inference on a sample's gain. `threshold` is a gain too: more is better on every metric.

    Attributes:
        sample: The inputs that have a score in both arms.
        left_out: How many do not.
        means: The arms' means where they are not the sample's own, as after a correction.
        blocked: Why the sample can show nothing, if that is known from the start.
        primaries: How many metrics must pass the gate. Any one fails at that share of alpha.
    """

    sample: Sample
    inference: Inference
    threshold: float
    alpha: float
    left_out: int = 0
    means: tuple[float, float] | None = None
    blocked: Note | None = None
    primaries: int = 1

    @classmethod
    def of(cls, sample: Sample, threshold: float, alpha: float, method: str) -> Self:
        if sample.tallies:
            from heldout.engine.gates import resampling

            inference, blocked = resampling.inferred(sample, alpha)
            return cls(sample, inference, threshold, alpha, 0, sample.figures, blocked)
        measured = sample.measured()
        inference = infer(
            measured.gains,
            width=sample.metric.width,
            binary=measured.binary,
            method="usage" if sample.metric.usage else method,
            clusters=measured.clusters,
            largest=sample.largest,
        )
        return cls(measured, inference, threshold, alpha, len(sample.gains) - len(measured.gains))

    @classmethod
    def alone(cls, sample: Sample, limit: float, alpha: float, method: str | None = None) -> Self:
        """The candidate's own figure, against a floor or, where less is better, a ceiling."""
        from heldout.stats import levels

        sample, sign = sample.alone(), sample.metric.sign
        metric, measured = sample.metric, sample.measured()
        if sample.tallies and metric.quantile:
            values = np.where(np.isnan(sample.gains), -np.inf, sample.gains)
            share = metric.quantile if metric.lower_is_better else 1 - metric.quantile
            inference = levels.of_quantile(values, float(share))
            return cls(sample, inference, sign * limit, alpha, means=sample.figures)
        if sample.tallies:
            return cls.of(sample, sign * limit, alpha, "cautious")
        bounds = metric.bounds and (sign * metric.worst, sign * metric.best)
        inference = levels.of_mean(
            measured.gains,
            bounds,
            measured.clusters,
            "gaffke" if method == "gaffke" else "cautious",
        )
        blocked = None
        if left_out := len(sample.gains) - len(measured.gains):  # They may be the slow ones.
            message = f"It is missing for {phrases.count(left_out, 'case')}. Rerun those cases."
            blocked = Note("holes_without_range", message)
        return cls(measured, inference, sign * limit, alpha, left_out, blocked=blocked)

    def relative(self, share: float) -> Self:
        """Against a margin that is a share of the baseline's figure, itself only an estimate."""
        sample, level = self.sample, self.sample.figures[0]
        if not math.isfinite(level):
            return self
        moving = share if level >= 0 else -share
        if sample.tallies:
            from heldout.engine.gates import resampling

            shifted = resampling.inferred(sample, self.alpha, share=moving)[0]
        else:
            gains = sample.gains + moving * (sample.baseline - level) * varies(sample.baseline)
            shifted = infer(
                gains, width=None, binary=False, method="usage", clusters=sample.clusters
            )
        inference = self.inference if shifted.limit else self.inference.widened(shifted)
        return replace(self, inference=inference, threshold=-share * abs(level))

    @classmethod
    def corrected(cls, sample: Sample, trusted: Sample, threshold: float, alpha: float) -> Self:
        """The difference that trusted labels would show, from a judge's and a random subset's."""
        from heldout.stats import judge

        known = ~np.isnan(trusted.gains)
        lean, inference = judge.correct(
            trusted.gains[known], sample.gains[known], sample.gains[~known]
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
    def above(self) -> bool:
        return self.inference.above(self.threshold, self.alpha)

    def below(self, tests: int = 1) -> bool:
        """Whether the gain is shown to be under the threshold, allowing for so many tests."""
        return self.inference.below(self.threshold, self.alpha / tests / self.primaries)

    @cached_property
    def gain(self) -> float:
        if self.means is not None:
            before, after = self.means
            same = math.isfinite(before) and math.isclose(before, after, rel_tol=1e-13)
            return 0.0 if same else self.sample.metric.sign * (after - before)
        return mean(self.sample.gains) if self.n else math.nan

    @property
    def generous_gain(self) -> float:
        """The gain if every hole of the candidate had been a perfect result."""
        sample = self.sample
        if sample.generous is None:
            return self.gain
        more = sample.with_generosity().figures[1] - sample.figures[1]
        return self.gain + sample.metric.sign * more

    @cached_property
    def estimate(self) -> Estimate:
        sample, metric = self.sample, self.sample.metric
        means = self.means or sample.figures
        lower, upper = self.inference.interval(self.alpha)
        if metric.lower_is_better:
            lower, upper = -upper, -lower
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
            p=self.inference.gain.p(self.threshold),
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
        )

    def fields(self) -> dict[str, Any]:
        """The estimate's fields, to build a guard's or a slice's result from."""
        return msgspec.structs.asdict(self.estimate)


def _finite(value: float) -> float | None:
    return value + 0.0 if math.isfinite(value) else None
