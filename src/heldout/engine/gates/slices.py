"""Slices: a drop in one fails the gate, and a required one must pass it by itself."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from heldout.engine.evidence.sample import Evidence
from heldout.engine.gates.assessment import Assessment, Ruling
from heldout.engine.gates.guards import Check
from heldout.engine.gates.primary import obstacle
from heldout.model import phrases
from heldout.model.errors import Refusal, listed, quoted
from heldout.model.findings import Verdict
from heldout.model.policy import Policy
from heldout.stats.base import Ints
from heldout.stats.multiple import tarone


@dataclass(frozen=True)
class _Slice:
    """With few clusters or no trusted label, a slice can show a drop but `can_pass` is false."""

    assessed: Assessment
    can_pass: bool

    @cached_property
    def watched(self) -> Assessment:
        return self.assessed.watching_for_drops()

    @cached_property
    def least_by_signs(self) -> float:
        """The sign test's p-value if every change had been a loss."""
        assessed = self.assessed
        counted = assessed.sample.metric.per_case and (
            assessed.means is None or assessed.sample.tallies
        )
        return 0.5 ** int(np.count_nonzero(assessed.sample.gains) if counted else assessed.n)

    @cached_property
    def least_by_sizes(self) -> float:
        """The default test's p-value if every change had been a loss of the same size."""
        assessed = self.assessed
        if assessed.sample.binary or assessed.means is not None:
            return self.least_by_signs
        return assessed.test(-np.abs(assessed.sample.gains)).loss.p(0.0)


@dataclass(frozen=True)
class Slices:
    """Every slice of a comparison. `others` counts the guards, floors and ceilings beside them.

    A drop is corrected only for the slices that could have shown one, so that many quiet slices
    cannot hide a lost one. Each of the two tests of a drop counts those for itself: to the signs
    any change could be a loss, and to the default test only a sizeable one.
    """

    policy: Policy
    alpha: float
    others: int
    each: dict[tuple[str, str], _Slice]

    @classmethod
    def of(cls, evidence: Evidence, policy: Policy, alpha: float) -> "Slices":
        required = policy.required_slices
        for name, value in sorted(required):
            if value not in evidence.slices[name].values:
                raise Refusal(
                    f"no selected case has {name} {quoted(value)}",
                    f"Give --require-slice one of {listed(evidence.slices[name].values)}.",
                )
        each = {}
        for name, grouping in evidence.slices.items():
            for value, members in zip(grouping.values, grouping.members(), strict=True):
                bar = policy.threshold if (name, value) in required else min(0.0, policy.threshold)
                each[name, value] = _assess(evidence, members, bar, alpha, policy.method)
        return cls(policy, alpha, len(evidence.guards) + len(evidence.limits), each)

    @cached_property
    def tests(self) -> int:
        """The number of side checks that share alpha for failing."""
        return self._with_others([each.least_by_signs for each in self.each.values()])

    @cached_property
    def _sizeable_tests(self) -> int:
        return self._with_others([each.least_by_sizes for each in self.each.values()])

    def _with_others(self, least: list[float]) -> int:
        return max(1, self.others + tarone(least, self.alpha))

    def _shown_under(self, piece: _Slice, threshold: float) -> Assessment | None:
        """The assessment that shows the slice's gain to be under this threshold, if one does."""
        assessed = piece.assessed
        if not assessed.gain < threshold:
            return None
        p = assessed.inference.loss.p(-threshold)
        if p < self.alpha and p < self.alpha / self._sizeable_tests:
            return assessed
        level = self.alpha / self.tests
        shown = piece.least_by_signs < level and piece.watched.inference.below(threshold, level)
        return piece.watched if shown else None

    def checks(self) -> dict[tuple[str, str], Check]:
        required = self.policy.required_slices
        return {
            (name, value): self._check(each, f"{name} = {quoted(value)}", (name, value) in required)
            for (name, value), each in self.each.items()
        }

    def _check(self, piece: _Slice, label: str, required: bool) -> Check:
        assessed, verdict = piece.assessed, self._unless_failed(piece)
        if failed := self._shown_under(piece, assessed.threshold):
            assessed, verdict = failed, "fail"
        ruling, cases = None, phrases.count(assessed.n, "case")
        if verdict == "fail" and assessed.gain < 0:
            drop = assessed.size(assessed.gain)
            message = f"The slice {label} regressed, by about {drop} on {cases}."
            ruling = Ruling.of(verdict, "slice_regressed", message)
        elif required and verdict != "pass":
            message = f"The required slice {label} does not pass on its {cases}."
            ruling = Ruling.of(verdict, "slice_required", message)
        elif assessed.gain < assessed.threshold < 0 and self._shown_under(piece, 0.0):
            message = (
                f"The slice {label} is shown to have dropped, and by {assessed.size(assessed.gain)}"
                f" on its {cases}, which is beyond the margin of "
                f"{assessed.size(assessed.threshold)}."
            )
            ruling = Ruling.of("insufficient", "slice_dropped", message)
        return Check(assessed, verdict, ruling)

    def _unless_failed(self, piece: _Slice) -> Verdict:
        enough = piece.can_pass and not obstacle(piece.assessed, self.policy.fewest_cases)
        return "pass" if enough and piece.assessed.above else "insufficient"


def _assess(
    evidence: Evidence, members: Ints, threshold: float, alpha: float, method: str | None
) -> _Slice:
    sample = evidence.primary.take(members)
    trusted = evidence.trusted and evidence.trusted.take(members)
    if trusted and len(trusted.measured().gains):
        return _Slice(Assessment.corrected(sample, trusted, threshold, alpha), True)
    assessed = Assessment.of(sample, threshold, alpha, method)
    if assessed.inference.limit == "few_clusters":
        by_case = replace(sample, clusters=None)
        return _Slice(Assessment.of(by_case, threshold, alpha, method), False)
    return _Slice(assessed, trusted is None)
