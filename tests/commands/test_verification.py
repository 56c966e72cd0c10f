import json
from pathlib import Path

from cycles import cases, gate, ledger, sealed, write_plan, write_runs

from support import read_json, write_jsonl


def verify(cli, candidate="good.jsonl", *flags):
    return cli("verify", "report.json", "base.jsonl", candidate, "--format", "json", *flags)


def fields(result):
    return [difference["field"] for difference in result.json["differences"]]


def forge(change):
    report = read_json("report.json")
    change(report)
    Path("report.json").write_text(json.dumps(report))


def test_a_comparison_is_made_again_from_its_own_policy(cli):
    write_runs()
    write_jsonl("cases.jsonl", cases(topic=lambda k: k % 2))
    flags = "--cases cases.jsonl --slice topic --alpha 0.01 --include-text --out report.json"
    cli("compare", "base.jsonl", "good.jsonl", *flags.split())
    assert verify(cli).code == 0
    assert {"id", "primary.wins"} <= set(fields(verify(cli, "memorised.jsonl")))
    Path("cases.jsonl").rename("moved.jsonl")
    assert verify(cli).code == 2
    forge(lambda report: report["primary"].update(delta=0.9))
    result = verify(cli, "good.jsonl", "--cases", "moved.jsonl")
    assert (result.code, fields(result)) == (1, ["primary.delta"])


def test_a_gate_report_verifies_after_the_project_has_moved_on(cli):
    sealed(cli)
    gate(cli, "good.jsonl", "--out", "report.json")
    write_plan("looks = 3")
    write_jsonl("cases.jsonl", cases(400))
    cli("next", "two")
    assert verify(cli).code == 0
    forge(lambda report: report.update(verdict="fail"))
    assert fields(verify(cli)) == ["verdict"]
    assert len(ledger()) == 3


def test_verify_is_no_way_to_a_held_out_figure(cli):
    sealed(cli, "looks = 2")
    gate(cli, "memorised.jsonl", "--out", "report.json")
    assert verify(cli, "memorised.jsonl").code == 0
    assert verify(cli, "good.jsonl").out == verify(cli, "worse.jsonl").out
    assert fields(verify(cli)) == ["candidate"]
    forge(lambda report: report["cycle"].update(closed=True))
    assert fields(verify(cli, "memorised.jsonl")) == ["cycle.closed"]
    forge(lambda report: report.update(id="0" * 64))
    assert fields(verify(cli)) == ["id"]
    forge(lambda report: report.update(cycle=None, inputs={"cases": "cases.jsonl"}))
    assert (verify(cli).code, verify(cli).out) == (2, "")
