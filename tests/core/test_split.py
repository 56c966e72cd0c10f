"""The split as users meet it: from Python, from files and from the command."""

import json

import pytest

import heldout
from heldout import compute_held_out_set, is_held_out, load_cases
from support import PUBLIC, needs_public, write_jsonl


def corpus(size):
    return [f"case-{number:02d}" for number in range(size)]


def test_any_iterable_in_any_order():
    assert (heldout.HELD_OUT_SEED, heldout.HELD_OUT_FRAC) == (42, 0.20)
    assert compute_held_out_set(reversed(corpus(20) * 2)) == compute_held_out_set(set(corpus(20)))
    assert is_held_out("case-03", iter(corpus(20)))
    assert not is_held_out("case-04", iter(corpus(20)))


def test_files_split_as_python_sorts():
    ids = [f"{stem}{n}" for stem in ("a", "B", "é", "\uffee", "\U0001f600") for n in range(12)]
    loaded = load_cases([{"id": case} for case in ids], split="heldout")
    assert {case.id for case in loaded} == compute_held_out_set(ids)


@needs_public
def test_cloudopsbench_lists():
    folder = PUBLIC / "cloudopsbench"
    cases = load_cases(folder / "cloudopsbench-cases.jsonl")
    tagged = {case.id for case in cases if case.metadata["is_held_out"]}
    assert tagged == set((folder / "heldout-all.txt").read_text().split())
    boutique = compute_held_out_set(c.id for c in cases if c.metadata["system"] == "boutique")
    assert boutique == set((folder / "heldout-boutique.txt").read_text().split())


@pytest.fixture
def records():
    rows = [
        {"id": case, "input": {"n": n}, "expected": n, "metadata": {"odd": n % 2 == 1}}
        for n, case in enumerate(corpus(20))
    ]
    write_jsonl("cases.jsonl", rows)
    return rows


def test_filters_and_limits_never_redraw(records):
    cases = load_cases("cases.jsonl", where={"odd": True}, limit=4)
    assert [(case.id, case.metadata["is_held_out"]) for case in cases] == [
        ("case-01", False),
        ("case-03", True),
        ("case-05", False),
        ("case-07", True),
    ]
    assert (cases[0].input, cases[0].expected, cases[0].metadata["odd"]) == ({"n": 1}, 1, True)


def test_the_command(cli, records):
    held_out = ["case-00", "case-03", "case-07", "case-08"]
    optimize = [case for case in corpus(20) if case not in held_out]
    sides = cli("split", "cases.jsonl", "--format", "json").json
    assert sides == {"held_out": held_out, "optimize": optimize}
    one_side = ("split", "cases.jsonl", "--side", "optimize", "--format")
    assert cli(*one_side, "ids").out.split() == optimize
    assert cli(*one_side, "ids", "--where", "expected=4").out == "case-04\n"
    lines = cli(*one_side, "jsonl").out.splitlines()
    assert list(map(json.loads, lines)) == [row for row in records if row["id"] in optimize]
    assert cli("split", "cases.jsonl", "--format", "ids").code == 2
    assert cli("split", "cases.jsonl", "--seed", "1").code == 2
