from pathlib import Path

import pytest
from cycles import HELD, cases, gate, ids, ledger, sealed, write_run

from support import write_jsonl

WORDS = "amber birch cedar delta ember fjord grove heron inlet jetty kelp larch marsh".split()
ROWS = cases(input=lambda k: " ".join(f"{word}{k * 7919 % 1009}" for word in WORDS))


def note(folder, leaked):
    Path(folder).mkdir(exist_ok=True)
    quoted = [row["input"] for row in ROWS if row["id"] in leaked]
    Path(folder, "notes.md").write_text("Remember:\n" + "\n".join(quoted))


@pytest.fixture(autouse=True)
def _leaky_project(cli, _isolated):
    note("prompts", HELD[1::2][:18])
    sealed(cli, 'looks = 2\n[leaks]\nagainst = ["prompts"]', ROWS)


def test_a_leaked_case_stays_in_n_and_stays_leaked(cli):
    assert gate(cli, "good.jsonl").json["verdict"] == "not_passed"
    note("prompts", [])
    report = gate(cli, write_run("other.jsonl", HELD)).json
    assert (report["cycle"]["leaked"], report["primary"]["n"]) == (18, 40)
    assert (report["primary"]["wins"], report["verdict"]) == (2, "insufficient")


def test_a_new_id_does_not_clear_a_leaked_case(cli):
    gate(cli, "good.jsonl")
    note("prompts", [])
    write_jsonl("cases.jsonl", [row | {"id": "v2-" + row["id"]} for row in ROWS])
    cli("seal")
    renamed = ["v2-" + case for case in ids()]
    write_run("base.jsonl", [], renamed)
    assert gate(cli, write_run("new.jsonl", renamed, renamed)).json["cycle"]["leaked"] == 18


def test_the_leaks_command_records_what_it_finds_in_the_plans_paths(cli):
    note("elsewhere", HELD[:1])
    result = cli("leaks", "cases.jsonl", "--against", "prompts", "elsewhere")
    assert "18 cases are recorded" in result.err
    assert "Not recorded: 1 case" in result.err
    cli("leaks", "cases.jsonl", "--against", "prompts")
    assert [entry["kind"] for entry in ledger()] == ["seal", "leak"]
    note("prompts", [])
    report = gate(cli, "good.jsonl").json
    assert (report["verdict"], report["cycle"]["leaked"]) == ("not_passed", 18)
