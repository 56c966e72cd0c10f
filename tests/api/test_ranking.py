from pytest import approx
from scipy import stats

from heldout import rank
from heldout.stats.multiple import holm
from support import codes, refused, run_of, write_jsonl


def solving(count):
    return run_of([1] * count + [0] * (100 - count))


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.6]) == approx([0.04, 0.09, 0.09, 0.025, 0.6])


def test_order_intervals_and_corrected_pairs():
    ranking = rank({"old": solving(50), "new": solving(70), "close": solving(66)})
    assert [(run.name, run.top) for run in ranking.runs] == [
        ("new", True),
        ("close", True),
        ("old", False),
    ]
    interval = stats.binomtest(70, 100).proportion_ci(0.9)
    assert (ranking.runs[0].lower, ranking.runs[0].upper) == approx(tuple(interval))
    assert [pair.p_holm for pair in ranking.pairs] == approx([2**-3, 3 * 2**-19, 2 * 2**-15])


def test_every_run_answers_for_every_case_and_no_lead_rests_on_holes():
    runs = {"a": solving(70), "b": solving(70)[30:], "c": solving(70)[30:]}
    ranking = rank(runs)
    assert [(run.mean, run.holes.absent, run.top) for run in ranking.runs] == [
        (0.7, 0, True),
        (0.4, 30, True),
        (0.4, 30, True),
    ]
    assert [run.top for run in rank(runs, trust_holes=True).runs] == [True, False, False]


def test_lower_is_better():
    runs = {
        name: run_of([1] * 30, cost=[cost + n for n in range(30)])
        for name, cost in (("a", 20), ("b", 1))
    }
    assert [(run.name, run.top) for run in rank(runs, metric="cost").runs] == [
        ("b", True),
        ("a", False),
    ]


def test_runs_are_named_by_what_tells_their_paths_apart(cli, tmp_path):
    for name, count in (("x", 50), ("y", 80)):
        (tmp_path / name).mkdir()
        write_jsonl(tmp_path / name / "results.jsonl", solving(count))
    result = cli("rank", *tmp_path.glob("*/results.jsonl"), "--format", "json")
    assert (result.code, [run["name"] for run in result.json["runs"]]) == (0, ["y", "x"])
    assert "given twice" in cli("rank", "x/results.jsonl", "x/results.jsonl").err


def test_one_run_or_a_gates_flag_is_refused():
    with refused("too_few_runs"):
        rank([solving(1)])
    with refused("unknown_option", "unknown option 'margin'"):
        rank([solving(1), solving(2)], margin=0.1)


def test_equal_runs_score_alike_whatever_they_are_called():
    full = [{"id": n // 3, "trial": n % 3, "score": n % 3 == 0} for n in range(120)]
    pruned = [row for row in full if row["score"] or row["id"] == 0]
    ranking = rank({"a": pruned, "b": pruned, "c": full}, trials="mean")
    assert [run.mean for run in ranking.runs] == approx([1 / 3] * 3)


def graded_by(judge):
    return [row | {"judge_model": judge} for row in solving(60)]


def test_runs_that_say_nothing_do_not_hide_a_difference_between_the_others():
    runs = {"a": graded_by("x"), "b": solving(50), "c": graded_by("y"), "d": solving(40)}
    with refused("different_grader", "different values of 'judge_model'"):
        rank(runs)
    [note] = [n for n in rank(runs, allow_difference="grader").warnings if "judge" in n.message]
    assert note.message.startswith("With 'a' as the baseline and 'c' as the candidate: ")

    first, second = ([row | {"expected": answer} for row in solving(60)] for answer in "AB")
    with refused("runs_disagree"):
        rank(runs | {"a": first, "c": second}, metric="score")


def test_a_guess_about_any_run_is_not_silent():
    runs = [[{"id": n, "closeness": n % k} for n in range(40)] for k in (3, 4)]
    assert "reading_forced" in codes(rank(runs, higher_is_better=True).warnings)


def test_rounding_does_not_tell_runs_apart():
    exact = [0.1 + n / 200 + 0.0004321 for n in range(100)]
    [pair] = rank({"exact": run_of(exact), "short": run_of([round(x, 3) for x in exact])}).pairs
    assert (pair.ties, pair.distinct) == (100, False)


def test_no_run_is_told_from_another_in_a_direction_that_is_a_guess():
    # Each has four more than the last, which is too few to show. Twelve are enough.
    runs = [[{"id": n, "toxic": int(n < 4 * k)} for n in range(40)] for k in range(4)]
    with refused("direction_unknown"):
        rank(runs, metric="toxic")
    assert rank(runs, metric="toxic", lower_is_better=True).runs[0].name == "run 1"


def test_runs_that_lack_a_case_do_not_hide_two_answers_to_it():
    whole = [row | {"expected": "A"} for row in solving(60)]
    edited = [*whole[:-1], whole[-1] | {"expected": "B"}]
    for between in (whole[:-1], [*whole[:-1], whole[-1] | {"expected": None}]):
        runs = {"a": whole, "b": between, "c": edited, "d": between}
        with refused("runs_disagree"):
            rank(runs, metric="score")
        assert rank(runs | {"c": whole}, metric="score").n == 100
