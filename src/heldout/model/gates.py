"""The questions that can be asked of two runs. Nothing elsewhere branches on a gate's name."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Gate:
    """One question.

    Attributes:
        test: What decides. An "interval" must clear the threshold; a "tripwire" passes unless a
            drop is shown, so caution loosens it; "signs" is agent-harness's exact policy.
        takes: Which of the options that only some gates have apply to this one.
        needs: Those of them that must be given, each with how to choose it.
        fewest_cases: The default of --min-cases.
        guards_retrieval: Mean recall and reciprocal rank may not drop.
        wording: How to read the plotted interval.
    """

    test: Literal["interval", "tripwire", "signs"] = "interval"
    takes: tuple[str, ...]
    needs: Mapping[str, str] = field(default_factory=dict)
    fewest_cases: int = 20
    guards_retrieval: bool = False
    wording: str

    @property
    def shows_gain(self) -> bool:
        """Whether a pass means that the interval lies above zero."""
        return self.test == "interval" and "min_delta" in self.takes


_SIGNS = Gate(
    test="signs",
    takes=("min_delta", "require_slice"),
    wording="A sign test on wins and losses decides this gate. The interval shows the size.",
)

GATES = {
    "better": Gate(
        takes=("min_delta", "method", "require_slice"),
        wording="A pass needs the whole interval on the better side of that line.",
    ),
    "no_worse": Gate(
        takes=("margin", "method", "require_slice"),
        needs={"margin": "Give the largest loss that you would accept, such as --margin 0.02."},
        wording="That is the margin, and a pass needs the whole interval on its better side.",
    ),
    "regression": Gate(
        test="tripwire",
        takes=("max_broken", "method"),
        fewest_cases=1,
        wording="The gate looks for a drop: an interval wholly on the worse side of zero. "
        "Finding none does not show that there is none.",
    ),
    "offline_eval": _SIGNS,
    "replay": _SIGNS,
    "retrieval_regression": replace(_SIGNS, guards_retrieval=True),
}

SIGN_GATES = tuple(name for name, gate in GATES.items() if gate.test == "signs")
