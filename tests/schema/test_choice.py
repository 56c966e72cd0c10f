import json
from pathlib import Path

import pytest

import heldout
from heldout import Refusal
from support import codes, refused, write_jsonl


def rows(**columns):
    return [{"id": f"q{n}"} | columns for n in range(30)]


WRONG, RIGHT = rows(text="no"), rows(text="yes")
EXPECTED, ORACLES = rows(expected="yes"), rows(oracle={"kind": "exact", "expected": "yes"})
JUDGED, LABELS = rows(oracle={"kind": "judge"}), rows(baseline="fail", candidate="pass")


def test_a_suite_with_oracles_grades_by_them():
    report = heldout.compare(WRONG, RIGHT, cases=ORACLES)
    assert (report.verdict, report.grader.kind, report.grader.name) == ("pass", "oracle", "exact")


def test_recorded_scores_beside_oracles_are_two_readings():
    runs = rows(text="no", score=1), rows(text="yes", score=0)
    with refused("scores_and_oracles", "--metric score.*--metric oracle"):
        heldout.compare(*runs, cases=ORACLES)
    assert heldout.compare(*runs, cases=ORACLES, metric="score").primary.delta == -1
    assert heldout.compare(*runs, cases=ORACLES, metric="oracle").primary.delta == 1
    report = heldout.compare(*runs, cases=ORACLES, metric="oracle", guard="score:0.1")
    assert (report.verdict, report.guards[0].delta) == ("fail", -1)


def test_the_grades_can_guard_a_recorded_metric():
    runs = rows(text="yes", cost=2), rows(text="no", cost=1)
    report = heldout.compare(
        *runs, cases=EXPECTED, oracle="exact", metric="cost", guard="oracle:0.1"
    )
    assert (report.verdict, report.guards[0].delta) == ("fail", -1)


def test_a_stray_number_is_not_the_score_of_raw_outputs():
    with refused("outputs_unscored", "--oracle KIND.*exact"):
        heldout.compare(
            rows(text="a", temperature=0), rows(text="a", temperature=1), cases=EXPECTED
        )


def test_the_flag_grades_the_cases_that_have_no_oracle():
    cases = [*EXPECTED[:10], *rows(oracle="contains_none:needles=y")[10:]]
    report = heldout.compare(WRONG, RIGHT, cases=cases, oracle="exact")
    assert (report.primary.wins, report.primary.losses) == (10, 20)


def test_extract_takes_the_last_match_and_no_match_is_a_counted_zero():
    candidate = [*rows(text="A: no\nA: yes")[:28], *rows(text="yes")[28:]]
    for cases in (EXPECTED, ORACLES, rows(oracle="contains_none:needles=no")):
        report = heldout.compare(rows(text="A: no"), candidate, cases=cases, extract="A: (.*)")
        assert (report.primary.wins, report.outcomes.candidate.total) == (28, 0)
        assert "extract_unmatched" in codes(report.warnings)


def test_a_baseline_without_text_cannot_give_a_pass():
    report = heldout.compare(rows(answer="yes"), RIGHT, cases=ORACLES)
    assert report.verdict == "insufficient"
    assert "field_missing" in codes(report.warnings)


