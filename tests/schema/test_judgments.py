"""Pairwise judgments: plain tables, and synthetic files laid out as MT-Bench's and AlpacaEval's."""

import json
from pathlib import Path

import polars as pl
import pytest

import heldout
from heldout import Refusal
from support import codes, read_json, refused, write_jsonl

REFERENCE = read_json(Path(__file__).parents[1] / "fixtures" / "sequential-reference.json")


def judgment(case, first, second, result):
    """`result` is that of the system shown first."""
    winner = {1: "model_a", 0: "tie", -1: "model_b", None: "error"}[result]
    return {"question_id": case, "model_a": first, "model_b": second, "winner": winner}


def both_orders(results, new="new", old="old"):
    return [
        row
        for case, (first, second) in enumerate(results)
        for row in (
            judgment(case, new, old, first),
            judgment(case, old, new, second and -second),
        )
    ]


def compared(tmp_path, rows, old="old", new="new", **options):
    path = write_jsonl(tmp_path / "judged.jsonl", rows)
    return heldout.compare(f"{path}#{old}", f"{path}#{new}", **options)


def test_the_reference_case_from_a_csv_file(tmp_path):
    (case,) = (case for case in REFERENCE["cases"] if case["kind"] == "preference")
    rows = both_orders([(a, b) for a, b, n in case["input"]["s1_s2_count"] for _ in range(n)])
    pl.DataFrame(rows).write_csv(path := tmp_path / "judged.csv")
    report = heldout.compare(f"{path}#old", f"{path}#new")
    expected = dict(case["expected"])
    assert report.preference.position_bias == pytest.approx(expected.pop("position_bias"))
    found = {name: getattr(report.primary, name) for name in expected}
    assert found == pytest.approx(expected, abs=case["abs_tol"])
    assert not report.warnings
    assert compared(tmp_path, rows[::-1]).id == report.id


def test_a_judge_that_always_picks_the_first_shows_nothing(tmp_path):
    rows = both_orders([(1, -1)] * 40)
    report = compared(tmp_path, rows)
    assert (report.verdict, report.primary.ties) == ("insufficient", 40)
    assert report.preference.position_bias == 1
    one_order = compared(tmp_path, rows[::2])
    assert (one_order.verdict, codes(one_order.reasons)) == ("insufficient", ["one_order"])
    assert one_order.preference.position_bias is None


@pytest.mark.parametrize("lost", ["failed", "missing", "error", "judge_failed"])
def test_a_lost_judgment_is_a_hole_on_which_no_pass_rests(tmp_path, lost):
    rows = both_orders([(1, 1)] * 12 + [(0, 0)] * 20 + [(1, None)] * 8)
    if lost == "missing":
        rows = [row for row in rows if row["winner"] != "error"]
    elif lost != "failed":
        rows = [row | {lost: row["winner"] == "error"} for row in rows]
        rows = [row | {"winner": "tie"} if row[lost] else row for row in rows]
    report = compared(tmp_path, rows)
    assert (report.outcomes.candidate.ungraded, report.primary.wins) == (8, 12)
    assert codes(report.reasons) == ["rests_on_holes"]


def test_a_second_try_replaces_a_failure(tmp_path):
    rows = both_orders([(1, None)] * 30) + both_orders([(1, 1)] * 30)[1::2]
    assert compared(tmp_path, rows).primary.wins == 30


def test_only_the_judgments_between_the_two_count(tmp_path):
    rows = both_orders([(-1, -1)] * 30) + both_orders([(1, 1)] * 90, old="weak")
    report = compared(tmp_path, rows)
    assert (report.verdict, report.primary.n, report.preference.against) == ("fail", 30, None)


def test_systems_that_never_met_are_held_against_their_one_reference(tmp_path):
    rows = both_orders([(1, 1)] * 30, old="ref") + both_orders([(0, 0)] * 30, "old", "ref")
    report = compared(tmp_path, rows)
    assert (report.primary.baseline, report.primary.candidate) == (0.5, 1)
    assert report.preference.against == "ref"
    rows += both_orders([(-1, -1)] * 30, "third", "ref")
    path = write_jsonl(tmp_path / "all.jsonl", rows)
    ranking = heldout.rank({name: f"{path}#{name}" for name in ("old", "new", "third")})
    assert [(run.name, run.mean) for run in ranking.runs] == [
        ("new", 1),
        ("old", 0.5),
        ("third", 0),
    ]
    with refused("no_common_opponent"):
        heldout.rank([f"{path}#{name}" for name in ("old", "new", "ref")])


def test_winners_by_name_and_slices_by_a_column_of_the_case(tmp_path):
    rows = [
        row | {"winner": "new" if row["question_id"] % 2 else "Tie (both bad)"}
        for row in both_orders([(0, 0)] * 40)
    ]
    rows = [row | {"odd": row["question_id"] % 2} for row in rows]
    report = compared(tmp_path, rows, slice="odd", id_field="question_id")
    assert [each.candidate for each in report.slices] == [0.5, 1]


