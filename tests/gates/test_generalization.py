import pytest

from benchmarks.calibration.rig import decided
from heldout.gates.generalization import generalize
from support import codes


@pytest.mark.parametrize(
    ("optimize", "held_out", "binding", "advisory"),
    [
        ((80, 0), (14, 0), "ship", "ship"),  # 0.14 of 0.20 is exactly 0.7.
        ((80, 0), (13, 0), "hold", "ship"),
        ((200, 0), (2, 2), "rollback", "hold"),
        ((10, 50), (2, 15), "rollback", "rollback"),
        ((5, 5), (14, 0), "ship", "ship"),  # No ratio: the held-out verdict decides.
        ((8, 0), (2, 0), "hold", "hold"),
    ],
)
def test_decision(optimize, held_out, binding, advisory):
    sides = decided(*held_out, 100), decided(*optimize, 400)
    assert generalize(*sides, (0.7, 0.3)).generalization.decision == binding
    outcome = generalize(*sides, None)
    assert outcome.generalization.decision == advisory
    ratio = outcome.generalization.ratio
    assert (ratio is None) == (optimize[0] <= optimize[1])
    assert codes(outcome.warnings) == ["low_lift_ratio"] * (ratio is not None and ratio < 0.69)
