"""`heldout run` with commands. The arm is a small script that misbehaves on request."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from itertools import chain
from pathlib import Path

import pytest
from filelock import FileLock

from heldout import Refusal
from heldout.runner import command
from heldout.storage import files
from support import FIXTURES, read_json, refused, write_jsonl

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the commands use POSIX signals")

ARM = """
import json, os, subprocess, sys, time
role, cases, out, *quirks = sys.argv[1:]
cases = [json.loads(line) for line in open(cases)]
with open(role + ".log", "a") as log:
    print(json.dumps([case["id"] for case in cases]), file=log)
starts = len(open(role + ".log").readlines())
if "hang" in quirks or ("hang later" in quirks and starts == 2):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    with open("pids", "a") as pids:
        print(os.getpid(), child.pid, file=pids)
    time.sleep(60)
if "dead" in quirks or starts <= quirks.count("stumble"):
    sys.exit("no such model")
if "crash" in quirks and starts == 1:
    cases = cases[:7]
if "stray" in quirks:
    cases = [json.loads(line) for line in open("cases.jsonl")]
with open(out + "/results.jsonl", "w") as results:
    for case in cases:
        if "skip" not in quirks or case["n"] % 10:
            print(json.dumps({"id": case["id"], "score": case[role]}), file=results)
