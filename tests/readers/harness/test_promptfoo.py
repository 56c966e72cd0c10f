import csv
import json
from pathlib import Path

import pytest
from pytest import approx

import heldout
from support import LOGS, codes, read_json, refused, write_jsonl

MATRIX = [LOGS / "promptfoo" / f"matrix.{suffix}" for suffix in ("json", "jsonl", "csv")]


def row(number, variables, description=None, **changes):
    test = {"description": description, "vars": variables}
    return {
        "provider": {"id": "echo"},
        "prompt": {"label": "plain"},
        "promptIdx": 0,
        "testIdx": number,
        "testCase": test,
        "success": True,
        "score": 1,
        "failureReason": 0,
    } | changes


def ids(cli, path):
    return sorted(
        case for side in cli("split", path, "--format", "json").json.values() for case in side
    )


def write_csv(rows):
    with open("run.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return "run.csv"


@pytest.mark.parametrize("file", MATRIX)
@pytest.mark.parametrize(
    "name", ["toy-large/candidate", "candidate,toy-large", "[toy-large] candidate", "3"]
)
def test_an_arm_has_several_names(cli, file, name):
    shown = cli("show", f"{file}#{name}", "--metric", "success", "--format", "json").json
    assert shown["metrics"][0]["mean"] == 0.5


@pytest.mark.parametrize("file", MATRIX)
def test_an_ambiguous_name_lists_the_choices(file):
    with refused("several_runs", "'toy/baseline', 'toy-large/baseline'"):
        heldout.compare(f"{file}#baseline", f"{file}#candidate")
    with refused("several_runs", "several.*'toy/candidate'"):
        heldout.compare(file, file)
    with refused("no_such_run", "'nobody' names none"):
        heldout.compare(f"{file}#nobody", f"{file}#0")


@pytest.mark.parametrize("arms", [("baseline", "candidate"), ("toy", "toy-large")])
def test_one_name_is_enough_where_it_is_unique(arms):
    rows = read_json(MATRIX[0])["results"]["results"]
    wanted = (0, 1) if arms[0] == "baseline" else (0, 2)
    write_jsonl("two.jsonl", [row for row in rows if row["promptIdx"] in wanted])
    primary = heldout.compare(*(f"two.jsonl#{arm}" for arm in arms)).primary
    assert (primary.baseline, primary.candidate) == approx((4 / 12, (7 if 1 in wanted else 3) / 12))


@pytest.mark.parametrize("suffix", ["json", "jsonl", "csv"])
def test_repeats_need_trials(suffix):
    runs = [LOGS / "promptfoo" / f"{arm}.repeat3.{suffix}" for arm in ("baseline", "candidate")]
    with refused("conflicting_rows", "--trials"):
        heldout.compare(*runs)


def test_the_id_is_a_variable_then_a_description_then_a_digest(cli):
    named = [row(n, {"id": n + 7, "q": text}, text) for n, text in enumerate("ab")]
    assert ids(cli, write_jsonl("named.jsonl", named)) == ["7", "8"]
    described = [row(n, {"q": text}, f"about {text}") for n, text in enumerate("ab")]
    assert ids(cli, write_jsonl("described.jsonl", described)) == ["about a", "about b"]
    alike = [row(n, {"q": text}, "same") for n, text in enumerate("ab")]
    assert [len(case) for case in ids(cli, write_jsonl("alike.jsonl", alike))] == [16, 16]


def test_digests_are_the_same_in_json_and_csv(cli):
    tests = [{"q": "=1+1", "n": 5}, {"q": "two\nlines", "n": {"b": 1, "a": [True]}}, {"q": "é"}]
    as_json = write_jsonl("run.jsonl", [row(n, test) for n, test in enumerate(tests)])
    cells = [["'=1+1", "5"], ["two\r\nlines", '{"b":1,"a":[true]}'], ["é", ""]]
    header = ["q", "n", "[echo] plain", "Status", "Score"]
    as_csv = write_csv([header, *([*test, "out", "PASS", "1.00"] for test in cells)])
    assert len(ids(cli, as_json)) == 3
    assert ids(cli, as_json) == ids(cli, as_csv)


def test_tests_without_variables_are_positions():
    run = write_jsonl("run.jsonl", [row(n, {}) for n in range(3)])
    assert "positional_ids" in codes(heldout.compare(run, run).warnings)


def test_a_failed_grader_is_a_hole_not_a_zero():
    grading = {"componentResults": [{"pass": False, "metadata": {"graderError": True}}]}
    failed = row(1, {"q": "b"}, success=False, score=0, failureReason=1, gradingResult=grading)
    run = write_jsonl("run.jsonl", [row(0, {"q": "a"}), failed])
    assert heldout.compare(run, run).outcomes.baseline.ungraded == 1


def test_an_assertion_named_cost_is_not_the_cost(cli):
    rows = [row(n, {"q": n}, namedScores={"cost": 1}, cost=0.25) for n in range(2)]
    shown = cli("show", write_jsonl("run.jsonl", rows), "--format", "json").json
    means = {metric["name"]: metric["mean"] for metric in shown["metrics"]}
    assert (means["named/cost"], means["cost"]) == (1, 0.25)


def test_a_lost_repeat_is_a_hole_and_spoils_the_suite(cli, tmp_path):
    log = read_json(LOGS / "promptfoo" / "baseline.repeat3.json")
    del log["results"]["results"][0]
    (tmp_path / "short.json").write_text(json.dumps(log))
    assert heldout.compare("short.json", "short.json", trials="mean").outcomes.baseline.absent == 1
    assert "119 of 120" in cli("split", "short.json").err


def test_rounded_scores_are_pointed_out():
    run = write_csv([["q", "[echo] plain", "Status", "Score"], ["a", "out", "FAIL", "0.33"]])
    assert "two decimals" in str(heldout.compare(run, run, metric="score").warnings)


def test_a_csv_that_is_cut_off_names_the_line(tmp_path):
    (tmp_path / "cut.csv").write_bytes((LOGS / "promptfoo" / "baseline.csv").read_bytes()[:260])
    with refused("ragged_row", "line 3"):
        heldout.compare("cut.csv", "cut.csv")


def test_a_csv_with_moved_columns_is_not_read_as_a_plain_one():
    header = ["id", "Grader Reason", "Score", "Status", "[echo] plain"]
    run = write_csv([header, ["a", "", "0.00", "ERROR", ""]])
    with refused("malformed_log"):
        heldout.compare(run, run)


def test_the_rows_alone_are_a_run(tmp_path):
    rows = read_json(LOGS / "promptfoo" / "baseline.json")["results"]["results"]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    assert heldout.compare("rows.json", LOGS / "promptfoo" / "candidate.csv").primary.wins == 11


@pytest.mark.parametrize(
    ("kind", "passed", "reason", "ungraded"),
    [
        ("context-faithfulness", False, "Could not parse context-faithfulness verdicts", 1),
        ("context-recall", False, "a provider's own words for an outage", 1),
        ("context-faithfulness", False, "Faithfulness 0.00 is < 0.5", 0),
        ("similar", False, "Similarity 0.00 is less than threshold 0.8", 0),
        ("llm-rubric", False, "The answer is rude.", 0),
        ("not-llm-rubric", True, "Could not extract JSON from llm-rubric response", 1),
    ],
)
def test_a_judge_that_gave_no_verdict_leaves_a_hole(kind, passed, reason, ungraded):
    check = {"pass": passed, "score": int(passed), "reason": reason, "assertion": {"type": kind}}
    run = write_jsonl("run.jsonl", [row(0, {"q": "a"}, success=passed, gradingResult=check)])
    assert heldout.compare(run, run).outcomes.baseline.ungraded == ungraded


def sheet(name, passes, reasons):
    header = ["id", "[echo] plain", "Status", "Score", "Grader Reason"]
    failed = [[n, "no", "FAIL", "0.00", reasons[n % len(reasons)]] for n in range(passes, 40)]
    passed = [[n, "yes", "PASS", "1.00", "All assertions passed"] for n in range(passes)]
    return Path(write_csv([header, *passed, *failed])).rename(name)


UNEQUAL = 'Expected output "no" to equal "yes"'


@pytest.mark.parametrize(
    ("reasons", "metric", "earned"),
    [
        (["Grader output does not quote the provided context"], None, False),
        (["upstream said 503"], None, False),
        (["Aggregate score 0.40 < 0.5 threshold"], None, False),
        ([UNEQUAL, "Faithfulness 0.20 is < 0.5", "Custom function returned false"], None, True),
        ([UNEQUAL] * 9 + ["The answer is rude."], None, True),
        ([UNEQUAL] * 9 + ["The answer is rude."], "score", False),
    ],
)
def test_no_pass_rests_on_what_may_be_a_judges_error_in_a_csv(reasons, metric, earned):
    report = heldout.compare(sheet("a.csv", 15, reasons), sheet("b.csv", 40, []), metric=metric)
    assert report.primary.baseline == 15 / 40
    assert codes(report.reasons) == ["better" if earned else "judge_may_have_failed"]


def test_a_test_may_have_its_own_number_of_repeats():
    tests = [{"vars": {"q": n}, "options": {"repeat": own}} for n, own in enumerate((1, None, 5))]
    ran = [test for test, times in zip(tests, (1, 3, 5), strict=True) for _ in range(times)]
    rows = [row(n, {}, testCase=test) for n, test in enumerate(ran)]

    def compared(rows):
        log = {"results": {"version": 3, "stats": {}, "results": rows}, "config": {"tests": tests}}
        Path("a.json").write_text(json.dumps(log | {"runtimeOptions": {"repeat": 3}}))
        return heldout.compare("a.json", "a.json", trials="mean")

    whole = compared(rows)
    assert (whole.primary.baseline, whole.outcomes.baseline.absent) == (1, 0)
    assert "run_note" not in codes(whole.warnings)
    with refused("both_runs_unfinished"):
        compared(rows[:4])
