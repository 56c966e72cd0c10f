"""Holes that look like scores, and layouts beyond the usual. Each task has six cases."""

import json
import shutil
from pathlib import Path

import pytest
from pytest import approx

import heldout
from support import FIXTURES, LOGS, codes, read_json, refused

EDGES = FIXTURES / "harness-edges"


def save(name, document):
    Path(name).write_text(json.dumps(document))
    return name


@pytest.mark.parametrize(
    ("name", "mean", "holes", "said"),
    [
        ("invalidated", 2 / 6, (0, 0, 2), "2 samples as invalidated"),
        ("early-stop", 5 / 12, (0, 3, 0), "early stopping skipped 3 samples"),
        ("score-on-error", 4 / 6, (1, 0, 0), "2 samples had an error and a score"),
    ],
)
def test_inspects_special_samples(name, mean, holes, said):
    report = heldout.compare(EDGES / "inspect" / "plain.eval", EDGES / "inspect" / f"{name}.eval")
    found = report.outcomes.candidate
    assert report.primary.candidate == approx(mean)
    assert (found.error, found.absent, found.ungraded) == holes
    assert said in str(report.warnings)
    assert "did not finish" not in str(report.warnings)


def test_a_judge_without_a_grade_in_an_older_inspect():
    log = read_json(LOGS / "inspect" / "baseline.json")
    reply = {"value": "I", "explanation": "Grade not found in model output: Hm."}
    log["samples"][0]["scores"]["match"] = reply
    run = save("a.json", log)
    assert heldout.compare(run, run, metric="match").outcomes.baseline.ungraded == 1


def vitals(name, passes, cases=6):
    samples = [
        {"id": f"q{n}", "epoch": epoch, "scores": {"judge (m)": {"value": "IC"[n < passes]}}}
        for n in range(cases)
        for epoch in (1, 2)
    ]
    spec = {
        "task": "quiz",
        "dataset": {"samples": 6, "sample_ids": [1, 2, 3, 4, 5, 6]},
        "config": {},
        "revision": {"commit": "9140d8a2"},
    }
    scores = [{"name": "judge (m)", "metrics": {"accuracy": {"value": 100 * passes / 6}}}]
    log = {"status": "success", "eval": spec, "results": {"scores": scores}, "samples": samples}
    return save(name, log)


def test_vitals_numbers_its_plan_and_reports_percent():
    report = heldout.compare(vitals("a.json", 3), vitals("b.json", 6))
    assert (report.primary.n, report.primary.baseline, report.primary.candidate) == (6, 0.5, 1)
    assert "headline_differs" not in codes(report.warnings)
    with refused("both_runs_unfinished"):
        heldout.compare(vitals("a.json", 0, cases=4), vitals("b.json", 4, cases=4))


def test_vitals_own_figure_is_left_out_where_partial_credit_is_the_best_grade():
    whole = vitals("a.json", 3)
    partial = save("b.json", json.loads(Path(whole).read_text().replace('"C"', '"P"')))
    report = heldout.compare(whole, partial)
    assert report.primary.candidate == 0.25
    assert "headline_differs" not in codes(report.warnings)


def test_an_eval_set_offers_each_task_and_model():
    folder = Path(shutil.copytree(EDGES / "inspect" / "set", "set"))
    with refused("several_runs", "'say,toy/old', 'say,toy/new'"):
        heldout.compare("set", "set")
    assert heldout.compare("set#toy/old", "set#say,toy/new").primary.wins == 2
    task = read_json(folder / "eval-set.json")["tasks"][1]
    next(folder.glob(f"*{task['task_id']}.eval")).unlink()
    with refused("log_incomplete", "has no log of 'say,toy/new'"):
        heldout.compare("set#toy/old", "set#toy/new")


def test_a_retry_in_an_eval_set_replaces_the_failed_attempt():
    log = read_json(LOGS / "inspect" / "baseline.json")
    Path("set").mkdir()
    save("set/logs.json", {})
    save("set/a.json", log)
    first = log["eval"] | {"created": "2020-01-01T00:00:00+00:00"}
    save("set/b.json", log | {"eval": first, "status": "error", "samples": log["samples"][:2]})
    assert heldout.compare("set", "set/a.json", metric="match").outcomes.baseline.absent == 0


@pytest.mark.parametrize(
    ("file", "metric", "means", "ungraded"),
    [
        ("strict.json", "success", (0, 2 / 6), 2),
        ("strict.json", "coded", (3 / 6, 4 / 6), 2),
        ("strict.json", "judged", (1 / 6, 3 / 6), 1),
        ("strict.json", "exact", (2 / 6, 4 / 6), 0),
        ("strict.csv", "success", (0, 2 / 6), 2),
        ("version2.json", "success", (1 / 6, 3 / 6), 1),
        ("version2.csv", "success", (1 / 6, 3 / 6), 2),
    ],
)
def test_a_grader_that_broke_in_promptfoo(file, metric, means, ungraded):
    """The code throws on tests 1 and 4, the judge mumbles on 0, and the baseline crashes on 5."""
    report = heldout.compare(*(f"{EDGES}/promptfoo/{file}#{arm}" for arm in "01"), metric=metric)
    assert (report.primary.baseline, report.primary.candidate) == approx(means)
    assert (report.outcomes.baseline.error, report.outcomes.baseline.ungraded) == (1, ungraded)
    assert "but its rows give" not in str(report.warnings)


