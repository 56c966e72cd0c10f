"""Both arms are graded in one way, and rows that are paired belong together."""

import numpy as np
import pytest

from heldout import Refusal, compare
from support import codes, pair_of, run_of

SHARES = [0.55 + 0.01 * (n % 40) for n in range(60)]


def refusal(*runs, **options):
    with pytest.raises(Refusal) as raised:
        compare(*runs, **options)
    return str(raised.value)


def with_column(run, name, value):
    return [row | {name: value} for row in run]


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        ("judge_model", "grader"),
        ("Grader", "grader"),
        ("judge_prompt", "grader"),
        ("task_version", "task"),
    ],
)
@pytest.mark.parametrize("padding", ["", " and so on" * 20])
def test_a_column_that_names_other_grading_is_refused(column, kind, padding):
    before, after = pair_of(20, 0, 20)
    runs = with_column(before, column, "one" + padding), with_column(after, column, "two" + padding)
    assert f"--allow-difference {kind}" in refusal(*runs)
    allowed = compare(*runs, allow_difference=kind)
    assert allowed.verdict == "pass"
    assert f"{kind}_differs" in codes(allowed.warnings)
    assert compare(runs[0], with_column(after, column, "one" + padding)).verdict == "pass"


def test_a_judges_verdicts_name_no_grader():
    runs = [[r | {"judge": ["bad", "good"][r["score"]]} for r in run] for run in pair_of(20, 0, 20)]
    assert compare(*runs).verdict == "pass"


@pytest.mark.parametrize(
    ("baseline", "candidate", "options"),
    [
        (SHARES, [50 * s for s in SHARES], {}),
        (SHARES, [50 * s for s in SHARES], {"range": "0:100"}),
        ([100 * s for s in SHARES], SHARES, {"lower_is_better": True}),
        (SHARES, [s * (100 if n % 4 == 0 else 0.9) for n, s in enumerate(SHARES)], {}),
        ([n % 2 for n in range(60)], [100 * (n % 3 == 0) for n in range(60)], {}),
        (SHARES, [1 + n % 5 for n in range(60)], {}),
        ([10 * s for s in SHARES], [70 * s for s in SHARES], {}),
        (
            [s * (100 if n < 5 else 1) for n, s in enumerate(SHARES)],
            [s * (100 if n < 30 else 1) for n, s in enumerate(SHARES)],
            {},
        ),
    ],
)
def test_two_scales_are_refused(baseline, candidate, options):
    runs = run_of(baseline), run_of(candidate)
    assert "two scales" in refusal(*runs, **options)
    assert "scale_differs" in codes(compare(*runs, allow_difference="scale", **options).warnings)


@pytest.mark.parametrize("seed", range(10))
def test_one_open_ended_scale_is_not_taken_for_two(seed):
    rng = np.random.default_rng(seed)
    for draw in (
        lambda: rng.lognormal(-0.5, 1, 80),
        lambda: rng.poisson(0.4, 80),
        lambda: rng.choice([1, 8, 9, 10], 80),
        lambda: 100 * rng.beta(0.6, 2, 80),
    ):
        assert compare(run_of(draw().tolist()), run_of(draw().tolist())).primary.n == 80


@pytest.mark.parametrize("marker", [-1, -999])
def test_a_failure_marker_is_not_averaged(marker):
    runs = run_of([marker] * 9 + SHARES[9:]), run_of(SHARES)
    assert f"--score-of={marker}=ungraded" in refusal(*runs)
    assert compare(*runs, range=f"{marker}:1").primary.losses == 0


@pytest.mark.parametrize(
    "stored",
    [
        lambda s: float(np.float32(s)),
        lambda s: float(str(np.float32(s))),
        lambda s: round(s, 4),
        lambda s: round(s, 2),
    ],
)
def test_rounding_is_no_gain(stored):
    scores = [(2 / 3, 1 / 6, 0.1, 5 / 12, 0.8)[n % 5] for n in range(200)]
    for runs in ((scores, map(stored, scores)), (map(stored, scores), scores)):
        report = compare(*map(run_of, runs))
        assert (report.verdict, report.primary.ties) == ("insufficient", 200)
        assert "rounding" in codes(report.warnings)


def test_a_small_real_gain_is_not_rounding():
    scores = np.random.default_rng(0).random(200) / 2
    assert compare(run_of(scores.tolist()), run_of((scores * 1.001).tolist())).primary.wins == 200


@pytest.mark.parametrize("column", ["question", "prompt", "sentence"])
def test_rows_in_another_order_are_not_paired_by_position(column):
    rows = [{column: f"What is {n} + 1?", "score": n % 2} for n in range(40)]
    for other in (rows[::-1], rows[1:]):
        assert f"--id-field {column}" in refusal(rows, other, id_field="@position")
    assert compare(rows, rows[::-1], id_field=column).primary.ties == 40


def test_other_questions_are_not_paired_by_position():
    runs = ([{"question": f"{word} {n}?", "score": 1} for n in range(40)] for word in ("A", "B"))
    assert "paired by their order" in refusal(*runs, id_field="@position")


@pytest.mark.parametrize("column", ["question", "task", "sentence"])
def test_the_same_ids_on_other_questions_are_another_task(column):
    before, after = (
        [row | {column: f"{word} number {n}?"} for n, row in enumerate(run)]
        for word, run in zip(("Hard", "Easy"), pair_of(20, 0, 20), strict=True)
    )
    assert "--allow-difference task" in refusal(before, after)
    assert compare(before, after, allow_difference="task").verdict == "pass"
    reworded = [row | {column: old[column]} for row, old in zip(after, before, strict=True)]
    assert compare(before, [after[0], *reworded[1:]]).verdict == "pass"


def test_two_failure_markers_are_told_from_a_scale_around_zero():
    runs = run_of([-1, -2] * 5 + SHARES[10:]), run_of(SHARES)
    assert "--score-of=-2=ungraded" in refusal(*runs)
    assert compare(*runs, score_of=["-1=ungraded", "-2=ungraded"]).verdict == "insufficient"
    assert compare(run_of([-2, -1, 0, 1, 2] * 8), run_of([2, -1, 0, 1, -2] * 8)).primary.n == 40
