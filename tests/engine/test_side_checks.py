"""Guards, slices, sign gates and trusted labels, where a slip would let a change through."""

import numpy as np
import pytest
from by_hand import gaffke_p
from pytest import approx

from heldout import compare
from support import codes, pair_of, refused, run_of


def with_costs(before, after):
    return run_of([0] * 40, cost=before.tolist()), run_of([1] * 40, cost=after.tolist())


def test_a_relative_margin_carries_the_noise_of_the_baselines_mean():
    before = np.linspace(1, 9, 40)
    after = before + 0.45 + 0.02 * (5 - before)  # The cheap cases rise most.
    (guard,) = compare(*with_costs(before, after), guard="cost:10%").guards
    top = after.max()
    expected = max(gaffke_p(1.1 * before - after, 0, -top), gaffke_p(before - after, -0.5, -top))
    assert (guard.verdict, guard.threshold, guard.p) == (
        "insufficient",
        approx(0.5),
        approx(expected),
    )


def test_an_absolute_margin_is_not_a_share_of_the_baseline():
    before = np.linspace(1, 9, 40)
    (guard,) = compare(*with_costs(before, before + 2), guard="cost:0.1").guards
    assert (guard.verdict, guard.threshold) == ("fail", 0.1)


def test_a_required_slice_that_gains_too_little_has_not_regressed():
    part = ["a"] * 100 + ["b"] * 100
    runs = run_of([0] * 200, part=part), run_of([0] * 100 + [1] * 100, part=part)
    report = compare(*runs, min_delta=0.3, require_slice="part=a")
    assert (report.verdict, codes(report.reasons)[0]) == ("fail", "slice_required")


def test_a_case_with_no_must_pass_mark_may_fail():
    cases = [{"id": row["id"]} for row in run_of([0] * 40)]
    cases[0]["must_pass"] = True
    assert compare(*pair_of(30, 0, 10), cases=cases).verdict == "pass"


@pytest.mark.parametrize(("min_delta", "verdict"), [(20, "pass"), (20.5, "fail")])
def test_a_sign_gates_minimum_is_in_the_units_of_the_range(min_delta, verdict):
    runs = ([row | {"score": 100 * row["score"]} for row in run] for run in pair_of(11, 1, 38))
    report = compare(*runs, gate="offline_eval", range="0:100", min_delta=min_delta)
    assert (report.verdict, report.primary.threshold) == (verdict, 0)


def test_a_sign_gate_with_a_lax_alpha_still_shows_the_usual_interval():
    report = compare(*pair_of(1, 0, 30), gate="offline_eval", alpha=0.6)
    assert (report.verdict, report.primary.alpha) == ("pass", 0.05)


def test_retrieval_means_are_exact_for_deep_ranks():
    oracle = {"kind": "ranked_recall", "expected_items": ["hit"], "k": 200}
    cases = [{"id": case, "oracle": oracle} for case in "ab"]

    def finding(*places):
        return [
            {"id": case, "items": [*map(str, range(1, place)), "hit"]}
            for case, place in zip("ab", places, strict=True)
        ]

    found = compare(finding(101, 2), finding(1, 151), cases=cases).retrieval
    assert (found.baseline.recall_at_k, found.baseline.mrr, found.candidate.mrr) == approx(
        (1, (1 / 101 + 1 / 2) / 2, (1 + 1 / 151) / 2)
    )


def labels(baseline, candidate, n=40):
    return [{"id": f"q{k:03d}", "baseline": baseline, "candidate": candidate} for k in range(n)]


def crashing(score, count):
    return run_of([score] * 40, error=["timeout"] * count + [None] * (40 - count))


def test_a_trusted_label_does_not_excuse_the_candidates_crash():
    report = compare(run_of([1] * 40), crashing(1, 10), trusted=labels(1, 1))
    assert (report.verdict, report.primary.candidate) == ("fail", 0.75)


@pytest.mark.parametrize(("crashes", "reason"), [(35, "better"), (36, "rests_on_holes")])
def test_no_pass_rests_on_trusted_labels_for_the_baselines_crashes(crashes, reason):
    report = compare(crashing(0, crashes), run_of([1] * 40), trusted=labels(0, 1))
    assert codes(report.reasons) == [reason]


@pytest.mark.parametrize(
    ("options", "code"),
    [({"range": "0:5"}, "trusted_on_other_scale"), ({"cluster": "group"}, "trusted_needs_range")],
)
def test_trusted_labels_need_independent_scores_on_the_same_scale(options, code):
    run = run_of([1] * 40, group=[n // 4 for n in range(40)])
    with refused(code):
        compare(run, run, trusted=labels(0, 1), **options)


@pytest.mark.parametrize(("part", "verdict"), [("a", "pass"), ("b", "insufficient")])
def test_only_a_slice_with_trusted_labels_can_pass(part, verdict):
    runs = (run_of([score] * 80, part=["a"] * 40 + ["b"] * 40) for score in (0, 1))
    assert compare(*runs, trusted=labels(0, 1), require_slice=f"part={part}").verdict == verdict


def test_half_marks_count_as_passes_in_a_judges_agreement():
    judge = compare(run_of([0.5] * 40), run_of([1] * 40), trusted=labels(1, 0.5)).judge
    assert (judge.baseline.agreement, judge.candidate.agreement) == (1, 1)


def test_a_relative_margin_on_small_costs_has_the_same_p():
    before = np.linspace(1, 9, 40)
    after = before + 0.45 + 0.02 * (5 - before)
    large, small = (
        compare(*with_costs(before * unit, after * unit), guard="cost:10%").guards[0].p
        for unit in (1, 0.01)
    )
    assert small == approx(large)


def test_a_slice_that_is_not_required_is_tested_against_zero():
    report = compare(
        *(run_of([n] * 30, part=["a"] * 30) for n in (0, 1)), slice="part", min_delta=0.5
    )
    assert report.slices[0].threshold == 0


def test_a_sign_gate_needs_a_p_under_alpha():
    assert compare(*pair_of(4, 0, 20), gate="offline_eval", alpha=1 / 16).verdict == "fail"
