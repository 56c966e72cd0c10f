"""Rows become one score per input: holes among repeats, inputs left out, and changes listed."""

import json
from pathlib import Path

import pytest
from pytest import approx

from heldout import compare
from support import codes, pair_of, refused, run_of


def repeated(*per_case, numbered=True):
    """A run from each case's scores by trial. "-" is a trial with no row."""
    return [
        {"id": f"q{case:02d}", "score": score} | ({"trial": trial} if numbered else {})
        for case, scores in enumerate(per_case)
        for trial, score in enumerate(scores)
        if score != "-"
    ]


@pytest.mark.parametrize(
    ("aggregate", "passes"),
    [("mean", 3 / 8), ("all", 0), ("any", 1), ("majority", 0), ("pass^2", 1 / 12)],
)
@pytest.mark.parametrize("lower_is_better", [False, True])
def test_a_hole_among_trials_is_a_failed_trial(aggregate, passes, lower_is_better):
    good, bad = (0, 1) if lower_is_better else (1, 0)
    run = repeated([good, good, None, "-"], [good, bad, bad, None])
    whole = repeated([good] * 4, [good] * 4)
    primary = compare(whole, run, trials=aggregate, lower_is_better=lower_is_better).primary
    assert primary.candidate == approx(1 - passes if lower_is_better else passes)


@pytest.mark.parametrize("aggregate", ["all", "majority", "pass^2"])
@pytest.mark.parametrize(("holed", "reason"), [(25, "better"), (26, "rests_on_holes")])
def test_no_pass_rests_on_holes_among_the_baselines_trials(aggregate, holed, reason):
    baseline = repeated(*[[1, None]] * holed, *[[1, 0]] * (30 - holed))
    report = compare(baseline, repeated(*[[1, 1]] * 30), trials=aggregate)
    assert codes(report.reasons) == [reason]


def test_an_input_that_lacks_one_trial_is_called_absent():
    report = compare(repeated([1, 1], [1, 1]), repeated([1, 1], [1, "-"]), trials="mean")
    assert report.to_frame()["candidate_outcome"].to_list() == ["scored", "absent"]


def test_trial_numbers_show_what_every_case_lacks():
    run = repeated([1, "-", "-", "-"], ["-", 1, "-", "-"], ["-", "-", 1, 1])
    assert compare(repeated([1], [1], [1]), run, trials="mean").primary.candidate == approx(1 / 3)


def test_unnumbered_trials_are_counted_against_the_fullest_case():
    run = repeated([1, 1, 1], [1], numbered=False)
    assert compare(repeated([1], [1]), run, trials="mean").primary.candidate == approx(2 / 3)


def test_run_ids_are_not_trial_numbers():
    run = run_of([1] * 5, trial=list("abcde"))
    assert compare(run_of([1] * 5), run, trials="mean").primary.candidate == 1


def test_a_missing_case_or_numbered_trial_is_a_hole():
    whole = repeated([1, 1, 1], [1, 1, 1])
    assert compare(whole, repeated([1, 1, 1])).primary.candidate == 0.5
    assert compare(whole, repeated([1, 1, 1], [1, 1, "-"])).primary.candidate == pytest.approx(
        5 / 6
    )


def test_a_repeated_row_does_not_stand_in_for_a_missing_case():
    baseline, candidate = run_of([0, 0, 0]), run_of([1, 1])
    report = compare(baseline, [*candidate, candidate[1]])
    assert (report.primary.candidate, report.outcomes.candidate.absent) == (approx(2 / 3), 1)


def test_the_arm_with_fewer_trials_is_the_one_named():
    with refused("uneven_trials", "has 2 and others have 3"):
        compare(repeated([1, 0, 0]), repeated([1, 0]), trials="any")


def inspect_log(name, reducer, epochs=2):
    config = {"epochs": epochs, "epochs_reducer": [reducer]}
    samples = [
        {"id": case, "epoch": epoch + 1, "scores": {"match": {"value": "CI"[epoch]}}}
        for case in "ab"
        for epoch in range(epochs)
    ]
    head = {"task": "t", "dataset": {"samples": 2, "sample_ids": ["a", "b"]}, "config": config}
    Path(name).write_text(json.dumps({"status": "success", "eval": head, "samples": samples}))
    return name


def test_only_logs_with_repeats_have_a_say_in_the_aggregate():
    averaged = inspect_log("mean.json", "mean")
    assert compare(inspect_log("once.json", "max", 1), averaged).trials == "mean"
    with refused("trials_aggregate_unclear"):
        compare(inspect_log("max.json", "max"), averaged)


def test_one_graded_arm_makes_the_scores_graded():
    report = compare(run_of([0] * 30), run_of([0.01] * 30), min_delta=0.5)
    assert (report.verdict, report.primary.method) == ("fail", "Gaffke's test")


