import json
import shutil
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
)

from support import write_jsonl

BINDING = "[generalization]\nship = 0.7\nrollback = 0.3"


@pytest.mark.parametrize(
    ("plan", "candidate", "code", "decision"),
    [
        ("", "good", 0, "ship"),
        ("", "memorised", 3, "hold"),
        ("", "worse", 1, "rollback"),
        (BINDING, "good", 0, "ship"),
        (BINDING, "memorised", 1, "rollback"),
        (BINDING, "worse", 1, "rollback"),
    ],
)
def test_only_a_general_gain_ships(cli, plan, candidate, code, decision):
    sealed(cli, plan)
    result = gate(cli, f"{candidate}.jsonl")
    assert (result.code, result.json["generalization"]["decision"]) == (code, decision)
    assert status(cli)["state"] == "closed"


def test_the_report_has_both_sides_and_no_case(cli):
    sealed(
        cli, 'hypothesis = "It helps."\nexpected_failures = ["Long ones."]\n[gate]\nslice = "id"'
    )
    result = gate(cli, "good.jsonl", "--out", "gate.html", "--out", "gate.md")
    report = result.json
    assert report["primary"] == report["strata"]["held_out"]
    assert (report["primary"]["n"], report["strata"]["optimize"]["n"]) == (40, 160)
    assert report["primary"]["p"] == pytest.approx(0.5**20)
    assert report["generalization"]["ratio"] == 1
    assert report["cycle"]["hypothesis"] == "It helps."
    assert report["cycle"]["expected_failures"] == ["Long ones."]
    assert report["exposed"] is False
    shown = result.out + Path("gate.html").read_text("utf-8") + Path("gate.md").read_text("utf-8")
    assert not [case for case in HELD if case in shown]


def test_the_same_inputs_replay_and_others_are_refused(cli):
    sealed(cli)
    first = gate(cli, "memorised.jsonl")
    write_run("again.jsonl", OPEN + HELD[::2], ids()[::-1])
    again = gate(cli, "again.jsonl")
    files = {"inputs": {}, "provenance": None}
    assert again.json | files == first.json | files
    assert "no look was spent" in again.err
    other = gate(cli, "good.jsonl")
    assert (other.code, other.json["verdict"]) == (2, "refused")
    assert [entry["kind"] for entry in ledger()] == ["seal", "look"]


def test_an_open_look_tells_no_failure_from_another(cli):
    sealed(cli, "looks = 3")
    held, worse = gate(cli, "memorised.jsonl"), gate(cli, "worse.jsonl")
    for result in (held, worse):
        assert (result.code, result.json["verdict"]) == (1, "not_passed")
        assert not any(result.json[k] for k in ("primary", "strata", "generalization", "outcomes"))
    differing = {key for key in held.json if held.json[key] != worse.json[key]}
    assert differing == {"id", "reasons", "cycle", "inputs"}
    assert [entry["data"]["verdict"] for entry in ledger()[1:]] == ["not_passed"] * 2
    assert gate(cli, "memorised.jsonl").json == held.json
    last = gate(cli, "good.jsonl")
    assert (last.code, last.json["cycle"]["look"]) == (0, 3)


@pytest.mark.parametrize(("looks", "code"), [(1, 0), (2, 1)])
def test_each_look_is_tested_at_its_share_of_alpha(cli, looks, code):
    sealed(cli, f"looks = {looks}")
    write_run("five.jsonl", HELD[::2] + HELD[1:10:2])  # p = 1/32, between 0.025 and 0.05.
    assert gate(cli, "five.jsonl").code == code


