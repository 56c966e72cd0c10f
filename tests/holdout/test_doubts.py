"""A doubt stops a sealed pass, and one that is known beforehand costs no look."""

import gzip
from pathlib import Path

import pytest
from cycles import HELD, OPEN, cases, gate, ids, sealed, status, write_plan, write_run

from support import write_jsonl


def rows(score, **fields):
    return [{"id": c, "score": score} | {k: f(c) for k, f in fields.items()} for c in ids()]


def unmatched_training_ids():
    Path("trained.txt").write_text("id\nnobody\n")


def slice_from_the_candidate():
    write_jsonl("good.jsonl", rows(1, topic=lambda case: "a"))


def baseline_without_answers():
    answers = {case["id"]: case["expected"] for case in cases()}
    write_jsonl("base.jsonl", rows(0, expected=lambda c: answers[c] if c in OPEN else None))
    write_jsonl("good.jsonl", rows(1, expected=answers.get))


def optimize_case_edited():
    edited = [c | {"input": "other"} if c["id"] == OPEN[0] else c for c in cases()]
    write_jsonl("cases.jsonl", edited)


DOUBTS = {
    "trained_on_unmatched": ('trained_on = "trained.txt"', unmatched_training_ids),
    "unsealed_field": ('slice = "topic"', slice_from_the_candidate),
    "no_targets": ("", baseline_without_answers),
    "optimize_altered": ("[generalization]", optimize_case_edited),
}


@pytest.mark.parametrize("mode", ["", "lasting = true"])
@pytest.mark.parametrize("code", DOUBTS)
def test_a_known_doubt_costs_no_look_and_the_plan_can_accept_it(cli, code, mode):
    keys, arise = DOUBTS[code]
    unmatched_training_ids()
    sealed(cli, f"{mode}\n[gate]\n{keys}")
    arise()
    for flags in (["--check"], []):
        result = gate(cli, "good.jsonl", *flags)
        assert (result.code, f'accept = "{code}"' in result.err) == (2, True)
        assert result.err.count("No look was spent") == 1
    assert status(cli)["looks_spent"] == 0

    sealed(cli, f'{mode}\n[gate]\naccept = "{code}"\n{keys}')
    arise()
    result = gate(cli, "good.jsonl", "--out", "look.json")
    assert (result.code, result.json["accepted"]) == (0, [code])
    assert cli("verify", "look.json", "base.jsonl", "good.jsonl").code == 0


@pytest.mark.parametrize(
    ("winning_groups", "accept", "code"),
    [(10, "", 0), (2, "", 3), (2, 'accept = "groups_unclustered"', 0)],
)
def test_a_pass_must_hold_with_each_group_as_one_cluster(cli, winning_groups, accept, code):
    """Eight wins and no loss pass a sign test, but two groups that win do not."""
    sealed(cli, f'[split]\ngroup = "user"\n[gate]\n{accept}', cases(user=lambda k: f"u{k // 4}"))
    held = sorted(cli("split", "cases.jsonl", "--format", "json").json["held_out"])
    write_run("base.jsonl", [])
    result = gate(cli, write_run("new.jsonl", held[: 4 * winning_groups]))
    reasons = [reason["code"] for reason in result.json["reasons"]]
    assert (result.code, "groups_unclustered" in reasons) == (code, code == 3)


def test_too_few_groups_cost_no_look(cli):
    sealed(cli, '[split]\ngroup = "user"', cases(user=lambda k: f"u{k // 20}"))
    result = gate(cli, "good.jsonl")
    assert (result.code, "groups_unclustered" in result.err) == (2, True)
    assert status(cli)["looks_spent"] == 0


def test_weights_that_only_the_runs_have_are_refused(cli):
    sealed(cli, '[gate]\nweight = "w"')
    write_jsonl("good.jsonl", rows(1, w=lambda case: 1 + (case == HELD[0])))
    assert (gate(cli, "good.jsonl").code, status(cli)["looks_spent"]) == (2, 0)


def test_a_guard_with_no_clear_direction_is_refused_at_sealing(cli):
    write_jsonl("cases.jsonl", cases())
    write_plan('[gate]\nguard = "toxicity:0.05"')
    assert cli("seal").code == 2
    write_plan('[gate]\nguard = "toxicity:0.05:lower"')
    assert cli("seal").code == 0


def test_a_lasting_hold_out_can_accept_a_doubt_between_looks(cli):
    sealed(cli, "lasting = true")
    assert gate(cli, "memorised.jsonl").code == 1
    write_plan('lasting = true\n[gate]\naccept = "no_targets"\nmin_cases = 7')
    assert cli("seal").code == 2
    write_plan('lasting = true\n[gate]\naccept = "no_targets"')
    assert (cli("seal").code, status(cli)["looks_spent"]) == (0, 1)


def test_a_doubt_that_the_optimize_side_shows_costs_no_look(cli):
    sealed(cli, "", cases(input=lambda k: f"question {k // 4}", expected=lambda k: k // 4))
    result = gate(cli, "good.jsonl")
    assert (result.code, 'accept = "repeated_inputs"' in result.err) == (2, True)
    assert status(cli)["looks_spent"] == 0


def test_a_file_that_the_leak_scan_cannot_finish_costs_no_look(cli):
    Path("prompts").mkdir()
    Path("prompts/fine.txt").write_text("Answer briefly.")
    Path("prompts/cut.txt.gz").write_bytes(gzip.compress(b"some text " * 1000)[:-12])
    sealed(cli, '[leaks]\nagainst = "prompts"')
    result = gate(cli, "good.jsonl")
    assert (result.code, 'accept = "unsearched_file"' in result.err) == (2, True)
    assert status(cli)["looks_spent"] == 0


@pytest.mark.parametrize(
    ("head", "accept", "code"),
    [
        ("", "", 0),
        ("lasting = true", "", 2),
        ("lasting = true", 'accept = "clusters_ungrouped"', 0),
        ('lasting = true\n[split]\ngroup = "user"', "", 0),
    ],
)
def test_a_lasting_hold_out_needs_each_cluster_on_one_side(cli, head, accept, code):
    plan = f'{head}\n[gate]\ncluster = "user"\n{accept}'
    sealed(cli, plan, cases(user=lambda k: f"u{k // 4}"))
    write_run("base.jsonl", [])
    result = gate(cli, write_run("new.jsonl", ids()))
    assert (result.code, "clusters_ungrouped" in result.err) == (code, code == 2)
    assert status(cli)["looks_spent"] == int(code == 0)
