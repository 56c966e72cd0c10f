"""The places, intervals and pairs of a ranking."""

import numpy as np
import pytest
from by_hand import gaffke_interval
from pytest import approx
from scipy import stats

from heldout import rank
from support import codes, run_of


def solving(count, n=40, low=0, high=1, **columns):
    return run_of([high] * count + [low] * (n - count), **columns)


@pytest.mark.parametrize(
    ("lower_is_better", "places"),
    [(False, {"a": 1, "b": 2, "c": 2, "d": 4}), (True, {"a": 4, "b": 2, "c": 2, "d": 1})],
)
def test_equal_runs_share_a_place(lower_is_better, places):
    runs = {"a": solving(35), "b": solving(20), "c": solving(20), "d": solving(5)}
    ranking = rank(runs, lower_is_better=lower_is_better)
    assert {run.name: run.rank for run in ranking.runs} == places
    assert codes(ranking.reasons) == ["clear_best"]
    assert "3 other runs" in ranking.reasons[0].message


def test_pairs_are_tested_against_zero_and_no_p_exceeds_one():
    ranking = rank({"a": solving(22), "b": solving(20), "c": solving(20)})
    assert [(pair.p, pair.p_holm) for pair in ranking.pairs] == [(1 / 4, 1), (1 / 4, 1), (1, 1)]
    assert codes(ranking.reasons) == ["no_clear_best"]


@pytest.mark.parametrize(("alpha", "distinct"), [(1 / 32, False), (0.032, True)])
def test_a_pair_is_distinct_only_under_alpha(alpha, distinct):
    (pair,) = rank({"a": solving(26), "b": solving(20)}, alpha=alpha).pairs
    assert (pair.p_holm, pair.distinct) == (1 / 32, distinct)


def test_too_few_cases_tell_no_runs_apart():
    ranking = rank({"a": solving(19, 19), "b": solving(0, 19)})
    assert [run.top for run in ranking.runs] == [True, True]
    assert (codes(ranking.reasons)[1], ranking.pairs[0].p_holm) == ("too_few_cases", 1)


def test_a_yes_no_interval_is_in_the_units_of_the_range():
    runs = {name: solving(count, low=1, high=5) for name, count in (("a", 30), ("b", 10))}
    best = rank(runs, range="1:5").runs[0]
    shares = np.array(stats.binomtest(30, 40).proportion_ci(0.9))
    assert [best.lower, best.upper] == approx(1 + 4 * shares)


def test_under_t_a_graded_interval_is_students_cut_at_the_range():
    spread, near_top = np.linspace(0, 0.8, 20), np.array([1] * 19 + [0.5])
    first, second = rank(
        {"a": run_of(near_top.tolist()), "b": run_of(spread.tolist())}, method="t"
    ).runs
    expected = [stats.ttest_1samp(s, 0).confidence_interval(0.9) for s in (near_top, spread)]
    assert (first.lower, first.upper) == approx((expected[0].low, 1))
    assert (second.lower, second.upper) == approx(tuple(expected[1]))


def test_an_interval_allows_for_an_unseen_cluster():
    group = [n // 10 for n in range(100)]
    runs = {"lumpy": solving(60, 100, group=group), "even": run_of([0, 1] * 50, group=group)}
    lumpy, even = rank(runs, cluster="group").runs
    assert (lumpy.lower, lumpy.upper) == approx(tuple(stats.binomtest(6, 10).proportion_ci(0.9)))
    assert (even.lower, even.upper) == approx(gaffke_interval([0.5] * 10, 0, 1))
