"""--field, --score-of and dotted paths."""

import json
from pathlib import Path

import polars as pl
import pytest

import heldout
from heldout import Refusal, compare
from support import write_jsonl


def rows(**columns):
    return [
        {"id": f"q{n:03}"} | {name: c(n) if callable(c) else c for name, c in columns.items()}
        for n in range(40)
    ]


def first(count):
    return lambda n: int(n < count)


def means(report):
    return report.primary.baseline, report.primary.candidate


@pytest.mark.parametrize(
    "score_of",
    [
        {"Good": 1, "meh": 0.5, "BAD": 0, -1: "ungraded", "late": "error"},
        ["good=1", "meh=.5", "bad=0", "-1.0=ungraded", "late=error"],
    ],
)
def test_labels_become_scores_and_holes(score_of):
    old = rows(mark=lambda n: ["good", " Meh", "bad", "-1", "late"][n % 5])
    report = compare(old, rows(mark="good"), score_of=score_of, higher_is_better=True)
    assert means(report) == pytest.approx((0.3, 1))
    assert (report.outcomes.baseline.ungraded, report.outcomes.baseline.error) == (8, 8)


def test_a_number_is_rescored_only_in_the_metric():
    old, new = (rows(score=lambda n, k=k: 5 if n < k else 2, depth=5) for k in (10, 30))
    report = compare(old, new, score_of={5: 1, 2: 0}, guard="depth:10%:higher")
    assert means(report) == (0.25, 0.75)
    assert report.guards[0].baseline == 5


def test_each_role_can_be_given_to_any_column():
    def run(right):
        return [
            {"id": n, "seed": seed, "said": str(n if n < right else -1), "truth": str(n)}
            | {"boom": "x" if (n, seed) == (0, 7) else None, "usage": {"usd": 2.0}}
            for n in range(40)
            for seed in (7, 9)
        ]

    field = {"trial": "seed", "text": "said", "expected": "truth", "error": "boom"}
    options = {"oracle": "exact", "trials": "mean", "guard": "cost:10%"}
    report = compare(run(10), run(30), field=field | {"cost": "usage.usd"}, **options)
    assert means(report) == (9.5 / 40, 29.5 / 40)
    assert report.outcomes.candidate.error == 1
    assert report.guards[0].candidate == 2


def test_one_name_may_be_the_suites_answer_and_the_runs_output():
    old, new = (rows(answer=lambda n, k=k: "a" if n < k else "b") for k in (10, 30))
    field = ["text=answer", "expected=answer"]
    assert means(compare(old, new, cases=rows(answer="a"), field=field, oracle="exact")) == (
        0.25,
        0.75,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"field": "error"}, "not ROLE=COLUMN"),
        ({"field": "colour=x"}, "The roles are"),
        ({"field": "score=my mark"}, "--metric 'my mark'"),
        ({"field": ["text=a", "text=b"]}, "two columns"),
        ({"field": "error=crsh"}, "'crsh', but there is no such field"),
        ({"score_of": "partial"}, "not VALUE=SCORE"),
        ({"score_of": "partial=half"}, "not VALUE=SCORE"),
        ({"score_of": "partial=nan"}, "not VALUE=SCORE"),
        ({"score_of": ["a=1", "A=0"]}, "two meanings"),
    ],
)
def test_a_wrong_flag_is_refused(options, message):
    with pytest.raises(Refusal, match=message):
        compare(rows(score=0), rows(score=1), **options)


