"""A small synthetic project for the tests of the cycle."""

import json
from pathlib import Path

from heldout import compute_held_out_set
from support import write_jsonl


def ids(n=200):
    return [f"q{k:03d}" for k in range(n)]


HELD = sorted(compute_held_out_set(ids()))
OPEN = sorted(set(ids()) - set(HELD))


def cases(n=200, **fields):
    """Each of `fields` is a function of the case's number."""
    return [
        {"id": case, "input": f"question {k}", "expected": f"answer-{k}"}
        | {name: value(k) for name, value in fields.items()}
        for k, case in enumerate(ids(n))
    ]


def write_plan(text="", cycle="one"):
    Path("heldout.toml").write_text(f'cycle = "{cycle}"\ncases = "cases.jsonl"\n{text}\n')


def write_run(name, right, among=None):
    """A run that passes exactly the cases in `right`."""
    right = set(right)
    write_jsonl(name, [{"id": case, "score": int(case in right)} for case in among or ids()])
    return name


def write_runs():
    """`base` passes every other case of each side, and `good` passes all."""
    write_run("base.jsonl", OPEN[::2] + HELD[::2])
    write_run("good.jsonl", ids())
    write_run("memorised.jsonl", OPEN + HELD[::2])
    write_run("worse.jsonl", [])


def sealed(cli, plan="", rows=None, *flags):
    write_jsonl("cases.jsonl", rows or cases())
    write_plan(plan)
    write_runs()
    result = cli("seal", "--format", "json", *flags)
    assert result.code == 0, result.err
    return result.json


def gate(cli, candidate, *flags, baseline="base.jsonl"):
    return cli("gate", baseline, candidate, "--format", "json", *flags)


def status(cli):
    return cli("status", "--format", "json").json


def held_out(cli):
    return set(cli("split", "cases.jsonl", "--format", "json").json["held_out"])


def ledger():
    return [json.loads(line) for line in Path(".heldout/ledger.jsonl").read_text().splitlines()]


def codes(report):
    return [note["code"] for note in report["warnings"]]
