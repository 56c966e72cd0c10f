"""The pytest plug-in, in sessions of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from repositories import commit_all

import heldout

TESTS = """
import os, pytest

def case_in(name, case):
    return case in eval(os.environ.get(name, "()"))

@pytest.fixture
def rig(case):
    if case_in("SETUP", case):
        raise OSError("no server")

@pytest.mark.heldout("support")
@pytest.mark.parametrize("case", range(40), ids=lambda case: f"c{case:02}")
def test_answer(case, rig, heldout_record):
    heldout_record(text="a reply", cost=float(os.environ.get("COST", 1)))
    if case_in("SKIP", case):
        pytest.skip()
    if case_in("CRASH", case):
        raise KeyError("reply")
    assert case < int(os.environ.get("PASSING", 30))

def test_plain():
    assert not os.environ.get("PLAIN")
"""


def session(*flags, cwd=None, **variables):
    command = [sys.executable, "-m", "pytest", "-p", "heldout.pytest_plugin", "-q", *flags]
    plain = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    env = plain | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | variables
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.fixture
def saved():
    Path("evals").mkdir()
    Path("evals/test_support.py").write_text(TESTS)
    commit_all()
    code, said = session("--heldout-save")
    assert code == 0 and "Saved 40 cases as @support" in said, said


def test_without_a_flag_nothing_changes_and_nothing_heavy_is_loaded():
    light = "def test_light():\n    import sys\n    assert not {'polars', 'numpy'} & {*sys.modules}"
    Path("test_support.py").write_text(TESTS + light)
    code, said = session("--strict-markers")
    assert code == 1 and "10 failed, 32 passed" in said, said


def test_the_verdict_and_unmarked_tests_decide_the_session(saved):
    code, said = session("--heldout", cwd="evals")
    assert code == 0 and "PASS." in said, said
    code, said = session("--heldout", PASSING="15")
    assert code == 1 and "FAIL." in said and "evals/test_support.py::test_answer[c15]" in said
    code, said = session("--heldout", PLAIN="1")
    assert code == 1 and "PASS." in said


def test_tests_that_do_not_run_are_holes(saved):
    code, said = session("--heldout", "-k", "not c2", PASSING="20")
    assert code == 1 and "10 ungraded" in said, said
    code, said = session("--heldout", SKIP="range(4)", CRASH="[4, 5, 6]", SETUP="[7, 8]")
    assert code == 1 and "4 ungraded" in said and "5 error" in said, said
    assert session("--heldout", "-k", "plain")[0] == 1
    assert session("--heldout", "evals/test_support.py::test_answer[c01]")[0] == 1
    assert "[tests_not_run]" in session("--heldout-save", "-k", "c1")[1]


def test_a_saved_suite_that_is_not_collected_stops_the_session():
    Path("test_support.py").write_text(TESTS)
    Path("test_other.py").write_text(TESTS.replace('"support"', '"other"'))
    commit_all()
    assert session("--heldout-save")[0] == 0
    heldout.save_baseline("release", "@other")
    heldout.save_baseline("unrelated", [{"id": "q1", "score": 1}])
    base = commit_all()
    code, said = session("--heldout", "test_other.py")
    assert code == 1 and "'support'" in said and "[no_marked_tests]" in said, said
    Path("test_support.py").unlink()
    shutil.rmtree(".heldout-baselines/support")
    assert "[no_marked_tests]" in session("--heldout", "--heldout-policy-from", base)[1]
    assert session("--heldout")[0] == 0


def test_the_policy_above_the_tests_holds_wherever_pytest_starts(saved):
    Path("pytest.ini").touch()
    Path("evals/heldout.toml").write_text('[check]\nguard = "cost:10%"\n')
    for folder in ("evals", "."):
        code, said = session("--heldout", cwd=folder, COST="2")
        assert code == 1 and "FAIL." in said, said
    Path("heldout.toml").write_text("[check]\n")
    Path("test_other.py").write_text(TESTS)
    assert "[several_policies]" in session("--heldout")[1]


def test_under_xdist(saved):
    xdist = ("-p", "xdist.plugin", "--numprocesses", "2")
    assert session("--heldout", *xdist)[0] == 0
    code, said = session("--heldout", *xdist, "-k", "not c1", PASSING="25")
    assert code == 1 and "0 won, 15 lost" in said and "10 ungraded" in said, said


def test_the_policy_is_that_of_the_suite(saved):
    Path("heldout.toml").write_text('[check.suites.support]\nguard = "cost:10%"\n')
    base = commit_all()
    assert session("--heldout", COST="2")[0] == 1
    Path("heldout.toml").write_text("[check.suites.other]\n")
    assert "[no_marked_tests]" in session("--heldout")[1]
    assert session("--heldout", "--heldout-policy-from", base)[0] == 0


def test_a_recorded_score_counts_and_a_failed_subtest_is_not_undone(cli):
    Path("test_marks.py").write_text(
        "import numpy, pytest\n"
        "pytestmark = pytest.mark.heldout\n"
        "def test_graded(heldout_record):\n"
        "    heldout_record(score=numpy.float32(0.5))\n"
        "    assert False\n"
        "def test_parts(subtests):\n"
        "    with subtests.test():\n"
        "        assert False\n"
    )
    assert "pytest --heldout-save" in session("--heldout")[1]
    code, said = session("--heldout-save")
    assert code == 0, said
    assert cli("baseline", "history", "main", "--format", "json").json["saves"][0]["score"] == 0.25
