"""Faults that other evaluation tools have had in counting cases, each with the right result."""

import math
from pathlib import Path

import pytest

import heldout
from support import refused, run_of, write_jsonl


@pytest.mark.parametrize("crashed_score", [None, 1])
def test_errors_stay_in_the_denominator(crashed_score):
    candidate = run_of([1, 1, 0, crashed_score], error=[None, None, None, "timeout"])
    report = heldout.compare(run_of([0] * 4), candidate)
    assert (report.primary.n, report.primary.candidate) == (4, 0.5)
    assert report.outcomes.candidate.error == 1


@pytest.mark.parametrize("hole", [math.nan, None, "", "NaN", "N/A"])
def test_nan_does_not_make_the_worse_system_win(hole):
    candidate = write_jsonl("candidate.jsonl", run_of([1, hole, hole, hole] * 10))
    report = heldout.compare(run_of([1, 1, 0, 0] * 10), candidate)
    assert (report.primary.n, report.primary.baseline, report.primary.candidate) == (40, 0.5, 0.25)
    assert report.verdict != "pass"


def test_no_pass_rests_on_a_failed_judge():
    candidate = run_of([0.8] * 60)
    assert heldout.compare(run_of([0.8, 0] * 30), candidate).verdict == "pass"
    report = heldout.compare(run_of([0.8, None] * 30), candidate)
    assert (report.verdict, report.outcomes.baseline.ungraded) == ("insufficient", 30)


def test_duplicate_ids_do_not_overwrite_each_other():
    Path("run.csv").write_text("id,score\nx,fail\nx,pass\ny,pass\n")
    with refused("conflicting_rows", "run.csv line 3: case 'x' also appears on line 2"):
        heldout.compare("run.csv", [{"id": "x", "score": 1}, {"id": "y", "score": 1}])


@pytest.mark.parametrize("trials", [None, "mean", "all"])
def test_repeats_are_not_independent_cases(trials):
    baseline, candidate = (
        [{"id": task, "trial": n, "score": score} for task in "abc" for n in range(5)]
        for score in (0, 1)
    )
    report = heldout.compare(baseline, candidate, trials=trials, min_cases=3)
    assert (report.verdict, report.primary.n, report.primary.wins) == ("insufficient", 3, 3)
    assert report.primary.p >= 0.125  # Half of the sign test's two-sided 0.25.


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_does_not_rename_the_first_column(codec):
    Path("marked.csv").write_text("id,pass\na,1\nb,0\n", encoding=codec)
    Path("plain.csv").write_text("id,pass\na,1\nb,0\n")
    report = heldout.compare("marked.csv", "plain.csv")
    assert (report.primary.n, report.primary.baseline) == (2, 0.5)
    assert report.id == heldout.compare("plain.csv", "plain.csv").id
