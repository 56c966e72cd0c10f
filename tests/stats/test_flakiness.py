import numpy as np
import pytest

from heldout.stats.flakiness import Flakiness, onset
from support import FIXTURES, read_json

CASES = read_json(FIXTURES / "sequential-reference.json")["cases"]


@pytest.mark.parametrize("case", [c for c in CASES if c["kind"] == "flakiness"])
def test_the_reference(case):
    given, expected = case["input"], case["expected"]
    scores = 1.0 * (np.arange(given["runs"]) < np.array(given["passes"])[:, None])
    cases = len(scores)
    found = Flakiness.of(scores.ravel(), np.repeat(np.arange(cases), given["runs"]), cases)
    assert found.chance == pytest.approx(expected["f"], abs=1e-9)
    assert found.floor(given["alpha"]) == pytest.approx(expected["noise_floor"], abs=1e-9)
    assert found.worse == pytest.approx(expected["broken_by_noise"], abs=1e-9)


def test_graded_scores_and_a_case_with_one_run():
    found = Flakiness.of(np.array([0.2, 0.2, 0.8, 0.5]), np.array([0, 0, 0, 1]), 2)
    assert found.chance == pytest.approx([2 / 3, 0])
    assert found.variance == pytest.approx([2 * np.var([0.2, 0.2, 0.8], ddof=1), 0])
    assert found.repeated.tolist() == [True, False]


@pytest.mark.parametrize(
    ("series", "first"),
    [
        ([0, -5], 1),
        ([0, 0, 0, -5, -5, -5], 3),
        ([0, 0, 0, 0, -1, -2, -3], 4),
        ([0, 0.1, -0.1, -2, -4, -6, -6.1, -5.9, -6], 3),
        ([0, 4, 4, 4, 4, -3, -3], 5),
    ],
)
def test_the_onset_of_a_step_and_of_a_slope(series, first):
    assert onset(np.array(series, dtype=float)) == first
