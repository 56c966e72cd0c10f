"""A pass beside a note is still a pass when what the note describes is taken at its worst."""

import random

import pytest

from heldout import compare

CASES = 120
GATES = ({}, {"gate": "no_worse", "margin": 0.05}, {"gate": "regression"})


def by_column(column, on, off):
    def row(case, right, spoilt):
        return {"score": int(right), column: on if spoilt else off}

    return row, {"metric": "score"}


def by_form(usual, odd, **options):
    def row(case, right, spoilt):
        text = odd % f"T{case}" if spoilt and not right else usual % f"T{case if right else ''}"
        return {"expected": f"T{case}", "text": text}

    return row, options


# For each code: how a row is written, and the options. The last two spoil only failing rows.
KINDS = {
    "output_cut_off": by_column("finish_reason", "length", "stop"),
    "flag_unused": by_column("grader_crashed", True, False),
    "flag_used": by_column("judge_failed", True, False),
    "answer_in_markup": by_form("%s", "**%s**", oracle="exact"),
    "extract_unmatched": by_form("A: %s", "It is %s", extract="A: (.*)"),
}


@pytest.mark.parametrize("code", KINDS)
def test_a_pass_holds_with_its_noted_rows_at_their_worst(code):
    row, options = KINDS[code]
    draw, seen = random.Random(code), set()
    for _ in range(40):
        gate, gain, share = draw.choice(GATES), draw.uniform(0, 0.7), draw.uniform(0.01, 0.15)
        before = [draw.random() < 0.5 for _ in range(CASES)]
        after = [right or draw.random() < gain for right in before]
        given, worst = [], []
        for results, at_worst in ((before, True), (after, False)):
            spoilt = [draw.random() < share and ("metric" in options or not r) for r in results]
            cases = list(enumerate(zip(results, spoilt, strict=True)))
            given.append([{"id": n} | row(n, r, s) for n, (r, s) in cases])
            worst.append([{"id": n} | row(n, at_worst if s else r, False) for n, (r, s) in cases])
        report = compare(*given, **options, **gate)
        if report.verdict == "pass":
            assert compare(*worst, **options, **gate).verdict == "pass"
        if code in {note.code for note in (*report.warnings, *report.reasons)}:
            seen.add(report.verdict)
    assert {"pass", "insufficient"} <= seen


def test_a_pass_holds_with_one_of_each_copied_input():
    draw, passes = random.Random(0), 0
    for _ in range(60):
        distinct, gain = draw.randint(110, 119), draw.uniform(0, 0.25)
        before = [draw.random() < 0.5 for _ in range(distinct)]
        after = [right or draw.random() < gain for right in before]
        runs = [
            [{"id": n, "input": f"q{n % distinct}", "score": s[n % distinct]} for n in range(CASES)]
            for s in (before, after)
        ]
        if compare(*runs).verdict == "pass":
            passes += 1
            assert compare(*(run[:distinct] for run in runs)).verdict == "pass"
    assert 0 < passes < 60
