import json

import pytest

import heldout
from support import PUBLIC, needs_public, read_json, refused

HOLE = "ungraded"


def grades(outputs, cases, **options):
    """Each output's score on the case beside it, or the kind of hole that it is."""
    run = [{"id": f"{n:04d}"} | output for n, output in enumerate(outputs)]
    cases = [{"id": f"{n:04d}"} | case for n, case in enumerate(cases)]
    rows = heldout.compare(run, run, cases=cases, **options).to_frame()
    assert rows["baseline"].equals(rows["candidate"])
    found = rows.select("candidate", "candidate_outcome").iter_rows()
    return [score if outcome == "scored" else outcome for score, outcome in found]


def text(*texts):
    return [{"text": each} for each in texts]


def items(*lists):
    return [{"items": list(each)} for each in lists]


def values(name, *cells):
    return [{name: cell} for cell in cells]


TABLE = [
    ("exact", {"expected": " Yes\n"}, text("Yes ", "yes", "Yes.", ""), [1, 0, 0, 0]),
    ("exact", {"expected": ""}, text(" ", "x"), [1, 0]),
    ("exact", {"expected": "a", "k": 2.0}, text("a"), [1]),
    ("contains_all", {"needles": ["Straße", "b"]}, text("B STRASSE", "straße"), [1, 0]),
    ("contains_none", {"needles": ["ß", "b"]}, text("a", "SS", "B", ""), [1, 0, 0, 1]),
    ("regex", {"pattern": r"(?<=é)\d+$"}, text("café42", "CAFÉ42", "é1\nx"), [1, 0, 0]),
    ("abstain", {"expected_abstain": False}, values("abstained", False, True), [1, 0]),
    ("numeric", {"at_least": 0, "at_most": 2}, values("value", 0, 2.0, 2.01, -1), [1, 1, 0, 0]),
    ("numeric", {"at_most": 2**53}, values("value", 2**53, 2**53 + 1, 1e300), [1, 0, 0]),
    ("set_match", {"expected_items": ["a", "b"]}, items("bac", "aa", "AB", ""), [1, 0, 0, 0]),
    ("set_match", {"forbidden_items": ["x"]}, items("", "a", "ax"), [1, 1, 0]),
    (
        "set_match",
        {"expected_items": ["a", "b"], "min_recall": 0.5, "min_precision": 0.5},
        items("axxx", "axy", ""),
        [1, 0, 0],
    ),
    ("ranked_recall", {"expected_items": ["a", "b"], "k": 2.0}, items("ba", "aab"), [1, 0]),
    ("ranked_recall", {"expected_items": ["a"], "k": 1, "min_recall": 0}, items(""), [1]),
    ("procedure", {}, values("completed", True, False), [1, 0]),
    (
        "procedure",
        {"max_turns": 3},
        [{"completed": True, "turns": turns} for turns in (3, 4, None)],
        [1, 0, HOLE],
    ),
    (
        "procedure",
        {"require_recovery": True},
        [{"completed": True, "recovered": flag} for flag in (True, False, None)],
        [1, 0, 0],
    ),
    ("number", {"expected": 0.3, "tolerance": 0.1}, text("0.4", "0.2", "0.41", "?"), [1, 1, 0, 0]),
    ("fields", {"expected": {"a": None}}, text('{"a": ""}', "{}", "no"), [1, 0, 0]),
]


@pytest.mark.parametrize(("kind", "parameters", "outputs", "scores"), TABLE)
def test_each_oracle_and_that_none_passes_vacuously(kind, parameters, outputs, scores):
    outputs = [*outputs, {}, outputs[0] | {"error": "crashed"}]
    cases = [{"oracle": {"kind": kind} | parameters}] * (len(outputs) + 1)
    assert grades(outputs, cases) == [*scores, HOLE, "error", "absent"]


def test_number_reads_signs_separators_and_the_last_number():
    table = [
        ("8", "It is 128", 0),
        ("-4", "4", 0),
        ("2", r"\frac{1}{2}", 0),
        ("0.5", r"\boxed{\frac{1}{2}}", 1),
        ("2", "x^2", 0),
        ("30", r"30^\circ", 1),
        ("4", r"-\boxed{4}", 0),
        ("-4", "-**4**", 1),
        ("4", "-4", 0),
        ("12", "She has 12 pears, all ripe.", 1),
        ("-4", "so x = \u22124.", 1),
        ("-5", "a loss: -$5.00", 1),
        ("5", "- 5", 1),
        ("12", "pages 10-12", 1),
        ("1,234,567", "$1234567", 1),
        ("1000", r"\boxed{1{,}000}", 1),
        ("234", "1,234", 0),
        ("3", "1,2,3", 1),
        ("0.5", "about .50", 1),
        ("0.75", "3/4", 1),
        ("4", "3/4", 0),
        ("0.001", "1e-3", 1),
        ("7", "7 or 8", 0),
        ("7", "8, no: 7\nThanks", 1),
        ("9007199254740993", "9007199254740992", 0),
        ("1", "1" * 50_000, 0),
        ("2 + 16 = 18\nA: 18", "18", 1),
        ("2 + 16 = 18 #### 18", "18", 1),
    ]
    found = grades(
        text(*(r[1] for r in table)), values("expected", *(r[0] for r in table)), oracle="number"
    )
    assert [(*row[:2], score) for row, score in zip(table, found, strict=True)] == table


def test_an_extract_must_be_one_number():
    outputs = text("A: $18 a day\n2 more", "A: 17 or 18")
    assert grades(outputs, [{"expected": 18}] * 2, oracle="number", extract="A:(.*)") == [1, 0]


