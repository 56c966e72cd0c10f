"""What other commands do with the results, the folders and the seal that a gate leaves."""

import json
import subprocess
import tempfile
from pathlib import Path

import pytest
from cycles import HELD, OPEN, ids, sealed, write_run

from heldout import Cycle


@pytest.mark.parametrize("plan", ["", "looks = 2", "lasting = true"])
def test_verify_recomputes_a_look_from_the_results_that_were_kept(cli, plan):
    sealed(cli, plan)
    Cycle().gate(lambda case: 0, lambda case: case.id in OPEN + HELD[:3]).save("gate.json")
    assert cli("verify", "gate.json").code == 0
    edited = json.loads(Path("gate.json").read_text()) | {"verdict": "pass"}
    Path("gate.json").write_text(json.dumps(edited))
    assert cli("verify", "gate.json").code == 1


def test_any_command_removes_what_a_killed_gate_left(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (folder := tmp_path / f"heldout-private-{'0' * 32}").mkdir()
    (folder / "cases.jsonl").write_text("an answer")
    cli("--version")
    assert not folder.is_dir()


def test_a_seal_applies_where_git_distrusts_the_folder(cli, tmp_path, monkeypatch):
    subprocess.run(["git", "init", "--quiet"], check=True)
    Path("services/bot").mkdir(parents=True)
    monkeypatch.chdir("services/bot")
    sealed(cli)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "no-config"))
    runs = write_run("old.jsonl", []), write_run("new.jsonl", ids())
    assert cli("compare", *runs, "--format=json").json["primary"]["n"] == len(OPEN)
