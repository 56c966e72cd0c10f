import json
from pathlib import Path

import pytest
from cycles import HELD, OPEN, cases, gate, held_out, ledger, sealed, status, write_plan, write_run

from support import LOGS, write_jsonl


def peek(cli, *flags, candidate="good.jsonl"):
    return cli("peek", "base.jsonl", candidate, "--reason", "why", "--format", "json", *flags)


def test_a_peek_voids_the_cycle_and_opens_what_it_saw(cli):
    sealed(cli)
    seen = peek(cli, "--case", HELD[0], HELD[1]).json["cases"]
    assert [(c["id"], c["baseline"], c["candidate"]) for c in seen] == [
        (HELD[0], 1, 1),
        (HELD[1], 0, 1),
    ]
    assert status(cli)["state"] == "void"
    assert "invalid" in gate(cli, "good.jsonl").err
    cli("seal")
    assert gate(cli, "good.jsonl").code == 2
    assert (
        cli("compare", "base.jsonl", "good.jsonl", "--format", "json").json["primary"]["n"] == 162
    )
    cli("next", "two")
    report = gate(cli, "good.jsonl").json
    assert (report["primary"]["n"], report["exposed"]) == (38, False)


def test_one_case_can_be_seen_under_a_metric_of_the_whole_run(cli):
    rows = cases(expected=lambda k: "ab"[k % 2])
    sealed(cli, '[gate]\nmetric = "macro_f1"', rows)
    for name, classes in (("base.jsonl", "ba"), ("good.jsonl", "ab")):
        answers = [{"id": row["id"], "text": classes[k % 2]} for k, row in enumerate(rows)]
        write_jsonl(name, [row for row in answers if row["id"] in HELD])
    seen = peek(cli, "--case", HELD[0]).json["cases"]
    assert [(c["id"], c["baseline"], c["candidate"]) for c in seen] == [(HELD[0], 0, 1)]


def test_a_peek_takes_the_group_along(cli):
    sealed(cli, '[split]\ngroup = "team"', cases(team=lambda k: k // 4))
    assert peek(cli, "--case", min(held_out(cli))).json["opened"] == 4


def test_a_peek_at_all_leaves_nothing_held_out(cli):
    sealed(cli)
    assert len(peek(cli, "--all").json["cases"]) == 40
    assert status(cli)["held_out"] == 0
    assert cli("next", "two", "--format", "json").json["needed"] == 20


@pytest.mark.parametrize("flags", [(), ("--case", OPEN[0]), ("--case", HELD[0], "--all")])
def test_a_mistaken_peek_records_nothing(cli, flags):
    sealed(cli)
    assert peek(cli, *flags).code == 2
    assert peek(cli, "--all", candidate=write_run("open.jsonl", OPEN, OPEN)).code == 2
    assert len(ledger()) == 1


def test_unsealed_inputs_have_no_answer_and_keep_the_cycle_open(cli):
    sealed(cli, "", cases(hint=lambda k: f"answer-{k}", metadata=lambda k: {"context": "c"}))
    rows = [json.loads(line) for line in cli("unseal", "--inputs-only").out.splitlines()]
    assert rows == [{"id": case, "input": f"question {int(case[1:])}"} for case in HELD]
    assert (ledger()[-1]["kind"], status(cli)["state"]) == ("unseal", "open")
    write_plan('input_fields = ["input", "context"]')
    cli("seal")
    cli("unseal", "--inputs-only", "--out", "inputs.jsonl")
    assert "context" in Path("inputs.jsonl").read_text()
    assert cli("unseal", "--inputs-only", "--out", "cases.jsonl").code == 2
    write_plan('input_fields = ["expected"]')
    cli("seal")
    assert cli("unseal", "--inputs-only").code == 2


def test_unsealing_the_answers_is_a_peek(cli):
    sealed(cli)
    assert cli("unseal").code == 2
    assert "answer-" in cli("unseal", "--reason", "retiring the suite").out
    assert (status(cli)["state"], status(cli)["held_out"]) == ("void", 0)


@pytest.mark.parametrize(
    ("fields", "code"),
    [("[]", 0), ('["metadata.query"]', 0), ('["metadata"]', 2), ('["cause"]', 2), ('["log"]', 2)],
)
def test_no_part_of_an_answer_is_an_input(cli, fields, code):
    answer = {"cause": "SECRET"}
    metadata = {"query": "It is down.", "log": {"inner": answer}, **answer}
    rows = [{"id": row["id"], "expected": answer, "metadata": metadata} for row in cases()]
    sealed(cli, f"input_fields = {fields}", rows)
    result = cli("unseal", "--inputs-only")
    assert (result.code, "It is down." in result.out) == (code, code == 0)
    assert "SECRET" not in result.out + result.err


@pytest.mark.parametrize("log", ["baseline.json", "baseline.csv"])
def test_inputs_from_a_promptfoo_log_come_without_its_answer_variable(cli, log):
    cli("init", LOGS / "promptfoo" / log)
    write_plan("[gate]\nmin_cases = 5")
    cli("seal")
    given = cli("unseal", "--inputs-only", "--format", "json").json
    assert given[0] == {"id": "q02", "question": "What is 30 plus 5?"}


def test_an_answer_under_another_name_is_no_input(cli):
    variables = [{"country": f"land {k}", "capital": f"answer-{k}"} for k in range(200)]
    rows = cases(input=lambda k: json.dumps(variables[k]), metadata=variables.__getitem__)
    sealed(cli, "", rows)
    refused = cli("unseal", "--inputs-only")
    assert (refused.code, "Choose from 'country', 'id'," in refused.err) == (2, True)
