"""The default test allows for an unseen worst case, wherever a mean is tested."""

import numpy as np
import pytest
from by_hand import gaffke_interval, gaffke_p
from pytest import approx
from scipy import stats

import heldout
from heldout import compare
from heldout.engine.resampling import FEWEST_IN_CLASS as FEWEST
from support import codes, run_of


def steady(n):
    """Gains of about 0.05, which rule out a rare total loss only from some 60 cases on."""
    return run_of([0.5] * n), run_of([0.54 + 0.02 * (k % 2) for k in range(n)])


@pytest.mark.parametrize("method", [None, "gaffke", "bounded"])
@pytest.mark.parametrize(("n", "verdict"), [(60, "insufficient"), (62, "pass")])
def test_small_gains_pass_only_once_they_outweigh_an_unseen_collapse(n, verdict, method):
    report = compare(*steady(n), method=method)
    assert (report.verdict, report.primary.method) == (verdict, "Gaffke's test")
    assert report.primary.p == approx((1.04 * 1.06) ** (-n / 2))
    assert (report.warnings, report.primary.assumed_range) == ((), None)


def test_t_is_the_opt_in_and_the_report_says_so():
    old, new = steady(30)
    report = compare(old, new, method="t")
    after = [row["score"] for row in new]
    expected = stats.ttest_1samp(after, 0.5, alternative="greater").pvalue
    assert (report.verdict, report.primary.p) == ("pass", approx(expected, rel=1e-9, abs=0))
    assert codes(report.warnings) == ["usual_assumptions"]


def test_where_t_has_no_spread_to_go_by_the_default_decides():
    report = compare(run_of([0.25] * 100), run_of([0.5] * 100), method="t")
    assert (report.primary.p, report.warnings) == (approx(1.25**-100, rel=1e-9, abs=0), ())


@pytest.mark.parametrize(
    ("before", "after", "assumed"),
    [(84, 86, (0, 86)), (-2.5, 3, (-2.5, 3)), (-86.5, -84, (-86.5, 0))],
)
def test_an_assumed_range_takes_in_zero_and_both_arms(before, after, assumed):
    report = compare(run_of([before] * 20), run_of([after] * 20))
    d = report.to_frame()["gain"].to_numpy()
    assert report.primary.assumed_range == assumed
    assert report.primary.p == approx(gaffke_p(d, 0, assumed[0] - assumed[1]))
    assert "assumed_range" in codes(report.warnings)


def test_an_assumed_range_is_no_worst_score_for_a_hole():
    report = compare(run_of([2] * 40), run_of([5] * 39 + [None]))
    assert codes(report.reasons) == ["holes_without_range"]


def test_a_slice_is_tested_on_the_range_of_the_whole():
    part = ["low"] * 30 + ["high"] * 30
    runs = run_of([2] * 30 + [80] * 30, part=part), run_of([3] * 30 + [90] * 30, part=part)
    low = compare(*runs, slice="part").slices[1]
    assert (low.value, low.p) == ("low", approx((90 / 91) ** 30))


def test_a_cost_under_one_is_not_taken_for_a_share():
    cents, dollars = (
        compare(*(run_of([s] * 40, cost=[unit] * 40) for s in (0, 1)), guard="cost:10%").guards[0]
        for unit in (2, 0.02)
    )
    assert (dollars.verdict, dollars.assumed_range) == ("pass", (0, 0.02))
    assert dollars.p == approx(cents.p) == approx(1.1**-40)


def test_a_declared_range_holds_for_seconds_too():
    runs = (run_of([1] * 40, seconds=[each] * 40) for each in (3, 2))
    report = compare(*runs, metric="seconds", range="0:600")
    assert (report.verdict, report.primary.p) == ("insufficient", approx((600 / 601) ** 40))


def test_what_a_crashed_case_cost_counts():
    old = run_of([0] * 200, cost=[0.01] * 200)
    new = run_of([1] * 200, cost=[5] * 20 + [0.01] * 180, error=["timeout"] * 20 + [None] * 180)
    report = compare(old, new, guard="cost:10%")
    assert (report.verdict, report.guards[0].candidate) == ("fail", approx(0.509))


@pytest.mark.parametrize("cell", ["n/a", "timeout", -1, 0])
def test_a_crashed_case_may_have_no_figure(cell):
    old = run_of([0] * 200, cost=["2"] * 200)
    new = run_of([1] * 200, cost=[str(cell)] + ["2"] * 199, error=["timeout"] + [None] * 199)
    (guard,) = compare(old, new, guard="cost:10%").guards
    assert (guard.verdict, guard.left_out, guard.candidate) == ("pass", 1, 2)


