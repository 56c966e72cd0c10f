"""Verdicts at the edges that the methods imply."""

import numpy as np
import pytest
from pytest import approx

from heldout import Refusal, compare
from support import codes, pair_of, refused, run_of


@pytest.mark.parametrize(
    ("counts", "policy", "verdict"),
    [
        ((5, 0, 15), {}, "pass"),  # 1/32
        ((4, 0, 16), {}, "insufficient"),  # 1/16
        ((4, 0, 16), {"alpha": 0.0625}, "insufficient"),  # The test is strict.
        ((0, 5, 15), {}, "fail"),
        ((19, 0, 0), {}, "insufficient"),
        ((19, 0, 0), {"min_cases": 19}, "pass"),
        ((120, 80, 800), {"min_delta": 0.015}, "pass"),  # exact2x2: 0.0157 to 0.0642
        ((120, 80, 800), {"min_delta": 0.016}, "insufficient"),
        ((120, 80, 800), {"min_delta": 0.065}, "fail"),
        ((0, 0, 149), {"gate": "no_worse", "margin": 0.02}, "pass"),  # 0.98 ** 149 < 0.05
        ((0, 0, 148), {"gate": "no_worse", "margin": 0.02}, "insufficient"),
        ((0, 30, 70), {"gate": "no_worse", "margin": 0.1}, "fail"),
        ((0, 4, 36), {"gate": "regression"}, "pass"),
        ((0, 5, 7), {"gate": "regression"}, "fail"),
        ((0, 4, 0), {"gate": "regression"}, "insufficient"),  # It could not have failed.
        ((9, 2, 9), {"gate": "regression", "max_broken": 1}, "fail"),
        ((0, 0, 3), {"gate": "regression", "max_broken": 0}, "pass"),
        ((0, 0, 12), {"gate": "regression", "min_cases": 20}, "insufficient"),
        ((4, 0, 16), {"gate": "offline_eval"}, "fail"),
        ((5, 0, 15), {"gate": "offline_eval", "min_delta": 0.25}, "pass"),
        ((0, 5, 15), {"lower_is_better": True}, "pass"),
    ],
)
def test_verdict(counts, policy, verdict):
    assert compare(*pair_of(*counts), **policy).verdict == verdict


@pytest.mark.parametrize(
    "policy",
    [
        {"margin": 0.1},
        {"gate": "no_worse"},
        {"gate": "no_worse", "margin": 0},
        {"gate": "best"},
        {"max_broken": 1},
        {"min_delta": -0.1},
        {"min_delta": float("nan")},
        {"alpha": 0.5},
        {"range": "1:0"},
        {"trials": "pass@0"},
        {"guard": "cost"},
        {"seed": 1},
    ],
)
def test_a_policy_that_makes_no_sense_is_refused(policy):
    with pytest.raises(Refusal):
        compare(*pair_of(5, 0, 15), **policy)


def test_regression_says_what_it_could_have_missed():
    text = str(compare(*pair_of(0, 0, 20), gate="regression"))
    assert "No regression detected" in text
    assert f"up to {100 * (1 - 0.05 ** (1 / 20)):.1f} points" in text


def grouped(baseline, candidate, size):
    groups = [f"g{n // size}" for n in range(len(baseline))]
    return run_of(baseline, group=groups), run_of(candidate, group=groups)


def test_a_gain_in_one_cluster_does_not_pass():
    runs = grouped([0] * 120, [1] * 10 + [0] * 110, 10)
    assert compare(*runs).verdict == "pass"
    report = compare(*runs, cluster="group")
    assert (report.verdict, report.primary.clusters) == ("insufficient", 12)
    assert "concentrated_gain" in codes(report.warnings)


def test_four_clusters_are_too_few():
    report = compare(*grouped([0] * 40, [1] * 40, 10), cluster="group")
    assert (report.reasons[0].code, report.primary.lower) == ("too_few_clusters", None)


def with_cost(costs):
    baseline, candidate = pair_of(30, 0, 70)
    usual = np.linspace(1, 2, 100)
    return [
        [row | {"cost": cost} for row, cost in zip(run, spent.tolist(), strict=True)]
        for run, spent in ((baseline, usual), (candidate, costs(usual)))
    ]


@pytest.mark.parametrize(
    ("costs", "guard", "verdict"),
    [
        (lambda usual: usual * 1.05, "cost:10%", "pass"),
        (lambda usual: usual * 1.2, "cost:10%", "fail"),
        (lambda usual: usual[::-1] * 1.09, "cost:10%", "insufficient"),
        (lambda usual: usual * 0.5, "cost:0.01", "pass"),
        (lambda usual: usual + 0.2, "cost:0.1", "fail"),
    ],
)
def test_guards(costs, guard, verdict):
    report = compare(*with_cost(costs), guard=[guard])
    assert (report.verdict, report.guards[0].verdict) == (verdict, verdict)
    assert report.guards[0].lower_is_better


def test_a_guard_on_a_score_names_its_direction_and_does_not_rest_on_holes():
    baseline, candidate = pair_of(30, 0, 70)
    baseline = [row | {"toxic": 0} for row in baseline]
    candidate = [row | {"toxic": int(n < 40)} for n, row in enumerate(candidate)]
    assert compare(baseline, candidate, guard="toxic:0.1:lower").verdict == "fail"
    ungraded = [row | {"toxic": None if n < 40 else 0} for n, row in enumerate(baseline)]
    report = compare(ungraded, candidate, guard="toxic:0.1:lower")
    assert codes(report.reasons) == ["rests_on_holes"]


