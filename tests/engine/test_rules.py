"""What counts as evidence."""

import hashlib

import pytest
from pytest import approx

import heldout
from heldout import Refusal, compare
from support import codes, pair_of, refused, run_of


def trials_of(*per_case):
    return [
        {"id": f"q{case}", "trial": trial, "score": score}
        for case, scores in enumerate(per_case)
        for trial, score in enumerate(scores)
        if score != "-"
    ]


def cloned(count=30, inputs=10):
    return [{"id": f"q{n:03d}", "input_ref": f"in{n % inputs}"} for n in range(count)]


def test_clones_count_once():
    report = compare(*pair_of(30, 0, 0), cases=cloned())
    assert (report.verdict, report.primary.n, report.selection["clones"]) == (
        "insufficient",
        10,
        20,
    )
    ids = "\n".join(f"q{n:03d}" for n in range(10))
    assert report.holdout_digest == hashlib.sha256(ids.encode()).hexdigest()


@pytest.mark.parametrize("change", [{"score": 0}, {"text": "other"}, {"error": "timeout"}, None])
def test_clones_must_have_the_same_outputs(change):
    baseline, candidate = pair_of(30, 0, 0)
    candidate[25:26] = [] if change is None else [candidate[25] | change]
    with refused("conflicting_clones", "'q005' and 'q025'.*candidate outputs"):
        compare(baseline, candidate, cases=cloned())


def test_explicit_trials_fold_clones_but_never_different_oracles():
    baseline, candidate = pair_of(10, 0, 20)
    primary = compare(baseline, candidate, cases=cloned(), trials="mean").primary
    assert (primary.n, primary.delta) == (10, approx(1 / 3))
    cases = [case | {"expected": case["id"]} for case in cloned()]
    with refused("conflicting_clones"):
        compare(baseline, candidate, cases=cases, trials="mean", metric="score")


def unnumbered(*cases):
    return [{"id": row["id"], "score": row["score"]} for row in trials_of(*cases)]


def test_identical_repeats_collapse_and_differing_ones_need_an_aggregate():
    same, differing = unnumbered([1, 1], [0, 0]), unnumbered([1, 0], [0, 0])
    assert compare(same, same).primary.n == 2
    with refused("conflicting_rows", "row 2: case 'q0' also appears on row 1.*--trials"):
        compare(same, differing)


@pytest.mark.parametrize(
    ("aggregate", "expected"),
    [
        ("mean", 6 / 12),
        ("all", 1 / 4),
        ("any", 3 / 4),
        ("majority", 2 / 4),
        ("pass@2", (1 + 1 + 2 / 3) / 4),
        ("pass^2", (1 + 1 / 3) / 4),
    ],
)
def test_aggregates(aggregate, expected):
    run = trials_of([1, 1, 1], [1, 1, 0], [1, 0, 0], [0, 0, 0])
    assert compare(run, run, trials=aggregate).primary.candidate == approx(expected)


@pytest.mark.parametrize("baseline", [trials_of([1, 0], [1, 0]), trials_of([1], [0])])
def test_a_dropped_trial_is_a_hole_not_a_smaller_denominator(baseline):
    report = compare(baseline, trials_of([1, "-"], ["-", 1]), trials="mean")
    assert (report.primary.candidate, report.outcomes.candidate.absent) == (0.5, 2)


def test_dropped_trials_do_not_pass_for_identical_repeats():
    report = compare(trials_of([1, 1], [0, 0]), trials_of([1, 1], ["-", 1]))
    assert (report.primary.candidate, report.outcomes.candidate.absent) == (0.75, 1)


def test_cases_may_have_different_numbers_of_trials():
    run = trials_of([1], [1, 0, 0, 0])
    assert compare(run, run, trials="mean").primary.candidate == (1 + 1 / 4) / 2