def test_fourteen_clusters_that_all_gain_ten_points_do_not_pass():
    group = [k // 10 for k in range(140)]
    runs = run_of([0] * 140, g=group), run_of([k % 10 == 0 for k in range(140)], g=group)
    report = compare(*runs, cluster="g")
    assert (report.verdict, report.primary.p) == ("insufficient", approx(1.1**-14))
    assert codes(report.reasons) == [
        *("inconclusive", "shown", "still_possible", "cases_needed", "new_clusters")
    ]
    assert "about 32 clusters" in report.reasons[3].message  # 1.1 ** -32 is under 0.05.
    assert compare(*runs, cluster="g", method="t").verdict == "pass"


def test_a_floor_without_a_range_allows_for_a_zero():
    marks = [4, 5, 4, 4] * 10
    (floor,) = compare(run_of(marks), run_of(marks), floor="score:4").limits
    assert (floor.lower, floor.upper) == approx(gaffke_interval(marks, 0, 5))
    assert (floor.verdict, floor.assumed_range) == ("insufficient", (0, 5))


def test_a_ranking_tells_no_runs_apart_on_small_gains():
    ranking = heldout.rank(dict(zip("ab", steady(30), strict=True)))
    assert ranking.pairs[0].p_holm == approx(2 * (1.04 * 1.06) ** -15)


@pytest.mark.parametrize(("top", "assumed"), [(1, (0, 1)), (100, (0, 55))])
def test_a_function_without_a_range_allows_for_a_collapse(top, assumed):
    def average(rows):
        return top * np.mean([row["score"] for row in rows])

    report = compare(*steady(20), metric=average, higher_is_better=True)
    assert (report.verdict, report.primary.assumed_range) == ("insufficient", approx(assumed))


def labelled(rare):
    expected = ["c"] * rare + ["a", "b"] * 100
    cases = [{"id": k, "expected": label} for k, label in enumerate(expected)]
    old = [{"id": k, "output": "a" if k % 3 else label} for k, label in enumerate(expected)]
    new = [{"id": k, "output": label} for k, label in enumerate(expected)]
    return {"baseline": old, "candidate": new, "cases": cases, "metric": "macro_f1"}


def test_f1_does_not_pass_while_a_class_is_too_rare():
    assert codes(compare(**labelled(4)).reasons) == ["rare_class"]
    assert compare(**labelled(FEWEST)).verdict == "pass"


def test_a_rare_class_stops_neither_a_fail_nor_the_regression_gate():
    given = labelled(2)
    assert compare(**given, gate="regression").verdict == "pass"
    swapped = given | {"baseline": given["candidate"], "candidate": given["baseline"]}
    assert compare(**swapped).verdict == "fail"
    assert compare(**given | {"metric": "micro_f1"}).verdict == "pass"


@pytest.mark.parametrize(("n", "verdict"), [(149, "insufficient"), (150, "pass")])
def test_a_small_suite_may_lack_a_class_that_both_arms_know(n, verdict):
    given = {k: v[:n] if isinstance(v, list) else v for k, v in labelled(0).items()}
    for arm in ("baseline", "candidate"):
        given[arm][0] = {"id": 0, "output": "c"}
    assert compare(**given).verdict == verdict


def test_three_lucky_hits_in_a_rare_class_are_no_gain():
    cases = [{"id": k, "expected": "b" if k < 20 else "a"} for k in range(400)]
    old, new = ([{"id": k, "output": "ab"[k < hits]} for k in range(400)] for hits in (0, 3))
    assert compare(old, new, cases=cases, metric="macro_f1").verdict == "insufficient"


def timed(seconds, crashed=0, at=None):
    errors = ["timeout"] * crashed + [None] * (300 - crashed)
    return run_of([1] * 300, seconds=[at] * crashed + [seconds] * (300 - crashed), error=errors)


def test_the_baselines_timeouts_do_not_make_a_slower_candidate_faster():
    runs = timed(1, 45, at=30), timed(1.5)
    assert codes(compare(*runs, metric="seconds").reasons) == ["rests_on_holes"]
    assert compare(*runs, metric="seconds", trust_holes=True).verdict == "pass"
    assert compare(runs[0], timed(0.5), metric="seconds").verdict == "pass"
    ranking = heldout.rank(dict(zip("ab", runs, strict=True)), metric="seconds")
    assert not ranking.pairs[0].distinct


def test_quick_crashes_do_not_make_up_for_slower_cases():
    old = [row | {"score": 0} for row in timed(1)]
    for policy in ({"guard": "seconds:10%"}, {"ceiling": "seconds:1.1"}):
        assert codes(compare(old, timed(1.2, 60, at=0.01), **policy).reasons) == ["rests_on_holes"]
        assert compare(old, timed(1, 60, at=0.01), **policy).verdict == "pass"


def test_a_share_of_nothing_is_no_margin():
    report = compare(*(run_of([s] * 40, cost=[0] * 40) for s in (0, 1)), guard="cost:10%")
    assert (report.verdict, "0 throughout" in report.reasons[0].message) == ("insufficient", True)


def test_a_sentence_that_both_arms_answer_is_no_missing_class():
    given = {k: v[:100] if isinstance(v, list) else v for k, v in labelled(0).items()}
    for arm in ("baseline", "candidate"):
        given[arm][0] = {"id": 0, "output": "I cannot answer that."}
    assert compare(**given).verdict == "pass"
