"""The formulas of docs/methods.md, worked out again with SciPy and held against the reports."""

import numpy as np
import pytest
from by_hand import gaffke_interval, gaffke_lower
from pytest import approx
from scipy import integrate, stats

from heldout import compare
from heldout.stats import binary, judge
from support import run_of


def runs_differing_by(d, **columns):
    return [run_of(np.maximum(sign * np.asarray(d), 0).tolist(), **columns) for sign in (-1, 1)]


def interval(estimate):
    return estimate.lower, estimate.upper


@pytest.mark.parametrize(
    ("wins", "losses", "n"), [(0, 3, 10), (1, 0, 10), (1, 4, 10), (7, 3, 10), (0, 10, 10)]
)
@pytest.mark.parametrize("x", [-1.5, -0.3, 0.05, 0.4, 1.5])
def test_the_melded_p_is_the_integral_that_defines_it(wins, losses, n, x):
    m = wins + losses
    a, b = (m + 1, n - m) if x < 0 else (m, n - m + 1)

    def given(q):
        return stats.beta.cdf((1 + x / q) / 2, wins, losses + 1) if wins else float(-q <= x)

    q = stats.beta(a, b)
    expected = (
        integrate.quad(lambda at: given(at) * q.pdf(at), 0, 1, points=[abs(x)])[0]
        if b
        else given(1)
    )
    assert binary.Melded(wins, losses, n).p(x) == approx(expected, abs=1e-6)


@pytest.mark.parametrize(("wins", "losses"), [(9, 2), (2, 9), (4, 4), (0, 6)])
def test_the_two_sided_sign_test_is_scipys(wins, losses):
    expected = stats.binomtest(wins, wins + losses).pvalue
    assert binary.two_sided_sign_test(wins, losses) == approx(expected)


@pytest.mark.parametrize("passes", [0, 1, 11, 12])
def test_clopper_pearson_is_scipys_at_both_ends(passes):
    expected = stats.binomtest(passes, 12).proportion_ci(0.9)
    assert binary.clopper_pearson(passes, 12, 0.05) == approx(tuple(expected))


@pytest.mark.parametrize("d", [[1, -1, 1, 0, 1] * 8, [0.25, -0.5, 0.5, 0.75] * 8])
def test_the_unit_of_the_scores_changes_no_p_value(d):
    unit, hundred = (
        compare(
            *runs_differing_by(np.multiply(d, top)), range=(0, top), gate="no_worse", margin=top / 8
        ).primary
        for top in (1, 100)
    )
    assert hundred.p == approx(unit.p, rel=1e-12)
    assert interval(hundred) == approx((100 * unit.lower, 100 * unit.upper))


def test_losing_everything_leaves_no_doubt():
    primary = compare(run_of([1] * 30), run_of([0] * 30), gate="no_worse", margin=0.9).primary
    assert (primary.lower, primary.p) == (-1, 1)


def test_a_sparse_drop_is_bounded_by_t_once_its_signs_show_it():
    d = np.append(-np.linspace(0.1, 0.3, 6), np.zeros(20))
    report = compare(*runs_differing_by(d), gate="regression")
    upper = stats.ttest_1samp(d, 0).confidence_interval(0.9).high
    assert (report.verdict, interval(report.primary)) == (
        "fail",
        approx((gaffke_lower(d, -1), upper)),
    )


@pytest.mark.parametrize("alpha", [0.05, 1 / 16])
def test_four_sparse_losses_show_no_drop_whatever_t_says(alpha):
    report = compare(*runs_differing_by([-0.2] * 4 + [0] * 20), gate="regression", alpha=alpha)
    assert (report.verdict, report.primary.upper) == ("pass", 0)


def test_sparse_changes_both_ways_keep_the_default_interval():
    d = np.array([-0.2, -0.1, 0.3] + [0] * 20)
    primary = compare(*runs_differing_by(d), gate="regression").primary
    assert interval(primary) == approx(gaffke_interval(d, -1, 1))


@pytest.mark.parametrize(("size", "verdict"), [(7, "insufficient"), (1, "pass")])
def test_a_sparse_drop_in_a_slice_fails_only_beyond_the_margin(size, verdict):
    d = [-size / 8] * 5 + [0] * 25 + [0.5] * 200
    runs = runs_differing_by(d, part=["a"] * 30 + ["b"] * 200)
    assert compare(*runs, slice="part", gate="no_worse", margin=0.2).slices[0].verdict == verdict


