"""Ship, hold or roll back: does the gain on the optimize side carry over to the held-out side?"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, Literal

from heldout.core import phrases
from heldout.core.findings import Finding
from heldout.core.report import Generalization, Verdict
from heldout.engine.assessment import Assessment, Result
from heldout.engine.decision import Criterion, Decision
from heldout.engine.explanation import concentration

SHIP: Final = 0.7
ROLLBACK: Final = 0.3
_ROUNDING = 1 - 1e-12  # 0.14 of 0.20 is 0.7.

_ACTIONS: dict[Verdict, Literal["ship", "hold", "rollback"]] = {
    "pass": "ship",
    "insufficient": "hold",
    "fail": "rollback",
}


@dataclass(frozen=True)
class CycleVerdict:
    """A cycle's verdict. `reasons` go before the held-out gate's own."""

    verdict: Verdict
    generalization: Generalization
    reasons: tuple[Finding, ...] = ()
    warnings: tuple[Finding, ...] = ()


def generalize(
    held_out: Decision,
    optimize: Decision | None,
    binding: tuple[float, float] | None,
    spread: bool = False,
) -> CycleVerdict:
    """Combine both sides. Without `binding`, the plan's (ship, rollback), a ratio only warns.

    With `spread`, a gain that is concentrated in one slice or cluster is held.
    """
    held, tuned = held_out.assessed, optimize.assessed if optimize else None
    rule = LiftRatio(optimize, *(binding or (SHIP, ROLLBACK)))
    criteria: list[Criterion] = [*[rule] * bool(binding), *[SpreadGain()] * spread]
    decision, lifts = held_out.adding(criteria), rule.lifts(held)
    added = decision.results[len(held_out.results) :]
    figures = Generalization(
        optimize_lift=tuned.gain if tuned and tuned.n else None,
        held_out_lift=held.gain if held.n else None,
        ratio=rule.ratio(held),
        decision=_ACTIONS[decision.verdict],
    )
    warnings = (Finding("low_lift_ratio.not_binding", lifts=lifts),) * (
        not binding and rule.is_low(held)
    )
    reasons = tuple(reason for result in added for reason in result.reasons)
    return CycleVerdict(decision.verdict, figures, reasons, warnings)


@dataclass(frozen=True)
class LiftRatio:
    """The held-out lift must be a large enough share of the lift on the optimize side."""

    optimize: Decision | None
    ship: float
    rollback: float

    def ratio(self, held: Assessment) -> float | None:
        tuned = self.optimize and self.optimize.assessed
        return held.gain / tuned.gain if tuned and held.n and tuned.gain > 0 else None

    def is_low(self, held: Assessment) -> bool:
        return (ratio := self.ratio(held)) is not None and ratio < self.ship * _ROUNDING

    def lifts(self, held: Assessment) -> Finding | None:
        if self.optimize is None or (ratio := self.ratio(held)) is None:
            return None
        gains = self.optimize.assessed.gain, held.gain
        before, after = (phrases.change(gain, held.sample.metric.rate) for gain in gains)
        return Finding("lifts", optimize=before, held_out=after, ratio=f"{ratio:.2f}")

    def evaluate(self, decision: Decision) -> Iterator[Result]:
        held, lifts = decision.assessed, self.lifts(decision.assessed)
        if self.optimize is None or decision.verdict == "fail":
            return
        if lifts and _collapsed(held, self.optimize.assessed, self.rollback):
            yield Result.of("fail", "overfit", lifts=lifts, rollback=self.rollback)
        elif decision.verdict == "pass" and self.is_low(held):
            yield Result.of("insufficient", "low_lift_ratio", lifts=lifts, ship=self.ship)
        elif decision.verdict == "pass" and _rests_on_holes(decision, self.optimize, self.ship):
            yield Result.of("insufficient", "rests_on_holes.lift_ratio", ship=self.ship)


class SpreadGain:
    """No one slice or cluster may give most of the gain, even with the baseline's holes at best."""

    def evaluate(self, decision: Decision) -> Iterator[Result]:
        readings = [decision.evidence]
        if not decision.policy.trust_holes:
            readings.append(decision.evidence.with_baseline_holes_at_best())
        if decision.verdict == "pass" and any(any(concentration(each)) for each in readings):
            yield Result.of("insufficient", "concentrated_gain.held")


def _rests_on_holes(held_out: Decision, optimize: Decision, ship: float) -> bool:
    """Holes flatter the ratio by raising the held-out lift, or by lowering the optimize lift."""
    if held_out.policy.trust_holes:
        return False
    most = optimize.assessed.best_case_gain
    return held_out.best_case_baseline().gain < ship * most * _ROUNDING


def _collapsed(held: Assessment, tuned: Assessment, share: float) -> bool:
    """Return whether the held-out lift is shown to be under this share of the optimize lift."""
    upper = -held.inference.loss.lower(held.alpha)
    lower = tuned.inference.gain.lower(tuned.alpha)
    reach = math.hypot(upper - held.gain, share * (tuned.gain - lower))
    return held.gain - share * tuned.gain + reach < 0
