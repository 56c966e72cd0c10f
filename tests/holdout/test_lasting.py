"""A hold-out that lasts: 160 open cases and 40 held out, unless a test adds some."""

import json
import multiprocessing
import os
import shutil
import signal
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
from pyrage import x25519

import support
from heldout import Cycle
from heldout.holdout.project import Project
from support import FIXTURES, write_jsonl

LASTING = "lasting = true"
# For tests that go on against the first baseline after a pass.
ANY_BASELINE = f'{LASTING}\n[gate]\naccept = "worse_than_last_pass"'


def winning(count, name=None):
    """It wins all that it can on the optimize side, and so many held-out cases."""
    return write_run(name or f"wins-{count}.jsonl", OPEN + HELD[::2] + HELD[1::2][:count])


def looks():
    return [entry["data"] for entry in ledger() if entry["kind"] == "look"]


def test_each_look_halves_the_level_and_leaves_the_cycle_open(cli):
    sealed(cli, ANY_BASELINE)
    # k wins and no loss have p = 2^-k; the levels are 1/40, 1/80, 1/160 and 1/320.
    found = [gate(cli, winning(count)) for count in (6, 5, 7, 9)]
    assert [result.code for result in found] == [0, 1, 1, 0]
    assert found[3].json["lasting"] == {"screened_out": False, "looks_spent": 4}
    assert not [r for r in found if r.json["primary"] or r.json["outcomes"] or r.json["strata"]]
    now = status(cli)
    assert (now["state"], now["looks_spent"], now["level"]) == ("open", 4, 0.05 / 32)


def test_the_screen_is_free_and_needs_only_the_optimize_side(cli):
    sealed(cli, LASTING)
    write_run("small.jsonl", OPEN[::2] + OPEN[1:20:2], OPEN)
    result = gate(cli, "small.jsonl", "--out", "screen.json")
    assert (result.code, result.json["verdict"]) == (1, "not_passed")
    assert result.json["lasting"] == {"screened_out": True, "looks_spent": 0}
    assert result.json["reasons"][-1]["code"] == "gain_needed"
    assert gate(cli, "small.jsonl", "--check").json["screened_out"]
    assert not looks()
    gate(cli, "good.jsonl")
    assert cli("verify", "screen.json", "base.jsonl", "small.jsonl").code == 0
    assert cli("verify", "screen.json", "base.jsonl", "worse.jsonl").code == 1


def test_the_screen_turns_back_a_large_gain_that_fails_a_marked_case(cli):
    sealed(cli, LASTING, cases(must_pass=lambda k: f"q{k:03d}" == OPEN[0]))
    report = gate(cli, write_run("new.jsonl", OPEN[1:] + HELD)).json
    assert [reason["code"] for reason in report["reasons"]] == ["screened_out", "must_pass_failed"]
    assert (gate(cli, "new.jsonl", "--no-screen").code, looks()) == (2, [])


def test_the_screen_can_be_overridden_but_not_skipped_by_leaving_rows_out(cli):
    sealed(cli, LASTING)
    write_run("held.jsonl", HELD, HELD)
    assert "--no-screen" in gate(cli, "held.jsonl").err
    assert gate(cli, "held.jsonl", "--no-screen").code == 0


def test_a_look_repeats_for_free_although_the_screen_has_tightened(cli):
    sealed(cli, ANY_BASELINE)
    write_run("edge.jsonl", OPEN[::2] + OPEN[1::2][:40] + HELD)
    first = gate(cli, "edge.jsonl", "--out", "look.json")
    for count in (1, 2, 3):
        gate(cli, winning(count))
    write_run("like.jsonl", OPEN[::2] + OPEN[1::2][1:41] + HELD)
    assert gate(cli, "like.jsonl").json["lasting"]["screened_out"]
    assert (first.code, gate(cli, "edge.jsonl").json, len(looks())) == (0, first.json, 4)
    assert cli("verify", "look.json", "base.jsonl", "edge.jsonl").code == 0


