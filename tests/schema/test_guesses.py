"""No guess about a plain table is silent, and each choice works as it is printed."""

import json
from pathlib import Path

import polars as pl
import pytest

import support
from heldout import Refusal, compare
from support import codes, write_jsonl


def rows(key="id", **columns):
    return [
        {key: f"q{n:03}"} | {name: c(n) if callable(c) else c for name, c in columns.items()}
        for n in range(40)
    ]


def first(count, yes=1, no=0):
    return lambda n: yes if n < count else no


def means(report):
    return report.primary.baseline, report.primary.candidate


@pytest.fixture(params=["csv", "jsonl"])
def pasted(cli, request):
    """Compare, be refused, run the first choice, and give its means and exit code."""

    def run(old, new, *flags):
        files = [f"{name}.{request.param}" for name in "ab"]
        for name, content in zip(files, (old, new), strict=True):
            if request.param == "csv":
                pl.DataFrame(content).write_csv(name)
            else:
                write_jsonl(name, content)
        refused = cli("compare", *files, *flags, "--format", "json")
        assert refused.code == 2, refused.out
        done = cli(*refused.json["choices"][0]["args"], "--format", "json")
        primary = done.json["primary"]
        return primary["baseline"], primary["candidate"], done.code

    return run


@pytest.mark.parametrize(
    ("column", "yes", "no"),
    [("grade", "C", "I"), ("Final Verdict", "PASS", "FAIL"), ("x", "right", "wrong")],
)
@pytest.mark.parametrize("number", ["answer_length", "index", "wc"])
def test_the_outcome_in_words_is_preferred_to_a_lone_number(pasted, column, yes, no, number):
    old = rows(**{column: first(30, yes, no), number: lambda n: 100 + n})
    new = rows(**{column: first(10, yes, no), number: lambda n: 150 + n + n % 7})
    assert pasted(old, new) == (0.75, 0.25, 1)


@pytest.mark.parametrize("name", ["n_words", "row", "confidence", "latency_ms", "timed_out"])
def test_a_lone_column_that_is_no_score_is_refused(name):
    with support.refused("no_score" if name == "timed_out" else "unclear_score"):
        compare(rows(**{name: 0}), rows(**{name: 2}), higher_is_better=True)


@pytest.mark.parametrize("name", ["accuracy", "exactMatch", "F1", "judge_score", "word_accuracy"])
def test_a_lone_column_that_plainly_is_the_score_needs_no_flag(name):
    about = {"topic": first(20, "a", "b"), "label": first(5, "cat", "dog"), "status": "done"}
    report = compare(rows(**{name: first(10)}, **about), rows(**{name: first(30)}, **about))
    assert (report.verdict, report.primary.metric, report.warnings) == ("pass", name, ())


def test_a_metric_that_never_moves_yields_to_a_score_that_fell(pasted):
    old, new = (rows(success=True, overall_score=score) for score in (0.75, 0.25))
    assert pasted(old, new, "--gate", "regression") == (0.75, 0.25, 1)


def test_outputs_under_another_name(pasted):
    old, new = (rows(pred=first(k, "a", "b"), gold="a") for k in (10, 30))
    assert pasted(old, new, "--oracle", "exact") == (0.25, 0.75, 0)


def test_outputs_that_nothing_reads_are_not_asked_about():
    old, new = (rows(f1=first(k), pred="a", output="a", response="b") for k in (10, 30))
    assert means(compare(old, new, metric="f1")) == (0.25, 0.75)
    labels = rows(baseline=first(10), candidate=first(30))
    judged = compare(rows(answer="a"), rows(answer="b"), oracle="judge", labels=labels)
    assert judged.primary.n == 40


def test_labels_in_the_score_column(pasted):
    old = rows(score=lambda n: ["1", "partial", "0", "timeout"][n % 4])
    assert pasted(old, rows(score="1"))[:2] == (0.375, 1)