@pytest.mark.parametrize("expected", ["many", r"\sqrt{2}", r"3\pi", "(3, 4)", "3:45"])
def test_number_does_not_guess_at_an_expected_answer(expected):
    with refused("bad_oracle", "case '0000'.*not one number"):
        grades(text("2"), [{"expected": expected}], oracle="number")


def test_fields_finds_the_predictions():
    right, wrong = {"object": " App/Cart ", "cause": "OOM"}, {"object": "app/cart", "cause": "dns"}
    first, third, fourth = (
        json.dumps({"top_3_predictions": [wrong] * n + [right]}) for n in (0, 2, 3)
    )
    table = [  # The answer, and whether it is right at k = 1 and at k = 3.
        (first, 1, 1),
        (third, 0, 1),
        (fourth, 0, 0),
        (f"```\n{fourth}\n```\nNo, rather:\n```json\n{first}\n```", 1, 1),
        (f"Like {json.dumps(right)}? I say {third}.", 0, 1),
        (json.dumps(right | {"more": 1}), 1, 1),
        (json.dumps([wrong, right]), 0, 1),
        (json.dumps({"guesses": [wrong, right]}), 0, 1),
        (json.dumps([wrong, {"object": "x", "cause": "oom"}]), 0, 0),
        (json.dumps({"top_3_predictions": ["x", right]}), 0, 1),
        (first[:-2], 0, 0),
        (third.replace('"dns"', "dns"), 0, 0),
        ('{"a":' * 5000, 0, 0),
    ]
    outputs = text(*(row[0] for row in table))
    cases = [{"expected": {"object": "app/cart", "cause": "oom"}}] * len(table)
    assert grades(outputs, cases, oracle="fields") == [row[1] for row in table]
    assert grades(outputs, cases, oracle="fields:k=3") == [row[2] for row in table]
    assert grades(outputs[:3], cases[:3], oracle="fields:fields=object,k=1") == [1, 1, 1]


@pytest.mark.parametrize(
    ("oracle", "expected", "output"),
    [
        ("exact", 25, {"text": 25}),
        ("contains_all", ["a, b", 7], {"text": "7 a, b"}),
        ("contains_all", "42", {"text": "x42"}),
        ("contains_none:needles=sorry,cannot", None, {"text": "can"}),
        ("regex", "^a", {"text": "ab"}),
        ('{"kind": "regex", "pattern": "a,b=c"}', None, {"text": "a,b=c"}),
        ("abstain", True, {"abstained": "yes"}),
        ("numeric:at_least=1, at_most=2.5", None, {"value": "2.5"}),
        ("ranked_recall:k=1", {"a": 1, "b": 0}, {"items": ["a"]}),
        ("number:tolerance=0.01", 3.14, {"text": "3.1416"}),
    ],
)
def test_the_flag_takes_parameters_and_the_expected_answer(oracle, expected, output):
    assert grades([output], [{"expected": expected}], oracle=oracle) == [1]


@pytest.mark.parametrize(
    ("oracle", "message"),
    [
        ({"kind": "fuzzy"}, "no kind 'fuzzy'; the kinds are abstain, contains_all"),
        ({"expected": "a"}, "names no kind"),
        ({"kind": "exact"}, "no expected answer"),
        ({"kind": "exact", "expected": "a", "tolerance": 1}, "no parameter 'tolerance'"),
        ({"kind": "exact", "expected": "a", "k": "many"}, "`k` has a value of the wrong type"),
        ({"kind": "contains_all", "needles": []}, "needles"),
        ({"kind": "contains_all", "needles": [""]}, "needles"),
        ({"kind": "numeric"}, "at_least or at_most"),
        ({"kind": "set_match"}, "expected_items or forbidden_items"),
        ({"kind": "ranked_recall", "expected_items": ["a"]}, "lacks the key `k`"),
        ({"kind": "number", "expected": 1, "tolerance": -1}, "tolerance"),
        ({"kind": "fields", "expected": {}}, "no fields"),
        ({"kind": "fields", "expected": {"a": 1}, "fields": ["b"]}, "lacks 'b'"),
    ],
)
def test_an_oracle_that_could_not_grade_is_refused(oracle, message):
    with refused("bad_oracle", f"oracle of case '0000' is not usable.*{message}"):
        grades(text("a"), [{"oracle": oracle}])


@needs_public
@pytest.mark.parametrize("extract", [None, r"(?m)^A:(.*)"])
def test_every_published_gsm8k_label(extract):
    path = PUBLIC / "gsm8k-model-solutions" / "example_model_solutions.jsonl"
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    systems = ["6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"]
    outputs = text(*(row[system]["solution"] for system in systems for row in rows))
    cases = values("expected", *(row["ground_truth"] for row in rows)) * len(systems)
    published = [row[system]["is_correct"] for system in systems for row in rows]
    assert grades(outputs, cases, oracle="number", extract=extract) == published


@needs_public
@pytest.mark.parametrize("task", ["date_understanding", "causal_judgement", "word_sorting"])
def test_the_published_bbh_accuracies(cli, task):
    folder = PUBLIC / "bbh-direct-vs-cot"
    published = read_json(folder / "expected.json")["published"]["accuracy_percent"][task]
    primary = cli(
        *("compare", folder / f"{task}.direct.json", folder / f"{task}.cot.json"),
        *("--id-field", "@position", "--format", "json"),
        *("--extract", r"(?s)^(?:.*the answer is )?(.*?)\.?\s*$"),
    ).json["primary"]
    assert 100 * primary["baseline"] == pytest.approx(published["direct"])
    assert 100 * primary["candidate"] == pytest.approx(published["cot"])