def test_five_clusters_are_enough_for_the_jackknife():
    d, group = np.repeat([0.3, 0.5, 0.4, 0.6, 0.2], 6), np.repeat(list("abcde"), 6).tolist()
    report = compare(*runs_differing_by(d, group=group), cluster="group", method="t")
    # Among clusters of one size, the jackknife's variance is that of their means over G - 1.
    se = d[::6].std(ddof=1) / np.sqrt(4)
    assert (report.verdict, report.primary.df) == ("pass", approx(4))
    assert interval(report.primary) == approx(stats.t.interval(0.9, 4, 0.4, se))


@pytest.mark.parametrize(("changed", "cautious"), [(4, True), (5, False)])
def test_the_jackknife_takes_five_changed_clusters(changed, cautious):
    means = np.array([0.5] * changed + [0] * (12 - changed))
    d = np.tile([1, 0] * 5, 12) * np.repeat(2 * means, 10)
    primary = compare(
        *runs_differing_by(d, group=(np.arange(120) // 10).tolist()), cluster="group", method="t"
    ).primary
    assert (primary.lower == approx(gaffke_lower(means, -1))) == cautious


def judged(trusted_count, n=400):
    """Runs from a judge that errs on a fifth of the cases, trusted labels, and both differences."""
    rng = np.random.default_rng(5)
    truth = rng.random((2, n)) < [[0.4], [0.6]]
    seen = truth ^ (rng.random((2, n)) < 0.2)
    labels = [
        {"id": f"q{k:03d}", "baseline": before, "candidate": after}
        for k, (before, after) in enumerate(truth.T.tolist()[:trusted_count])
    ]
    y, f = (arms[1] - 1.0 * arms[0] for arms in (truth, seen))
    return [run_of(arm) for arm in seen.tolist()], labels, y[:trusted_count], f


def corrected_lower(y, f, alpha=0.05):
    k, rest = len(y), f[len(y) :]
    lean = np.cov(y, f[:k], ddof=0)[0, 1] / ((1 + k / len(rest)) * f.var(ddof=1))
    residuals = y - lean * f[:k]
    own = residuals.mean() - gaffke_lower(residuals, -1 - lean, alpha=alpha)
    judges = stats.norm.isf(alpha) * lean * stats.sem(rest, ddof=0)
    return residuals.mean() + lean * rest.mean() - np.hypot(own, judges)


@pytest.mark.parametrize("trusted_count", [100, 250])
def test_the_corrected_interval_adds_both_reaches_in_quadrature(trusted_count):
    runs, labels, y, f = judged(trusted_count)
    primary = compare(*runs, trusted=labels).primary
    assert primary.n == 400
    assert interval(primary) == approx((corrected_lower(y, f), -corrected_lower(-y, -f)))


def test_the_corrected_p_agrees_with_its_bound():
    runs, labels, y, f = judged(150)
    at_bound = compare(*runs, trusted=labels, min_delta=corrected_lower(y, f, 0.2)).primary
    assert at_bound.p == approx(0.2)
    beyond = compare(*runs, trusted=labels, min_delta=at_bound.upper)
    assert beyond.primary.p >= 0.95


def test_under_a_hundred_trusted_cases_decide_alone():
    runs, labels, y, _ = judged(99)
    primary = compare(*runs, trusted=labels).primary
    wins, changed = int((y > 0).sum()), np.count_nonzero(y)
    expected = stats.binomtest(wins, changed, alternative="greater").pvalue
    assert (primary.n, primary.delta, primary.p) == approx((99, y.mean(), expected))


@pytest.mark.parametrize(("slope", "weight"), [(0.1, 1), (-1, 0), (0, 0)])
def test_the_judges_weight_stays_between_none_and_all(slope, weight):
    y = np.tile([1.0, -1, 0], 10)
    assert judge.weight(y, slope * y, slope * np.tile(y, 5)) == weight


def test_clusters_that_all_gain_alike_pass():
    runs = runs_differing_by([1] * 30, group=list("abcde") * 6)
    assert compare(*runs, cluster="group").primary.p == approx(0.5**5)


def test_unchanged_costs_pass_a_guard_under_clusters():
    runs = runs_differing_by([1] * 30, group=list("abcde") * 6, cost=[2] * 30)
    assert compare(*runs, cluster="group", guard="cost:1").verdict == "pass"


def test_a_constant_rise_equal_to_the_margin_is_not_within_it():
    runs = (run_of([arm] * 30, cost=[2 + arm] * 30) for arm in (0, 1))
    assert compare(*runs, guard="cost:1").verdict == "insufficient"


def test_four_losses_fail_no_slice_however_large():
    runs = runs_differing_by([-0.9] * 4 + [0.5] * 200, part=["a"] * 4 + ["b"] * 200)
    assert compare(*runs, slice="part", gate="no_worse", margin=0.1).verdict == "pass"
