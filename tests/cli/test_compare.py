"""The command's contract: exit codes, streams and start-up."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import pair_of, read_json, write_jsonl


def files(*counts):
    return [
        write_jsonl(n, run) for n, run in zip(("a.jsonl", "b.jsonl"), pair_of(*counts), strict=True)
    ]


@pytest.mark.parametrize(
    ("counts", "code", "word"),
    [((9, 1, 30), 0, "PASS"), ((1, 9, 30), 1, "FAIL"), ((3, 2, 30), 3, "INSUFFICIENT")],
)
def test_verdict_first_and_its_exit_code(cli, counts, code, word):
    result = cli("compare", *files(*counts), "--out", "report.json")
    assert (result.code, result.err) == (code, "")
    assert result.out.startswith(word)
    assert f"{counts[0]} won, {counts[1]} lost" in result.out
    assert f"q{counts[0]:03d}" in result.out
    assert "\x1b" not in result.out
    assert read_json("report.json") == cli("compare", *files(*counts), "--format", "json").json


@pytest.mark.parametrize(
    "flags",
    [["--nope"], ["--alpha", "x"], ["--gate", "no_worse"], ["--metric", "m"], ["--out", "r.pdf"]],
)
def test_a_refusal_is_one_paragraph_on_stderr_and_writes_no_report(cli, flags):
    result = cli("compare", *files(9, 1, 30), "--out", "report.json", *flags)
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert not Path("report.json").exists()


def test_a_flag_given_twice_is_not_ignored(cli):
    assert cli("compare", *files(9, 1, 30), "--alpha", "0.01", "--alpha", "0.1").code == 2


def test_a_range_may_start_below_zero(cli):
    result = cli("compare", *files(9, 1, 30), "--range", "-1:1", "--format", "json")
    assert result.json["policy"]["range"] == "-1:1"


def test_a_bug_is_not_a_verdict(cli, monkeypatch):
    monkeypatch.setattr("heldout.api.compare.evaluate", None)
    result = cli("compare", *files(9, 1, 30))
    assert (result.code, result.out) == (70, "")


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["compare", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    script = (
        f"import sys; from heldout.cli import main; assert main({arguments}) == 0; "
        "assert not {'polars', 'scipy', 'numpy'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_on_a_terminal_unless_declined(no_color):
    leader, follower = os.openpty()
    command = [sys.executable, "-m", "heldout", "compare", *files(9, 1, 30)]
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run(command, stdout=follower, env=environment, check=True)
    assert (b"\x1b[" in os.read(leader, 4096)) == (not no_color)
    os.close(leader)
    os.close(follower)


def test_the_best_of_several_verifies_from_the_files_that_it_names(cli):
    for name, passes in (("old", 20), ("a", 25), ("b", 40)):
        write_jsonl(f"{name}.jsonl", [{"id": n, "score": n < passes} for n in range(40)])
    assert cli("compare", "old.jsonl", "a.jsonl", "b.jsonl", "--out", "r.json").code == 0
    assert cli("verify", "r.json").code == cli("verify", "r.json", "old.jsonl", "b.jsonl").code == 0
    write_jsonl("a.jsonl", [{"id": n, "score": 0} for n in range(40)])
    assert cli("verify", "r.json").code == 1