@pytest.mark.parametrize(("lost", "verdict"), [(7, "pass"), (8, "fail")])
def test_slices_are_corrected_for_their_number(lost, verdict):
    # Among ten slices the level is 0.005, which lies between 2 ** -7 and 2 ** -8.
    runs = grouped([1] * 10 + [0] * 90, [0] * lost + [1] * (100 - lost), 10)
    report = compare(*runs, slice="group")
    assert (report.verdict, len(report.slices), report.slices[0].losses) == (verdict, 10, lost)
    assert compare(*runs, slice="group", cluster="group").verdict == verdict


def test_a_required_slice_must_pass_by_itself():
    runs = grouped([0] * 60, [1] * 30 + [0] * 30, 30)
    assert compare(*runs, require_slice="group=g0").verdict == "pass"
    assert compare(*runs, require_slice="group=g1").verdict == "insufficient"
    with refused("no_such_slice", "no selected case has group 'g2'"):
        compare(*runs, require_slice="group=g2")


@pytest.mark.parametrize(("marked", "verdict"), [("q000", "pass"), ("q030", "fail")])
def test_must_pass(marked, verdict):
    baseline, candidate = pair_of(30, 0, 10)
    cases = [{"id": row["id"], "must_pass": row["id"] == marked} for row in baseline]
    assert compare(baseline, candidate, cases=cases).verdict == verdict


@pytest.mark.parametrize("trusted_count", [60, 300])
def test_trusted_labels_undo_a_judges_favour(trusted_count):
    rng = np.random.default_rng(3)
    truth = rng.random(1000) < 0.5
    flattered = truth | (rng.random(1000) < 0.3)
    runs = run_of(truth.tolist()), run_of(flattered.tolist())
    labels = [
        {"id": row["id"], "baseline": row["score"], "candidate": row["score"]}
        for row in runs[0][:trusted_count]
    ]
    assert compare(*runs).verdict == "pass"
    report = compare(*runs, trusted=labels)
    assert (report.verdict, report.primary.delta) == ("insufficient", approx(0))
    assert report.judge.baseline.agreement == 1
    assert report.judge.candidate.agreement == approx((truth == flattered)[:trusted_count].mean())
    assert report.judge.uncorrected_delta == approx((flattered != truth).mean())


@pytest.mark.parametrize(
    ("after", "verdict"),
    [([0.5, 0.51, 0.52] * 3, "fail"), ([0.8] * 30, "fail"), ([0.8] * 4 + [0.9] * 9, "pass")],
)
def test_regression_sees_a_drop_in_sparse_graded_scores(after, verdict):
    assert compare(run_of([0.9] * len(after)), run_of(after), gate="regression").verdict == verdict


def test_a_guards_direction_is_not_guessed():
    runs = [run_of([n] * 40, cost_usd=[(1 + n) * c for c in range(100, 140)]) for n in (0, 1)]
    with refused("direction_unknown"):
        compare(*runs, guard="cost_usd:10%")
    assert compare(*runs, guard="cost_usd:10%:lower").verdict == "fail"
    assert compare(*runs, guard="cost_usd:10%:higher").verdict == "pass"
    with refused("direction_unknown", "--lower-is-better"):
        compare(*reversed(runs), metric="cost_usd")


def test_one_safe_trial_does_not_satisfy_a_guard():
    baseline, candidate = (
        [{"id": n // 5, "score": arm, "safe": not arm or n % 5 == 0} for n in range(500)]
        for arm in (0, 1)
    )
    report = compare(baseline, candidate, trials="any", guard="safe:0.05")
    assert (report.verdict, report.guards[0].candidate) == ("fail", approx(0.2))


def test_a_rank_measure_does_not_hide_the_other_cases_from_guards():
    ranked = {"kind": "ranked_recall", "expected_items": ["d"], "k": 1}
    exact = {"kind": "exact", "expected": "yes"}
    cases = [{"id": n, "oracle": ranked if n < 30 else exact} for n in range(60)]
    baseline = [{"id": n, "items": ["x", "d"], "text": "yes"} for n in range(60)]
    candidate = [{"id": n, "items": ["d"], "text": "no"} for n in range(60)]
    report = compare(baseline, candidate, cases=cases, metric="RR", guard="oracle:0.05")
    assert (report.verdict, report.primary.n, report.guards[0].n) == ("insufficient", 30, 60)
    cases[-1]["must_pass"] = True
    with refused("must_pass_unranked"):
        compare(baseline, candidate, cases=cases, metric="RR")


def test_trusted_labels_reach_slices_and_single_cases():
    runs = grouped([0] * 200, [1] * 200, 50)
    labels = [{"id": f"q{n:03d}", "baseline": n < 30, "candidate": n >= 30} for n in range(200)]
    assert compare(*runs, trusted=labels).verdict == "pass"
    assert compare(*runs, trusted=labels, require_slice="group=g0").verdict == "insufficient"
    assert compare(*runs, trusted=labels, gate="regression", max_broken=29).verdict == "fail"
    cases = [{"id": row["id"], "must_pass": row["id"] == "q000"} for row in labels]
    assert compare(*runs, trusted=labels, cases=cases).verdict == "fail"


def test_a_trusted_label_stands_where_the_judge_failed():
    labels = [{"id": f"q{n:03d}", "baseline": 1, "candidate": 1} for n in range(40)]
    report = compare(run_of([1] * 40), run_of([None] * 10 + [1] * 30), trusted=labels)
    assert report.primary.candidate == 1
