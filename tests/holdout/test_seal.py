import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cycles import (
    HELD,
    OPEN,
    cases,
    codes,
    gate,
    held_out,
    ids,
    ledger,
    sealed,
    status,
    write_plan,
    write_run,
    write_runs,
)

from heldout import Cycle, load_cases
from heldout.holdout.corpus import as_lines
from support import FIXTURES, LOGS, PUBLIC, needs_public, write_jsonl


def reseal(cli, rows, *flags):
    write_jsonl("cases.jsonl", rows)
    result = cli("seal", "--format", "json", *flags)
    assert result.code == 0, result.err
    return result.json


def test_init_then_seal_gives_the_plain_split(cli):
    write_jsonl("cases.jsonl", cases())
    assert cli("init", "cases.jsonl").code == 0
    assert cli("init", "cases.jsonl").code == 2
    assert "heldout seal" in status(cli)["next"]
    assert cli("seal", "--dry-run").code == 0
    assert not Path(".heldout").exists()
    assert cli("seal").code == 0
    assert held_out(cli) == set(HELD)
    assert "already sealed" in cli("seal").out
    assert len(ledger()) == 1


def test_every_example_in_the_first_plan_is_valid(cli):
    from heldout.holdout import plan

    write_jsonl("cases.jsonl", cases())
    cli("init", "cases.jsonl")
    lines = Path("heldout.toml").read_text().splitlines()
    text = "\n".join(
        line[2:] if line[:3] == "# [" or (line[:2] == "# " and " = " in line) else line
        for line in lines
    )
    assert plan.parse(text, "plan").leaks.against == ("prompts",)