NOT_PASSING = {
    "tie": lambda n: {"score": 1 - n % 2},
    "worse": lambda n: {"score": 0},
    "crashes": lambda n: {"error": "boom"} if n else {"score": 1},
    "graded": lambda n: {"score": 0.25},
    "out of range": lambda n: {"score": 77},
    "a marker": lambda n: {"score": -1 if n == 3 else 1},
    "dear": lambda n: {"score": 1, "cost": 9 + n},
}


@pytest.mark.parametrize("plan", ["", 'range = "0:1"'])
def test_no_channel_tells_one_way_of_not_passing_from_another(cli, tmp_path, monkeypatch, plan):
    def shown(name, row):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        sealed(cli, f'{LASTING}\n[gate]\nmetric = "score"\nguard = "cost:10%"\n{plan}')
        runs = {"base.jsonl": lambda n: {"score": 1 - n % 2}, "new.jsonl": row}
        for gain, (file, held) in enumerate(runs.items()):
            rows = [{"id": case, "cost": 1, "score": gain} for case in OPEN]
            write_jsonl(file, rows + [{"id": c, "cost": 1} | held(n) for n, c in enumerate(HELD)])
        outs = [f"look.{kind}" for kind in ("json", "txt", "md", "html", "xml")]
        results = [
            gate(cli, "new.jsonl", "--check"),
            gate(cli, "new.jsonl", *(f"--out={out}" for out in outs)),
            cli("verify", "look.json", *runs),
            gate(cli, "new.jsonl"),
        ]
        (look,) = looks()
        said = [[r.code, r.out, r.err] for r in results] + [
            Path(o).read_text("utf-8") for o in outs
        ]
        said += [look | {"inputs": sorted(look["inputs"])}, status(cli) | {"history": None}]
        assert [result.code for result in results] == [0, 1, 0, 1]
        return json.dumps(said).replace(look["report"], "").replace(look["report"][:12], "")

    assert len({shown(name, row) for name, row in NOT_PASSING.items()}) == 1


@pytest.mark.parametrize(
    "rows",
    [
        [{"id": case, "score": 1} for case in OPEN + HELD[1:]],
        [{"id": case, "score": "SECRET" if case == HELD[3] else 1} for case in ids()],
        [{"id": case, "score": 1} for case in [*ids(), HELD[3]]],
        [{"id": case, "note": "unscored"} for case in HELD],
        [{"id": case, "score": 1 if case in OPEN else None} for case in ids()],
    ],
)
def test_a_fault_that_no_score_causes_is_still_free(cli, rows):
    sealed(cli, LASTING)
    result = gate(cli, write_jsonl("wrong.jsonl", rows), "--no-screen")
    assert (result.code, looks(), "SECRET" in result.err) == (2, [], False)


def test_the_closing_look_shows_the_figures_at_the_level_that_is_left(cli):
    sealed(cli, LASTING)
    gate(cli, winning(6))
    report = gate(cli, winning(6), "--close", "--out", "last.json").json
    assert (report["verdict"], report["primary"]["alpha"]) == ("pass", 0.025)
    assert (report["primary"]["wins"], report["lasting"]["looks_spent"]) == (6, 2)
    assert (status(cli)["state"], gate(cli, "good.jsonl").code) == ("closed", 2)
    assert cli("verify", "last.json", "base.jsonl", winning(6)).code == 0


def test_a_baseline_that_is_worse_than_the_last_pass_is_refused_for_free(cli):
    sealed(cli, LASTING)
    assert gate(cli, winning(6)).code == 0
    held = write_run("held.jsonl", HELD, HELD)
    lesser = write_run("lesser.jsonl", OPEN[20:] + HELD)
    for words in (
        ["good.jsonl"],
        ["good.jsonl", "--check"],
        [held, "--no-screen"],
        [lesser, "--close"],
    ):
        refusal = gate(cli, *words).json
        assert (refusal["code"], "worse_than_last_pass" in refusal["message"]) == (
            "cannot_pass",
            True,
        )
    assert len(looks()) == 1


