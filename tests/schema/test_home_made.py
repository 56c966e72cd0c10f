"""Synthetic tables in the shapes that people's own evaluation scripts write."""

import json
import re
import shlex
from pathlib import Path

import pytest
from pytest import approx

from heldout import Refusal, compare
from heldout.core.wording import as_flag
from support import codes, write_jsonl

PAD = " and so on" * 12


def rows(**columns):
    return [
        {"id": f"q{n:02}"} | {name: c(n) if callable(c) else c for name, c in columns.items()}
        for n in range(60)
    ]


def low(n):
    return int(n % 10 < 4)


def high(n):
    return int(n % 10 < 8)


def saved(old, new):
    return write_jsonl("a.jsonl", old), write_jsonl("b.jsonl", new)


def document(name, content):
    Path(name).write_text(json.dumps(content))
    return name


def remedy(*runs, **options):
    with pytest.raises(Refusal) as refused:
        compare(*runs, **options)
    return refused.value.remedy


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        ("grader", "judgeModel", str),
        ("grader", "graded_by", str),
        ("grader", "judge", lambda name: {"model": name, "why": PAD}),
        ("grader", "config", lambda name: {"models": {"judge": name}, "why": PAD}),
        ("task", "dataVersion", str),
        ("scale", "pass_threshold", len),
    ],
)
def test_a_ruler_is_found_by_any_usual_name_and_at_any_depth(kind, field, value):
    old, new = rows(score=low, **{field: value("big")}), rows(score=high, **{field: value("big")})
    report = compare(*saved(old, new))
    assert (report.verdict, codes(report.warnings)) == ("pass", codes([]))
    new = rows(score=high, **{field: value("small")})
    assert f"--allow-difference {kind}" in remedy(*saved(old, new))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("judge", lambda n, arm: {"id": f"call-{arm}{n}"}),
        ("evaluation", lambda n, arm: {"model": arm}),
        ("max_score", lambda n, arm: n + len(arm)),
        ("actual_status", lambda n, arm: "500"),
        ("test_results", lambda n, arm: {"failed": n % 2, "skipped": 1}),
    ],
)
def test_what_only_sounds_like_a_ruler_or_a_fault(field, value):
    old = rows(score=low, **{field: lambda n: value(n, "old")})
    new = rows(score=high, **{field: lambda n: value(n, "newer")})
    report = compare(*saved(old, new))
    assert (report.verdict, list(report.warnings)) == ("pass", [])


@pytest.mark.parametrize(
    "around",
    [
        lambda name: {"summary": {"config": {"judge_model": name}}},
        lambda name: {"judge": {"model": name}},
        lambda name: {"judge_model": "same", "judge_prompt_version": name},
    ],
)
def test_a_ruler_beside_the_rows(around):
    old = document("a.json", around("one") | {"results": rows(score=low)})
    new = document("b.json", around("one") | {"results": rows(score=high)})
    assert compare(old, new).verdict == "pass"
    document(new, around("two") | {"results": rows(score=high)})
    assert "--allow-difference grader" in remedy(old, new)


def folder(name, settings, results):
    Path(name).mkdir(exist_ok=True)
    document(f"{name}/config.json", settings)
    write_jsonl(f"{name}/results.jsonl", results)
    return name


@pytest.mark.parametrize(
    "save",
    [
        lambda judge: rows(score=low, grader_llm=judge),
        lambda judge: document("a.json", {"judge_model": judge, "results": rows(score=low)}),
        lambda judge: document("a.json", {"judge": judge, "v1": rows(score=low)}) + "#v1",
        lambda judge: folder("a", {"eval": {"judge_model": judge}}, rows(score=low)),
    ],
)
def test_each_run_may_name_its_judge_in_its_own_way(save):
    new = rows(score=high, judge_model="big")
    assert compare(save("big"), new).verdict == "pass"
    assert "--allow-difference grader" in remedy(save("small"), new)