def test_init_takes_the_cases_and_no_result_from_a_log(cli):
    assert "cannot serve" in cli("init", LOGS / "inspect" / "candidate.aborted.eval").err
    assert cli("init", LOGS / "inspect" / "baseline.eval", "--format", "json").json["total"] == 40
    first = json.loads(Path("cases.jsonl").read_text().splitlines()[0])
    assert {"id", "input", "expected"} <= set(first)
    assert not [key for key in first if key.startswith(("score", "text", "error"))]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("look = 2", "`look`"),
        ("[split]\ngroups = 'x'", "`groups`"),
        ("looks = 0", "looks"),
        ("[gate]\nalfa = 0.1", "alfa"),
        ("[gate]\nsplit = 'all'", "[bad_plan]"),
        ("[gate]\nshared_cases = true", "[bad_plan]"),
        ("lasting = true\n[gate]\nmetric = 'seconds'", "[not_for_lasting]"),
        ("[gate]\nname = 'regression'\n[generalization]", "[generalization]"),
        ("[generalization]\nship = 0.2", "rollback does not go with"),
        ("[split]\ngroup = 'nothing'", "no case has that field"),
        ("[split", "[bad_plan]"),
        ("[gate]\nmin_cases = 41", "too small ever to pass"),
        ("[gate]\ncluster = 'team'", "4 clusters"),
        ("[split]\nseed = 7", "committed in git"),
    ],
)
def test_a_plan_that_cannot_work_is_refused(cli, text, said):
    write_jsonl("cases.jsonl", cases(team=lambda k: k % 4))
    write_plan(text)
    result = cli("seal")
    assert result.code == 2
    assert said in result.err
    assert not Path(".heldout").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_plan_saved_another_way_is_the_same_plan(cli, encoding):
    sealed(cli)
    write_plan()
    text = Path("heldout.toml").read_text() + "# Café\n"
    Path("heldout.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert gate(cli, "good.jsonl").code == 0


@pytest.mark.skipif(not shutil.which("git"), reason="git is absent")
def test_a_chosen_seed_needs_the_plan_as_committed(cli):
    write_jsonl("cases.jsonl", cases())
    write_plan("[split]\nseed = 7\nfraction = 0.5")
    who = ["-c", "user.name=test", "-c", "user.email=test@invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*who, "commit", "-m", "Plan"]):
        subprocess.run(["git", *command], check=True, capture_output=True)
    write_plan("[split]\nseed = 8\nfraction = 0.5")
    assert cli("seal").code == 2
    write_plan("[split]\nseed = 7\nfraction = 0.5")
    assert cli("seal", "--format", "json").json["held_out"] == 100
    assert len(ledger()[0]["data"]["commit"]) >= 40


@pytest.mark.parametrize(
    ("plan", "fields"),
    [
        ("", {"input_ref": lambda k: f"r{k // 2}", "expected": lambda k: "same"}),
        ('[split]\ngroup = "pair"', {"pair": lambda k: k // 2}),
        ('[split]\ngroup = ["a", "b"]', {"a": lambda k: k // 20, "b": lambda k: k // 2 % 10}),
        (
            "[split]\nnear_copies = true",
            {"input": lambda k: f"{(k // 2 + 11) ** 19:x} {(k // 2 + 7) ** 23:x}" + "!" * (k % 2)},
        ),
    ],
)
def test_related_cases_stay_together(cli, plan, fields):
    sealed(cli, plan, cases(**fields))
    numbers = {int(case[1:]) for case in held_out(cli)}
    assert len(numbers) == 40
    assert numbers == {number ^ 1 for number in numbers}


def test_stratifying_puts_each_value_on_both_sides(cli):
    summary = sealed(cli, '[split]\nstratify = "kind"', cases(kind=lambda k: k // 2))
    assert summary["balance"][0] == {"fields": ["kind"], "values": 100, "untested": 0, "twins": 100}


def test_a_grown_corpus_keeps_every_side(cli):
    sealed(cli)
    assert reseal(cli, cases(201))["added"] == 1
    before = held_out(cli)
    assert before - {"q200"} == set(HELD)
    reseal(cli, cases(600)[::-1])
    assert {case for case in held_out(cli) if case <= "q200"} == before
    assert 55 < len(held_out(cli) - before) < 105


def test_renamed_and_returning_cases_keep_their_sides(cli):
    sealed(cli)
    reseal(cli, [row for row in cases() if row["id"] not in OPEN[:50]])
    shifted = [row | {"id": f"q{k + 1:03d}"} for k, row in enumerate(cases())]
    summary = reseal(cli, shifted)
    assert held_out(cli) == {f"q{int(case[1:]) + 1:03d}" for case in HELD}
    assert (summary["added"], codes(summary)) == (0, ["low_power"])


def test_a_new_case_follows_its_group_and_a_bridge_is_open(cli):
    rows = cases(team=lambda k: f"q{k:03d}")
    sealed(cli, '[split]\ngroup = "team"', rows)
    added = [
        {"id": "held", "team": HELD[0]},
        {"id": "open", "team": OPEN[0]},
        {"id": "bridge", "team": HELD[1], "input_ref": OPEN[1]},
    ]
    assert reseal(cli, rows + added)["judged"] == 40
    assert held_out(cli) == {*HELD, "held"}


def test_undoing_an_edit_does_not_undo_a_peek(cli):
    sealed(cli)
    reseal(cli, [row | {"input": "other"} if row["id"] == HELD[0] else row for row in cases()])
    cli("peek", "base.jsonl", "good.jsonl", "--case", HELD[0], "--reason", "why")
    reseal(cli, cases())
    assert held_out(cli) == set(HELD[1:])


def test_only_a_recorded_redraw_changes_the_split(cli):
    sealed(cli, "reuse_exposed = true", cases(team=lambda k: k // 2))
    write_plan('reuse_exposed = true\n[split]\ngroup = "team"')
    assert "--redraw" in cli("seal").err
    assert cli("seal", "--redraw").code == 2
    assert cli("seal", "--redraw", "--reason", "teams are related").code == 0
    assert ledger()[-1]["data"]["redraw"] == "teams are related"
    assert status(cli)["exposed"] >= len(held_out(cli) & set(OPEN)) > 0
    assert {"exposed", "redrawn"} <= set(codes(gate(cli, "good.jsonl").json))


def test_seen_cases_are_exposed(cli):
    assert sealed(cli, "", None, "--seen")["judged"] == 0
    assert "reuse_exposed" in gate(cli, "good.jsonl").err
    write_plan("reuse_exposed = true")
    cli("seal")
    assert gate(cli, "good.jsonl").json["exposed"] is True


def test_a_terminal_is_asked_whether_results_were_seen(cli, monkeypatch):
    from io import StringIO

    monkeypatch.setattr("heldout.cli.holdout._on_terminal", lambda: True)
    monkeypatch.setattr(sys, "stdin", StringIO("y\n"))
    assert sealed(cli)["judged"] == 0


def test_a_nested_project_gets_no_second_budget(cli, monkeypatch):
    sealed(cli)
    Path("inner").mkdir()
    monkeypatch.chdir("inner")
    write_jsonl("cases.jsonl", [row | {"id": "x" + row["id"]} for row in cases()])
    write_plan()
    assert "already sealed" in cli("seal").err


def test_the_preview_advises_only_where_it_matters(cli):
    write_plan()
    write_jsonl("cases.jsonl", cases(topic=lambda k: k % 2))
    assert "[split]" not in cli("seal", "--dry-run").out
    assert "same topic  40 of 40" in cli("seal", "--dry-run", "--by", "topic").out
    write_jsonl("cases.jsonl", cases(source=lambda k: k // 2))
    assert 'set group = ["source"] under [split].\n' in cli("seal", "--dry-run").out
    write_jsonl("cases.jsonl", [row | {"topic": row["id"] in OPEN[:2]} for row in cases()])
    assert "topic  1 of 2 values" in cli("seal", "--dry-run").out
    assert 'set stratify = ["topic"] under [split]. That now takes' in cli("seal").out


def test_a_vault_keeps_lines_as_json_writes_them():
    records = [{"id": "a", "all": [{"id": "é\n"}, {"id": float("nan")}]}, {"id": "b"}]
    assert as_lines(records).decode() == "".join(json.dumps(each) + "\n" for each in records)
    assert as_lines([]) == b""


@needs_public
def test_the_preview_shows_twins_and_untested_faults(cli):
    lines = (PUBLIC / "cloudopsbench" / "cloudopsbench-cases.jsonl").read_text().splitlines()
    write_jsonl("cases.jsonl", [r for r in map(json.loads, lines) if r["system"] == "boutique"])
    write_plan()
    shown = cli("seal", "--dry-run").out
    assert "59 of 90" in shown
    assert "8 of 40" in shown


def test_a_project_of_the_first_format_opens(cli):
    shutil.copytree(FIXTURES / "formats" / "cycle-v1", ".", dirs_exist_ok=True)
    found = status(cli)
    assert (found["cycle"], found["state"], found["verdict"]) == ("one", "closed", "pass")
    assert (found["optimize"], found["held_out"], found["warnings"]) == (25, 5, [])
    assert [event["kind"] for event in found["history"]] == ["seal", "unseal", "look", "peek"]


@pytest.mark.skipif(not shutil.which("git"), reason="git is absent")
def test_a_clone_with_an_earlier_plan_is_told_to_pull(cli, tmp_path_factory):
    remote = str(tmp_path_factory.mktemp("remote"))
    for command in (["init", "--bare", remote], ["init"], ["remote", "add", "origin", remote]):
        subprocess.run(["git", *command], check=True, capture_output=True)
    sealed(cli, "[ledger]")
    cli("next", "two")
    write_plan("[ledger]")
    assert "Pull" in gate(cli, "good.jsonl").err
    assert "Pull" in cli("seal").err


def test_a_shared_label_does_not_make_new_cases_stand_in_for_a_removed_one(cli):
    rows = [{"id": case, "topic": "dates"} for case in ids(500)]
    sealed(cli, "", rows[:200])
    write_jsonl("cases.jsonl", [row for row in rows if row["id"] != HELD[0]])
    grown = cli("seal", "--format", "json").json
    assert (grown["added"], codes(grown)) == (300, ["held_out_altered"])
    assert 80 < grown["held_out"] < 120


@pytest.mark.parametrize("field", ["input", "sentence"])
def test_renumbering_the_corpus_opens_no_held_out_case(cli, field):
    sealed(cli, "", [{"id": case, field: f"text of {case}"} for case in ids()])
    now = dict(zip(ids(), reversed(ids()), strict=True))
    write_jsonl("cases.jsonl", [{"id": case, field: f"text of {was}"} for case, was in now.items()])
    safe = {case for case in OPEN if now[case] in OPEN}
    assert len(safe) < len(OPEN)
    assert {case.id for case in Cycle().train + Cycle().validation} == safe
    with pytest.warns(UserWarning, match="holds out"):
        assert {case.id for case in load_cases("cases.jsonl")} == safe
    report = cli("compare", "base.jsonl", "good.jsonl", "--format", "json").json
    assert report["primary"]["n"] == len(safe)
    cli("seal")
    assert {now[case] for case in held_out(cli)} == set(HELD)


def test_results_read_beside_a_plan_without_its_seal_draw_a_warning(cli):
    write_jsonl("cases.jsonl", cases())
    write_plan()
    write_runs()
    compare = ("compare", "base.jsonl", "good.jsonl", "--format", "json")
    assert "plan_unsealed" in codes(cli(*compare).json)
    cli("seal", "--seen")
    assert "plan_unsealed" not in codes(cli(*compare).json)


@pytest.mark.parametrize("padding", ["", " with many more words" * 5], ids=["short", "long"])
def test_runs_under_other_ids_are_screened_by_their_inputs_beside_a_list_of_cases(cli, padding):
    rows = cases(input=lambda k: f"question {k}{padding}")
    sealed(cli, rows=rows)
    run = [{"id": f"new-{k}", "input": row["input"], "score": 1} for k, row in enumerate(rows)]
    write_jsonl("run.jsonl", run)
    write_jsonl("ids.jsonl", [{"id": row["id"]} for row in run])
    report = cli("compare", "run.jsonl", "run.jsonl", "--cases", "ids.jsonl", "--format", "json")
    assert report.json["primary"]["n"] == 160


def test_the_preview_asks_for_no_stratum_of_must_pass_cases(cli):
    write_jsonl(
        "cases.jsonl", cases(team=lambda k: k % 4, must_pass=lambda k: f"q{k:03d}" == OPEN[0])
    )
    write_plan()
    assert "Never tested" not in cli("seal", "--dry-run").out


def test_a_formatter_does_not_damage_the_seal(cli):
    sealed(cli)
    (path,) = Path(".heldout").glob("seal-*.json")
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True) + "\n")
    with open(".heldout/ledger.jsonl", "a") as file:
        file.write("\n")
    assert gate(cli, "good.jsonl").code == 0


@pytest.mark.parametrize(("asked", "fresh"), [("question", len(HELD[10:])), ("another", len(HELD))])
def test_held_out_cases_that_a_save_covers_count_as_seen(cli, asked, fresh):
    rows = [{"id": case, "input": f"{asked} {int(case[1:])}"} for case in OPEN + HELD[:10]]
    write_jsonl("earlier.jsonl", rows)
    write_run("saved.jsonl", OPEN, OPEN + HELD[:10])
    assert cli("baseline", "save", "main", "saved.jsonl", "--cases", "earlier.jsonl").code == 0
    summary = sealed(cli)
    assert (summary["judged"], "seen_in_save" in codes(summary)) == (fresh, fresh < len(HELD))