def test_a_pass_that_left_no_scores_still_retires_its_baseline(cli):
    sealed(cli, LASTING)
    passed = write_run("held.jsonl", HELD[::2] + HELD[1::2][:6], HELD)
    assert gate(cli, passed, "--no-screen").code == 0
    assert gate(cli, "good.jsonl").json["code"] == "cannot_pass"
    result = gate(cli, "good.jsonl", "--no-screen", baseline=passed)
    assert (result.code, codes(result.json)) == (0, ["other_baseline"])


def test_a_noisy_rerun_of_the_last_pass_draws_no_warning(cli):
    sealed(cli, LASTING)
    passed = write_run("passed.jsonl", OPEN[:110] + HELD[:20])
    assert gate(cli, passed, baseline="worse.jsonl").code == 0
    rerun = write_run("rerun.jsonl", OPEN[12:118] + HELD[3:22])
    result = gate(cli, "good.jsonl", baseline=rerun)
    assert (result.code, codes(result.json)) == (0, [])


def test_the_ledger_shows_no_two_equal_runs(cli):
    sealed(cli, LASTING)
    gate(cli, "base.jsonl", "--no-screen")
    gate(cli, "memorised.jsonl")
    digests = [digest for look in looks() for digest in look["inputs"].values()]
    assert len(set(digests)) == len(digests) > 4


@pytest.mark.parametrize("vaulted", [False, True])
def test_a_new_generation_is_judged_only_on_cases_that_no_look_used(cli, monkeypatch, vaulted):
    key = x25519.Identity.generate()
    monkeypatch.setenv("HELDOUT_KEY", str(key))
    sealed(cli, LASTING, None, *(["--recipient", key.to_public()] if vaulted else []))
    gate(cli, "good.jsonl")
    renamed = [row | {"id": "moved"} if row["id"] == HELD[0] else row for row in cases(260)]
    write_jsonl("cases.jsonl", renamed)
    assert cli("seal", "--new-cases", "heldout").code == 0
    assert status(cli)["level"] == 0.0125  # More cases do not reset it.
    assert cli("next", "two").code == 0
    assert held_out(cli) == set(ids(260)[200:])
    assert (status(cli)["level"], status(cli)["judged"]) == (0.025, 60)
    assert set(HELD[1:]) < {case.id for case in Cycle().train + Cycle().validation}


@pytest.mark.parametrize("plan", [LASTING, "looks = 3", f"{LASTING}\nreuse_exposed = true"])
def test_no_new_name_or_plan_gives_used_cases_a_new_level(cli, plan):
    sealed(cli, LASTING)
    gate(cli, winning(1))
    write_plan(plan, cycle="two")
    cli("seal")
    cli("next", "three")
    assert gate(cli, "good.jsonl").code == 2


def test_only_what_is_said_of_the_candidate_may_change_between_looks(cli):
    sealed(cli, LASTING)
    gate(cli, winning(1))
    for plan in ("", f"{LASTING}\n[gate]\nalpha = 0.2"):
        write_plan(plan)
        assert cli("seal").code == 2
    write_plan(f'{LASTING}\nhypothesis = "Shorter helps."')
    assert cli("seal").code == 0
    report = gate(cli, "good.jsonl").json
    assert (report["cycle"]["hypothesis"], report["policy"]["alpha"]) == ("Shorter helps.", 0.0125)


def test_a_peek_gives_no_free_refusal_and_no_new_budget(cli):
    sealed(cli, f'{LASTING}\n[gate]\nrange = "0:1"')
    gate(cli, winning(1))
    write_jsonl("odd.jsonl", [{"id": case, "score": 7} for case in HELD])
    refused = cli("peek", "base.jsonl", "odd.jsonl", "--case", HELD[0], "--reason", "why")
    assert (refused.code, status(cli)["state"]) == (2, "void")
    write_plan()
    assert cli("seal").code == 2