def test_runs_may_carry_their_oracles_but_long_text_is_never_graded_as_a_digest():
    run = rows(text="x" * 100, oracle="contains_none:needles=x")
    with refused("oracle_unused"):
        heldout.compare(run, run, cases=rows(), oracle="exact")
    try:
        assert heldout.compare(run, run).primary.baseline == 0
    except Refusal as refusal:
        assert "read without their text" in refusal.problem


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"oracle": "exact", "range": "0:1"}, "--range has no meaning"),
        ({"oracle": "exact", "lower_is_better": True}, "--lower-is-better has no meaning"),
        ({"oracle": "exact", "metric": "cost"}, "--oracle is for grading"),
        ({"extract": "(.)", "metric": "cost"}, "--extract is for grading"),
        ({"oracle": "exact", "labels": LABELS}, "no case has the judge oracle"),
        ({"metric": "cost", "labels": LABELS}, "--labels is for grading"),
        ({"oracle": "exact", "regex_budget": 5}, "no regular expression"),
        ({"oracle": "exact", "cases": ORACLES}, "every case has its own oracle"),
        ({"oracle": "exact:k=1"}, "no parameter 'k'"),
        ({"oracle": "number:0.1"}, "NAME=VALUE"),
        ({"oracle": "set_match"}, "reads 'items', which is not among"),
        ({"oracle": "exact", "cases": rows()}, "no expected answer"),
        ({"cases": [*ORACLES[:5], *EXPECTED[5:]]}, "has no oracle"),
        ({"cases": JUDGED}, "--labels"),
        ({"cases": JUDGED, "labels": LABELS, "extract": "(.)"}, "no oracle of these cases reads"),
        ({"extract": "(y.*)"}, "takes nothing from any output of the baseline"),
    ],
)
def test_nothing_is_ignored_or_guessed(options, message):
    runs = rows(text="no", cost=1), rows(text="yes", cost=1)
    with pytest.raises(Refusal, match=message):
        heldout.compare(*runs, **{"cases": EXPECTED} | options)


def test_a_judged_result_names_its_grader_and_is_never_oracle_graded(cli):
    labels = write_jsonl("labels.jsonl", rows(baseline="fail", candidate="pass", judge="model-x"))
    files = write_jsonl("a.jsonl", WRONG), write_jsonl("b.jsonl", RIGHT)
    cases = write_jsonl("cases.jsonl", [*JUDGED[:5], *ORACLES[5:]])
    command = ("compare", *files, "--cases", cases, "--labels", labels)
    assert cli(*command, "--format", "json").json["grader"] == {"kind": "judge", "name": "model-x"}
    result = cli(*command)
    assert result.code == 0
    assert "model-x" in result.out
    assert "oracle" not in result.out


def test_labels_may_be_one_record_per_arm():
    for arm, label in (("baseline", "fail"), ("candidate", "pass")):
        record = {
            "schema": "eval-labels/v1",
            "variant": arm,
            "evaluator": {"kind": "llm_judge", "model": "m"},
            "labels": {row["id"]: label for row in JUDGED},
        }
        Path(f"{arm}.json").write_text(json.dumps(record))
    report = heldout.compare(
        rows(), rows(), oracle="judge", labels=["baseline.json", "candidate.json"]
    )
    assert (report.primary.wins, report.grader.name) == (30, "llm_judge m")


def test_a_label_neither_rescues_a_crash_nor_is_assumed():
    candidate = [{"id": "q0", "error": "crashed"}, *RIGHT[2:]]
    report = heldout.compare(WRONG, candidate, cases=JUDGED, labels=LABELS[:-1])
    holes = report.outcomes.candidate
    assert (report.primary.wins, holes.error, holes.absent, holes.ungraded) == (27, 1, 1, 1)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([*LABELS, {"id": "q0", "baseline": "pass"}], "two different baseline labels"),
        (rows(baseline=5, candidate=1), "from 0 to 1"),
        (rows(arm="new", label=1), "baseline or candidate"),
        (rows(note="x"), "no labels"),
    ],
)
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(Refusal, match=message):
        heldout.compare(WRONG, RIGHT, cases=JUDGED, labels=labels)


def test_clones_with_different_labels_conflict():
    labels = [{"id": "q0", "baseline": "pass", "candidate": "pass"}, *LABELS[1:]]
    with refused("conflicting_clones"):
        heldout.compare(WRONG, RIGHT, cases=rows(oracle="judge", input_ref="x"), labels=labels)


def test_labels_for_other_ids_warn_and_pass_nothing():
    labels = [{"id": "other", "baseline": "fail", "candidate": "pass"}]
    report = heldout.compare(WRONG, RIGHT, cases=JUDGED, labels=labels, gate="regression")
    assert report.verdict != "pass"
    assert codes(report.warnings).count("labels_unmatched") == 2


def test_a_run_in_which_every_row_crashed_has_only_holes():
    report = heldout.compare(rows(score=1), rows(score=None, error="timeout"))
    assert (report.primary.candidate, report.outcomes.candidate.error) == (0, 30)
