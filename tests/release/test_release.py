"""What release d4516b4 stored and printed, against today's heldout. See record.py."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from release import commands, inputs
from release.commands import RECORDED, call, play

import heldout
from heldout import _version
from support import read_json

SURFACE = read_json(RECORDED / "surface.json")
CODES = {"pass": 0, "fail": 1, "not_passed": 1, "insufficient": 3}
# These must still be there, and may say something else.
FREE = {"at", "message", "next", "revision", "summary", "warnings"}


def recorded(name):
    return [json.loads(line) for line in (RECORDED / f"{name}.jsonl").read_text().splitlines()]


def lost(then, now, free=FREE, path=""):
    """The places where today's JSON lacks, or has changed, what the release's had."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key not in now:
                yield f"{path}.{key} is gone"
            elif key == "reasons":  # More may follow the headline.
                yield from lost(value[:1], now[key][:1], free, f"{path}.{key}")
            elif key not in free:
                yield from lost(value, now[key], free, f"{path}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for n, pair in enumerate(zip(then, now, strict=True)):
            yield from lost(*pair, free, f"{path}[{n}]")
    elif now != (pytest.approx(then, rel=1e-6) if isinstance(then, float) else then):
        yield f"{path} was {then!r}, is {now!r}"


@pytest.fixture(scope="module")
def made_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        inputs.comparisons()
        shutil.copytree(RECORDED / "reports", "stored")
    return folder


@pytest.fixture
def files(made_once, monkeypatch):
    monkeypatch.chdir(made_once)


@pytest.fixture(params=[0, 1], ids=["today", "next-revision"])
def revision(request, monkeypatch):
    monkeypatch.setattr(_version, "EVALUATOR_REVISION", _version.EVALUATOR_REVISION + request.param)


def restore(cycle):
    inputs.project(140 if cycle == "after-next" else 60)
    shutil.copytree(RECORDED / "cycles" / cycle, ".", dirs_exist_ok=True)


def test_the_comparison_of_outputs_notices_a_loss():
    then = {"a": 1.0, "b": [1, 2], "message": "x", "c": {"d": None}}
    assert not list(lost(then, then | {"message": "y", "new": 1}))
    assert len(list(lost(then, {"a": 1.01, "b": [1], "c": {}}))) == 4


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("better", "9e91ad4fa74c58171222c012da496344cc1822d453c7324971f38d6e5b3ee2f1"),
        ("no-worse", "dc8acb76fa82cfcacc9f5a6683d4698ea4992711b80c3721af3b115e3481fcb8"),
        ("regression", "f7c4883d24eedf8c21f1fb3d22fb9105611396fa16d92fe9e0aa96805b5dd630"),
        ("oracle", "cf1bd28be5be389caccc2772c570837ad6602fd6bf4517772295f0e28838e4db"),
        ("retrieval", "37464aa4df74b264773be813dfbcd061eb102e72c4a1b53f49f17597e97c1cab"),
        ("ranking", "97d7e5cf600ed7ff6cce8693d3593897648b83f918495bd2263847c5bd5e98cb"),
    ],
)
def test_literal_ids(files, revision, name, expected):
    assert call(commands.SAVING[name])["out"]["id"] == expected


@pytest.mark.parametrize("name", commands.SAVING)
def test_a_command_saves_what_it_saved(files, monkeypatch, name):
    if name == "replay":  # Its record names the revision, and its report names the record.
        monkeypatch.setattr(_version, "EVALUATOR_REVISION", 1)
    assert call(f"{commands.SAVING[name]} --out now.json")["code"] == SURFACE["codes"][name]
    assert not list(lost(read_json(f"stored/{name}.json"), read_json("now.json")))


@pytest.mark.parametrize("name", commands.COMPARISONS)
def test_a_stored_report_verifies(files, revision, cli, name):
    result = cli("verify", f"stored/{name}.json", *shlex.split(commands.COMPARISONS[name])[:2])
    assert result.code == 0, result