@pytest.mark.parametrize(
    ("candidate", "aggregate", "message"),
    [
        (trials_of([1, 0, 0], [0, 0, 1]), "any", "same number of trials"),
        (trials_of([1, 0], [0, 0]), "pass@3", "needs 3 trials"),
        (trials_of([1, 0.5], [0, 0]), "all", "not a yes/no score"),
        (trials_of([1, 0], [0, 0]) + trials_of([0]), "mean", "trial '0', also appears"),
    ],
)
def test_aggregates_that_would_mislead_are_refused(candidate, aggregate, message):
    with pytest.raises(Refusal, match=message):
        compare(trials_of([1, 0], [0, 0]), candidate, trials=aggregate)


def test_holes_score_worst_stay_in_n_and_are_named():
    cases = [{"id": f"q00{n}"} for n in range(4)]
    candidate = [*run_of([1, 1, None], error=[None, "boom", None]), {"id": "stray", "score": 1}]
    report = compare(run_of([1] * 4), candidate, cases=cases)
    assert (report.primary.n, report.primary.candidate) == (4, 0.25)
    counts = {"error": 1, "absent": 1, "ungraded": 1, "unknown": 1}
    assert report.to_dict()["outcomes"]["candidate"] == counts


def test_the_worst_score_is_the_highest_where_lower_is_better():
    report = compare(run_of([2, 4]), run_of([1, None]), range="0:10", lower_is_better=True)
    assert (report.primary.candidate, report.primary.wins, report.primary.losses) == (5.5, 1, 1)


@pytest.mark.parametrize(
    ("wins", "losses", "policy"),
    [(0, 0, {}), (0, 15, {"gate": "no_worse", "margin": 0.1}), (0, 15, {"gate": "regression"})],
)
def test_no_pass_rests_on_the_baselines_holes(wins, losses, policy):
    baseline, candidate = pair_of(wins, losses, 100)
    for row in baseline[-30:]:
        row["error"] = "rate limit"
    report = compare(baseline, candidate, **policy)
    assert (report.verdict, codes(report.reasons)) == ("insufficient", ["rests_on_holes"])
    trusting = compare(baseline, candidate, trust_holes=True, **policy)
    assert (trusting.verdict, codes(trusting.warnings)) == ("pass", ["rests_on_holes"])


def test_a_pass_that_survives_its_holes_stands():
    baseline, candidate = pair_of(30, 0, 30)
    assert compare(baseline[2:], candidate).verdict == "pass"


def test_holes_with_no_range_are_insufficient():
    baseline, candidate = run_of(range(30)), run_of([None, *range(50, 108, 2)])
    assert codes(compare(baseline, candidate).reasons) == ["holes_without_range"]
    assert compare(baseline, candidate, range="0:110").verdict == "pass"


def test_usage_is_compared_where_both_arms_measured_it():
    baseline = run_of([1] * 30, tokens=[100] * 30)
    candidate = run_of([1] * 30, tokens=[None, 0, *[90] * 28], error=[None, "boom", *[None] * 28])
    report = compare(baseline, candidate, metric="tokens")
    primary = report.primary
    assert (report.verdict, primary.n, primary.left_out, primary.wins) == (
        "insufficient",
        28,
        2,
        28,
    )
    assert primary.p == pytest.approx(1.1**-28)


@pytest.mark.parametrize(
    ("candidate", "options", "message"),
    [
        ([{"id": "other", "score": 1}], {}, "share no case"),
        (run_of([1], expected=["b"]), {}, "disagree on the expected answer of case 'q000'"),
        (run_of([1], model=["new"]), {"cluster": "model"}, "describes the case, not the run"),
        (run_of([1]), {"cluster": "topic"}, "no case has that field"),
        (run_of([1, 1], model=["old", None]), {"cluster": "model"}, "'q001' has no model"),
        (run_of([3]), {"range": "0:1"}, "scores 3, outside the range"),
        (run_of([1]), {"split": "heldout"}, "needs the full corpus"),
    ],
)
def test_refusals(candidate, options, message):
    with pytest.raises(Refusal, match=message):
        compare(run_of([1], expected=["a"], model=["old"]), candidate, **options)


