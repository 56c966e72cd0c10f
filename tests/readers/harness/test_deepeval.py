import json
from pathlib import Path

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


def test_several_metrics_are_a_choice():
    both = case("c", 0)
    both["metricsData"].append({"name": "Relevancy", "score": 0.9})
    run = run_of("run.json", [both])
    with refused("several_metrics", "'Relevancy', 'Toxicity', 'success'"):
        heldout.compare(run, run)