@pytest.mark.parametrize("score", ["", "_score"])
@pytest.mark.parametrize(
    ("field", "on", "off", "holes"),
    [
        ("judge_failed", True, False, (0, 24)),
        ("timed_out", True, False, (24, 0)),
        ("status", "error", "ok", (24, 0)),
        ("error", "no reply", None, (24, 0)),
    ],
)
def test_in_a_table_of_both_runs_a_flag_is_of_its_own_run(score, field, on, off, holes):
    columns = {f"old{score}": low, f"new{score}": high, f"new_{field}": off}
    columns[f"old_{field}"] = lambda n: on if high(n) > low(n) else off
    run = write_jsonl("a.jsonl", rows(**columns))
    report = compare(f"{run}#old", f"{run}#new")
    assert (report.outcomes.baseline.error, report.outcomes.baseline.ungraded) == holes
    assert report.verdict == "insufficient"
    assert "In the candidate" not in str(report.warnings)


def test_in_a_table_of_both_runs_each_has_its_own_judge():
    run = write_jsonl("a.jsonl", rows(old=low, new=high, old_judge_model="x", new_judge_model="y"))
    assert "--allow-difference grader" in remedy(f"{run}#old", f"{run}#new")


def test_a_score_that_belongs_to_neither_run_is_not_the_score_of_both():
    run = write_jsonl("a.jsonl", rows(old_output="x", new_output="y", accuracy=high))
    assert "--oracle" in remedy(f"{run}#old", f"{run}#new", gate="no_worse", margin=0.1)
    run = write_jsonl("a.jsonl", rows(old=low, new=high, grade=lambda n: n % 2))
    assert compare(f"{run}#old", f"{run}#new", slice=["grade"]).primary.delta == approx(0.4)


def test_an_error_message_earns_no_similarity():
    def run(broken):
        said = {"response": lambda n: "Error: rate limit" if n % 10 < broken else "x"}
        return rows(rouge=lambda n: n / 999 + (0.01 if n % 10 < broken else 0.5), **said)

    report = compare(run(3), run(0))
    assert (report.verdict, report.outcomes.baseline.error) == ("insufficient", 18)


def test_a_call_that_failed_quickly_is_no_gain_in_latency():
    old = rows(latency=lambda n: 5 + n % 3, status_code=200)
    new = rows(latency=lambda n: (5 if high(n) else 2) + n % 3)
    new = [row | {"status_code": 200 if high(n) else 429} for n, row in enumerate(new)]
    report = compare(old, new, metric="latency", lower_is_better=True)
    assert (report.verdict != "pass", report.outcomes.candidate.error) == (True, 12)


@pytest.mark.parametrize(
    ("failure", "usual", "verdict"), [(2, 10, "insufficient"), (60, 8, "fail")]
)
def test_neither_quick_nor_slow_failures_save_seconds(failure, usual, verdict):
    old = rows(seconds=lambda n: 10 + n % 3, timed_out=False)
    new = rows(
        seconds=lambda n: (usual if high(n) else failure) + n % 3, timed_out=lambda n: not high(n)
    )
    assert compare(old, new, metric="seconds").verdict == verdict


def test_errors_among_verdicts_by_id():
    run = document("a.json", {f"q{n}": ("ERROR", "FAIL", "PASS")[n % 3] for n in range(60)})
    assert "--score-of ERROR=error" in remedy(run, run)
    assert compare(run, run, score_of=["ERROR=error"]).outcomes.baseline.error == 20


@pytest.mark.parametrize("pad", ["", PAD])
@pytest.mark.parametrize(
    ("field", "said", "holes"),
    [
        ("response", "ERROR: 429 Too Many Requests", (18, 0)),
        ("model_answer", "[API ERROR] overloaded", (18, 0)),
        ("error_type", "RateLimitError", (18, 0)),
        ("retry_info.error", "Connection reset by peer", (18, 0)),
        ("metadata.error", "no reply", (18, 0)),
        ("judge_reasoning", "Error: quota exceeded", (0, 18)),
        ("reason", "Judge failed: invalid JSON", (0, 18)),
        ("response", "A rate limit caps the number of requests.", (0, 0)),
        ("response", "Error: division by zero", (0, 0)),
        ("reason", "Failed: the output is not valid JSON", (0, 0)),
        ("result.error", "AssertionError", (0, 0)),
    ],
)
def test_an_outage_that_a_script_scored_as_wrong_is_a_hole(field, said, holes, pad):
    outer, _, inner = field.partition(".")

    def run(broken):
        def cell(n):
            text = said + pad if n % 10 < broken else None
            return {inner: text} if inner else text

        return rows(score=lambda n: high(n) * (n % 10 >= broken), **{outer: cell})

    report = compare(*saved(run(3), run(0)))
    assert (report.outcomes.baseline.error, report.outcomes.baseline.ungraded) == holes
    assert (report.verdict == "pass") == (holes == (0, 0))


