import itertools
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import heldout
from heldout import Refusal
from heldout.oracles import regex
from support import refused, write_jsonl

BACKTRACKS, STUCK = "(a+)+$", "a" * 60 + "!"
READY = "import sys, time\nprint('\"ready\"', flush=True)\nsys.stdin.readline()\n"
COMPILED = READY + "print(0, flush=True)\nsys.stdin.readline()\n"

# The command line in a process of its own. It says when its imports are done, and at the end
# whether any process that it started is still there.
WATCHED = """
import signal, subprocess, sys
from heldout import cli
from heldout.oracles import regex

signal.signal(signal.SIGINT, signal.default_int_handler)
started, popen, search = [], subprocess.Popen, regex.RegexPool.wait
subprocess.Popen = lambda *a, **k: started.append(popen(*a, **k)) or started[-1]
regex.RegexPool.wait = lambda *a: print("searching", flush=True) or search(*a)
try:
    sys.exit(cli.main(sys.argv[1:]))
finally:
    print("reaped", [process.returncode is not None for process in started])
"""


@pytest.fixture
def workers(monkeypatch):
    """Every process that the test starts. None may be left when it ends."""
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k)) or started[-1]
    )
    yield started
    assert all(process.returncode is not None for process in started)


def compare(patterns, text="a", **options):
    cases = [
        {"id": f"q{n}", "oracle": {"kind": "regex", "pattern": p}} for n, p in enumerate(patterns)
    ]
    run = [{"id": case["id"], "text": text} for case in cases]
    return heldout.compare(run, run, cases=cases, **options)


def watched(interrupt=False):
    """Grade a pattern that backtracks for ever, under a watchdog that does not trust our own."""
    oracle = {"kind": "regex", "pattern": BACKTRACKS}
    write_jsonl("cases.jsonl", [{"id": case, "oracle": oracle} for case in ("fine", "stuck", "z")])
    write_jsonl("a.jsonl", [{"id": "fine", "text": "a"}, {"id": "stuck", "text": STUCK}])
    command = [
        sys.executable,
        "-c",
        WATCHED,
        "compare",
        "a.jsonl",
        "a.jsonl",
        "--cases=cases.jsonl",
    ]
    environment = os.environ | {"PYTHONPATH": str(Path(heldout.__file__).parents[1])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "searching\n"
            if interrupt:
                process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=10)
        finally:
            process.kill()
    return process.returncode, out, " ".join(err.split())


def test_a_backtracking_pattern_refuses_and_names_its_case():
    code, out, err = watched()
    assert (code, out) == (2, "reaped [True]\n")
    assert "a.jsonl line 2" in err
    assert "timed out after 2 seconds on case 'stuck'" in err


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_leaves_no_worker():
    code, out, err = watched(interrupt=True)
    assert code not in (0, 1, 2, 3)
    assert out == "reaped [True]\n"
    assert "timed out" not in err


def test_one_isolated_worker_runs_every_pattern_and_none_is_compiled_here(workers, monkeypatch):
    compiled, compile_here = [], re._compile
    monkeypatch.setattr(re, "_compile", lambda p, f: compiled.append(p) or compile_here(p, f))
    patterns = [f"secret{n}|'\"\n" for n in range(2000)]
    report = compare(patterns, text="x secret7 \u2028é", extract="x (secret.*)")
    assert report.primary.baseline == 1 / 2000
    assert [process.args[1:] for process in workers] == [["-I", "-S", str(regex._HELPER)]]
    assert not [pattern for pattern in compiled if "secret" in str(pattern)]


def test_many_patterns_are_shared_out_and_one_hang_ends_every_worker(workers, monkeypatch):
    monkeypatch.setattr("heldout.oracles.regex._PATTERNS_EACH", 2)
    monkeypatch.setattr(os, "cpu_count", lambda: 3)
    patterns = ["a", "b", "c", "d", "a", "e", "f"]
    assert compare(patterns, text="b c f").to_frame()["baseline"].to_list() == [0, 1, 1, 0, 0, 0, 1]
    assert len(workers) == 3
    monkeypatch.setattr(regex, "DEADLINE", 0.5)
    with refused("pattern_timed_out", "timed out.*case 'q8'"):
        compare([*patterns, "g", BACKTRACKS], text="a" * 27 + "!")


def test_a_repeated_pattern_is_validated_once(workers, monkeypatch):
    sent, send = [], regex._Worker.send
    monkeypatch.setattr(regex._Worker, "send", lambda *a: sent.append(a[1:]) or send(*a))
    compare(["a", "b"] * 5)
    compiled = [pair[0] for name, pairs in sent if name == "compile" for pair in pairs]
    assert compiled == ["a", "b"]


def test_texts_larger_than_a_pipe_go_there_and_back(workers):
    run = [{"id": n, "text": "é" * 300_000, "expected": "é" * 300_000} for n in range(3)]
    assert heldout.compare(run, run, extract="(.+)").primary.baseline == 1


@pytest.mark.parametrize("pattern", ["(", "a{99999999999}", "(" * 2000 + ")" * 2000])
def test_an_invalid_pattern_refuses_even_if_its_case_is_not_selected(workers, pattern):
    with refused("invalid_pattern", "of case 'q1' is invalid"):
        compare(["a", pattern], trained_on=["q1"])


@pytest.mark.parametrize(("extract", "message"), [("(", "is invalid"), ("a", "has no group")])
def test_a_bad_extract_refuses(workers, extract, message):
    with pytest.raises(Refusal, match=message):
        compare(["a"], extract=extract)


def test_the_budget_bounds_all_operations_together(workers):
    with refused("regex_budget_spent", "budget of 0.05 seconds.*--regex-budget"):
        compare([BACKTRACKS] * 2000, text="a" * 16 + "!", regex_budget=0.05)


def test_every_worker_draws_on_the_one_budget(workers, monkeypatch):
    monkeypatch.setattr("heldout.oracles.regex._PATTERNS_EACH", 1)
    monkeypatch.setattr(os, "cpu_count", lambda: 3)
    clock = SimpleNamespace(monotonic=itertools.count(0, 10).__next__, sleep=lambda _: None)
    monkeypatch.setattr(regex, "time", clock)
    # Each wait takes 10 seconds. Three patterns are compiled, and then searched for in each arm.
    assert compare(["a", "b", "c"], regex_budget=95).primary.n == 3
    with refused("regex_budget_spent", "budget of 25 seconds"):
        compare(["a", "b", "c"], regex_budget=25)


def test_a_worker_that_cannot_start_refuses(workers, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(Path("no-python").resolve()))
    with refused("regex_worker_failed"):
        compare(["a"])


@pytest.mark.parametrize(
    "script",
    [
        "raise SystemExit(3)",
        "print('hello')",
        READY,
        READY + "print('true')",
        READY + "sys.stdout.write('0\\n0\\n')",
        READY + "time.sleep(9)",
        READY + "print(0, end='', flush=True); time.sleep(9)",
        COMPILED + "print(1)",
        COMPILED + "print()",
        COMPILED + "sys.stdout.buffer.write(b'\\xff\\n')",
        COMPILED + "print('true', flush=True); input(); print('true'); sys.exit(4)",
    ],
)
def test_no_failure_of_the_worker_becomes_a_grade(workers, monkeypatch, script):
    Path("worker.py").write_text(script)
    monkeypatch.setattr(regex, "_HELPER", Path("worker.py"))
    if "sleep" in script:
        monkeypatch.setattr(regex, "DEADLINE", 0.2)
    with refused("pattern_timed_out" if "sleep" in script else "regex_worker_failed"):
        compare(["a"])
