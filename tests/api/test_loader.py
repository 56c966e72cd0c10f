"""What a seal does to everything that reads cases or results."""

import json
import os
from pathlib import Path

import pytest
from cycles import HELD, OPEN, cases, codes, ids, sealed, write_run

from heldout import compare, load_cases
from heldout.api import loader
from support import refused, write_jsonl


def compared(cli, *arguments):
    result = cli("compare", *arguments, "--format", "json")
    assert result.out, result.err
    return result.json


@pytest.mark.parametrize("flags", [(), ("--cases", "cases.jsonl")])
def test_held_out_rows_change_nothing_that_compare_prints(cli, flags):
    sealed(cli)
    reports = []
    for score in (0, 1, "junk"):
        rows = [{"id": case, "score": 1 if case in OPEN else score} for case in ids()]
        reports.append(compared(cli, "base.jsonl", write_jsonl("new.jsonl", rows), *flags))
    assert reports[0] == reports[1] == reports[2]
    assert (reports[0]["split"], reports[0]["primary"]["n"]) == ("optimize", 160)
    assert codes(reports[0]) == ["held_out_results"]


def test_files_of_the_optimize_side_draw_no_warning(cli):
    sealed(cli)
    runs = write_run("a.jsonl", OPEN[::2], OPEN), write_run("b.jsonl", OPEN, OPEN)
    assert compared(cli, *runs)["warnings"] == []


@pytest.mark.parametrize("side", ["heldout", "all"])
def test_the_other_sides_are_refused(cli, side):
    sealed(cli)
    result = cli("compare", "base.jsonl", "good.jsonl", "--cases", "cases.jsonl", "--split", side)
    assert (result.code, "heldout gate" in result.err, "heldout peek" in result.err) == (2, 1, 1)
    with refused("side_sealed"):
        load_cases("cases.jsonl", split=side)
    assert cli("split", "cases.jsonl", "--side", "heldout", "--format", "jsonl").code == 2


def test_load_cases_gives_the_stored_optimize_side_and_no_new_case(cli):
    sealed(cli)
    write_jsonl("cases.jsonl", cases(230))
    with pytest.warns(UserWarning):
        assert [case.id for case in load_cases("cases.jsonl")] == OPEN
    runs = write_run("a.jsonl", [], ids(230)), write_run("b.jsonl", ids(230), ids(230))
    report = compared(cli, *runs)
    assert (report["primary"]["n"], "unsealed_cases" in codes(report)) == (160, True)


def test_a_seal_applies_to_rows_in_memory_and_through_links(cli, monkeypatch, tmp_path_factory):
    sealed(cli)
    rows = [{"id": case, "score": 1} for case in ids()]
    assert compare(rows, rows).primary.n == 160
    root = Path.cwd()
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert compare(rows, rows).primary.n == 200
    assert compare(root / "base.jsonl", rows).primary.n == 160
    try:
        os.symlink(root / "base.jsonl", "link.jsonl")
    except OSError:
        pytest.skip("this user may not make links")
    assert compare("link.jsonl", rows).primary.n == 160


@pytest.mark.parametrize(
    ("row", "options"),
    [
        (lambda c: {"id": c["id"], "key": "x" + c["id"]}, {"id_field": "key"}),
        (lambda c: {"id": c["id"]}, {"id_field": "@position"}),
        (lambda c: {"id": "x" + c["id"], "was": c["id"]}, {}),
        (lambda c: {"id": "x" + c["id"], "question": c["input"]}, {}),
        (lambda c: {"id": "x" + c["id"]}, {"cases": [c | {"id": "x" + c["id"]} for c in cases()]}),
        (lambda c: {"id": c["id"]}, {"cases": [{"id": case} for case in ids(300)[:200]]}),
    ],
)
def test_held_out_cases_are_known_under_other_names(cli, row, options):
    sealed(cli)
    baseline = [row(case) | {"score": 0} for case in cases()]
    candidate = [row(case) | {"score": int(case["id"] in HELD)} for case in cases()]
    report = compare(baseline, candidate, **options)
    assert (report.primary.n, report.primary.wins, report.outcomes.candidate.unknown) == (160, 0, 0)


def test_a_list_of_successes_does_not_tell_how_many_are_held_out(cli):
    sealed(cli)
    reports = []
    for extra in ([], HELD):
        Path("new.json").write_text(json.dumps({"resolved": OPEN[:99] + extra, "no_logs": []}))
        reports.append(compared(cli, "base.jsonl", "new.json"))
    assert reports[0] == reports[1]
    assert reports[0]["primary"]["n"] == 160


def test_unrelated_cases_are_left_alone_and_a_clash_of_ids_is_explained(cli):
    sealed(cli)
    others = [f"other-{n}" for n in range(50)]
    runs = write_run("a.jsonl", [], others), write_run("b.jsonl", others, others)
    report = compared(cli, *runs)
    assert (report["split"], report["primary"]["n"]) == ("all", 50)
    assert codes(report) == ["seal_unrelated"]
    write_run("a.jsonl", [], others + HELD[:1])
    report = compared(cli, *runs)
    assert (report["primary"]["n"], codes(report)) == (50, ["held_out_results", "seal_overlap"])


@pytest.mark.parametrize(
    "command",
    [
        "show new.jsonl",
        "rank base.jsonl new.jsonl worse.jsonl",
        "power base.jsonl new.jsonl",
        "split cases.jsonl --side optimize --format jsonl",
    ],
)
def test_no_command_depends_on_a_held_out_result(cli, command):
    sealed(cli)
    results = []
    for right in (OPEN, ids()):
        write_run("new.jsonl", right)
        results.append(cli(*command.split()))
    assert results[0] == results[1]
    assert results[0].code == 0
    assert not [case for case in HELD if case in results[0].out]


def test_records_with_a_held_out_id_are_refused(cli):
    sealed(cli)
    loader.refuse_if_sealed([], OPEN)
    with refused("records_sealed"):
        loader.refuse_if_sealed([], [*OPEN, HELD[0]])


def test_runs_that_bring_their_own_oracles_are_graded_whole():
    oracle = {"kind": "contains", "value": "end"}
    rows = [{"id": case, "text": "long " * 30 + "end", "oracle": oracle} for case in ids(3)]
    path = write_jsonl("run.jsonl", rows)
    assert (
        loader.load({"run": path}, loader.Files(), loader.Policy())
        .runs["run"]
        .rows["text"][0]
        .endswith("end")
    )


@pytest.mark.parametrize(
    "command",
    [
        "split cases.jsonl --format json",
        "leaks cases.jsonl --threshold 0.05",
        "split twice.jsonl",
        "compare base.jsonl good.jsonl --cases twice.jsonl",
    ],
)
def test_an_answer_is_not_printed_as_an_id(cli, command):
    sealed(cli)
    write_jsonl("twice.jsonl", [{"id": case, "expected": "answer-x"} for case in HELD])
    result = cli(*command.split(), "--id-field", "expected")
    assert result.code == 2
    assert "answer-" not in result.out + result.err