@pytest.mark.parametrize(
    ("flag", "on"), [("excluded", True), ("parse_failed", 1), ("valid", False)]
)
def test_a_gain_on_rows_with_an_unclear_flag_is_asked_about(flag, on):
    def run(broken, score):
        marks = {flag: lambda n: on if n % 10 < broken else type(on)(not on)}
        return rows(score=lambda n: score(n) * (n % 10 >= broken), **marks)

    runs = run(3, high), run(0, high)
    fillers, real = re.findall(r"--field (\S+)\.", remedy(*runs))
    report = compare(*runs, field=[fillers])
    assert (report.verdict, report.outcomes.baseline.ungraded) == ("insufficient", 18)
    assert compare(*runs, field=[real]).verdict == "pass"
    assert compare(run(1, low), run(0, high)).verdict == "pass"


@pytest.mark.parametrize("marker", [-2, 999])
def test_other_markers_of_a_failed_grade(marker):
    old, new = rows(score=lambda n: 3 + n % 3), rows(score=lambda n: marker if n < 9 else 4)
    assert as_flag("score_of", f"{marker}=ungraded") in remedy(old, new)


def test_some_marks_out_of_100_among_marks_out_of_10():
    old = rows(score=lambda n: 5 + n % 5)
    new = rows(score=lambda n: (5 + n % 5) * (1 if n % 7 else 10))
    assert "--allow-difference scale" in remedy(old, new)


def test_a_summary_among_the_cases_is_no_case():
    cases = {row.pop("id"): row for row in rows(passed=high)}
    run = document("a.json", cases | {"_summary": {"questions": 60}})
    report = compare(run, run)
    assert (report.primary.baseline, report.outcomes.baseline.ungraded) == (approx(0.8), 0)
    assert "'_summary' looks like a summary" in str(report.warnings)
    total = [{"id": "TOTAL", "score": 48}, *rows(score=high)]
    assert remedy(total, total) == "Delete it."
    task = [{"id": "sum", "score": 1}, *rows(score=high)]
    assert compare(task, task).primary.baseline == approx(49 / 61)


@pytest.mark.parametrize(
    ("summary", "said"),
    [
        ({"accuracy": 80.0, "total": 60, "correct": 48}, None),
        ({"correct": 48.0}, None),
        ({"accuracy": 0.64}, "JSON reports 64.0%"),
        ({"total": 75}, "total is 75, but there are only 60 rows"),
    ],
)
def test_the_totals_beside_the_rows_are_held_against_them(summary, said):
    run = document("a.json", {"summary": summary, "results": rows(correct=high)})
    warnings = compare(run, run).warnings
    assert said in str(warnings) if said else not warnings


def test_runs_that_are_objects_within_each_case():
    cases = {
        f"q{n}": {"by": {"org/m-1.5": {"matches": low(n)}, "org/m-2": {"matches": high(n)}}}
        | {"old": {"facts": {"score": low(n)}}, "new": {"facts": {"score": high(n)}}}
        for n in range(60)
    }
    document("a.json", {"per_case_scores": cases, "averages": {"old": 0.4, "new": 0.8}})
    assert remedy("a.json#old", "a.json#new") == "Name it: --metric facts.score."
    for report in (
        compare("a.json#old", "a.json#new", metric="facts.score"),
        compare("a.json#by.org/m-1.5", "a.json#by.org/m-2"),
    ):
        assert (report.primary.baseline, report.primary.candidate) == approx((0.4, 0.8))


def test_a_system_named_inside_an_object_is_offered_by_its_path():
    both = [row for name in "xy" for row in rows(score=high, call={"request": {"model": name}})]
    run = write_jsonl("a.jsonl", both)
    pick = shlex.split(remedy(run, run).removeprefix("Pick one, as in "))[0].rstrip(".")
    assert pick == "a.jsonl#call.request.model=x"
    assert compare(pick, pick).primary.baseline == approx(0.8)