@pytest.mark.parametrize(
    ("path", "cell"),
    [
        ("result.accuracy", lambda x: {"accuracy": x}),
        ("result.a.pass@1", lambda x: {"a": {"pass@1": bool(x)}}),
        ("result.v1.2", lambda x: {"v1.2": x}),
        ("result.1.ok", lambda x: [{"ok": 0}, {"ok": x}]),
        ("result[-1]", lambda x: [0, 0, x]),
        ("result.ok", lambda x: [{"ok": x}]),
        ("result.f1.value", lambda x: [{"name": "em", "value": 0}, {"name": "f1", "value": x}]),
        ("result.ok", lambda x: str({"ok": bool(x), "why": None})),
    ],
)
def test_a_path_reaches_the_score(path, cell):
    old, new = (
        write_jsonl(f"{k}.jsonl", rows(result=lambda n, k=k: cell(int(n < k)))) for k in (15, 35)
    )
    assert means(compare(old, new, metric=path, higher_is_better=True)) == (15 / 40, 35 / 40)


def test_every_flag_that_names_a_field_takes_a_path():
    def run(count):
        about = [{"key": f"k{n}", "tags": [f"t{n % 2}", f"g{n // 2}"]} for n in range(40)]
        return [{"doc": doc, "m": {"x": int(n < count), "y": 1}} for n, doc in enumerate(about)]

    names = {
        "id_field": "doc.key",
        "metric": "m.x",
        "slice": "doc.tags.0",
        "guard": "m.y:0.5:higher",
    }
    report = compare(run(10), run(30), cluster="doc.tags[1]", higher_is_better=True, **names)
    assert (means(report), report.primary.clusters) == ((0.25, 0.75), 20)
    assert [each.value for each in report.slices] == ["t0", "t1"]


def test_an_answer_keeps_its_spelling_under_another_name():
    for name, said in (("a.csv", "no"), ("b.csv", "True")):
        pl.DataFrame(rows(said=said)).write_csv(name)
    options = {"cases": rows(expected="True"), "oracle": "exact", "field": "text=said"}
    assert means(compare("a.csv", "b.csv", **options)) == (0, 1)


def test_a_report_names_the_flags_only_when_set_and_verifies(cli):
    write_jsonl("a.jsonl", rows(score=lambda n: -1 if n == 39 else int(n < 10), boom=None))
    write_jsonl("b.jsonl", rows(score=first(30), boom=lambda n: "x" * (n == 0)))
    flags = ("--score-of=-1=ungraded", "--field", "error=boom")
    assert cli("compare", "a.jsonl", "b.jsonl", *flags, "--out", "r.json").code == 0
    inputs = json.loads(Path("r.json").read_text())["inputs"]
    assert (inputs["score_of"], inputs["field"]) == (["-1=ungraded"], ["error=boom"])
    assert cli("verify", "r.json", "a.jsonl", "b.jsonl").code == 0
    plain = cli("compare", "b.jsonl", "b.jsonl", "--format", "json").json["inputs"]
    assert {"field", "score_of"}.isdisjoint(plain)


@pytest.mark.parametrize("keys", [None, 'score_of = {C = 1, I = 0}\nfield = {input = "problem"}'])
def test_a_plan_holds_them(cli, keys):
    cases = [{"id": f"q{n:03}", "problem": f"sum {n}"} for n in range(200)]
    write_jsonl("cases.jsonl", cases)
    flags = ("--score-of", "C=1", "--score-of", "I=0", "--field", "input=problem")
    if keys is None:
        assert cli("init", "cases.jsonl", *flags).code == 0
    else:
        Path("heldout.toml").write_text(f'cycle = "c"\ncases = "cases.jsonl"\n[gate]\n{keys}')
    assert cli("seal").code == 0
    old, new = ([{"id": case["id"], "grade": grade} for case in cases] for grade in "IC")
    report = heldout.Cycle().gate(old, new)
    assert (report.verdict, means(report)) == ("pass", (0, 1))


def test_leaks_keeps_its_own_field(cli):
    text = "what is the airspeed velocity of an unladen swallow over the open sea number"
    write_jsonl("cases.jsonl", rows(problem=lambda n: f"{text} {n}", input="x"))
    Path("prompt.txt").write_text(f"{text} 7")
    for field in ("problem", "input=problem"):
        assert cli("leaks", "cases.jsonl", "--field", field, "--against", "prompt.txt").code == 1
