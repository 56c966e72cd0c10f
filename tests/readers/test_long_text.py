"""Long text that a file's reader replaces by its digest must still do all that short text does."""

from pathlib import Path

import pytest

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
    with pytest.raises(Refusal, match="number their cases differently"):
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
    with pytest.raises(Refusal) as refused:
        compare("both.jsonl", "both.jsonl")
    assert f"both.jsonl#{LONG}a" in refused.value.remedy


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
    with pytest.raises(Refusal, match="number their cases differently"):
        compared(1)


def test_blanks_around_a_long_output_are_part_of_the_report_id():
    old = run_of([0] * 30)
    runs = [run_of([1] * 30, text=[LONG + end] * 30) for end in ("", "\n")]
    saved = [compare(old, write_jsonl("new.jsonl", run)).id for run in runs]
    assert saved[0] != saved[1]
    assert saved == [compare(old, run).id for run in runs]