@pytest.mark.parametrize(
    "second", [{"llm": "b", "trial": 2}, {"label": "b"}, {"run_id": "gpt-4o"}], ids=str
)
def test_systems_in_disguise(second):
    one = dict.fromkeys(second, "a") | ({"trial": 1} if "trial" in second else {})
    both = rows(score=first(16), **one) + rows(score=1, **second)
    with support.refused("several_systems"):
        compare(rows(score=first(20)), both, trials="mean")


def test_flags_leave_alone_what_they_are_not_about():
    about = {"timeout": 30, "judge_score": 0, "judge_failed": first(5), "status": "timeout"}
    old, new = (rows(em=1, **about) for _ in "ab")
    report = compare(old, new, metric="em")
    assert means(report) == (1, 1)
    assert set(codes(report.warnings)) == {"flag_unused"}


def test_a_flag_of_unknown_meaning_draws_a_warning():
    old, new = rows(score=first(10), parse_error=first(3)), rows(score=first(30))
    [note] = compare(old, new).warnings
    assert "--field ungraded=parse_error" in note.message
    report = compare(old, new, field="ungraded=parse_error")
    assert report.outcomes.baseline.ungraded == 3


@pytest.mark.parametrize("other", ["error", "error_message"])
def test_errors_count_from_every_column_that_has_them(other):
    old = rows(score=lambda n: int(15 <= n < 35), exception=first(15, "Boom", None))
    old = [row | {other: "limit" if n < 5 else None} for n, row in enumerate(old)]
    report = compare(old, rows(score=first(35)))
    assert (report.verdict, report.outcomes.baseline.error) == ("insufficient", 15)


def test_two_columns_for_the_output_or_the_answer(pasted):
    def run(count, **columns):
        return rows(output=first(count, "a", "b"), **columns)

    exact = ("--oracle", "exact")
    old, new = (run(k, response="so...", expected="a") for k in (10, 30))
    assert pasted(old, new, *exact) == (0.25, 0.75, 0)
    old, new = (run(k, target="a", gold="it is a") for k in (10, 30))
    assert pasted(old, new, *exact) == (0.25, 0.75, 0)
    old, new = (run(k, text="the input", expected="a") for k in (30, 10))
    assert pasted(old, new, *exact, "--gate", "regression") == (0.75, 0.25, 1)


def test_two_columns_for_the_trial(pasted):
    def run(lost, attempt):
        return [
            row | {"epoch": epoch, "attempt": attempt(n), "score": int(epoch != 2)}
            for n, row in enumerate(rows())
            for epoch in (1, 2, 3)
            if n >= 30 or epoch != lost
        ]

    report = compare(run(1, lambda _: 1), run(2, lambda _: 1), trials="mean")
    assert (report.verdict, report.outcomes.baseline.absent) == ("insufficient", 30)
    assert pasted(run(1, first(9)), run(2, first(9)), "--trials", "mean")[2] == 3


@pytest.mark.parametrize(
    ("column", "values"),
    [("llm", "xy"), ("prompt_version", (1, 2)), ("who", "xy"), ("chunk", (256, 512))],
)
@pytest.mark.parametrize("trials", [{}, {"trial": 1}])
def test_several_systems_are_no_repeats(cli, column, values, trials):
    weak, strong = ({column: value} | trials for value in values)
    write_jsonl("a.jsonl", rows(score=first(20)))
    write_jsonl("b c.jsonl", rows(score=first(16), **weak) + rows(score=1, **strong))
    refused = cli("compare", "a.jsonl", "b c.jsonl", "--trials", "mean", "--format", "json").json
    picks = [choice["args"][2] for choice in refused["choices"][:2]]
    assert [means(compare("a.jsonl", pick)) for pick in picks] == [(0.5, 0.4), (0.5, 1)]