def test_cases_with_a_share_of_fixed_looks_spent_cannot_become_lasting(cli):
    sealed(cli, "looks = 2")
    gate(cli, "memorised.jsonl")
    write_plan(LASTING)
    assert cli("next", "two").code == 2


@pytest.mark.parametrize(
    ("plan", "named"),
    [
        ("looks = 3", "looks"),
        ('[gate]\nname = "regression"', "regression"),
        ('[gate]\nmethod = "t"', "method t"),
        ('[gate]\nmetric = "macro_f1"', "macro_f1"),
        ('[gate]\nguard = "seconds@p95:10%"', "p95"),
        ('[gate]\ntrusted = "gold.jsonl"', "trusted"),
    ],
)
def test_what_cannot_keep_small_levels_is_refused_at_the_seal(cli, plan, named):
    write_jsonl("cases.jsonl", cases())
    write_plan(f"{LASTING}\n{plan}")
    result = cli("seal")
    assert (result.code, named in result.err) == (2, True)


def test_status_says_when_new_cases_are_due(cli):
    write_jsonl("cases.jsonl", cases())
    forecast = cli("init", "cases.jsonl", "--lasting", "--format=json").json["releases_a_year"]
    assert forecast["expected"] < forecast["doubled"] < forecast["half_held_out"]
    assert cli("seal", "--format=json").json["releases_a_year"] == forecast
    write_run("base.jsonl", HELD)
    due = status(cli)["renew_in"]
    for count in range(due):
        assert "renewal_due" not in codes(status(cli))
        gate(cli, winning(count))
    assert "renewal_due" in codes(status(cli))


def _look(candidate, killed_after):
    if killed_after is not None:
        record = Project.record

        def dying(*given):
            if killed_after:
                record(*given)
            os.kill(os.getpid(), signal.SIGKILL)

        Project.record = dying
    Cycle().gate("base.jsonl", candidate).save(f"{candidate}.json")


def _at_once(*jobs):
    started = [multiprocessing.get_context("spawn").Process(target=exec, args=(j,)) for j in jobs]
    for process in started:
        process.start()
    for process in started:
        process.join()


def _job(candidate, killed_after=None):
    return f"import runpy; runpy.run_path({__file__!r})['_look']({candidate!r}, {killed_after})"


def test_racing_gates_each_take_a_level_of_their_own(cli):
    sealed(cli, ANY_BASELINE)
    # Six wins pass at the first level only.
    runs = [write_run(f"r{n}.jsonl", OPEN + HELD[::2] + HELD[1::2][n : n + 6]) for n in range(3)]
    _at_once(*map(_job, runs))
    assert [look["verdict"] for look in looks()] == ["pass", "not_passed", "not_passed"]
    saved = [json.loads(Path(f"{run}.json").read_text()) for run in runs]
    assert sorted(report["policy"]["alpha"] for report in saved) == [0.00625, 0.0125, 0.025]


@pytest.mark.skipif(os.name == "nt", reason="there is no SIGKILL")
def test_a_killed_gate_neither_loses_nor_refunds_a_look(cli):
    sealed(cli, LASTING)
    _at_once(_job(winning(6), True), _job(winning(7), False))
    assert len(looks()) == 1
    assert (gate(cli, winning(6)).code, len(looks())) == (0, 1)


def test_the_stored_sample_goes_on(cli):
    shutil.copytree(FIXTURES / "formats" / "lasting-v1", ".", dirs_exist_ok=True)
    assert (status(cli)["looks_spent"], status(cli)["judged"]) == (1, 15)
    assert cli("verify", "look.json", "old.csv", "new.csv").code == 3
    assert Cycle().next("two").judged == 5
    with support.refused("too_few_held_out"):
        Cycle().gate("old.csv", "new.csv")
