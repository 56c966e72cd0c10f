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


def draw_results(draw, gain):
    before = [draw.random() < 0.5 for _ in range(CASES)]
    return before, [right or draw.random() < gain for right in before]


def assert_worst_case_holds(code, draw_runs, **options):
    """`draw_runs` gives two runs, and the same with what the finding describes at its worst."""
    draw, seen = random.Random(code), set()
    for _ in range(25):
        given, worst = draw_runs(draw)
        report = compare(*given, **options)
        if report.verdict == "pass":
            assert compare(*worst, **options).verdict == "pass"
        if code in {note.code for note in (*report.warnings, *report.reasons)}:
            seen.add(report.verdict)
    assert len(seen) > 1


def test_a_pass_holds_without_the_failures_that_a_field_of_any_name_flags():
    def draw_runs(draw):
        before, after = draw_results(draw, draw.uniform(0.3, 0.9))
        flagged = draw.sample([n for n in range(CASES) if not before[n]], 15)

        def run(results, flagged):
            return [{"id": n, "score": int(r), "x": n in flagged} for n, r in enumerate(results)]

        mended = [right or n in flagged for n, right in enumerate(before)]
        return (run(before, flagged), run(after, ())), (run(mended, ()), run(after, ()))

    assert_worst_case_holds("flag_unused", draw_runs, metric="score")


def test_a_pass_on_sorted_rows_holds_with_them_paired_the_other_way_round():
    def draw_runs(draw):
        old, new = (
            [{"score": r} for r in sorted(each)] for each in draw_results(draw, draw.random())
        )
        return (old, new), (old[::-1], new)

    draw, verdicts = random.Random(0), set()
    for _ in range(25):
        given, worst = draw_runs(draw)
        verdicts.add(verdict := compare(*given, id_field="@position").verdict)
        assert verdict != "pass" or compare(*worst, id_field="@position").verdict == "pass"
    assert verdicts == {"pass", "insufficient"}


def test_a_pass_under_f1_holds_with_the_outputs_that_name_no_class_wrong():
    def draw_runs(draw):
        before, after = draw_results(draw, draw.uniform(0.2, 0.9))
        strays = draw.sample(range(0, CASES, 2), 10)

        def run(results, stray=None):
            said = (n % 2 if right else 1 - n % 2 for n, right in enumerate(results))
            texts = (stray if stray and n in strays else str(s) for n, s in enumerate(said))
            return [{"id": n, "expected": n % 2, "text": text} for n, text in enumerate(texts)]

        return (run(before), run(after, "maybe")), (run(before), run(after, "1"))

    assert_worst_case_holds("unknown_classes", draw_runs, metric="f1")


def test_a_pass_holds_whatever_the_rows_outside_the_suite_scored():
    def draw_runs(draw):
        results = draw_results(draw, draw.uniform(0, 0.3))

        def run(results, outside):
            return [{"id": n, "score": r} for n, r in enumerate([*results, *[outside] * 20])]

        return list(map(run, results, (False, True))), list(map(run, results, (True, False)))

    assert_worst_case_holds("unknown_ids", draw_runs, cases=[{"id": n} for n in range(CASES)])
