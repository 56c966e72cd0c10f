import numpy as np
import pytest
from by_hand import gaffke_p
from scipy import stats

from heldout.stats.gaffke import Gaffke
from heldout.stats.multiple import tarone
from heldout.stats.paired import infer
from support import FIXTURES, read_json

CASES = read_json(FIXTURES / "sequential-reference.json")["cases"]
LAWS = {
    "normal": lambda rng, n: rng.normal(0.03, 0.15, n),
    "tiny": lambda rng, n: rng.normal(3 / n, 1 / n, n).clip(-1, 1),
    "marks": lambda rng, n: rng.integers(-2, 4, n) / 4,
    "collapses": lambda rng, n: np.where(rng.random(n) < 0.04, -0.95, rng.normal(0.05, 0.01, n)),
    "heavy tails": lambda rng, n: (rng.standard_cauchy(n) / 1000 + 2 / n).clip(-1, 1),
    "every scale": lambda rng, n: rng.choice([-1, 1, 1], n) * 10 ** rng.uniform(-12, 0, n),
}


def inference(given, **more):
    sums = np.array(given["sums"] * given["repeat"], dtype=float)
    d, clusters = sums, None
    if given.get("sizes"):
        sizes = given["sizes"] * given["repeat"]
        d, clusters = np.repeat(sums / sizes, sizes), np.repeat(np.arange(len(sums)), sizes)
    return infer(d, (-given["R"], given["R"]), clusters=clusters, **more)


@pytest.mark.parametrize("case", [c for c in CASES if c["kind"] == "gaffke"], ids=lambda c: c["id"])
def test_reference(case):
    given = case["input"]
    found = inference(given, unseen=max(given["sizes"] or [0]))  # The reference adds the largest.
    lower, upper = found.interval(given["alpha"])
    ours = {"p": found.gain.p(given["T"]), "lower": lower, "upper": upper}
    assert ours == pytest.approx(case["expected"], abs=case["abs_tol"])


def test_three_thousand_values_are_still_exact():
    (case,) = (c for c in CASES if c["kind"] == "gaffke_large")
    assert inference(case["input"]).gain.p(0) == pytest.approx(case["expected"]["p_by_recurrence"])


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("n", [3, 64, 200, 700])
def test_the_integral_is_the_recurrence(law, n):
    d = LAWS[law](np.random.default_rng(n), n)
    test = Gaffke.of(d, -1.0)
    for threshold in (0.0, -0.02, 0.01, test.lower(1e-6)):
        assert test.p(threshold) == pytest.approx(gaffke_p(d, threshold, -1), rel=1e-4, abs=1e-13)
    assert test.p(test.lower(0.05)) == pytest.approx(0.05)


@pytest.mark.parametrize(("wins", "losses"), [(31, 9), (400, 380), (501_000, 499_000)])
def test_yes_no_cases_give_the_sign_test(wins, losses):
    d = np.repeat([1.0, -1, 0], [wins, losses, 20])
    assert Gaffke.of(d, -1.0).p(0) == pytest.approx(stats.binom.sf(wins - 1, wins + losses, 0.5))


def test_up_to_zero_the_melded_bound_is_its_closed_form():
    d = np.repeat([1.0, -1, 0], [9, 11, 180])
    assert infer(d, (-1, 1), binary=True).gain.p(-0.04) == pytest.approx(gaffke_p(d, -0.04, -1))


def test_the_unseen_cluster_is_as_large_as_that_of_the_average_case():
    given = {"sums": [2, 6], "sizes": [2, 6], "repeat": 5, "R": 1}
    assert inference(given).gain.p(0) == pytest.approx((5 / 7 * 5 / 11) ** 5)  # 40 / 8 is 5.
    assert inference(given, unseen=18).gain.p(0) == pytest.approx((18 / 20 * 18 / 24) ** 5)


def test_many_uneven_clusters_are_merged_without_loss():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 30, 600)
    codes = np.repeat(np.arange(600), sizes)
    d = rng.normal(0.01, 0.1, 600)[codes] + rng.normal(0, 0.1, len(codes))
    expected = gaffke_p(np.bincount(codes, d), 0, -1, sizes)
    assert infer(d, (-1, 1), clusters=codes).gain.p(0) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("changed", "counted"),
    [([], 0), ([4] * 76, 0), ([6, *[1] * 76], 1), ([5] * 3, 2), ([6, 20, 20], 3), ([20] * 9, 9)],
)
def test_tarone_counts_the_tests_that_could_reach_their_level(changed, counted):
    assert tarone([0.5**each for each in changed], 0.05) == counted
