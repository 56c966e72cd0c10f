"""No look is spent twice on one run, or on a question that was settled without it."""

import json
from pathlib import Path

import polars as pl
import pytest
from cycles import HELD, OPEN, cases, codes, gate, ids, sealed, status, write_plan, write_run

from heldout import Cycle
from support import write_jsonl


def refused(cli, candidate, baseline="base.jsonl"):
    """What both the check and the gate refuse with, at no cost."""
    before = status(cli)["looks_left"]
    check, real = (gate(cli, candidate, *flags, baseline=baseline) for flags in (["--check"], []))
    assert (check.code, real.code, check.err, status(cli)["looks_left"]) == (2, 2, real.err, before)
    return real.err


@pytest.mark.parametrize("left_out", [False, True])
def test_an_open_case_marked_must_pass_holds_the_gate(cli, left_out):
    sealed(cli, "", cases(must_pass=lambda k: f"q{k:03d}" == OPEN[0]))
    others = OPEN[1:] + HELD
    assert "must_pass" in refused(cli, write_run("new.jsonl", others, others if left_out else None))
    assert gate(cli, "good.jsonl").code == 0


def second_cycle(cli, **fields):
    sealed(cli, "", cases(**fields))
    gate(cli, "good.jsonl")
    write_jsonl("cases.jsonl", cases(225, **fields))
    assert "is closed" in cli("seal", "--new-cases", "heldout").out
    write_run("base.jsonl", [], ids(225))
    return cli("next", "two", "--format", "json").json


def test_a_spent_case_marked_must_pass_still_holds_it(cli):
    second_cycle(cli, must_pass=lambda k: f"q{k:03d}" == HELD[0])
    assert [case["id"] for case in Cycle().held_out_inputs()] == [HELD[0], *ids(225)[200:]]
    assert "must_pass" in refused(cli, write_run("new.jsonl", set(ids(225)) - {HELD[0]}, ids(225)))
    assert gate(cli, write_run("new.jsonl", ids(225), ids(225))).code == 0


def test_a_small_cycle_is_warned_of_and_hands_out_only_its_own_cases(cli):
    assert "low_power" in codes(second_cycle(cli))
    assert "low_power" in codes(status(cli))
    assert [case["id"] for case in Cycle().held_out_inputs()] == ids(225)[200:]


@pytest.mark.parametrize("hole", [{"error": "timeout"}, {"score": None}])
@pytest.mark.parametrize(("scored", "hopeless"), [(4, True), (5, False)])
def test_the_baselines_holes_may_leave_too_little_to_win(cli, hole, scored, hopeless):
    sealed(cli)  # Five wins are the fewest that pass.
    rows = [{"id": case} | (hole if case in HELD[scored:] else {"score": 0}) for case in ids()]
    write_jsonl("base.jsonl", rows)
    if hopeless:
        assert "holes" in refused(cli, "good.jsonl")
    else:
        assert "baseline_holes" in codes(gate(cli, "good.jsonl", "--check").json)
        assert gate(cli, "good.jsonl").code == 0


@pytest.mark.parametrize(
    ("plan", "named"),
    [
        ('require_slice = "topic=rare"', "slice"),
        ('require_slice = "topic=absent"', "absent"),
        ('min_delta = 5\nrange = "0:1"', "min_delta"),
        ('min_delta = 0.95\noracle = "exact"', "min_delta"),
    ],
)
def test_seal_refuses_a_question_that_no_candidate_could_pass(cli, plan, named):
    write_jsonl("cases.jsonl", cases(topic=lambda k: "rare" if k < 30 else "usual"))
    write_plan(f"[gate]\n{plan}")
    result = cli("seal")
    assert (result.code, named in result.err) == (2, True)


def test_a_min_delta_on_an_unknown_scale_is_refused_once_the_runs_show_it(cli):
    sealed(cli, "[gate]\nmin_delta = 0.95")
    assert "min_delta" in refused(cli, "good.jsonl")


def timed(name, score, seconds, among):
    return write_jsonl(name, [{"id": case, "score": score, "seconds": seconds} for case in among])


@pytest.mark.parametrize("among", [ids(), HELD], ids=["both sides", "held out alone"])
@pytest.mark.parametrize(
    ("plan", "hopeless"),
    [  # Of 40 held-out cases, 10 lie beyond p75, and 0.92**40 < 0.05 < 0.93**40.
        ('metric = "seconds@p80"', True),
        ('guard = "seconds@p80:10%"', True),
        ('guard = "seconds@p75:10%"', False),
        ('ceiling = "seconds@p93:5"', True),
        ('ceiling = "seconds@p92:5"', False),
    ],
)
def test_a_quantile_that_takes_more_cases_is_seen_before_the_look(cli, plan, hopeless, among):
    assert ("out_of_reach" in codes(sealed(cli, f"[gate]\n{plan}"))) == hopeless
    timed("base.jsonl", 0, 2, among)
    if hopeless:
        assert "seconds@p" in refused(cli, timed("new.jsonl", 1, 1, among))
    else:
        assert gate(cli, timed("new.jsonl", 1, 1, among)).code == 0


