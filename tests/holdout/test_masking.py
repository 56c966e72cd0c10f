"""Nothing that a gate prints or records holds a held-out case's text or numbers."""

from pathlib import Path

import pyrage
import pytest
from cycles import HELD, OPEN, ids, ledger, sealed

from support import write_jsonl

TEXT, NUMBER = "CANARY", 73519
MARKS = (TEXT.lower(), str(NUMBER), f"{NUMBER:,}", "73.519")


def corpus():
    def case(k, id):
        secret = f"{TEXT} {NUMBER} {k}" if id in HELD else f"open {k}"
        small = f"{TEXT}-topic" if id in HELD[:4] else "usual"
        return {"id": id, "input": f"Why {secret}?", "expected": secret, "topic": small}

    return [case(k, id) for k, id in enumerate(ids())]


def run(score, change=lambda row: {}):
    rows = [{"id": c["id"], "score": score, "output": c["expected"] * score} for c in corpus()]
    return [row | change(row) if row["id"] in HELD else row for row in rows]


def one(**fields):
    return lambda row: fields if row["id"] == HELD[0] else {}


def every(**fields):
    return lambda row: fields


# Each is the plan's [gate], and what is wrong with the baseline's and the candidate's rows.
FINE = every()
FAULTS = {
    "text for a score": ("", FINE, one(score=TEXT)),
    "an object for a score": ("", FINE, one(score={TEXT: NUMBER})),
    "a score out of range": ('range = "0:1"', FINE, one(score=NUMBER)),
    "another scale": ("", every(score=0.73519), every(score=73.519)),
    "a blank id": ("", FINE, one(id=None, output=TEXT)),
    "an id that is a list": ("", FINE, one(id=[TEXT, NUMBER])),
    "another answer": ("", one(expected=TEXT), one(expected=f"{TEXT}2")),
    "other inputs": ("", every(question=TEXT), lambda row: {"question": TEXT + row["id"]}),
    "another grader": ("", every(grader=f"{TEXT}-a"), every(grader=f"{TEXT}-b")),
    "several systems": ("", FINE, lambda row: {"model": TEXT + row["id"][-1]}),
    "a bad must_pass": ("", FINE, one(must_pass=TEXT)),
    "a bad trial": ("", FINE, one(trial=TEXT)),
    "a crash": ("", one(error=f"{TEXT} {NUMBER}"), one(error=TEXT)),
    "a flag": ("", one(status=f"timeout {TEXT}"), one(**{f"{TEXT}_failed": True})),
    "a slice that differs": ('slice = "kind"', every(kind=TEXT), every(kind=f"{TEXT}2")),
    "a small slice that falls": (
        'slice = "topic"',
        lambda row: {"score": int(row["id"] in HELD[:4])},
        lambda row: {"score": int(row["id"] not in HELD[:4])},
    ),
    "text for a cost": ('guard = "cost:10%"', every(cost=1), one(cost=TEXT)),
    "outputs that are no list": ('oracle = "exact"', FINE, one(items=TEXT, value=TEXT)),
    "outputs that --extract misses": (
        "oracle = \"exact\"\nextract = '(open \\d+|$^)'",
        every(output=TEXT),
        every(output=TEXT),
    ),
    "classes that nobody expects": ('metric = "macro_f1"', every(output=TEXT), FINE),
}
BROKEN_LINES = {
    "cut-off JSON": f'{{"id": "{HELD[0]}", "output": "{TEXT} {NUMBER}',
    "a line that is no row": f'"{TEXT} {NUMBER}"',
    "a key given twice": f'{{"id": "x", "{TEXT}": 1, "{TEXT}": {NUMBER}}}',
    "a row with another result": f'{{"id": "{HELD[0]}", "score": {NUMBER}, "output": "{TEXT}"}}',
}


@pytest.fixture(params=["plain", "vault", "lasting"])
def project(request, cli, monkeypatch):
    def seal(gate):
        flags = []
        if request.param != "plain":
            key = pyrage.x25519.Identity.generate()
            monkeypatch.setenv("HELDOUT_KEY", str(key))
            flags = ["--recipient", str(key.to_public())]
        lasting = request.param == "lasting" and "macro_f1" not in gate
        sealed(cli, f"lasting = {str(lasting).lower()}\n[gate]\n{gate}", corpus(), *flags)
        return ["--close"] * lasting

    return seal


def leaks(cli, flags):
    results = [
        cli("gate", "base.jsonl", "new.jsonl", "--format", "json", *more)
        for more in (["--check"], flags)
    ]
    assert all(result.code in (0, 1, 2, 3) for result in results)
    said = "".join(result.out + result.err for result in results)
    said += str([entry["data"].get("notes") for entry in ledger()])
    return [line for line in said.splitlines() if any(mark in line.lower() for mark in MARKS)]


@pytest.mark.parametrize("fault", FAULTS)
def test_bad_held_out_rows_are_never_quoted(cli, project, fault):
    gate, before, after = FAULTS[fault]
    flags = project(gate)
    for name, rows in (("base.jsonl", run(0, before)), ("new.jsonl", run(1, after))):
        usual = {"cost": 1, "kind": "usual"}
        write_jsonl(name, [usual | row if row["id"] in OPEN else row for row in rows])
    assert leaks(cli, flags) == []


@pytest.mark.parametrize("fault", BROKEN_LINES)
def test_a_broken_line_is_refused_and_not_quoted(cli, project, fault):
    flags = project("")
    write_jsonl("base.jsonl", run(0))
    write_jsonl("new.jsonl", run(1))
    with Path("new.jsonl").open("a") as file:
        file.write(BROKEN_LINES[fault] + "\n")
    assert leaks(cli, flags) == []
    assert [entry["kind"] for entry in ledger()] == ["seal"]