@pytest.mark.parametrize(
    "rows",
    [
        [{"id": case, "score": 1} for case in OPEN],
        [{"id": case, "score": 1} for case in OPEN + HELD[1:]],
        [{"id": case, "note": "unscored"} for case in ids()],
        [{"id": case, "score": 1 if case in OPEN else None} for case in ids()],
        [{"id": case, "score": "SECRET" if case == HELD[3] else 1} for case in ids()],
        [{"id": case, "score": 1} for case in ids()] + [{"id": HELD[3], "score": 0}],
    ],
)
def test_a_wrong_file_costs_nothing_and_shows_nothing(cli, rows):
    sealed(cli)
    result = gate(cli, write_jsonl("wrong.jsonl", rows))
    assert (result.code, result.json["verdict"]) == (2, "refused")
    assert "SECRET" not in result.err
    assert HELD[3] not in result.err or "no row" in result.err
    assert gate(cli, "good.jsonl").code == 0


def test_a_plan_may_trust_holes_but_not_a_run_of_the_wrong_side(cli):
    sealed(cli, "[gate]\ntrust_holes = true")
    assert gate(cli, write_run("open.jsonl", OPEN, OPEN)).code == 2
    result = gate(cli, write_run("short.jsonl", ids(), OPEN + HELD[1:]))
    assert result.json["outcomes"]["candidate"]["absent"] == 1


def test_the_optimize_side_is_needed_only_if_the_ratio_binds(cli):
    sealed(cli, BINDING)
    write_run("held.jsonl", HELD, HELD)
    assert "optimize" in gate(cli, "held.jsonl").err
    write_plan()
    cli("seal")
    result = gate(cli, "held.jsonl")
    assert (result.code, result.json["strata"]["optimize"]) == (0, None)


def test_check_reads_no_held_out_score(cli):
    sealed(cli)
    rows = [{"id": case, "score": 1 if case in OPEN else "junk"} for case in ids()]
    good, junk = (gate(cli, run, "--check") for run in ("good.jsonl", write_jsonl("j.jsonl", rows)))
    assert (good.code, good.out) == (0, junk.out)
    assert gate(cli, write_run("open.jsonl", OPEN, OPEN), "--check").code == 2
    assert len(ledger()) == 1


def test_an_edited_plan_is_named_but_a_comment_is_not_an_edit(cli):
    sealed(cli)
    write_plan("[gate]\nalpha = 0.4")
    assert "gate.alpha was not set and is 0.4" in gate(cli, "good.jsonl").err
    assert "Undo the edit" in status(cli)["next"]
    write_plan("# A thought.")
    assert gate(cli, "good.jsonl").code == 0


@pytest.mark.parametrize("change", ["edited", "removed"])
def test_a_changed_held_out_case_is_refused_until_it_is_recorded(cli, change):
    sealed(cli)
    rows = [row for row in cases() if row["id"] != HELD[0]]
    edited = [{"id": HELD[0], "input": "easier"}] if change == "edited" else []
    write_jsonl("cases.jsonl", rows + edited)
    assert f"removed after sealing: '{HELD[0]}'" in gate(cli, "good.jsonl").err
    cli("seal")
    assert "held_out_altered" in codes(gate(cli, "good.jsonl").json)


def _rename(cli):
    write_plan(cycle="two")
    cli("seal")


def _more_looks(cli):
    write_plan("looks = 5")
    cli("seal")


def _delete(cli):
    shutil.rmtree(".heldout")
    cli("seal")


def _roll_back(cli):
    path = Path(".heldout/ledger.jsonl")
    path.write_text(path.read_text().splitlines(keepends=True)[0])


@pytest.mark.parametrize(
    "trick",
    [
        _rename,
        _more_looks,
        _delete,
        _roll_back,
        lambda cli: cli("seal"),
        lambda cli: cli("next", "two"),
        lambda cli: cli("seal", "--redraw", "--reason", "again") and cli("next", "two"),
    ],
)
def test_nothing_refunds_a_look(cli, trick):
    sealed(cli)
    gate(cli, "memorised.jsonl")
    trick(cli)
    assert gate(cli, "good.jsonl").code == 2


def test_looks_follow_the_cases_into_the_next_cycle(cli):
    sealed(cli, "looks = 2")
    gate(cli, "memorised.jsonl")
    write_plan("looks = 9")
    assert cli("next", "two").code == 2
    write_plan("looks = 2")
    assert cli("next", "two").code == 0
    assert status(cli)["looks_left"] == 1
    assert gate(cli, "worse.jsonl").json["cycle"]["closed"]