def test_sides_and_strata():
    baseline, candidate = pair_of(40, 10, 50)
    cases = [{"id": row["id"]} for row in baseline]
    held_out = heldout.compute_held_out_set(case["id"] for case in cases)
    side = compare(baseline, candidate, cases=cases, split="heldout")
    assert set(side.to_frame()["id"]) == held_out
    assert side.primary.wins == sum(case < "q040" for case in held_out)
    strata = compare(baseline, candidate, cases=cases).strata
    assert (strata.held_out, strata.optimize.n, side.strata) == (side.primary, 80, None)


def test_held_out_inputs_that_the_optimize_side_has_are_dropped():
    # Of case-00 to case-19, the held-out ones are 00, 03, 07 and 08.
    cases = [{"id": f"case-{n:02d}", "input_ref": f"in{0 if n < 2 else n}"} for n in range(20)]
    run = [{"id": case["id"], "score": 1} for case in cases]
    report = compare(run, run, cases=cases, split="heldout")
    assert report.to_frame()["id"].to_list() == ["case-03", "case-07", "case-08"]
    assert report.selection["shared_with_optimize"] == 1


def test_repeated_input_text_is_pointed_out():
    cases = [{"id": f"q00{n}", "input": "same"} for n in range(3)]
    assert codes(compare(run_of([0] * 3), run_of([1] * 3), cases=cases).warnings) == [
        "repeated_inputs"
    ]


def test_clones_in_different_slices_are_refused():
    cases = [case | {"lang": "de" if n == 25 else "en"} for n, case in enumerate(cloned())]
    with refused("conflicting_clones", "'q005' and 'q025'.*values of lang"):
        compare(*pair_of(30, 0, 0), cases=cases, slice="lang", trials="mean")


def test_a_run_in_which_every_case_crashed():
    report = compare(run_of([1] * 30), run_of([None] * 30, error=["timeout"] * 30))
    assert (report.verdict, report.outcomes.candidate.error) == ("fail", 30)


def test_a_suite_and_its_runs_must_have_the_same_fingerprints():
    run = [{"id": case, "score": 1, "fingerprint": "v1"} for case in "ab"]
    cases = [{"id": "a", "fingerprint": "v1"}, {"id": "b"}]
    assert compare(run, run, cases=cases).primary.n == 2
    with refused("runs_disagree", "case 'b'"):
        compare(run, run, cases=[cases[0], {"id": "b", "fingerprint": "v2"}])


@pytest.mark.parametrize("asked", [{"metric": "seconds"}, {"also": "seconds"}])
def test_crashing_is_no_way_to_be_faster(asked):
    errors = ["timeout"] * 24 + [None] * 36
    slow = run_of([0] * 60, seconds=[2 + n / 60 for n in range(60)])
    fast = run_of([1] * 60, seconds=[1 + n % 7 / 7 for n in range(60)], error=errors)
    for candidate in (fast, fast[24:]):
        report = compare(slow, candidate, **asked)
        assert (report.verdict, codes(report.reasons)[0]) == ("insufficient", "rests_on_holes")
    as_often = [row | {"error": error} for row, error in zip(slow, errors[::-1], strict=True)]
    assert compare(as_often, fast, metric="seconds", min_cases=10).verdict == "pass"


@pytest.mark.parametrize("gate", [{"gate": "regression"}, {"gate": "no_worse", "margin": 0.1}])
def test_an_oracle_that_no_output_meets_passes_nothing(gate):
    answers = ["yes", "no"] * 50
    wrapped = [{"id": n, "expected": a, "text": f"Answer: {a}"} for n, a in enumerate(answers)]
    report = compare(wrapped, wrapped, oracle="exact", accept=["oracle_misfit"], **gate)
    assert (report.verdict, codes(report.reasons)) == ("insufficient", ["nothing_passed"])
    assert compare(wrapped, wrapped, extract=r": (\w+)", oracle="exact", **gate).verdict == "pass"


def test_zeros_that_the_runs_recorded_can_pass():
    assert compare(run_of([0] * 40), run_of([0] * 40), gate="regression").verdict == "pass"
