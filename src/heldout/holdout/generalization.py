"""Ship, hold or roll back: does the gain on the optimize side carry over to the held-out side?"""

import math
from dataclasses import dataclass, replace
from typing import Final, Literal

from heldout.core import phrases
from heldout.core.report import Generalization, Note, Verdict
from heldout.engine.assessment import Assessment
from heldout.engine.decision import Decision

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
    reasons: tuple[Note, ...] = ()
    warnings: tuple[Note, ...] = ()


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
    ship, rollback = binding or (SHIP, ROLLBACK)
    verdict = held_out.verdict
    reasons: list[Note] = []
    warnings: list[Note] = []
    ratio = held.gain / tuned.gain if tuned and held.n and tuned.gain > 0 else None
    if tuned and ratio is not None:
        rate = held.sample.metric.rate
        lifts = (
            f"The lift is {phrases.change(tuned.gain, rate)} on the optimize side and "
            f"{phrases.change(held.gain, rate)} held out, a ratio of {ratio:.2f}"
        )
        low = ratio < ship * _ROUNDING
        if binding is None and low:
            message = f"{lifts}. Part of the tuned gain may not carry over."
            warnings.append(Note("low_lift_ratio", message))
        elif binding and verdict != "fail" and _collapsed(held, tuned, rollback):
            verdict = "fail"
            reasons.append(Note("overfit", f"{lifts}, and demonstrably under {rollback:g}."))
        elif binding and verdict == "pass" and low:
            verdict = "insufficient"
            reasons.append(Note("low_lift_ratio", f"{lifts}. Shipping takes {ship:g}."))
    if binding and optimize and verdict == "pass" and _rests_on_holes(held_out, optimize, ship):
        verdict = "insufficient"
        message = (
            f"The lift ratio reaches {ship:g} only if the baseline's held-out holes and the "
            "candidate's holes on the optimize side count as failures."
        )
        reasons.append(Note("rests_on_holes", message))
    if spread and verdict == "pass" and _is_concentrated(held_out):
        verdict = "insufficient"
        message = (
            "Most of the gain comes from one slice or cluster, and the plan holds such a gain."
        )
        reasons.append(Note("concentrated_gain", message))
    figures = Generalization(
        optimize_lift=tuned.gain if tuned and tuned.n else None,
        held_out_lift=held.gain if held.n else None,
        ratio=ratio,
        decision=_ACTIONS[verdict],
    )
    return CycleVerdict(verdict, figures, tuple(reasons), tuple(warnings))


def _is_concentrated(held_out: Decision) -> bool:
    """The baseline's holes elsewhere must not be what spreads the gain."""
    readings = [held_out]
    if held_out.evidence.has_baseline_holes and not held_out.policy.trust_holes:
        readings.append(replace(held_out, evidence=held_out.evidence.with_hope()))
    return any(note.code == "concentrated_gain" for each in readings for note in each.warnings())


def _rests_on_holes(held_out: Decision, optimize: Decision, ship: float) -> bool:
    """Holes flatter the ratio by raising the held-out lift, or by lowering the optimize lift."""
    if held_out.policy.trust_holes:
        return False
    most = optimize.assessed.generous_gain
    return held_out.hopeful().gain < ship * most * _ROUNDING


def _collapsed(held: Assessment, tuned: Assessment, share: float) -> bool:
    """Whether the held-out lift is shown to be under this share of the optimize lift."""
    upper = -held.inference.loss.lower(held.alpha)
    lower = tuned.inference.gain.lower(tuned.alpha)
    reach = math.hypot(upper - held.gain, share * (tuned.gain - lower))
    return held.gain - share * tuned.gain + reach < 0