@pytest.mark.parametrize(("output", "ungraded"), [("Sure!", 0), ('{"a": 1}', 1)])
def test_an_output_that_is_no_json_is_the_systems_failure(output, ungraded):
    log = read_json(LOGS / "promptfoo" / "baseline.json")
    row = log["results"]["results"][0]
    check = {"type": "javascript", "value": "JSON.parse(output).a === wanted"}
    threw = {"pass": False, "reason": "Custom function threw error: no", "assertion": check}
    row |= {"success": False, "response": {"output": output}, "gradingResult": threw}
    run = save("a.json", log)
    assert heldout.compare(run, run).outcomes.baseline.ungraded == ungraded


def test_what_promptfoos_own_function_returns_is_read():
    run = save("a.json", read_json(EDGES / "promptfoo" / "version2.json")["results"])
    assert heldout.compare(f"{run}#0", f"{run}#Please repeat {{{{n}}}}").primary.wins == 2


def test_promptfoos_counts_show_rows_that_were_taken_out():
    whole = LOGS / "promptfoo" / "baseline.json"
    log = read_json(whole)
    log["results"]["results"] = [row for row in log["results"]["results"] if row["success"]]
    with refused("both_runs_unfinished"):
        heldout.compare(save("a.json", log), "a.json")
    assert heldout.compare(whole, "a.json").outcomes.candidate.absent == 17


@pytest.mark.parametrize(
    ("metric", "means"),
    [
        (None, (2 / 6, 5 / 6)),
        ("Exact Match", (5 / 6, 5 / 6)),
        ("lookup/Exact Match", (8 / 12, 10 / 12)),
        ("success", (2 / 6, 4 / 6)),
    ],
)
def test_deepevals_spans_are_metrics_of_their_case(metric, means):
    before = EDGES / "deepeval" / "spans-baseline.json"
    after = (
        EDGES
        / "deepeval"
        / ("spans-candidate.json" if metric in (None, "Exact Match") else "spans-only.json")
    )
    report = heldout.compare(before, after, metric=metric, allow_difference=["grader"])
    assert (report.primary.baseline, report.primary.candidate) == approx(means)
    assert "headline_differs" not in codes(report.warnings)


def toxicity(name, score, success, **more):
    metric = {"name": "Toxicity", "threshold": 0.5, "score": score, "success": success} | more
    cases = [{"name": f"q{n}", "success": success, "metricsData": [metric]} for n in range(6)]
    return save(name, {"testCases": cases, "testPassed": 6 * bool(success)})


def test_deepevals_direction_comes_from_its_verdicts():
    old = toxicity("old.json", 0.2, True)
    with refused("direction_conflict"):
        heldout.compare(old, toxicity("new.json", 0.1, False))
    strict = toxicity("strict.json", 0, True, threshold=0, strictMode=True)
    assert heldout.compare(strict, strict).primary.lower_is_better
    silent = toxicity("silent.json", 0.2, None, threshold=None)
    assert "direction_not_shown" in codes(
        heldout.compare(silent, silent, lower_is_better=True).warnings
    )


def junit(name, totals, tests):
    Path(name).write_text(f"<testsuites><testsuite {totals}>{tests}</testsuite></testsuites>")
    return name


PASSES = '<testcase name="a"/><testcase name="b"/>'


@pytest.mark.parametrize(
    ("totals", "tests", "warns"),
    [
        ('tests="4" failures="2"', PASSES, True),
        ('tests="2" failures="1"', PASSES, True),
        (
            'tests="3" failures="1"',
            f'<testcase name="c"><failure/></testcase><testsuite tests="2">{PASSES}</testsuite>',
            False,
        ),
        ('tests="3" failures="1"', PASSES + '<testcase name="c"><failure/></testcase>', False),
        ('tests="9" failures="2"', '<testcase name="c"><failure/><failure/></testcase>', False),
        ('tests="3" failures="0"', PASSES + '<testcase name="c"><skipped/></testcase>', False),
    ],
)
def test_junits_totals_are_checked(totals, tests, warns):
    run = junit("a.xml", totals, tests)
    assert ("headline_differs" in codes(heldout.compare(run, run).warnings)) == warns


def test_two_interrupted_runs_of_pytest():
    run = junit("a.xml", 'tests="2" failures="0"', PASSES + '<testcase time="0.000"/>')
    with refused("both_runs_unfinished"):
        heldout.compare(run, run)


def test_an_arm_that_skipped_the_first_test_of_an_older_csv():
    rows = ["n,[p] old,[p] new", "1,[PASS] (1.00) 1,", "2,[PASS] (1.00) 2,[PASS] (1.00) 2"]
    Path("a.csv").write_text("\n".join(rows))
    report = heldout.compare("a.csv#old", "a.csv#new")
    assert (report.primary.n, report.outcomes.candidate.absent) == (2, 1)


@pytest.mark.parametrize(("kept", "is_cut"), [(slice(25), True), (slice(5, 30), False)])
def test_two_runs_of_promptfoo_that_stopped_at_the_same_test(kept, is_cut):
    for name in ("baseline", "candidate"):
        log = read_json(LOGS / "promptfoo" / f"{name}.json")
        rows = [row | {"testIdx": n} for n, row in enumerate(log["results"]["results"][kept])]
        log["results"] = {"version": 3, "stats": {}, "results": rows}
        save(f"{name}.json", log)
    runs, suite = ("baseline.json", "candidate.json"), LOGS / "promptfoo" / "baseline.json"
    assert heldout.compare(*runs, cases=suite).outcomes.candidate.absent == 15
    if is_cut:
        with refused("both_runs_unfinished"):
            heldout.compare(*runs)
    else:  # Only a filter leaves out the first tests.
        assert "filtered out or never ran" in str(heldout.compare(*runs).warnings)
