import numpy as np
import pytest
from scipy import stats

from heldout.stats.gaffke import race
from heldout.stats.paired import infer
from support import FIXTURES, read_json

CASES = read_json(FIXTURES / "sequential-reference.json")["cases"]


def inference(given, **more):
    sums = np.array(given["sums"] * given["repeat"], dtype=float)
    d, clusters = sums, None
    if given.get("sizes"):
        sizes = given["sizes"] * given["repeat"]
        d, clusters = np.repeat(sums / sizes, sizes), np.repeat(np.arange(len(sums)), sizes)
    return infer(d, width=given["R"], binary=False, method="gaffke", clusters=clusters, **more)


@pytest.mark.parametrize("case", [c for c in CASES if c["kind"] == "gaffke"], ids=lambda c: c["id"])
def test_reference(case):
    given, found = case["input"], inference(case["input"])
    lower, upper = found.interval(given["alpha"])
    ours = {"p": found.gain.p(given["T"]), "lower": lower, "upper": upper}
    assert ours == pytest.approx(case["expected"], abs=case["abs_tol"])


def test_many_values_take_the_saddlepoint():
    (case,) = (c for c in CASES if c["kind"] == "gaffke_large")
    assert inference(case["input"]).gain.p(0) == pytest.approx(case["expected"]["p"], rel=1e-6)
    y = np.array([*case["input"]["sums"] * 600, -1])
    assert race(y[y > 0], -y[y < 0]) == pytest.approx(case["expected"]["p_by_recurrence"])


def test_yes_no_cases_give_the_sign_test():
    found = inference({"sums": [1] * 31 + [-1] * 9 + [0] * 20, "repeat": 1, "R": 1})
    assert found.gain.p(0) == pytest.approx(stats.binom.sf(30, 40, 0.5))


def test_a_larger_cluster_elsewhere_in_the_suite_widens_the_interval():
    given = {"sums": [2], "sizes": [4], "repeat": 10, "R": 1}
    assert inference(given).gain.p(0) == pytest.approx((4 / 6) ** 10)
    assert inference(given, largest=18).gain.p(0) == pytest.approx((18 / 20) ** 10)