sys.exit(1)
"""


def arm(role, *quirks):
    return shlex.join([sys.executable, "-S", "arm.py", role, "{cases}", "{out}", *quirks])


def flags(*quirks, baseline=None):
    systems = baseline or ["--baseline", arm("old")]
    return ["run", "--cases", "cases.jsonl", *systems, "--candidate", arm("new", *quirks)]


@pytest.fixture(autouse=True)
def cases(_isolated):
    Path("arm.py").write_text(ARM)
    rows = [{"id": f"q{n}", "n": n, "old": 0, "new": 1} for n in range(100)]
    write_jsonl("cases.jsonl", rows)
    return rows


@pytest.fixture
def run(cli):
    def run(*more, quirks=(), baseline=None):
        return cli(*flags(*quirks, baseline=baseline), "--work", "w", "--format", "json", *more)

    return run


def batches(role):
    return [json.loads(line) for line in Path(f"{role}.log").read_text().splitlines()]


def wait_for(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    raise AssertionError("it never happened")


def all_gone():
    pids = ",".join(Path("pids").read_text().split())
    states = subprocess.run(["ps", "-o", "stat=", "-p", pids], capture_output=True, text=True)
    return all(state.startswith("Z") for state in states.stdout.split())


def test_a_failing_exit_code_with_results_is_normal(run):
    done = run()
    assert (done.code, done.json["run"]["cases_run"]) == (0, 20)
    assert batches("old") == batches("new")
    assert len(batches("new")) == 1


def test_no_results_are_retried_once(run):
    assert run(baseline=["--baseline", arm("old", "stumble")]).code == 0
    assert [len(batches(role)) for role in ("old", "new")] == [2, 1]


def test_no_pass_rests_on_a_batch_that_gave_nothing_at_first(cli, run, cases):
    write_jsonl("cases.jsonl", cases[:20])
    report = run("--out", "r.json", quirks=["stumble"]).json
    assert (report["verdict"], report["reasons"][0]["code"]) == ("insufficient", "second_try")
    assert cli("verify", "r.json").code == 0
    assert run("--accept", "second_try", quirks=["stumble"]).code == 0


def test_nor_on_one_that_gave_results_only_when_the_run_was_resumed(cli, run, cases):
    write_jsonl("cases.jsonl", cases[:20])
    assert run(quirks=["stumble"] * 2).json["code"] == "command_failed"
    report = run("--out", "r.json", quirks=["stumble"] * 2).json
    assert (report["verdict"], report["reasons"][0]["code"]) == ("insufficient", "second_try")
    assert cli("verify", "r.json").code == 0


def test_a_wrong_command_fails_at_the_first_batch_and_can_be_corrected(run):
    done = run(quirks=["dead"])
    assert (done.code, len(batches("new"))) == (2, 2)
    assert "no such model" in done.err
    assert run().code == 0
    assert len(batches("old")) == 1


def test_a_crash_halfway_reruns_only_the_rest_and_no_pass_rests_on_those(cli, run, cases):
    write_jsonl("cases.jsonl", cases[:20])
    report = run("--gate", "better", "--min-delta", "0.3", "--out", "r.json", quirks=["crash"]).json
    assert (report["verdict"], report["reasons"][0]["code"]) == ("insufficient", "second_try")
    assert report["outcomes"]["candidate"]["absent"] == 0
    first, second = batches("new")
    assert second == first[7:]
    assert cli("verify", "r.json").code == 0
    assert run("--min-delta", "0.3", "--accept", "second_try", quirks=["crash"]).code == 0


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "os._exit(137)"])
def test_a_line_that_a_kill_cut_off_is_run_again(cli, ending):
    Path("cut.py").write_text(
        "import os, sys\n"
        "text = 'id,score\\n' + ''.join(f'{c},0.95\\n' for c in sys.argv[1].split(','))\n"
        "first = not os.path.exists('started') and open('started', 'w')\n"
        "with open(sys.argv[2] + '/r.csv', 'w') as file:\n"
        "    file.write(text[:-4] if first else text)\n"
        f"first and {ending}"
    )
    cut = shlex.join([sys.executable, "-S", "cut.py", "{id_list}", "{out}"])
    done = cli(*flags(baseline=["--baseline", cut]), "--no-early-stop", "--format", "json")
    assert done.json["primary"]["baseline"] == pytest.approx(0.95)


def test_nothing_that_a_command_forked_outlives_it(cli):
    forking = f"sh -c 'sleep 60 & echo $! >> pids; exec \"$@\"' sh {arm('old')}"
    assert cli(*flags(baseline=["--baseline", forking])).code == 0
    wait_for(all_gone)


def test_a_command_sets_variables_and_the_report_names_it_without_its_keys(cli):
    checking = f"sh -c 'test $MODEL = small && exec \"$@\"' sh {arm('old')}"
    keys = "API_KEY=hunter2 URL=https://me:hunter3@host X=sk-Abcdef0123456789Zz"
    done = cli(*flags(baseline=["--baseline", f"MODEL=small {keys} {checking}"]), "--out", "r.json")
    names = {role: each["name"] for role, each in read_json("r.json")["provenance"].items()}
    assert (done.code, names["candidate"]) == (0, "new")
    assert names["baseline"].startswith("MODEL=small API_KEY=*** URL=https://***@host X=*** sh")


def test_on_windows_a_backslash_is_part_of_a_path(monkeypatch):
    monkeypatch.setattr(command, "_WINDOWS", True)
    words = command.Command.parse(
        r'py evals\run.py "C:\My evals\\" {out}\r.jsonl', "candidate"
    ).words
    assert words == ("py", r"evals\run.py", r"C:\My evals\\", r"{out}\r.jsonl")


def test_on_windows_ids_do_not_reach_the_shell_of_a_cmd_file(monkeypatch):
    monkeypatch.setattr(command, "_WINDOWS", True)
    monkeypatch.setattr("shutil.which", lambda name, path: f"{name}.CMD")
    with refused("bad_command"):
        command.Command.parse("promptfoo {id_list} {out}", "candidate").check(["a&b"])


def test_cases_that_never_get_a_row_are_holes(run):
    report = run("--no-early-stop", "--batches", "1", quirks=["skip"]).json
    assert (report["outcomes"]["candidate"]["absent"], report["primary"]["wins"]) == (10, 90)


def test_rows_that_were_not_asked_for_do_not_count(run):
    report = run(quirks=["stray"]).json
    assert report["primary"]["n"] == 20
    assert "not_asked" in [warning["code"] for warning in report["warnings"]]


def test_a_timeout_ends_the_whole_group(run):
    done = run("--timeout", "1.5", quirks=["hang"])
    assert (done.code, "timed out after 1.5 s" in done.err) == (2, True)
    wait_for(all_gone)


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL"])
def test_it_resumes_after_a_signal_and_repeats_no_finished_batch(run, ending):
    more = ["--no-early-stop", "--batches", "3"]
    words = [sys.executable, "-m", "heldout", *flags("hang later"), "--work", "w", *more]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: Path("w/baseline/002/done.json").exists() and Path("pids").exists())
        assert "another run is using" in run(*more, quirks=["hang later"]).err
        process.send_signal(getattr(signal, ending))
    if ending == "SIGKILL":
        os.killpg(int(Path("pids").read_text().split()[0]), signal.SIGKILL)
    wait_for(all_gone)
    assert run(*more, quirks=["hang later"]).json["primary"]["wins"] == 100
    first, second, third = batches("old")
    assert batches("new") == [first, second, second, third]


def test_it_resumes_after_a_full_disk(run, monkeypatch):
    def full(path, content, draft, write=files.replace):
        if path.parent.name == "002":
            raise OSError(28, "No space left on device")
        write(path, content, draft)

    with monkeypatch.context() as patch:
        patch.setattr(files, "replace", full)
        assert "No space left" in run("--no-early-stop", "--batches", "2").err
    assert run("--no-early-stop", "--batches", "2").code == 0
    first, second, again = batches("new")
    assert (second, len(first) + len(second)) == (again, 100)


@pytest.mark.parametrize(
    "change",
    [("--alpha", "0.1"), ("--order-seed", "2"), ("--batches", "2"), ("--no-early-stop",)],
    ids=lambda change: change[0],
)
def test_a_folder_serves_one_question(run, change):
    run()
    done = run(*change)
    assert (done.code, change[0] in done.err) == (2, True)


def test_a_folder_serves_one_pair_of_systems_and_one_suite(run, cases):
    run()
    assert "differs in the candidate" in run(quirks=["other"]).err
    write_jsonl("cases.jsonl", [cases[0] | {"input": "edited"}, *cases[1:]])
    assert "differs in the cases" in run().err


def test_a_folder_that_is_not_ours_is_left_alone(run):
    Path("w").mkdir()
    Path("w/notes.txt").write_text("mine")
    assert "other files" in run().err
    Path("w/run.json").write_text('{"format": "heldout-work/v2"}')
    assert "heldout-work/v2" in run().err
    with FileLock("w/.lock"):
        assert "another run" in run().err


@pytest.mark.parametrize(
    ("text", "case", "message"),
    [
        ("x {id_list} {out}", "a,b", "no comma"),
        ("x {id_list} {out}", "--help", "no leading dash"),
        ("sh -c 'x {id_list} {out}'", "a b", "would interpret"),
        ("./ssh box x {id_list} {out}", "a;b", "would interpret"),
        ("x -c 'y {id_list}' {out}", "a;b", "would interpret"),
        ("x {ids} {out}", "a\nb", "line break"),
        ("x {ids} > {out}/r.jsonl", "a", "without a shell"),
        ("x {ids}", "a", "has no {out}"),
        ("x '{out}", "a", "quotes"),
        ("./absent {out}", "a", "cannot start"),
    ],
)
def test_commands_that_cannot_work(cli, text, case, message):
    write_jsonl("cases.jsonl", [{"id": case}])
    done = cli("run", "--cases", "cases.jsonl", "--baseline", text, "--candidate", text)
    assert (done.code, message in done.err) == (2, True)


def test_ids_reach_the_command_as_text(cli):
    ids = [f"{text} {n}" for n in range(5) for text in ("$HOME", "it's", "{out}", "é*")]
    write_jsonl("cases.jsonl", [{"id": case} for case in ids])
    Path("list.py").write_text(
        "import json, sys\n"
        "rows = [{'id': case, 'score': int(sys.argv[3])} for case in sys.argv[1].split(',')]\n"
        "json.dump(rows, open(sys.argv[2] + '/r.json', 'w'))"
    )
    old, new = (shlex.join([sys.executable, "list.py", "{id_list}", "{out}", s]) for s in "01")
    done = cli("run", "--cases", "cases.jsonl", "--baseline", old, "--candidate", new)
    assert "20 won" in done.out


def test_a_dry_run_starts_nothing(cli):
    done = cli(*flags(), "--dry-run", "--work", "w")
    assert "arm.py new w/candidate/001/cases.jsonl w/candidate/001/out" in done.out
    assert "At most 100 cases, in 7 batches" in done.out
    assert sorted(os.listdir()) == ["arm.py", "cases.jsonl"]


def test_progress_and_a_kept_folder_without_work(cli, cases, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", os.getcwd())
    write_jsonl("cases.jsonl", [case | {"new": 0} for case in cases])
    done = cli(*flags(), "--gate", "no_worse", "--margin", "0.1", "--max-cases", "30")
    assert (done.code, "20 of 100 cases: +0.0 points (-" in done.err) == (3, True)
    (kept,) = Path().glob("heldout-run-*")
    assert f"--work {kept.absolute()}" in done.err
    assert cli(*flags(), "--gate", "no_worse", "--margin", "0.1", "--work", kept).code == 0
    assert len({case for batch in batches("new") for case in batch}) == sum(
        map(len, batches("new"))
    )


def test_under_a_seal_only_the_optimize_side_is_run(cli, run):
    assert cli("init", "cases.jsonl").code == cli("seal").code == 0
    optimize = cli("split", "cases.jsonl", "--side", "optimize", "--format", "ids").out.split()
    report = run("--no-early-stop", "--batches", "1", quirks=["stray"]).json
    assert (report["split"], report["primary"]["n"]) == ("optimize", 80)
    assert sorted(batches("new")[0]) == sorted(optimize)
    assert "sealed" in cli(*flags(), "--split", "heldout").err


def test_a_stored_work_folder_resumes(cli):
    shutil.copytree(FIXTURES / "work-v1", ".", dirs_exist_ok=True)
    old, new = (f"python3 answer.py {prompt} {{ids}} {{out}}" for prompt in ("terse", "instructed"))
    systems = ["--baseline", old, "--candidate", new]
    done = cli("run", "--cases", "cases.jsonl", *systems, "--work", "work", "--format", "json")
    assert done.json["run"] == read_json("report.json")["run"]
    assert done.json["primary"]["p"] == read_json("report.json")["primary"]["p"]


def test_verify_makes_the_report_again_from_the_folder(cli, run, cases):
    write_jsonl("old.jsonl", [{"id": case["id"], "score": case["n"] % 4 > 0} for case in cases])
    against = ["--against", "old.jsonl"]
    run("--out", "short.json", "--max-cases", "20", "--order-seed", "1", baseline=against)
    run("--out", "report.json", baseline=against)
    starts = len(batches("new"))
    assert cli("verify", "short.json").code == 0
    shutil.move("w", "moved")
    assert cli("verify", "report.json", "--work", "moved").code == 0
    Path("short.json").write_text(json.dumps(read_json("short.json") | {"verdict": "pass"}))
    assert cli("verify", "short.json", "--work", "moved").code == 1
    results = Path("moved/candidate/001/out/results.jsonl")
    results.write_text(results.read_text().replace('"score": 1', '"score": 0', 1))
    assert cli("verify", "report.json", "--work", "moved").code == 1
    assert len(batches("new")) == starts


def test_against_a_saved_baseline_added_cases_are_not_paid_for(cli, run, cases):
    write_jsonl("old.jsonl", [{"id": case["id"], "score": 1} for case in cases[:60]])
    write_jsonl("cases.jsonl", [case | {"new": case["n"] > 0} for case in cases])
    assert cli("baseline", "save", "main", "old.jsonl").code == 0
    asked = ["--gate", "regression", "--max-broken", "0", "--confirm-broken", "--batches", "1"]
    report = run(*asked, "--out", "r.json", baseline=["--against", "@main"]).json
    assert (report["verdict"], report["broken"], report["run"]["cases_run"]) == ("fail", ["q0"], 60)
    assert batches("new")[1:] == [["q0"]] * 10
    assert cli("verify", "r.json").code == 0


def test_a_save_may_be_given_as_the_baseline_or_be_completed_by_its_command(cli, run, cases):
    write_jsonl("old.jsonl", [{"id": case["id"], "score": 0.5} for case in cases[:60]])
    assert cli("baseline", "save", "main", "old.jsonl").code == 0
    assert cli(*flags(baseline=["--baseline", "@main"])).code == 0
    both = ["--baseline", arm("old"), "--against", "@main"]
    report = run("--no-early-stop", "--batches", "2", "--out", "r.json", baseline=both).json
    assert (report["primary"]["n"], report["primary"]["baseline"]) == (100, pytest.approx(0.3))
    assert sorted(chain(*batches("old"))) == sorted(case["id"] for case in cases[60:])
    assert cli("verify", "r.json").code == 0


def test_a_race_resumes_and_verifies(cli, run, cases):
    write_jsonl("cases.jsonl", [c | {"near": c["n"] % 4 > 0, "poor": 0} for c in cases])
    more = ["--candidate", arm("near"), "--candidate", arm("poor"), "--order-seed", "1"]
    short = run(*more, "--max-cases", "20", "--out", "short.json").json
    assert (short["run"]["stopped"], short["race"]["winner"]) == ("budget", None)
    race = run(*more, "--concurrency", "1", "--out", "r.json").json["race"]
    assert race["winner"] == "new"
    for each in race["candidates"]:
        ran = list(chain(*batches(each["name"])))
        assert each["cases_run"] == len(ran) == len(set(ran))
    assert race["candidates"][2] == {
        "name": "poor",
        "cases_run": 20,
        "mean": 0,
        "dropped": "behind",
    }
    assert cli("verify", "short.json").code == cli("verify", "r.json").code == 0
    assert "differs in the candidate-3" in run(*more[:2]).err


def test_an_edited_prompt_does_not_inherit_a_verdict(cli, run):
    Path("prompt.txt").write_text("terse")
    quirks = ["--prompt=prompt.txt", "new.log"]  # The command itself appends to its log.
    assert run("--out", "r.json", quirks=quirks).code == run(quirks=quirks).code == 0
    Path("prompt.txt").write_text("wordy")
    done = run(quirks=quirks)
    assert (done.code, "change to 'prompt.txt'" in done.err) == (2, True)
    assert cli("verify", "r.json").code == 0


def test_no_pass_rests_on_batches_of_two_versions(cli, run):
    asked = ["--no-early-stop", "--batches", "2", "--out", "r.json"]
    assert run(*asked, "--max-cases", "60").json["warnings"] == []
    Path("arm.py").write_text(ARM + "# Edited")
    mixed = run(*asked)
    assert (mixed.code, mixed.json["reasons"][0]["code"]) == (3, "edited_between_batches")
    Path("r.json").rename("mixed.json")
    assert run(*asked, "--accept", "edited_between_batches").code == 0
    assert cli("verify", "r.json").code == cli("verify", "mixed.json").code == 0


def commit(*files):
    who = ["-c", "user.name=a", "-c", "user.email=a@example.invalid"]
    for words in (["init", "-q"], ["add", *files], [*who, "commit", "-qm", "next"]):
        subprocess.run(["git", *words], check=True)


def test_in_a_repository_the_tracked_files_are_part_of_the_systems(run):
    for name in ("model.py", "new.log", "r.json"):  # The candidate writes its log.
        Path(name).touch()
    commit(".")
    asked = ["--no-early-stop", "--batches", "2", "--out", "r.json"]
    assert run(*asked, "--max-cases", "60").json["warnings"] == []
    assert run(*asked, "--max-cases", "60").code == 3
    Path("model.py").write_text("edited")
    commit("model.py")
    assert "change to 'model.py'" in run(*asked, "--max-cases", "60").err
    assert run(*asked).json["reasons"][0]["code"] == "edited_between_batches"


def test_a_script_can_be_put_right_before_the_first_look(run):
    Path("arm.py").write_text(ARM.replace("case[role]", "'oops'"))
    assert "oops" in run().err
    Path("arm.py").write_text(ARM)
    assert run().json["warnings"] == []


def test_without_work_the_batches_stay_while_they_are_needed(cli, monkeypatch):
    def full(contents):
        raise Refusal("the disk is full", "Make room.")

    monkeypatch.setattr("tempfile.tempdir", os.getcwd())
    assert (cli(*flags()).code, list(Path().glob("heldout-run-*"))) == (0, [])
    Path("reports").mkdir()
    assert (
        cli(*flags(), "--out", "reports/r.json").code == cli("verify", "reports/r.json").code == 0
    )
    assert Path(read_json("reports/r.json")["inputs"]["work"]).parent == Path("reports")
    monkeypatch.setattr(files, "write_all", full)
    assert "batches are kept" in cli(*flags(), "--out", "r.md").err


@pytest.mark.parametrize("asked", [("--metric", "macro_f1"), ("--floor", "score:0.5")])
def test_a_dry_run_promises_no_saving_that_cannot_be_had(cli, asked):
    assert "All of them are run" in cli(*flags(), "--dry-run", *asked).out
