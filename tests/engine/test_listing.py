"""Which cases a report lists, and what it says of each."""

import json
import random
from pathlib import Path

import pytest

from heldout import compare
from heldout.core.report import Document, Message, Trial
from support import LOGS, pair_of, read_json, run_of, write_jsonl


def first(old, new, **options):
    return compare(old, new, include_text=True, **options).changes[0]


def test_a_failing_slice_is_listed_behind_500_other_regressions():
    topics = ["common"] * 1800 + ["rare"] * 40
    old = run_of([1, 0, 0] * 600 + [1] * 40, topic=topics)
    new = run_of([0, 1, 1] * 600 + [0] * 40, topic=topics)
    for rows in (old, new):
        for row in rows[1800:]:
            row["id"] = "z" + row["id"]
    report = compare(old, new, slice="topic")
    losses = [change for change in report.changes if change.direction == "loss"]
    assert [change.fields["topic"] for change in losses] == ["common"] * 500 + ["rare"] * 25
    assert "Regressed: zq1800, zq1801" in str(report)


def test_a_failed_guard_lists_its_worst_cases_even_if_their_score_stayed():
    old, new = pair_of(20, 0, 60)
    for n, (before, after) in enumerate(zip(old, new, strict=True)):
        before["tokens"], after["tokens"] = 100, 150 + n
    report = compare(old, new, guard="tokens:10%")
    assert [case.id for case in report.guard_cases] == [f"q{n:03d}" for n in range(79, 54, -1)]
    assert (report.guard_cases[0].direction, report.guard_cases[0].guards) == (
        "tie",
        {"tokens": (100, 229)},
    )
    assert report.changes[0].guards == {"tokens": (100, 150)}
    assert compare(old, new, guard="tokens:500%").guard_cases == ()


def test_a_must_pass_case_that_both_arms_fail_is_listed():
    runs = [run_of([1, 0, 1], must_pass=[False, True, True])] * 2
    assert [case.id for case in compare(*runs).guard_cases] == ["q001"]


def test_further_changes_come_only_with_text():
    runs = pair_of(700, 600, 0)
    plain, full = compare(*runs), compare(*runs, include_text=True)
    assert (len(plain.changes), plain.more_changes) == (1000, ())
    assert len({change.id for change in (*full.changes, *full.more_changes)}) == 1300


def test_trials_come_worst_first_whatever_the_order_of_rows():
    def rows(scores):
        return [
            {"id": "a", "trial": n, "score": score, "text": f"{n} " + "long " * 700}
            for n, score in enumerate(scores, 1)
            if score is not None
        ]

    whole = [row | {"id": "b"} for row in rows([1] * 11)]
    old, new = rows([1] * 11) + whole, rows([1] * 8 + [0, None, 1]) + whole
    new[1] |= {"score": None, "error": "timeout"}
    change = first(old, new, trials="mean")
    told = [(each.trial, each.outcome, each.score) for each in change.detail.candidate]
    assert told[:4] == [
        ("2", "error", None),
        ("10", "absent", None),
        ("9", "scored", 0),
        ("1", "scored", 1),
    ]
    assert change.detail.candidate[2].output == new[8]["text"]
    random.Random(0).shuffle(new)
    assert first(old, new, trials="mean") == change


def test_the_worst_of_many_trials_is_kept_where_lower_is_better():
    old, new = ([{"id": "a", "trial": n, "score": s(n)} for n in range(30)] for s in (abs, hash))
    new[25]["score"] = 99
    detail = first(old, new, trials="mean", lower_is_better=True).detail
    assert (detail.candidate[0].trial, detail.left_out["candidate"]) == ("25", 10)


@pytest.mark.parametrize(
    ("asks", "answers"),
    [("question", "solution"), ("Prompt", "Reference"), ("problem", "answer"), ("query", "gold")],
)
def test_the_runs_own_question_and_answer_stand_beside_the_case(asks, answers):
    known = {asks: ["Why? " * 30], answers: ["Because. " * 30], "output": ["Hm."]}
    paths = [write_jsonl(f"{n}.jsonl", run_of([n], **known)) for n in (1, 0)]
    change = first(*paths)
    assert (change.input.strip(), change.expected.strip()) == (
        known[asks][0].strip(),
        known[answers][0].strip(),
    )


def test_what_differs_between_the_arms_is_not_the_expected_answer():
    old, new = (run_of([n], prompt=[f"style {n}"], solution=[f"code {n}"]) for n in (1, 0))
    change = first(old, new)
    assert (change.input, change.detail.candidate_input) == ("style 1", "style 0")
    assert (change.expected, change.detail.candidate[0].output) == (None, "code 0")


