"""Slices: a drop in one fails the gate, and a required one must pass it by itself."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from heldout.core.findings import Finding, Refusal
from heldout.core.policy import Policy
from heldout.core.report import Verdict
from heldout.engine.assessment import Assessment, Result
from heldout.engine.gates import PLAIN, obstacle
from heldout.engine.paired import Evidence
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
    def least(self) -> tuple[float, float]:
        """The sign test's p-value if all of its changes had been losses; and if its large ones."""
        assessed, sample = self.assessed, self.assessed.sample
        if not sample.metric.per_case or assessed.is_corrected:
            return 0.5**assessed.n, 0.5**assessed.n  # Its cases' own scores do not tell.
        sizes = np.abs(np.nan_to_num(sample.gains, nan=np.inf) - max(0.0, assessed.threshold))
        return 0.5 ** int((sizes > 0).sum()), 0.5 ** int((sizes > PLAIN * sample.width).sum())


@dataclass(frozen=True)
class Slices:
    """Every slice of a comparison. `others` counts the guards, floors and ceilings beside them.

    A drop is corrected only for the slices that could have shown one, so that many quiet slices
    cannot hide a lost one. Graded scores nearly always move a little, so a slice with large changes
    is corrected only for the others that have such.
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
                raise Refusal.of(
                    "no_such_slice", name=name, value=value, values=evidence.slices[name].values
                )
        each = {}
        for name, grouping in evidence.slices.items():
            for value, members in zip(grouping.values, grouping.members(), strict=True):
                bar = policy.threshold if (name, value) in required else min(0.0, policy.threshold)
                each[name, value] = _assess(evidence, members, bar, alpha, policy.method)
        return cls(policy, alpha, len(policy.guards) + len(policy.limits), each)

    @cached_property
    def tests(self) -> list[int]:
        """How many side checks share alpha for failing: by all changes, and by the large ones."""
        counted = (tarone([s.least[k] for s in self.each.values()], self.alpha) for k in (0, 1))
        return [max(1, self.others + count) for count in counted]

    def _shown_under(self, piece: _Slice, threshold: float) -> Assessment | None:
        """The assessment that shows the slice's gain to be under this threshold, if one does."""
        levels = (self.alpha / tests for tests in self.tests)
        reached = [level for level, least in zip(levels, piece.least, strict=True) if least < level]
        if not reached or not piece.assessed.gain < threshold:
            return None
        views = (piece.assessed, piece.watched)
        return next((each for each in views if each.inference.below(threshold, max(reached))), None)

    def evaluate(self, _: object) -> Iterator[Result]:
        return (self._result(key, piece) for key, piece in self.each.items())

    def _result(self, key: tuple[str, str], piece: _Slice) -> Result:
        assessed, own = piece.assessed, self._unless_failed(piece)
        if failed := self._shown_under(piece, assessed.threshold):
            assessed, own = failed, "fail"
        verdict: Verdict = own
        if own == "fail" and assessed.gain < 0:
            code = "slice_regressed"
        elif key in self.policy.required_slices and own != "pass":
            code = "slice_required"
        elif assessed.gain < assessed.threshold < 0 and self._shown_under(piece, 0.0):
            code = "slice_dropped"
            verdict = "pass" if code in self.policy.accept else "insufficient"
        else:
            return Result("pass", (), assessed, key, own)
        sizes = {"drop": assessed.size(assessed.gain), "margin": assessed.size(assessed.threshold)}
        reason = Finding(code, field=key[0], value=key[1], cases=assessed.n, **sizes)
        if reason.kind == "doubt" and verdict != "pass":
            reason = Finding("unsettled", cause=reason, code=code)
        return Result(verdict, (reason,), assessed, key, own)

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