@pytest.mark.parametrize(
    "columns",
    [
        lambda n, k: {"seed": 42 + 7 * k, "run_id": f"r{k}"},
        lambda n, k: {"j": k, "created_at": f"2026-01-0{k + 1}"},
        lambda n, k: {"choice": "AB"[(n * n + k * n // 3) % 2], "reason": f"{n} {k}"},
    ],
)
def test_repeats_of_one_system_are_averaged(columns):
    run = [{"id": n, "score": k % 2} | columns(n, k) for n in range(40) for k in range(4)]
    assert means(compare(run, run, trials="mean")) == (0.5, 0.5)


def test_repeats_under_an_unknown_name_can_be_declared():
    old, new = (rows(score=first(k), lap="x") + rows(score=0, lap="y") for k in (10, 30))
    with support.refused("several_systems") as asked:
        compare(old, new)
    assert asked.value.choices[0].options == (("field", "trial=lap"), ("trials", "mean"))
    assert means(compare(old, new, field="trial=lap")) == (0.125, 0.375)


@pytest.mark.parametrize(
    "summary",
    [
        {"accuracy": 0.9, "precision": 0.88, "recall": 0.86, "f1": 0.87, "coverage": 0.9},
        {"eval_loss": 0.4, "eval_runtime": 12.5, "epoch": 3},
        {"model": "m", "results": {"sums": {"acc": 0.5, "acc_stderr": 0.1}}},
        {"cat": {"f1": 0.5, "support": 9}, "dog": {"f1": 0.7, "support": 9}},
        {"model": "m", "per_category": {"sums": 0.5, "words": 0.7}},
        {"sql": {"ran": 1.0, "same": 0.2, "n": 9}, "safety": {"blocked": 9, "of": 9, "share": 1}},
        {"mmlu": 0.7, "gsm8k": 0.5, "my_quiz": 0.2},
        [{"metric": "accuracy", "result": 0.5}, {"metric": "f1", "result": 0.7}],
    ],
)
def test_a_summary_is_not_read_as_cases(summary):
    Path("a.json").write_text(json.dumps(summary))
    with pytest.raises(Refusal, match="looks like a summary"):
        compare("a.json", "a.json", gate="regression")


@pytest.mark.parametrize(
    "key", ["sample_{}", "HumanEval/{}", "tests/a.py::test_mean_{}x", "mbpp_{}"]
)
def test_scores_by_id_are_no_summary(key):
    Path("a.json").write_text(json.dumps({key.format(n): n / 40 for n in range(40)}))
    assert compare("a.json", "a.json").primary.n == 40


def test_a_cost_under_another_name(pasted):
    old, new = (rows(score=first(k), cost_usd=float(k)) for k in (15, 35))
    assert pasted(old, new, "--guard", "cost:10%")[2] == 1


def test_show_tells_every_choice(cli):
    run = rows("task_id", grade=first(10, "C", "I"), response="x", llm="tiny", skipped=first(2))
    write_jsonl("a.jsonl", run)
    asked = cli("show", "a.jsonl").out
    assert all(part in asked for part in ("id from task_id", "text from response", "Model    tiny"))
    assert "--metric grade --score-of C=1 --score-of I=0" in asked
    found = cli(
        "show", "a.jsonl", "--score-of", "C=1", "--score-of", "I=0", "--format", "json"
    ).json
    [grade] = [metric for metric in found["metrics"] if metric["chosen"]]
    assert (grade["name"], grade["mean"], grade["ungraded"]) == ("grade", 0.2, 2)
    assert found["labels"] == ["C=1", "I=0"]


def test_the_object_around_the_rows_names_the_judge():
    for name, judge, count in (("a.json", "strict", 10), ("b.json", "lenient", 30)):
        wrapped = {"config": {"judge_model": judge}, "results": rows(score=first(count))}
        Path(name).write_text(json.dumps(wrapped))
    with support.refused("different_grader"):
        compare("a.json", "b.json")
