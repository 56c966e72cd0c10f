"""A seal knows its cases under other spellings, in other folders and in clones."""

import subprocess
from pathlib import Path

import pytest
from cycles import HELD, OPEN, cases, gate, held_out, ids, sealed, status

from support import write_jsonl


def git(*words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@invalid"]
    subprocess.run(["git", *identity, *map(str, words)], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("own", "spelt"),
    [("{:03}", "{}"), ("{}", "{}.0"), ("{}", "{:04}"), ("{}000", "{}e3"), ("q-{:03}", "Q_{}")],
)
def test_results_stay_hidden_when_ids_are_spelt_otherwise(cli, own, spelt):
    sealed(cli, "", cases(id=lambda k: own.format(k + 1)))
    hidden = held_out(cli)
    rows = [{"id": spelt.format(k), "score": int(own.format(k) in hidden)} for k in range(1, 201)]
    shown = cli("show", write_jsonl("run.jsonl", rows), "--format", "json").json
    assert [metric["mean"] for metric in shown["metrics"]] == [0]


@pytest.mark.parametrize(("folder", "added"), [("evals", False), ("tools/ai/evals", True)])
def test_a_seal_applies_elsewhere_in_its_repository(cli, monkeypatch, folder, added):
    git("init")
    Path(folder).mkdir(parents=True)
    Path("results").mkdir()
    with monkeypatch.context() as inside:
        inside.chdir(folder)
        sealed(cli)
    runs = [Path(folder, name).rename(f"results/{name}") for name in ("worse.jsonl", "good.jsonl")]
    if added:
        git("add", ".")
    assert cli("compare", *runs, "--format", "json").json["primary"]["n"] == len(OPEN)


def test_two_projects_in_one_repository_may_share_ids(cli, monkeypatch, tmp_path):
    git("init")
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        write_jsonl("cases.jsonl", cases(input=lambda k, name=name: f"{name} {k}"))
        assert cli("init", "cases.jsonl").code == 0
        sealed(cli)
        assert gate(cli, "good.jsonl").code == 0


@pytest.mark.parametrize("reverted", [False, True])
def test_a_shallow_clone_reads_the_ledgers_whole_history(cli, monkeypatch, tmp_path, reverted):
    remote = tmp_path / "remote.git"
    git("init", "--bare", "--initial-branch=main", remote)
    git("clone", remote, "first")
    monkeypatch.chdir("first")
    sealed(cli, "looks = 2\n[ledger]")
    git("add", ".")
    git("commit", "-m", "Seal")
    git("push", "origin", "HEAD:main")
    gate(cli, "memorised.jsonl")
    if reverted:
        git("checkout", "heldout-ledger")
        git("revert", "--no-edit", "HEAD")
        git("push")
    git("clone", "--depth", "1", "--no-single-branch", remote.as_uri(), tmp_path / "shallow")
    monkeypatch.chdir(tmp_path / "shallow")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another-machine"))
    assert gate(cli, "good.jsonl").code == (2 if reverted else 0)


@pytest.mark.parametrize("answers", [2, 60])
def test_new_cases_that_share_one_prompt_are_split_like_any_others(cli, answers):
    def scans(count):
        return cases(count, input=lambda k: "Is it signed?", expected=lambda k: k % answers)

    sealed(cli, '[gate]\naccept = "repeated_inputs"', scans(200))
    gate(cli, "good.jsonl")
    write_jsonl("cases.jsonl", scans(500))
    cli("next", "two")
    assert 35 <= status(cli)["judged"] <= 85


def test_a_copy_of_an_open_case_is_not_new(cli):
    sealed(cli)
    copy = next(row for row in cases() if row["id"] == OPEN[0]) | {"id": "copy"}
    write_jsonl("cases.jsonl", [*cases(201), copy])
    cli("seal", "--new-cases", "heldout")
    assert held_out(cli) == {*HELD, ids(201)[-1]}
