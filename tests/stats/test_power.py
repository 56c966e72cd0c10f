"""Power against the gate's own outcomes, counted one by one, and against the normal formulas."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from heldout.stats import power
from heldout.stats.binary import Melded

Z = stats.norm.isf(0.05) + stats.norm.ppf(0.8)


def counted(n, win, loss, alpha, threshold):
    passing = [
        (wins, losses, n - wins - losses)
        for wins in range(n + 1)
        for losses in range(n + 1 - wins)
        if Melded(wins, losses, n).p(threshold) < alpha
    ]
    chances = [win, loss, 1 - win - loss]
    return stats.multinomial.pmf(np.reshape(passing, (-1, 3)), n, chances).sum()


@pytest.mark.parametrize("threshold", [-0.5, -0.2, 0, 0.1, 0.5])
@pytest.mark.parametrize("alpha", [1 / 16, 0.001, 0.4])  # Four wins and no loss give 1/16.
@pytest.mark.parametrize(("win", "loss"), [(0.125, 0.0625), (0.75, 0.25)])
def test_the_curve_is_the_chance_of_the_outcomes_that_pass(win, loss, alpha, threshold):
    found = power.power_curve(25, win + loss, alpha, threshold)(win - loss)
    assert found == approx(counted(25, win, loss, alpha, threshold), abs=1e-9)


@pytest.mark.parametrize(
    ("gain", "discordant", "threshold"), [(0.4, 0.5, 0), (0.5, 0.6, 0.1), (0, 0.1, -0.2)]
)
def test_no_smaller_suite_has_the_power_and_that_one_detects_the_gain(gain, discordant, threshold):
    n = power.cases_needed(gain, discordant, 0.05, threshold=threshold)
    chances = [power.power_curve(k, discordant, 0.05, threshold)(gain) for k in range(1, n + 1)]
    assert max(chances[:-1]) < 0.8 <= chances[-1]
    least = power.detectable_gain(n, discordant, 0.05, threshold=threshold)
    rates = (discordant + least) / 2, (discordant - least) / 2
    assert counted(n, *rates, 0.05, threshold) == approx(0.8)


def test_without_an_unseen_case_it_is_the_normal_approximation():
    cases = (Z * 0.25 / 0.04) ** 2
    assert power.rough_cases(0.04, 0.25, 0.05) == np.ceil(cases)
    assert power.rough_gap(cases, 0.25, 0.05) == approx(0.04)


def test_gains_that_never_vary_must_outweigh_the_unseen_case():
    assert power.rough_cases(0.05, 0, 0.05, reach=1) == 62  # 1.05 ** -62 is under 0.05.
    assert power.rough_gap(62, 0, 0.05, reach=1) == approx(20 ** (1 / 62) - 1)


def test_suites_too_large_to_enumerate_take_the_approximation():
    cases = Z**2 * (0.6 - 0.3**2) / 0.01**2 + 2 / 0.01
    assert power.cases_needed(0.3, 0.6, 0.05, threshold=0.29) == approx(cases, rel=0.005)
    cases = Z**2 * 0.2 / 0.001**2 + 2 / 0.001
    assert power.detectable_gain(round(cases), 0.2, 0.05) == approx(0.001, rel=0.001)
    assert power.detectable_gain(10_000, 0.2, 0.05, threshold=0.1) == approx(0.1112, abs=1e-4)
    assert power.detectable_gain(10_000, 0.2, 0.05, threshold=0.19) is None


@pytest.mark.parametrize(("alpha", "wins"), [(0.05, 5), (1 / 16, 5), (0.07, 4), (0.001, 10)])
def test_the_fewest_wins_that_pass(alpha, wins):
    assert power.fewest_to_pass(alpha) == wins


def test_one_case_can_rule_out_only_a_near_total_loss():
    # It passes unless it is lost, so the chance of a loss may be 0.2, and that of a win is 0.3.
    assert power.detectable_gain(1, 0.5, 0.05, threshold=-0.99) == approx(0.1)
