"""How many looks there are, what each is tested at, and what closes a cycle."""

import pytest
from cycles import HELD, OPEN, cases, codes, gate, ids, sealed, status, write_plan, write_run

from support import write_jsonl


def test_each_failed_look_costs_one_and_the_last_closes(cli):
    sealed(cli, "looks = 3")
    for number in (1, 2, 3):
        assert gate(cli, "good.jsonl", "--check").json["looks_left"] == 4 - number
        cycle = gate(cli, write_run("try.jsonl", HELD[:number])).json["cycle"]
        assert (cycle["look"], cycle["closed"]) == (number, number == 3)
    assert gate(cli, "good.jsonl").code == 2


def test_a_pass_closes_the_cycle_and_fresh_cases_get_a_whole_budget(cli):
    sealed(cli, "looks = 4")
    report = gate(cli, "good.jsonl").json
    assert (report["primary"]["alpha"], report["cycle"]["closed"]) == (0.05 / 4, True)
    write_jsonl("cases.jsonl", cases(400))
    cli("next", "two")
    assert status(cli)["looks_left"] == 4


def test_a_regression_gate_keeps_the_whole_alpha_at_every_look(cli):
    sealed(cli, 'looks = 4\n[gate]\nname = "regression"')
    assert gate(cli, "good.jsonl").json["primary"]["alpha"] == 0.05


@pytest.mark.parametrize(
    ("plan", "needed"),
    [
        ("[gate]\nmin_cases = 2", 5),  # 2 ** -5 < 0.05
        ("looks = 10\n[gate]\nmin_cases = 2", 8),  # 2 ** -8 < 0.005
        ('[gate]\nname = "regression"', 5),
        ('[gate]\nname = "regression"\nmax_broken = 0', 1),
    ],
)
def test_a_look_needs_enough_cases_for_its_alpha(cli, plan, needed):
    sealed(cli)
    gate(cli, "good.jsonl")
    write_plan(plan)
    assert cli("next", "two", "--format", "json").json["needed"] == needed


def test_a_recorded_look_does_not_repeat_after_a_peek(cli):
    sealed(cli, "looks = 2")
    gate(cli, "memorised.jsonl")
    cli("peek", "base.jsonl", "good.jsonl", "--reason", "why", "--case", HELD[0])
    assert "invalid" in gate(cli, "memorised.jsonl").err
    assert status(cli)["exposed"] == 0


def test_a_check_counts_the_cases_and_warns_of_low_power(cli):
    sealed(cli)
    for candidate, optimize, warnings in (
        ("base.jsonl", len(OPEN), ["unlikely_to_pass"]),
        (write_run("all.jsonl", ids()), len(OPEN), []),
        (write_run("held.jsonl", HELD, HELD), 0, []),
    ):
        found = gate(cli, candidate, "--check").json
        assert (found["judged"], found["optimize"], codes(found)) == (
            40,
            optimize,
            [*warnings, "low_power"],
        )


def test_a_pass_that_keeps_half_of_the_tuned_gain_is_held_not_rolled_back(cli):
    sealed(cli, "[generalization]")
    write_run("none.jsonl", [])
    result = gate(cli, write_run("half.jsonl", OPEN + HELD[::2]), baseline="none.jsonl")
    assert (result.code, result.json["generalization"]["decision"]) == (3, "hold")
    assert result.json["reasons"][0]["code"] == "low_lift_ratio"


@pytest.mark.parametrize(("holes", "decision"), [(34, "ship"), (35, "hold")])
def test_the_ratio_must_survive_the_candidates_optimize_holes(cli, holes, decision):
    # Half of the held-out cases are won. That is 0.7 of 114.3 in 160, and 80 are won outright.
    sealed(cli, "[generalization]")
    won = OPEN[:80] + HELD[::2]
    crashed = OPEN[80 : 80 + holes]
    rows = [
        {"id": case, "error": "429"} if case in crashed else {"id": case, "score": int(case in won)}
        for case in ids()
    ]
    result = gate(cli, write_jsonl("holed.jsonl", rows), baseline=write_run("none.jsonl", []))
    assert result.json["generalization"]["decision"] == decision


@pytest.mark.parametrize(("holes", "decision"), [(12, "ship"), (13, "hold")])
def test_the_ratio_must_survive_the_baselines_held_out_holes(cli, holes, decision):
    sealed(cli, "[generalization]")
    rows = [
        {"id": c, "error": "429"} if c in HELD[:holes] else {"id": c, "score": 0} for c in ids()
    ]
    result = gate(cli, "good.jsonl", baseline=write_jsonl("holed.jsonl", rows))
    assert result.json["generalization"]["decision"] == decision  # 28 of 40 is 0.7.


def test_a_pass_that_keeps_a_fifth_of_the_tuned_gain_is_not_yet_shown_to_be_overfit(cli):
    # 8 of 40 has the upper bound 0.33, which is not under 0.3 of a gain of 1.
    sealed(cli, "[generalization]")
    result = gate(cli, write_run("fifth.jsonl", OPEN + HELD[:8]), baseline=write_run("0.jsonl", []))
    assert result.json["generalization"]["decision"] == "hold"


def test_a_pass_that_keeps_an_eighth_of_the_tuned_gain_is_rolled_back(cli):
    # 5 of 40 passes, and has the upper bound 0.245.
    sealed(cli, "[generalization]")
    result = gate(cli, write_run("few.jsonl", OPEN + HELD[:5]), baseline=write_run("0.jsonl", []))
    assert result.json["generalization"]["decision"] == "rollback"