@pytest.mark.parametrize("among", [ids(), HELD], ids=["both sides", "held out alone"])
def test_a_column_that_is_named_like_a_quantile_takes_no_more_cases(cli, among):
    sealed(cli, '[gate]\nmetric = "score@p99"\nhigher_is_better = true')
    for name, score in (("base.jsonl", 0), ("new.jsonl", 1)):
        write_jsonl(name, [{"id": case, "score@p99": score} for case in among])
    assert gate(cli, "new.jsonl").code == 0


@pytest.mark.parametrize(("mode", "reached"), [("", 0.92), ("lasting = true", 0.91)])
def test_a_floor_that_a_perfect_run_would_not_show_costs_no_look(cli, mode, reached):
    sealed(cli, f'{mode}\n[gate]\nfloor = "score:{reached + 0.01:.2f}"')  # Over alpha ** (1 / 40).
    assert "floor" in refused(cli, "good.jsonl")
    sealed(cli, f'{mode}\n[gate]\nfloor = "score:{reached}"')
    assert gate(cli, "good.jsonl").code == 0


@pytest.mark.parametrize("among", [ids(), HELD], ids=["both sides", "held out alone"])
def test_a_log_that_was_scored_without_targets_is_refused(cli, among):
    sealed(cli)
    cli("unseal", "--inputs-only")
    samples = [
        {"id": c, "epoch": 1, "input": "?", "target": "" if c in HELD else "yes"}
        | {"scores": {"match": {"value": "I"}}}
        for c in among
    ]
    task = {"task": "t", "dataset": {"samples": len(among)}, "config": {"epochs": 1}}
    log = {"version": 2, "status": "success", "eval": task, "samples": samples}
    Path("log.json").write_text(json.dumps(log))
    assert "without their expected" in refused(cli, "log.json", "log.json")


SAVED = {
    "floats.jsonl": lambda rows, name: rows.cast({"score": float}).write_ndjson(name),
    "flags.csv": lambda rows, name: rows.cast({"score": bool}).write_csv(name),
    "indexed.csv": lambda rows, name: rows.with_row_index("").write_csv(name),
    "capitals.parquet": lambda rows, name: rows.rename(str.upper).reverse().write_parquet(name),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_run_saved_another_way_repeats_and_verifies(cli, name):
    sealed(cli, "looks = 3")
    first = gate(cli, "memorised.jsonl", "--out", "look.json").json
    SAVED[name](pl.read_ndjson("memorised.jsonl").with_columns(error=pl.lit("")), name)
    assert (gate(cli, name).json["id"], status(cli)["looks_left"]) == (first["id"], 2)
    assert cli("verify", "look.json", "base.jsonl", name).code == 0


def test_a_field_that_is_not_handed_out_is_named(cli):
    sealed(cli, "", cases(context=lambda k: f"fact {k}"))
    with pytest.warns(UserWarning, match="context"):
        Cycle().held_out_inputs()
    sealed(cli, 'input_fields = ["input", "context"]', cases(context=lambda k: f"fact {k}"))
    assert set(Cycle().held_out_inputs()[0]) == {"id", "input", "context"}


def test_an_answer_that_the_plan_names_is_never_handed_out(cli):
    rows = [{"id": case, "ask": f"{case}?", "truth": f"{case}!"} for case in ids()]
    roles = '[gate]\nfield = ["input=ask", "expected=truth"]'
    sealed(cli, roles, rows)
    assert Cycle().held_out_inputs()[0] == {"id": HELD[0], "ask": f"{HELD[0]}?"}
    assert all(case.expected == f"{case.id}!" for case in Cycle().train)
    sealed(cli, f'input_fields = ["ask", "truth"]\n{roles}', rows)
    assert cli("unseal", "--inputs-only").code == 2


def test_an_empty_table_is_no_edit_to_name(cli):
    sealed(cli, "[split]")
    write_plan('[split]\nstratify = "expected"')
    said = cli("seal").err
    assert ("stratify" in said, "{}" in said) == (True, False)


@pytest.mark.parametrize(("rule", "code"), [("warn", 0), ("hold", 3)])
def test_a_plan_can_hold_a_concentrated_gain_and_state_its_hopes(cli, rule, code):
    stated = 'expected_lift = 0.1\nconflict_of_interest = "We sell it."'
    plan = f'{stated}\nconcentrated_gain = "{rule}"\n[gate]\nslice = "topic"'
    narrow = HELD[1::2][:8]
    sealed(cli, plan, cases(topic=lambda k: "a" if f"q{k:03d}" in narrow else "b"))
    result = gate(cli, write_run("new.jsonl", OPEN + HELD[::2] + narrow))
    assert (result.code, "concentrated_gain" in codes(result.json)) == (code, True)
    cycle = result.json["cycle"]
    assert (cycle["expected_lift"], cycle["conflict_of_interest"]) == (0.1, "We sell it.")
