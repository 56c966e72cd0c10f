"""Long text that a file's reader replaces by its digest must still do all that short text does."""

import random
from pathlib import Path

import pytest

import support
from heldout import Refusal, compare
from support import codes, run_of, write_jsonl

LONG = "a long text " * 10


@pytest.mark.parametrize("saved", [0, 1])
def test_long_inputs_in_a_file_are_compared_with_those_in_memory(saved):
    def compared(shift):
        runs = [
            run_of([score] * 30, input=[f"{LONG}{(n + score * shift) % 30}" for n in range(30)])
            for score in (0, 1)
        ]
        runs[saved] = write_jsonl("run.jsonl", runs[saved])
        return compare(*runs)

    assert "inputs_differ" not in codes(compared(0).warnings)
    with support.refused("ids_shuffled"):
        compared(1)


def test_a_slice_reaches_into_a_long_output_by_its_standard_name():
    output = [{"topic": "rare" if n < 20 else "usual", "why": LONG * (n % 2)} for n in range(200)]
    write_jsonl("old.jsonl", run_of([1] * 20 + [0] * 180, output=output))
    write_jsonl("new.jsonl", run_of([1, 0] * 10 + [1] * 180, output=output))
    report = compare("old.jsonl", "new.jsonl", slice=["text.topic"])
    assert {each.value: each.n for each in report.slices} == {"rare": 20, "usual": 180}
    assert report.verdict == "fail"


def test_long_names_of_models_are_offered_as_they_are():
    rows = [{"id": n, "model": LONG + name, "score": 1} for n in range(3) for name in "ab"]
    write_jsonl("both.jsonl", rows)
    with support.refused("several_systems") as refused:
        compare("both.jsonl", "both.jsonl")
    assert f"both.jsonl#{LONG}a" == refused.value.choices[0].runs[0][1]


@pytest.mark.parametrize("runs", [("old", "new"), ("both.jsonl#old", "both.jsonl#new")])
def test_folders_and_picked_runs_may_bring_oracles_for_long_outputs(runs):
    oracle = {"kind": "exact", "expected": LONG + "new"}
    rows = {
        name: [{"id": n, "model": name, "text": LONG + name, "oracle": oracle} for n in range(30)]
        for name in ("old", "new")
    }
    write_jsonl("both.jsonl", rows["old"] + rows["new"])
    for name, run in rows.items():
        Path(name).mkdir()
        write_jsonl(f"{name}/part-0.jsonl", run)
    assert compare(*runs).primary.wins == 30


@pytest.mark.parametrize("text", ["short ", LONG, "x" * 62])
@pytest.mark.parametrize("padded", ["{}\n", "  {}", "\xa0{}\r\n"])
def test_blanks_around_inputs_do_not_hide_a_renumbering(text, padded):
    def compared(shift):
        old = [f"{text}{n}" for n in range(30)]
        new = [padded.format(old[(n + shift) % 30]) for n in range(30)]
        write_jsonl("old.jsonl", run_of([0] * 30, input=old))
        write_jsonl("new.jsonl", run_of([1] * 30, input=new))
        return compare("old.jsonl", "new.jsonl")

    assert "inputs_differ" not in codes(compared(0).warnings)
    with support.refused("ids_shuffled"):
        compared(1)


def test_blanks_around_a_long_output_are_part_of_the_report_id():
    old = run_of([0] * 30)
    runs = [run_of([1] * 30, text=[LONG + end] * 30) for end in ("", "\n")]
    saved = [compare(old, write_jsonl("new.jsonl", run)).id for run in runs]
    assert saved[0] != saved[1]
    assert saved == [compare(old, run).id for run in runs]


def _outcome(seed, pad):
    """One random comparison of files in which the text of some fields ends with `pad`."""
    draw = random.Random(seed)
    texts = ["question", "input", "output", "note", "llm", "topic", "grading_error", "exception"]
    padded = set(draw.sample(texts, draw.randint(1, len(texts))))
    absent = set(draw.sample(texts[1:], 2)) - {"output"}
    layout = draw.choice(["files", "rows", "columns", "mixed"])
    nested, own_oracle = draw.random() < 0.5, draw.random() < 0.2

    def row(n, arm):
        right = draw.random() < 0.4 + 0.3 * arm
        cells = {
            "question": f"q{n}",
            "input": f"i{(n + arm * (seed % 7 == 0)) % 30}",
            "output": f"a{n if right else -1}",
            "note": f"n{n}",
            "llm": f"m{arm}",
            "topic": f"t{n % 2}",
            "grading_error": "judge down" if draw.random() < 0.05 else None,
            "exception": "boom" if draw.random() < 0.05 else None,
        }
        cells = {k: v and v + pad * (k in padded) for k, v in cells.items() if k not in absent}
        if own_oracle and arm == 0:
            cells["oracle"] = {"kind": "exact", "expected": f"a{n}" + pad * ("output" in padded)}
        if nested:
            cells["output"] = {"topic": f"t{n % 3}", "score": int(right), "text": cells["output"]}
            cells["check"] = {"passed": draw.random() < 0.6 - 0.5 * arm, "why": pad}
        return {"id": n, "model": f"v{arm}", **cells} | ({} if own_oracle else {"acc": int(right)})

    old, new = ([row(n, arm) for n in range(30)] for arm in (0, 1))
    if layout == "columns" and nested:
        both = [{"id": a["id"], "output": a, "response": b} for a, b in zip(old, new, strict=True)]
        files = [f"{write_jsonl('both.jsonl', both)}#{name}" for name in ("output", "response")]
    elif layout == "rows":
        files = [f"{write_jsonl('both.jsonl', old + new)}#v{arm}" for arm in (0, 1)]
    else:
        mixed = [each | {"model": "v1"} for each in old] * (layout == "mixed")
        files = [write_jsonl("old.jsonl", old), write_jsonl("new.jsonl", new + mixed)]
    flags = {
        "slice": draw.choice([None, "topic", "output.topic", "text.topic"]),
        "cluster": draw.choice([None, None, "note", "input"]),
        "metric": draw.choice([None, None, "output.score"]),
        "id_field": draw.choice([None, "question", "@position"]),
        "trials": draw.choice([None, "mean"]),
    }
    try:
        report = compare(*files, **flags)
    except Refusal as refusal:
        return refusal.code, "\\x00" in str(refusal)
    sizes = [(each.n, each.delta) for each in report.slices]
    return report.verdict, report.primary, report.outcomes, sizes, codes(report.warnings)


@pytest.mark.parametrize("seed", range(60))
def test_padding_any_text_changes_no_verdict_figure_or_refusal(seed):
    assert _outcome(seed, " " + LONG.strip()) == _outcome(seed, " x")


def test_oracles_in_one_run_grade_the_long_outputs_of_the_other():
    oracle = {"kind": "exact", "expected": LONG + "new"}
    write_jsonl("old.jsonl", [{"id": n, "text": LONG, "oracle": oracle} for n in range(30)])
    write_jsonl("new.jsonl", [{"id": n, "text": LONG + "new"} for n in range(30)])
    assert compare("old.jsonl", "new.jsonl").primary.wins == 30