def test_what_describes_the_cases_is_not_offered_as_their_score():
    same = {"precision": lambda n: n % 3, "metadata": lambda n: {"grade": "AB"[n % 2]}}
    old, new = rows(true_false=low, **same), rows(true_false=high, **same)
    assert remedy(old, new) == "Pick one, as in --metric true_false."
    old, new = (rows(label=lambda n: 1 + n % 2, said=each) for each in "xy")
    assert "--field expected=label" in remedy(old, new)
    old, new = (rows(is_hard=low, said=each) for each in "xy")
    assert "the same in both runs" in remedy(old, new, gate="no_worse", margin=0.1)


def test_a_classifiers_confidence_is_not_its_score():
    def run(right, sure):
        said = {"label": "cat", "prediction": lambda n: "cat" if right(n) else "dog"}
        return rows(score=lambda n: sure + n % 9 / 100, **said)

    runs = run(high, 0.6), run(low, 0.9)
    assert "--field expected=label --oracle exact" in remedy(*runs)
    assert compare(*runs, field=["expected=label"], oracle="exact").verdict == "fail"


def test_a_call_that_always_succeeds_does_not_hide_a_score_that_fell():
    old, new = rows(success=high, judge_score=high), rows(success=1, judge_score=low)
    assert "--metric judge_score" in remedy(old, new)


def test_a_label_that_nothing_has_is_named(cli):
    run = rows(score=lambda n: high(n) if n else -1, status=lambda n: "hung" if n == 1 else "ok")
    labels = ["-1=ungraded", "hung=error", "hang=error"]
    flags = [word for label in labels for word in ("--score-of", label)]
    done = cli("compare", *saved(run, run), *flags)
    assert "changes nothing for 'hang':" in " ".join(done.out.split())


def test_a_question_that_is_the_id_and_was_asked_twice_is_mentioned():
    run = rows(question=lambda n: f"why {n % 58}", score=1)
    assert "repeated_ids" in codes(compare(run, run, id_field="question").warnings)
    assert "repeated_ids" not in codes(compare(run, run, id_field="id").warnings)


def test_zeros_among_marks_from_1_to_5_are_asked_about_if_the_gain_is_theirs():
    new = rows(score=lambda n: 1 + n % 5)
    old = rows(score=lambda n: (1 + n % 5) * (n > 20))
    assert "--score-of 0=ungraded. If 0 is a real mark, add --range 0:5" in remedy(old, new)
    report = compare(old, new, score_of=["0=ungraded"])
    assert (report.verdict, report.outcomes.baseline.ungraded) == ("insufficient", 21)
    assert compare(old, new, range=(0, 5)).primary.delta == approx(61 / 60)
    assert "zeros" in codes(compare(rows(score=lambda n: 2 * (n > 5)), new).warnings)
    all_or_nothing = (rows(score=lambda n, lost=lost: 10 * (n > lost)) for lost in (30, 5))
    assert compare(*all_or_nothing).verdict == "pass"
    assert "zeros" not in codes(compare(rows(score=lambda n: n % 6), new).warnings)


@pytest.mark.parametrize(("first", "few", "many"), [(0, 1, 2), (1, 3, 5), (1, 5, 7)])
def test_neighbouring_scales(first, few, many):
    old, new = (rows(score=lambda n, top=top: first + n % (top - first + 1)) for top in (few, many))
    assert "--allow-difference scale" in remedy(old, new)
    assert compare(old, new, range=(first, many)).verdict == "pass"
    steps = [[{"id": row["id"], "steps": row["score"]} for row in run] for run in (old, new)]
    assert compare(*steps, metric="steps", lower_is_better=True).verdict == "fail"
    rare = rows(score=lambda n: many if n < 2 else few)
    assert compare(old, rare).verdict == "pass"
    shifted = [row | {"score": row["score"] + many - few} for row in old]
    assert compare(old, shifted).primary.delta == many - few


@pytest.mark.parametrize(("field", "values"), [("verifier_model", "xy"), ("threshold", (0.8, 0.5))])
def test_what_may_be_a_ruler_or_the_change_itself_is_mentioned(field, values):
    old, new = (rows(passed=s, **{field: v}) for s, v in zip((low, high), values, strict=True))
    assert codes(compare(old, new).warnings) == ["ruler_unclear"]
    assert not compare(old, rows(passed=high, **{field: values[0]})).warnings