def test_the_next_cycle_judges_only_fresh_cases(cli):
    sealed(cli)
    gate(cli, "good.jsonl")
    assert cli("next", "two", "--format", "json").json["needed"] == 20
    assert 'cycle = "two"' in Path("heldout.toml").read_text()
    assert cli("next", "one").code == 2
    write_jsonl("cases.jsonl", cases(400))
    summary = cli("seal", "--format", "json").json
    write_run("base.jsonl", [], ids(400))
    report = gate(cli, write_run("good.jsonl", ids(400), ids(400))).json
    assert report["primary"]["n"] == summary["held_out"] - 40 == summary["judged"]
    assert (report["exposed"], report["selection"]["exposed"]) == (False, 40)


def test_reused_cases_mark_the_report(cli):
    sealed(cli, "reuse_exposed = true")
    gate(cli, "memorised.jsonl")
    cli("next", "two")
    report = gate(cli, "good.jsonl").json
    assert (report["exposed"], report["cycle"]["earlier_looks"]) == (True, 1)


def test_the_plan_names_the_files_of_a_comparison(cli):
    rows = [{"uid": row.pop("id"), **row} for row in cases()]
    Path("tuned.txt").write_text("\n".join(HELD[:4]) + "\n")
    sealed(cli, '[gate]\nid_field = "uid"\ntrained_on = "tuned.txt"', rows)
    assert gate(cli, "good.jsonl").json["primary"]["n"] == 36


def test_a_restored_ledger_works_without_the_rest_of_the_folder(cli):
    sealed(cli)
    next(Path(".heldout").glob("seal-*.json")).unlink()
    assert gate(cli, "good.jsonl").code == 0


def test_an_edited_seal_is_refused(cli):
    sealed(cli)
    path = next(Path(".heldout").glob("seal-*.json"))
    path.write_text(path.read_text().replace("true", "false", 1))
    assert "edited or damaged" in gate(cli, "good.jsonl").err
    assert cli("compare", "base.jsonl", "good.jsonl").code == 2


def test_more_looks_do_not_loosen_the_regression_gate(cli):
    sealed(cli, 'looks = 4\n[gate]\nname = "regression"')
    assert gate(cli, write_run("drop.jsonl", HELD[10::2])).code == 1  # Five losses: p = 1/32.


def test_another_project_cannot_judge_these_runs(cli, monkeypatch, tmp_path_factory):
    sealed(cli)
    root = Path.cwd()
    monkeypatch.chdir(tmp_path_factory.mktemp("other"))
    assert "already sealed" in cli("init", root / "cases.jsonl").err
    sealed(cli)
    assert "other seal" in gate(cli, root / "good.jsonl").err


def test_no_warning_names_a_held_out_case(cli):
    sealed(cli, '[gate]\nslice = "id"')
    scores = dict.fromkeys(HELD[::2], 1) | dict.fromkeys(HELD[1::2], 0.01) | {HELD[1]: 1}
    rows = [{"id": case, "score": score} for case, score in scores.items()]
    result = gate(cli, write_jsonl("near.jsonl", rows))
    assert "concentrated_gain" in codes(result.json)
    assert not [case for case in HELD if case in result.out]


def test_a_list_of_successes_must_show_that_it_covers_the_held_out_side(cli):
    sealed(cli)

    def baseline(**lists):
        Path("results.json").write_text(json.dumps(lists))
        return gate(cli, "good.jsonl", "--check", baseline="results.json").code

    assert baseline(resolved=OPEN) == 2
    assert baseline(resolved=OPEN + HELD[:1], generated=OPEN + HELD[:9]) == 2
    assert baseline(resolved=OPEN, generated=ids()) == 0
    assert baseline(resolved=OPEN + HELD[:1]) == 0


