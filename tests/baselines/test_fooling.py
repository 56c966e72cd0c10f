"""Ways in which a change, a save or a merge could get a loss past the gate."""

from pathlib import Path

import pytest

import heldout
from support import codes, refused, run_of, write_jsonl


def first(passing, n=400, **columns):
    return run_of([int(k < passing) for k in range(n)], **columns)


def cases(n=400, **columns):
    return [
        {"id": row["id"], "input": f"ask {k}", "expected": f"a{k}"}
        | {name: values[k] for name, values in columns.items()}
        for k, row in enumerate(first(0, n))
    ]


def no_worse(candidate, margin=0.03, **options):
    return heldout.compare("@main", candidate, gate="no_worse", margin=margin, **options)


def test_the_anchor_rises_only_with_a_gain_that_is_shown(save):
    # With no loss, p is 2 ** -wins. The levels are 0.05 / 2 and then 0.05 / 6.
    kept = [save(first(passing)) for passing in (280, 285, 286, 340, 336, 332)]
    assert [each["rose"] for each in kept] == [False, False, False, True, False, False]
    report = no_worse(first(328))
    assert report.reasons[0].code == "drift_inconclusive"
    assert (report.saves["baseline"].anchor, report.drift.anchor) == (kept[3]["save"], 0.85)
    assert no_worse(first(336)).verdict == "pass"


def test_a_gain_excuses_no_loss_of_a_guard(save):
    def step(n):
        return first(200 + 50 * n, cost=[(1 + k / 400) * 1.04**n for k in range(400)])

    assert [save(step(n))["rose"] for n in range(3)] == [False, True, True]
    assert codes(heldout.compare("@main", step(3), guard="cost:10%").reasons) == ["drift"]


def test_losses_cannot_add_up_on_cases_that_are_newer_than_the_anchor(save):
    save(first(200, n=200))
    for passing in (400, 396, 392):
        save(first(passing))
    assert no_worse(first(388)).reasons[0].code == "drift_inconclusive"
    assert no_worse(first(396)).verdict == "pass"


def test_a_new_guard_keeps_the_drift_and_gets_an_anchor_of_its_own(save):
    def reasons(passing, safe):
        new = first(passing, safe=[int(k < safe) for k in range(400)])
        return codes(no_worse(new, guard="safe:0.03").reasons[:1])

    save(first(340))
    for safe in (400, 396, 392):
        save(first(336, safe=[int(k < safe) for k in range(400)]))
    assert reasons(336, 396) == ["no_worse"]
    assert reasons(332, 396) == reasons(336, 388) == ["drift_inconclusive"]


def test_an_f1_guard_needs_no_new_anchor(save):
    rows = first(340, expected=["a", "b"] * 200, text=["a", "b"] * 200)
    anchor = save(rows, flags=["--metric", "score"])["save"]
    save(rows, flags=["--metric", "score", "--include-text"])
    report = no_worse(rows, metric="score", guard="macro_f1:0.1")
    assert (report.verdict, report.saves["baseline"].anchor) == ("pass", anchor)


@pytest.mark.parametrize("is_older", [True, False])
def test_a_merged_first_save_is_not_the_anchor(save, is_older):
    def of_branch():
        return Path(save(first(280), name="branch")["path"])

    merged = [of_branch()] if is_older else []
    anchor = save(first(360))["save"]
    folder = Path(save(first(352))["path"]).parent
    for path in merged or [of_branch()]:
        path.rename(folder / path.name)
    assert no_worse(first(344)).saves["baseline"].anchor == anchor


def test_a_short_save_disarms_nothing(save):
    save(first(400))
    with refused("save_too_small"):
        heldout.save_baseline("main", first(12, n=12))
    save(first(300, n=300))
    report = heldout.compare("@main", first(397), gate="regression", max_broken=0)
    assert codes(report.reasons) == ["rests_on_holes"]
    save(first(12, n=12), flags=["--anchor"])
    report = heldout.compare("@main", first(12), gate="regression")
    assert codes(report.reasons) == ["baseline_outgrown"]


@pytest.mark.parametrize("options", [{}, {"cluster": "repo"}, {"weight": "size"}])
def test_removed_cases_count_as_lost_and_are_in_no_figure(save, options):
    suite = cases(repo=[k // 2 for k in range(400)], size=[1, 2] * 200)
    flags = [f"--{name}={value}" for name, value in options.items()]
    save(first(300), flags=["--cases", write_jsonl("cases.jsonl", suite), *flags])

    def without(gone, **more):
        kept = [k for k in range(400) if k not in gone]
        new, now = ([rows[k] for k in kept] for rows in (first(300), suite))
        return no_worse(new, 0.05, cases=now, **options, **more)

    report = without(range(100))
    assert (codes(report.reasons), report.primary.n) == (["rests_on_edits"], 300)
    assert without(range(100), accept="rests_on_edits").verdict == "pass"
    assert without(range(2)).verdict == without(range(300, 400)).verdict == "pass"


@pytest.mark.parametrize("flags", [[], ["--include-text"]])
@pytest.mark.parametrize("in_suite", [True, False])
def test_an_answer_cannot_be_edited_to_fit_the_output(save, flags, in_suite):
    def compared(edited):
        now = [c | {"expected": "wrong"} if k < edited else c for k, c in enumerate(cases())]
        new = [case | {"output": case["expected"]} for case in now]
        return no_worse(new, oracle="exact", cases=now if in_suite else None)

    old = [case | {"output": case["expected"]} for case in cases()]
    save(old, flags=["--oracle", "exact", *flags])
    assert codes(compared(40).reasons) == ["rests_on_edits"]
    assert compared(2).verdict == "pass"


@pytest.mark.parametrize("options", [{"oracle": "exact"}, {"metric": "macro_f1"}])
def test_cases_that_heldout_grades_can_be_removed(save, options):
    suite = [case | {"expected": "ab"[k % 2]} for k, case in enumerate(cases())]
    rows = [{"id": case["id"], "output": case["expected"]} for case in suite]
    heldout.save_baseline("main", rows, cases=suite, include_text=True, **options)
    assert no_worse(rows[2:], 0.05, cases=suite[2:], **options).verdict == "pass"
    report = no_worse(rows[60:], 0.05, cases=suite[60:], **options)
    assert codes(report.reasons) == ["rests_on_edits"]
