"""The gate for small suites passes no drop that is plain to see, and needs no proof of a guard."""

import numpy as np
import pytest

from heldout import compare
from support import codes, pair_of, run_of


def decided(old, new, **more):
    report = compare(old, new, gate="regression", **more)
    return report.verdict, report.reasons[0].code


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((0, 4, 1), ("insufficient", "large_drop")),
        ((0, 4, 26), ("insufficient", "large_drop")),
        ((0, 3, 27), ("pass", "no_regression_detected")),  # Exactly a tenth.
        ((0, 5, 195), ("fail", "regression")),
    ],
)
def test_a_drop_of_over_a_tenth_does_not_pass(counts, expected):
    assert decided(*pair_of(*counts)) == expected


@pytest.mark.parametrize(("declared", "verdict"), [("1:5", "insufficient"), (None, "pass")])
def test_the_tenth_is_of_the_declared_or_assumed_range(declared, verdict):
    old, new = run_of([5] * 20), run_of([2] * 3 + [5] * 17)  # A drop of 0.45.
    assert decided(old, new, range=declared)[0] == verdict


def test_more_crashes_fail_even_on_cases_that_scored_nothing():
    old = run_of([0] * 5 + [1] * 55)
    new = run_of([0] * 5 + [1] * 55, error=["boom"] * 5 + [None] * 55)
    assert decided(old, new) == ("fail", "more_crashes")
    assert decided(new, new, trust_holes=True)[0] == "pass"


def test_cases_that_the_baseline_never_ran_offset_no_crash():
    new = run_of([0] * 5 + [1] * 65, error=["boom"] * 5 + [None] * 65)
    assert decided(run_of([0] * 5 + [1] * 55), new) == ("fail", "more_crashes")


def test_a_candidate_with_no_score_does_not_pass():
    old = [{"id": k, "score": 0} for k in range(8)]
    new = [{"id": k, "score": None} for k in range(8)]
    assert decided(old, new, trust_holes=True) == ("insufficient", "nothing_scored")


def marked(rng, cost=1.0, tone=0):
    quality = rng.normal(3.5, 0.8, 60)
    return lambda cost=cost, tone=tone: run_of(
        (quality + rng.normal(0, 0.4, 60)).round().clip(1, 5).tolist(),
        tone=(quality + tone + rng.normal(0, 0.4, 60)).round().clip(1, 5).tolist(),
        cost=(cost * quality * rng.lognormal(0, 0.15, 60) / 100).tolist(),
    )


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, ("pass", "no_regression_detected")),
        ({"cost": 1.5}, ("fail", "guard_failed")),
        ({"tone": -1}, ("fail", "guard_failed")),
    ],
)
def test_sixty_cases_with_a_judges_marks_and_two_guards(change, expected):
    run = marked(np.random.default_rng(0))
    assert decided(run(), run(**change), guard=["cost:10%", "tone:0.3:higher"]) == expected


def test_a_guard_that_holds_says_what_it_could_have_missed():
    rows = run_of([1] * 20, safe=[1] * 20)
    report = compare(rows, rows, gate="regression", guard="safe:0.02")
    assert codes(report.reasons) == ["no_regression_detected", "guard_held"]
    assert "up to 13.9 points" in report.reasons[1].message  # 1 - 0.05 ** (1 / 20)


def test_a_guard_over_its_margin_does_not_pass_though_nothing_is_shown():
    old, new = run_of([1] * 60, safe=[1] * 60), run_of([1] * 60, safe=[0, 0] + [1] * 58)
    assert decided(old, new, guard="safe:0.02") == ("insufficient", "guard_inconclusive")
    assert decided(old, new, guard="safe:0.05")[0] == "pass"


def test_a_guard_with_no_figure_does_not_pass():
    old, new = run_of([1] * 60, cost=[2] * 60), run_of([1] * 60, cost=[None] * 60)
    assert decided(old, new, guard="cost:10%") == ("insufficient", "guard_inconclusive")


def test_one_case_that_broke_badly_does_not_hide_that_all_broke():
    assert decided(run_of([0.9] * 20), run_of([0.88] * 19 + [0])) == ("fail", "regression")
    old, new = (run_of([1] * 60, seconds=each) for each in ([1] * 60, [2] * 59 + [120]))
    assert decided(old, new, metric="seconds") == ("fail", "regression")


def test_the_candidates_own_outlier_does_not_widen_the_tenth():
    old, new = (run_of([1] * 60, seconds=each) for each in ([1] * 60, [1] * 59 + [120]))
    assert decided(old, new, metric="seconds") == ("insufficient", "large_drop")


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.2, "insufficient")])
def test_a_guard_on_a_quantile_is_read_off_a_small_suite(factor, verdict):
    old, new = (run_of([1] * 60, seconds=[k * (2 + n / 9) for n in range(60)]) for k in (1, factor))
    assert decided(old, new, guard="seconds@p95:10%")[0] == verdict


def test_no_forecast_asks_for_a_proof_that_the_gate_does_not_need():
    report = compare(*pair_of(1, 0, 3), gate="regression")
    assert codes(report.reasons) == ["too_few_cases", "shown", "still_possible"]
