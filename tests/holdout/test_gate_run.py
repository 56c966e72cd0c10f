"""A gate that runs both systems itself."""

import json
import shlex
import sys
import tempfile
from pathlib import Path

import pytest
from cycles import HELD, OPEN, cases, ledger, sealed, status
from pyrage import x25519

from heldout import Cycle
from support import refused

SCRIPT = """
import json, os, signal, sys, time
mode, cases, out = sys.argv[1:]
cases = [json.loads(line) for line in open(cases)]
hidden = any(case["id"] in {held} for case in cases)
with open("calls.txt", "a") as log:
    print(mode, len(cases), "HELDOUT_KEY" in os.environ, file=log)
print(cases)
print(cases, file=sys.stderr)
if mode == "broken" or (mode == "signals" and hidden):
    sys.exit(1)
if mode == "cancelled" and hidden:
    os.kill(os.getppid(), signal.SIGTERM)
    time.sleep(60)
if mode == "hangs" or (mode == "stalls" and hidden):
    time.sleep(60)
with open(out + "/results.jsonl", "w") as file:
    for case in cases:
        score = case["expected"] if mode == "leaks" and hidden else int(mode != "old")
        print(json.dumps({{"id": case["id"], "score": score}}), file=file)
"""


@pytest.fixture
def project(cli, monkeypatch, tmp_path_factory):
    scratch, key = tmp_path_factory.mktemp("scratch"), x25519.Identity.generate()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setenv("HELDOUT_KEY", str(key))

    def make(candidate, plan="", baseline="old", more=""):
        Path("evaluate.py").write_text(SCRIPT.format(held=HELD))
        plan += "\n[run]\n"
        for role, mode in (("baseline", baseline), ("candidate", candidate)):
            words = shlex.join([sys.executable, "-S", "evaluate.py", mode]) + " {cases} {out}"
            plan += f"{role} = {json.dumps(words)}\n"
        sealed(cli, plan + more, None, "--recipient", key.to_public())
        Path("cases.jsonl").unlink()

    yield make
    assert not list(scratch.iterdir())


def run(cli, *flags):
    result = cli("gate", "--run", "--format", "json", *flags)
    assert "answer-" not in result.out + result.err + str(ledger())
    return result


def calls():
    return Path("calls.txt").read_text().splitlines()


def test_it_tries_both_commands_and_then_judges_without_giving_them_the_key(
    cli, project, monkeypatch
):
    project("new")
    with monkeypatch.context() as inside:
        Path("inner").mkdir()
        inside.chdir("inner")
        report = cli("gate", "--run", "--format", "json").json
    assert (report["verdict"], report["primary"]["wins"]) == ("pass", 40)
    assert calls() == ["old 20 False", "new 20 False", "old 40 False", "new 40 False"]
    assert run(cli).json == report


@pytest.mark.parametrize("arms", [("old", "broken"), ("broken", "new"), ("signals", "new")])
def test_no_look_is_spent_until_the_candidate_has_seen_a_held_out_case(cli, project, arms):
    project(arms[1], baseline=arms[0])
    assert (run(cli).code, status(cli)["looks_left"]) == (2, 1)
    assert f"{arms[1]} 40 False" not in calls()


@pytest.mark.parametrize("candidate", ["signals", "leaks"])
def test_breaking_on_held_out_cases_is_one_more_way_of_not_passing(cli, project, candidate):
    project(candidate, "lasting = true")
    result = run(cli)
    assert (result.code, result.json["lasting"]["looks_spent"]) == (1, 1)


@pytest.mark.skipif(sys.platform == "win32", reason="SIGTERM cannot be caught there")
def test_a_cancelled_job_leaves_no_folder_and_no_answer(cli, project):
    project("cancelled")
    result = run(cli)
    assert (result.code, result.out, status(cli)["looks_left"]) == (130, "", 1)


def test_a_screened_out_candidate_is_never_shown_a_held_out_case(cli, project):
    project("old", "lasting = true")
    assert run(cli).json["lasting"]["screened_out"]
    assert calls() == ["old 160 False"] * 2


@pytest.mark.parametrize(("candidate", "code", "spent"), [("hangs", 2, 0), ("stalls", 1, 1)])
def test_a_timeout_is_one_more_way_of_breaking(cli, project, candidate, code, spent):
    project(candidate, "lasting = true", more="timeout = 1")
    assert (run(cli).code, status(cli)["looks_spent"]) == (code, spent)


def test_files_and_run_do_not_mix(cli):
    sealed(cli)
    assert "[run]" in cli("gate", "--run").err
    assert [cli("gate", *words).code for words in ([], ["base.jsonl", "--run"])] == [2, 2]


def test_two_functions_are_gated_look_after_look(cli):
    sealed(cli, "lasting = true")

    async def better(case):
        return case.expected == case.input.replace("question ", "answer-")

    cycle = Cycle()
    assert cycle.gate(lambda case: 0, lambda case: case.id in OPEN).verdict == "not_passed"
    assert cycle.gate(lambda case: 0, better, concurrency=4).verdict == "pass"
    last = cycle.gate(better, better, close=True)
    assert (last.primary.ties, last.lasting.looks_spent, last.warnings) == (40, 3, ())


def test_a_function_that_fails_a_marked_case_or_always_raises_costs_nothing(cli):
    sealed(cli, "", cases(must_pass=lambda k: f"q{k:03d}" == OPEN[-1]))
    with refused("must_pass_failed_early"):
        Cycle().gate(lambda case: 0, lambda case: case.id != OPEN[-1])
    with refused("trial_batch_failed"):
        Cycle().gate(lambda case: 0, lambda case: 1 / 0)
    assert len(ledger()) == 1


def test_a_faulty_leak_scan_is_refused_before_any_held_out_case_is_run(cli, project):
    Path("prompts").mkdir()
    project("new", '[leaks]\nagainst = ["prompts"]')
    assert run(cli).code == 2
    assert calls() == ["old 20 False", "new 20 False"]
    assert len(ledger()) == 1


def test_status_and_verify_know_that_the_gate_runs_the_systems(cli, project):
    project("new")
    assert "`heldout gate --run`" in status(cli)["next"]
    assert run(cli, "--out", "gate.json").code == 0
    assert "kept no result" in cli("verify", "gate.json").err
    assert "add new cases to cases.jsonl first" in status(cli)["next"]


def test_nothing_is_run_for_a_cycle_that_files_have_closed(cli, project):
    project("new")
    assert cli("gate", "base.jsonl", "good.jsonl").code == 0
    assert "is closed" in run(cli).err
    assert not Path("calls.txt").exists()
