"""Ship, hold or roll back: does the gain on the optimize side carry over to the held-out side?"""

import math
from dataclasses import dataclass
from typing import Final, Literal

from heldout import phrases
from heldout.findings import Generalization, Note, Verdict
from heldout.gates.assessment import Assessment
from heldout.gates.decision import Decision

SHIP: Final = 0.7
ROLLBACK: Final = 0.3

_ACTIONS: dict[Verdict, Literal["ship", "hold", "rollback"]] = {
    "pass": "ship",
    "insufficient": "hold",
    "fail": "rollback",
}


@dataclass(frozen=True)
class Outcome:
    """A cycle's verdict. `reasons` go before the held-out gate's own."""

    verdict: Verdict
    generalization: Generalization
    reasons: tuple[Note, ...] = ()
    warnings: tuple[Note, ...] = ()


def generalize(
    held_out: Decision, optimize: Decision | None, binding: tuple[float, float] | None
) -> Outcome:
    """Combine both sides. Without `binding`, the plan's (ship, rollback), a ratio only warns."""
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
        retained = _least_gain(held_out) >= ship * tuned.gain * (1 - 1e-12)
        if binding is None:
            if ratio < ship:
                message = f"{lifts}. Part of the tuned gain may not carry over."
                warnings.append(Note("low_lift_ratio", message))
        elif verdict != "fail" and _collapsed(held, tuned, rollback):
            verdict = "fail"
            reasons.append(Note("overfit", f"{lifts}, and demonstrably under {rollback:g}."))
        elif verdict == "pass" and not retained:
            verdict = "insufficient"
            holes = "" if ratio < ship else " without counting on the baseline's holes"
            reasons.append(Note("low_lift_ratio", f"{lifts}. Shipping takes {ship:g}{holes}."))
    figures = Generalization(
        optimize_lift=tuned.gain if tuned and tuned.n else None,
        held_out_lift=held.gain if held.n else None,
        ratio=ratio,
        decision=_ACTIONS[verdict],
    )
    return Outcome(verdict, figures, tuple(reasons), tuple(warnings))


def _least_gain(decision: Decision) -> float:
    """The lift that does not rest on the baseline's holes."""
    return decision.assessed.gain if decision.policy.trust_holes else decision.hopeful().gain


def _collapsed(held: Assessment, tuned: Assessment, share: float) -> bool:
    """Whether the held-out lift is shown to be under this share of the optimize lift."""
    upper = -held.inference.loss.lower(held.alpha)
    lower = tuned.inference.gain.lower(tuned.alpha)
    reach = math.hypot(upper - held.gain, share * (tuned.gain - lower))
    return held.gain - share * tuned.gain + reach < 0