@pytest.mark.parametrize(
    "path",
    sorted([*RECORDED.glob("reports/*.json"), *RECORDED.glob("cycles/*/*.json")]),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_a_stored_report_opens_whole_and_redraws(cli, path):
    stored = read_json(path)
    outs = ["a.txt", "a.md", "a.html"]
    if "verdict" in stored:
        outs.append("a.xml")
        assert not list(lost(stored, heldout.Report.load(path).to_dict(), free=()))
    text = ["--include-text"] if path.stem == "include-text" else []
    result = cli("report", path, *text, "--format=json", *(f"--out={out}" for out in outs))
    assert result.code == CODES[stored.get("verdict", "pass")]
    assert not list(lost(stored, result.json, free=()))
    assert stored["id"][:12] in Path("a.html").read_text(encoding="utf-8")
    assert all(Path(out).stat().st_size for out in outs)


@pytest.mark.parametrize("then", recorded("others"), ids=lambda then: then["line"][:60])
def test_a_command_prints_what_it_printed(files, monkeypatch, then):
    if then["line"].startswith("replay"):
        monkeypatch.setattr(_version, "EVALUATOR_REVISION", 1)
    assert not list(lost(then, call(then["line"])))


@pytest.mark.parametrize("name", commands.STORIES)
def test_a_new_cycle_goes_as_it_went(name):
    inputs.project()
    Path("heldout.toml").write_text(commands.PLAN)
    # A new vault has a new secret, which enters these.
    keyed = {"id", "report", "vault", "seal_digest"} if name == "keys" else set()
    assert not list(lost(recorded(f"story-{name}"), play(commands.STORIES[name]), FREE | keyed))


@pytest.mark.parametrize("cycle", commands.CYCLES)
def test_a_stored_cycle_goes_on(cycle):
    restore(cycle)
    then, now = recorded(f"cycles/{cycle}"), play(commands.going_on(cycle))
    for results in (then, now):  # `next` writes a vault anew, under a name that is never the same.
        results[-2]["out"]["vault"] = bool(results[-2]["out"]["vault"])
    if cycle == "after-next":  # Corrected: the release handed out the spent cases too.
        spent = heldout.compute_held_out_set(case["id"] for case in inputs.cases(60))
        then[1]["out"] = [case for case in then[1]["out"] if case["id"] not in spent]
    assert not list(lost(then, now))


@pytest.mark.parametrize(
    "path",
    sorted(RECORDED.glob("cycles/*/*.json")),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_a_stored_look_verifies_and_repeats_for_free(revision, path):
    cycle, stored = path.parent.name, read_json(path)
    restore(cycle)
    if cycle == "after-next":  # The look was at the runs as they were before the corpus grew.
        inputs.project()
        inputs.write("cases.jsonl", inputs.cases(140))
    ledger = Path(".heldout/ledger.jsonl").read_bytes()
    runs = "{baseline} {candidate} ".format(**stored["inputs"])
    runs += commands.WITH_KEY if "vault" in cycle else ""
    assert call(f"verify {path.name} {runs}")["code"] == 0
    if cycle != "after-next":
        assert not list(lost(stored, call(f"gate {runs}")["out"]))
    assert Path(".heldout/ledger.jsonl").read_bytes() == ledger


@pytest.mark.parametrize("spelling", [int, float, bool])
def test_a_stored_look_knows_its_runs_in_another_spelling(spelling):
    restore("look-spent")
    (path,) = RECORDED.glob("cycles/look-spent/*.json")
    runs = [read_json(path)["inputs"][role] for role in ("baseline", "candidate")]
    rows = map(json.loads, Path(runs[1]).read_text().splitlines())
    inputs.write(runs[1], [row | {"score": spelling(row["score"])} for row in rows])
    assert call(f"gate {shlex.join(runs)}")["out"]["id"] == read_json(path)["id"]
    assert call(f"verify {path.name} {shlex.join(runs)}")["code"] == 0


def test_a_stored_look_counts_against_the_budget(revision):
    restore("look-spent")
    assert call("status")["out"]["looks_left"] == 1
    last = call("gate old.jsonl poor.jsonl")["out"]
    assert (last["cycle"]["look"], last["cycle"]["closed"]) == (2, True)
    assert call("gate old.jsonl new.jsonl")["code"] == 2


@pytest.mark.parametrize("command", SURFACE["flags"])
def test_every_released_flag_is_used_here(command):
    lines = [f"{line} --out" for line in commands.SAVING.values()] + commands.OTHERS
    for story in (*commands.STORIES.values(), commands.going_on("vault")):
        lines += story
    used = {word for line in lines if line.split()[0] == command for word in line.split()}
    assert set(SURFACE["flags"][command]) <= used | {"--format"}


@pytest.mark.parametrize(
    ("line", "formats"),
    [
        (f"compare {commands.PAIR}", "text markdown html junit"),
        ("report stored/better.json", "text markdown html junit"),
        (f"rank {commands.PAIR}", "text markdown html"),
        ("split cases.jsonl --side heldout", "text ids jsonl"),
    ],
)
def test_every_released_format_prints(files, cli, line, formats):
    results = [cli(*line.split(), "--format", format) for format in formats.split()]
    assert {result.code for result in results} == {0}
    assert len({result.out for result in results}) == len(results)


def test_completion_keeps_its_flags(cli):
    assert {"--shell", "--output", "-o"} <= set(cli("--install-completion", "--help").out.split())


def test_a_program_sees_what_it_saw():
    inputs.comparisons()
    program = Path(__file__).with_name("program.py")
    now = json.loads(subprocess.check_output([sys.executable, program]))
    assert not list(lost(read_json(RECORDED / "program.json"), now))
    assert set(SURFACE["exports"]) <= set(heldout.__all__)
    assert all(name in program.read_text() for name in SURFACE["exports"])