@pytest.mark.parametrize(
    ("rows", "names", "problem"),
    [
        (both_orders([(1, 1)]) + both_orders([(1, 1)], "New"), ("old", "new"), "one system"),
        (both_orders([(1, 1)]), ("old", "newer"), "never judges 'newer'"),
        ([judgment(1, "old", "new", 1) | {"winner": "x"}], ("old", "new"), "names neither"),
        ([judgment(1, "b", "a", 1) | {"winner": "a"}], ("a", "b"), "name or its place"),
        ([judgment(1, "old", "x", 1), judgment(1, "new", "y", 1)], ("old", "new"), "no opponent"),
    ],
)
def test_judgments_that_settle_nothing_are_refused(tmp_path, rows, names, problem):
    with pytest.raises(Refusal, match=problem):
        compared(tmp_path, rows, *names)


def test_mt_bench_counts_a_question_once_and_a_disagreement_as_a_tie(tmp_path):
    games = [("model_2", "model_2"), ("model_2", "tie"), ("model_1", "model_2")]
    rows = [
        {"question_id": case, "turn": turn, "model_1": "old", "model_2": "new"}
        | dict(zip(("g1_winner", "g2_winner"), games[0 if turn == 1 else case % 3], strict=True))
        | {"judge": ["gpt-4", f"pair-{turn}"], "tstamp": case + turn / 2}
        for case in range(30)
        for turn in (1, 2)
    ]
    report = compared(tmp_path, rows)
    assert (report.primary.n, report.preference.pairs) == (30, 60)
    assert report.primary.candidate == pytest.approx((40 + 20 / 2) / 60)
    assert report.preference.position_bias == pytest.approx((10 - 10 / 2) / 60)


def test_alpaca_eval_files_pair_by_instruction(tmp_path):
    def annotations(model, preferences, annotator="gpt4"):
        rows = [
            {"instruction": f"Task {n}. " + "Go on. " * n, "generator_1": "ref"}
            | {"generator_2": model, "annotator": annotator, "preference": preference}
            for n, preference in enumerate(preferences * 10)
        ]
        (path := tmp_path / f"{model}.json").write_text(json.dumps(rows))
        return path

    old, new = annotations("old", [1, 1.2, 0, None]), annotations("new", [2, 1.9, 1.5, 1])
    report = heldout.compare(old, new)
    assert (report.primary.baseline, report.primary.candidate) == pytest.approx((0.175, 0.6))
    assert (report.primary.n, report.outcomes.baseline.ungraded) == (40, 10)
    assert "one_order" in codes(report.warnings)
    assert heldout.compare(f"{old}#old", new, cases=new).primary == report.primary
    assert heldout.compare(f"{new}#ref", f"{new}#new").primary.baseline == pytest.approx(0.4)
    with refused("different_grader"):
        heldout.compare(old, annotations("other", [2, 2, 2, 2], "claude"))


def test_the_two_orders_may_be_two_files_of_a_folder(tmp_path):
    rows = both_orders([(1, 1)] * 30)
    write_jsonl(tmp_path / "ab.jsonl", rows[::2])
    write_jsonl(tmp_path / "ba.jsonl", rows[1::2])
    assert heldout.compare(f"{tmp_path}#old", f"{tmp_path}#new").preference.both_orders == 30


def test_an_id_for_each_judgment_does_not_double_the_cases(tmp_path):
    rows = [row | {"id": n} for n, row in enumerate(both_orders([(1, 1)] * 15))]
    with refused("judgments_need_ids", "both orders share their 'question_id'"):
        compared(tmp_path, rows)
    assert compared(tmp_path, rows, id_field="question_id").primary.n == 15


def test_one_order_is_doubted_in_either_arm_but_a_failure_is_not_one_order(tmp_path):
    rows = both_orders([(1, -1)] * 30, old="reference")
    rows += [judgment(case, "reference", "old", 1) for case in range(30)]
    assert codes(compared(tmp_path, rows).reasons) == ["one_order"]
    assert "one_order" not in codes(compared(tmp_path, both_orders([(1, None)] * 30)).warnings)


def test_one_order_drawn_at_random_is_only_noted(tmp_path):
    rows = both_orders([(1, 1)] * 40)
    report = compared(tmp_path, [rows[2 * case + case % 2] for case in range(40)])
    assert (report.verdict, codes(report.warnings)) == ("pass", ["one_order"])


def test_judgments_with_a_flag_of_unclear_meaning_are_in_doubt(tmp_path):
    rows = both_orders([(1, 1)] * 20 + [(0, 0)] * 20)
    report = compared(tmp_path, [row | {"judge_timeout": row["question_id"] < 15} for row in rows])
    assert (report.primary.wins, set(codes(report.reasons))) == (20, {"flag_unused"})
