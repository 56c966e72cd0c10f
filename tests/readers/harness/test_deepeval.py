import json
from pathlib import Path

import pytest

import heldout
from support import codes, refused


def run_of(name, cases):
    Path(name).write_text(json.dumps({"testCases": cases, "metricsScores": []}))
    return name


def case(name, toxicity, question="q"):
    metric = {"name": "Toxicity", "score": toxicity, "threshold": 0.5, "success": toxicity <= 0.5}
    return {"name": name, "input": question, "success": metric["success"], "metricsData": [metric]}


def test_a_threshold_that_is_a_ceiling_means_lower_is_better():
    clean, toxic = (
        run_of(f"{score}.json", [case(f"c{n}", score, n) for n in range(30)]) for score in (0, 1)
    )
    assert heldout.compare(toxic, clean).verdict == "pass"
    assert heldout.compare(clean, toxic).verdict == "fail"


def test_cases_of_one_test_function_are_told_apart():
    cases = [case("test_chat", score, f"q{score}") for score in (0, 1)]
    primary = heldout.compare(run_of("a.json", cases), run_of("b.json", cases[::-1])).primary
    assert (primary.n, primary.ties) == (2, 2)


def test_default_names_are_positions():
    run = run_of("run.json", [case(f"test_case_{n}", 0, n) for n in range(2)])
    assert "positional_ids" in codes(heldout.compare(run, run).warnings)


def test_with_several_metrics_the_verdict_on_the_case_is_the_default():
    both = case("c", 0)
    both["metricsData"].append({"name": "Relevancy", "score": 0.9})
    run = run_of("run.json", [both])
    assert heldout.compare(run, run).primary.metric == "success"


def checked(name, met, key, *, judge="a", error=None, wanted="polite", metrics=True):
    """Forty cases, of which the first `met` meet their expectations or get the expected label."""
    cases = []
    for n in range(40):
        check = {"success": n < met, "evaluationModel": judge, "error": error if n >= met else None}
        if key == "classifications":
            label = {"name": "tone", "expectedLabel": wanted}
            check = [check | label, label | {"success": n < met}, {"name": "topic", "label": "x"}]
        else:
            check["verdicts"] = [{"kind": "MUST", "condition": wanted}]
        usual = case(f"c{n}", 0, n) | ({} if metrics else {"metricsData": None})
        cases.append(usual | {"success": n < met, key: check})
    return run_of(name, cases)


each_check = pytest.mark.parametrize("key", ["expectationsData", "classifications"])


@each_check
@pytest.mark.parametrize("metrics", [True, False])
def test_expectations_and_labels_decide_a_case(key, metrics):
    runs = (checked(f"{met}.json", met, key, metrics=metrics) for met in (40, 15))
    report = heldout.compare(*runs, gate="regression")
    assert (report.verdict, report.primary.candidate) == ("fail", 15 / 40)


@each_check
@pytest.mark.parametrize("change", [{"judge": "b"}, {"wanted": "anything"}])
def test_expectations_and_labels_must_be_graded_alike(key, change):
    with refused("different_grader"):
        heldout.compare(checked("a.json", 15, key), checked("b.json", 40, key, **change))


@each_check
def test_a_check_whose_judge_broke_is_ungraded(key):
    report = heldout.compare(checked("a.json", 15, key, error="429"), checked("b.json", 40, key))
    assert (report.verdict, report.outcomes.baseline.ungraded) == ("insufficient", 25)