@pytest.mark.parametrize(("ours", "theirs"), [("27", "27.0"), (" x", "x ")])
def test_one_answer_in_two_spellings_is_the_same_case(ours, theirs):
    runs = (run_of([1, 1], expected=[answer, "same"]) for answer in (ours, theirs))
    assert compare(*runs).primary.n == 2


def test_another_number_is_another_answer():
    with refused("runs_disagree", "disagree on the expected answer of case 'q001'"):
        compare(run_of([1, 1], expected=["5", "27"]), run_of([1, 1], expected=["5", "28"]))


@pytest.mark.parametrize("trained_on", ["q000", "first"])
def test_training_on_an_input_leaves_out_its_clones_and_its_cluster(trained_on):
    refs, groups = ["first", "first", "c", "d", "e"], list("xxxyz")
    run = run_of([1] * 5, input_ref=refs, group=groups)
    report = compare(run, run, trained_on=[trained_on], cluster="group")
    assert report.to_frame()["id"].to_list() == ["q003", "q004"]
    assert (report.selection["excluded_training"], report.selection["excluded_cluster"]) == (2, 1)


def test_cases_that_neither_arm_ran_are_clusters_of_their_own():
    run = run_of([1] * 4, group=list("aabb"))
    cases = [{"id": row["id"]} for row in run_of([1] * 6)]
    assert compare(run, run, cases=cases, cluster="group").primary.clusters == 4


def test_a_list_of_successes_may_name_cases_outside_the_suite():
    Path("results.json").write_text(json.dumps({"resolved": ["q000", "stray"]}))
    report = compare(run_of([0, 0]), "results.json", cases=[{"id": "q000"}, {"id": "q001"}])
    assert (report.primary.candidate, report.outcomes.candidate.unknown) == (0.5, 1)


def test_the_largest_losses_are_listed_first_and_then_the_largest_wins():
    report = compare(run_of([0.5] * 5), run_of([0.6, 0.4, 0.5, 1, 0]))
    assert [(change.id, change.direction) for change in report.changes] == [
        ("q004", "loss"),
        ("q001", "loss"),
        ("q003", "win"),
        ("q000", "win"),
    ]


def test_a_long_list_of_changes_is_cut_on_each_side():
    directions = [change.direction for change in compare(*pair_of(501, 501, 0)).changes]
    assert directions == ["loss"] * 500 + ["win"] * 500


def test_a_listed_change_shows_its_own_texts_and_cuts_a_long_one_in_the_middle():
    baseline = run_of([0, 0], text=["old", "other"], input=["asked", "else"])
    candidate = run_of([1, 0], text=["a" * 2500 + "z" * 2500, "other"], input=["asked", "else"])
    (change,) = compare(baseline, candidate, include_text=True).changes
    assert (change.input, change.baseline_output) == ("asked", "old")
    assert change.candidate_output == f"{'a' * 2000}\n[1,000 characters left out]\n{'z' * 2000}"


def test_a_log_that_lost_its_repeats_still_declares_them():
    log = Path(inspect_log("cut.json", "mean"))
    content = json.loads(log.read_text())
    log.write_text(json.dumps(content | {"samples": content["samples"][::2]}))
    report = compare(log, log)
    assert (report.trials, report.primary.candidate) == ("mean", 0.5)


def test_a_case_that_neither_arm_ran_lacks_all_its_trials():
    run = repeated([1, 1], [1, 0])
    report = compare(run, run, cases=[{"id": f"q0{n}"} for n in range(3)], trials="mean")
    assert (report.primary.candidate, report.outcomes.candidate.absent) == (0.5, 2)


def test_one_short_case_does_not_turn_trial_numbers_into_run_ids():
    run = repeated([1, 1, 1, "-", "-"], ["-", "-", "-", 1, 1], [1])
    assert compare(repeated([1], [1], [1]), run, trials="mean").primary.candidate == approx(6 / 15)


def test_each_arm_has_its_own_outcome_in_the_table():
    row = compare(run_of([1], error=["boom"]), run_of([1])).to_frame().row(0, named=True)
    assert (row["baseline_outcome"], row["candidate_outcome"]) == ("error", "scored")


def test_positions_in_one_arm_are_enough_for_a_warning():
    log = Path(inspect_log("log.json", "mean", 1))
    log.write_text(log.read_text().replace('"a"', "1").replace('"b"', "2"))
    plain = [{"id": case, "match": 1} for case in (1, 2)]
    assert "positional_ids" in codes(compare(plain, log, metric="match").warnings)


def test_a_logs_aggregate_does_not_cover_repeats_in_the_other_arm():
    plain = [{"id": case, "match": score} for case, score in zip("abb", (1, 1, 0), strict=True)]
    with refused("conflicting_rows", "--trials"):
        compare(inspect_log("log.json", "mean"), plain, metric="match")