def test_a_pass_mark_beside_the_rows_is_a_ruler_and_the_best_score_is_not():
    def run(name, score, mark, best):
        around = {"config": {"pass_threshold": mark}, "summary": {"max_score": best}}
        return document(name, around | {"results": rows(accuracy=score)})

    old = run("a.json", low, 0.8, 0.9)
    assert compare(old, run("b.json", high, 0.8, 1.0)).verdict == "pass"
    assert "--allow-difference scale" in remedy(old, run("b.json", high, 0.5, 0.9))


def test_more_refusals_are_not_taken_for_a_gain():
    old, new = rows(refusal_rate=low), rows(refusal_rate=high)
    assert "--lower-is-better" in remedy(old, new, metric="refusal_rate")
    assert compare(old, new, metric="refusal_rate", higher_is_better=True).verdict == "pass"


@pytest.mark.parametrize("pad", ["", PAD])
def test_repeats_of_a_question_under_ids_of_their_own_are_not_independent(pad):
    def run(solved):
        return rows(question=lambda n: f"why {n % 30}{pad}", score=lambda n: n % 30 in solved)

    # Nine questions are won and three lost. Counted twice, that would be p = 0.011 and not 0.073.
    runs = saved(run(range(3)), run(range(3, 12)))
    cluster, alone = re.findall(r"add --\w+ (\S+)\.", remedy(*runs))
    assert compare(*runs, cluster=cluster, alpha=0.02).verdict == "insufficient"
    assert compare(*runs, field=[alone], alpha=0.02).verdict == "pass"
    old, new = (rows(question=lambda n: f"why {n % 59}", score=each) for each in (low, high))
    assert codes(compare(old, new).warnings) == ["repeated_inputs"]


def test_ids_that_both_runs_repeat_are_averaged_and_not_dropped():
    extra = [{"id": f"q{n:02}", "score": 0} for n in range(4)]
    old, new = rows(score=low) + extra, rows(score=high) + extra
    assert "--trials last" not in remedy(old, new)
    report = compare(old, new, trials="mean")
    assert (report.primary.baseline, report.primary.candidate) == approx((22 / 60, 46 / 60))
    assert "--trials mean" not in remedy(old, rows(score=high))


@pytest.mark.parametrize(
    ("field", "value"),
    [("agent_agreement", lambda n: n % 37 / 7), ("model_answer", lambda n: "ABCD"[n * n % 7 % 4])],
)
def test_what_a_system_did_does_not_name_a_system(field, value):
    run = [{"id": n // 3, "score": n % 2, field: value(n)} for n in range(90)]
    assert compare(run, run, trials="mean").primary.baseline == approx(0.5)


def test_rows_under_a_header_object():
    cases = [{"name": row.pop("id")} | row for row in rows(score=high)]
    run = document("a.json", {"header": {"seed": 1}, "questions": cases})
    assert "--id-field name" in remedy(run, run)
    assert compare(run, run, id_field="name").primary.baseline == approx(0.8)


def test_trials_of_each_run_within_each_case():
    cases = {
        f"q{n}": {"old": [{"total_score": low(n)}] * 2, "new": [{"total_score": s} for s in (0, 1)]}
        for n in range(60)
    }
    document("a.json", cases)
    report = compare("a.json#old", "a.json#new", trials="mean")
    assert (report.primary.baseline, report.primary.candidate) == approx((0.4, 0.5))


def test_answers_are_not_proposed_as_the_outcome():
    old, new = (rows(judge=s, pred=lambda n, s=s: "AB"[s(n)]) for s in (low, high))
    assert "add --metric judge" in remedy(old, new)
    old, new = (rows(score=s, correct_letter=lambda n: "AB"[n % 2]) for s in (low, high))
    assert not compare(old, new).warnings


def test_an_oracle_with_no_answers_says_where_they_go():
    run = rows(output="x")
    assert "--cases" in remedy(run, run, oracle="exact")


def test_a_row_index_pairs_by_order_and_so_needs_the_same_questions():
    old = rows(index=lambda n: n, question=lambda n: f"why {n}", score=low)
    new = rows(index=lambda n: n, question=lambda n: f"how {n}", score=high)
    assert "stable ids" in remedy(old, new, id_field="index")


def test_runs_that_each_shuffled_the_options():
    old, new = rows(target="A", correct=low), rows(target="C", correct=high)
    assert "--field expected=@none" in remedy(old, new)
    assert compare(old, new, field=["expected=@none"]).primary.delta == approx(0.4)
    assert "@none" not in remedy(old, rows(target="Paris", correct=high))