@pytest.mark.parametrize(
    "chat",
    [
        [{"role": "user", "content": "Hi"}],
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]},
        [{"from": "user", "value": "Hi"}],
    ],
)
def test_a_chat_is_a_conversation(chat):
    runs = [run_of([n], input=[chat], options=[["yes", "no"]]) for n in (1, 0)]
    detail = first(*runs).detail
    assert (detail.messages, detail.choices) == ((Message("user", "Hi"),), ("A) yes", "B) no"))


@pytest.mark.parametrize(
    ("options", "answers"),
    [
        ({"oracle": "number"}, ["12", "7", ""]),
        ({"extract": r"so (\d+)"}, ["12", "13", ""]),
    ],
)
def test_the_answer_that_was_graded_is_shown(options, answers):
    def rows(*texts):
        return [{"id": n, "expected": "12", "text": text} for n, text in enumerate(texts)]

    runs = rows("3 and 4, so 12", "so 12"), rows("so 13, not 7", "no idea")
    one, two = (change.detail for change in compare(*runs, include_text=True, **options).changes)
    assert [one.baseline[0].answer, one.candidate[0].answer, two.candidate[0].answer] == answers
    assert one.candidate == (Trial("scored", 0, None, "so 13, not 7", answers[1]),)


def test_the_documents_that_moved_have_both_ranks_and_their_grades():
    Path("qrels").write_text("q 0 best 3\nq 0 fair 1\nq 0 still 1\nq 0 bad 0\nq 0 deep 2\n")
    for name, ranking in (("a", "best still fair bad deep"), ("b", "new still bad best x deep")):
        ranked = enumerate(ranking.split(), 1)
        Path(name).write_text("".join(f"q Q0 {doc} {n} {10 - n} run\n" for n, doc in ranked))
    assert first("a", "b", cases="qrels", metric="nDCG@3").detail.documents == (
        Document("best", 1, 4, 3),
        Document("fair", 3, None, 1),
        Document("new", None, 1, None),
        Document("bad", 4, 3, 0),
    )
    assert Document("deep", 5, 6, 2) in first("a", "b", cases="qrels", metric="AP").detail.documents


def test_a_metric_of_the_whole_run_lists_its_cases_without_an_oracle():
    old, new = ([{"id": "a", "expected": "cat", "text": text}] for text in ("cat", "dog"))
    assert first(old, new, metric="macro_f1").candidate_output == "dog"


def test_a_text_case_beside_rankings_keeps_its_expected_answer():
    cases = [
        {"id": "a", "expected": "yes", "oracle": {"kind": "exact"}},
        {"id": "b", "oracle": {"kind": "ranked_recall", "expected_items": ["d"], "k": 1}},
    ]
    old = [{"id": "a", "text": "yes"}, {"id": "b", "items": ["d", "e"]}]
    new = [{"id": "a", "text": "no"}, {"id": "b", "items": ["e", "d"]}]
    text, ranked = compare(old, new, cases=cases, include_text=True).changes
    assert (text.expected, text.detail) == ("yes", None)
    assert ranked.detail.documents[0] == Document("d", 1, 2, 1)


def test_an_inspect_log_has_its_choices_and_its_messages():
    for arm in ("baseline", "candidate"):
        log = read_json(LOGS / "inspect" / f"{arm}.json")
        for sample in log["samples"]:
            sample["input"] = [
                {"role": "system", "content": "Pick."},
                {"role": "user", "content": "?"},
            ]
            sample["choices"] = ["Paris", "Rome"]
        Path(f"{arm}.json").write_text(json.dumps(log))
    detail = first("baseline.json", "candidate.json", metric="match").detail
    assert detail.messages == (Message("system", "Pick."), Message("user", "?"))
    assert detail.choices == ("A) Paris", "B) Rome")


@pytest.mark.parametrize("name", ["reason", "judge_explanation", "Tone Rationale"])
def test_a_graders_reason_is_kept_with_its_trial(name):
    old, new = ([{"id": "a", "tone": score, name: f"gave {score}"}] for score in (1, 0))
    detail = first(old, new, metric="tone", higher_is_better=True).detail
    assert (detail.baseline[0].reason, detail.candidate[0].reason) == ("gave 1", "gave 0")


def test_an_explanation_that_both_arms_share_is_no_graders_reason():
    old, new = (run_of([score], text=["x"], explanation=["2 + 2 = 4"]) for score in (1, 0))
    assert first(old, new).detail is None


def test_tied_cases_are_counted_once_however_many_guards_they_count_against():
    old = run_of([1] * 50, tokens=[100] * 50, cost=[1] * 50)
    new = run_of([0] * 10 + [1] * 40, tokens=[300] * 45 + [100] * 5, cost=[9] * 30 + [1] * 20)
    assert compare(old, new, guard=["tokens:10%", "cost:10%"]).guard_ties == 35


def test_a_harness_gives_its_graders_reason():
    runs = (LOGS / "promptfoo" / f"{role}.jsonl" for role in ("baseline", "candidate"))
    assert first(*runs).detail.candidate[0].reason == 'Expected output to contain "38"'