def test_holes_on_the_optimize_side_are_reported(cli):
    sealed(cli)
    rows = [{"id": c, "score": 1} if c in HELD else {"id": c, "error": "429"} for c in ids()]
    assert "optimize_holes" in codes(gate(cli, write_jsonl("holed.jsonl", rows)).json)


def test_the_training_ids_are_sealed_too(cli):
    Path("tuned.txt").write_text(f"{OPEN[0]}\n{OPEN[1]}\n")
    sealed(cli, 'looks = 2\n[gate]\ntrained_on = "tuned.txt"')
    assert gate(cli, "memorised.jsonl").code == 1
    Path("tuned.txt").write_text("\n".join(HELD[:9]) + "\n")
    assert "trained_on" in gate(cli, "good.jsonl").err
    assert (cli("seal").code, cli("next", "two").code) == (2, 2)


def test_runs_cannot_merge_sealed_cases(cli):
    sealed(cli, '[gate]\nslice = "kind"')

    def run(name, score, ref):
        rows = [{"id": c, "score": score, "kind": "a", "input_ref": ref(c)} for c in ids()]
        return write_jsonl(name, rows)

    merged = [run(f"{n}.jsonl", n, lambda c: "z" if c in HELD[:9] else None) for n in (0, 1)]
    assert "input_ref" in cli("gate", *merged).err
    run("base.jsonl", 0, str.upper)
    report = gate(cli, run("apart.jsonl", 1, str.upper)).json
    assert (report["primary"]["n"], "unsealed_field" in codes(report)) == (40, True)


def test_cases_known_by_position_are_run_under_their_ids(cli):
    rows = [{"input": row["input"]} for row in cases()]
    sealed(cli, '[gate]\nid_field = "@position"', rows)
    given = [json.loads(line)["id"] for line in cli("unseal", "--inputs-only").out.splitlines()]
    assert set(given) == held_out(cli)
    runs = write_run("a.jsonl", [], given), write_run("b.jsonl", given, given)
    bare = write_jsonl("bare.jsonl", [{"score": 1}] * 40)
    for pair in (runs, (bare, bare)):
        assert cli("compare", *pair, "--id-field", "@position").code == 2
    assert cli("gate", *runs).code == 0


def test_runs_cannot_choose_the_clusters(cli):
    assert "clusters_unsealed" in codes(sealed(cli, '[gate]\ncluster = "customer"'))
    runs = [
        write_jsonl(f"{n}.jsonl", [{"id": c, "score": n, "customer": c} for c in ids()])
        for n in (0, 1)
    ]
    for flags in ([], ["--check"]):
        refused = cli("gate", *runs, *flags)
        assert (refused.code, "only the runs have the cluster" in refused.err) == (2, True)
    assert status(cli)["looks_left"] == 1


def test_answers_that_only_the_runs_have_are_said_to_be_unsealed(cli):
    sealed(cli, '[gate]\noracle = "exact"', [{"id": c} for c in ids()])
    for name, text in (("base.jsonl", "no"), ("good.jsonl", "yes")):
        write_jsonl(name, [{"id": c, "text": text, "expected": "yes"} for c in ids()])
    assert codes(gate(cli, "good.jsonl").json) == ["unsealed_field"]


def test_a_remedy_that_names_a_flag_points_to_the_plan(cli):
    sealed(cli, '[gate]\nmetric = "delay_ms"')
    write_jsonl("lag.jsonl", [{"id": c, "delay_ms": 9} for c in ids()])
    assert "lower_is_better = true" in cli("gate", "lag.jsonl", "lag.jsonl").err


@pytest.mark.parametrize("command", ["gate", "gate --check", "peek --all --reason why"])
def test_a_saved_baseline_is_refused_with_the_reason(cli, command):
    sealed(cli)
    assert cli("baseline", "save", "main", "base.jsonl").code == 0
    assert "cannot stand for held-out results" in cli(*command.split(), "@main", "good.jsonl").err
    assert len(ledger()) == 1
    Path("base.jsonl").rename("@main")
    assert cli(*command.split(), "@main", "good.jsonl").code == 0
