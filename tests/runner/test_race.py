"""Several candidates: raced by `run`, and as finished runs in `compare`."""

import csv
from collections import Counter

import pytest
from scipy import stats

import heldout
from heldout.stats.sequential import shuffled
from support import PUBLIC, codes, needs_public, refused, write_jsonl

MMLU = PUBLIC / "mmlu-pro" / "mmlu-pro.csv"
CASES = [{"id": case, "n": n} for n, case in enumerate(shuffled([f"q{n}" for n in range(400)], 1))]


def right(tenths, cost=1):
    """A system that gets so many of each ten cases right."""
    return lambda case: {"score": case.metadata["n"] % 10 < tenths, "cost": cost}


def race(baseline, candidates, cases=CASES, **options):
    return heldout.run(baseline, candidates, cases=cases, order_seed=1, **options)


def finished(system, cases=CASES):
    return [{"id": c["id"], **system(heldout.Case(c["id"], metadata=c))} for c in cases]


def dropped(report):
    return {each.name: each.dropped for each in report.race.candidates}


@needs_public
@pytest.mark.parametrize(
    ("baseline", "cases_run", "ending", "level", "record"),
    [
        (
            "Mixtral-8x7B-v0.1",
            {
                "Yi-34B": 79,
                "mathstral-7B": 50,
                "Meta-Llama-3_1-8B-Instruct": 79,
                "Qwen1.5-72B-Chat": 475,
                "Llama-2-70b-hf": 30,
            },
            ("pass", "decided"),
            0.0013012990474221943,
            (103, 50),
        ),
        (
            "Meta-Llama-3_1-8B-Instruct",
            {"Yi-34B": 194, "mathstral-7B": 194, "Phi-3-mini-4k-instruct": 594},
            ("insufficient", "futile"),
            0.0035929042342354345,
            (86, 84),
        ),
    ],
)
def test_the_reference_races(baseline, cases_run, ending, level, record):
    with MMLU.open(encoding="utf-8") as file:
        rows = {row["question_id"]: row for row in csv.DictReader(file)}
    calls = Counter()

    def system(name):
        return lambda case: calls.update([name]) or int(rows[case.id][name])

    cases = [{"id": case} for case in shuffled(rows, 0)[:1000]]
    report = race(system(baseline), {name: system(name) for name in cases_run}, cases)
    assert (report.verdict, report.run.stopped) == ending
    assert {each.name: each.cases_run for each in report.race.candidates} == cases_run
    assert calls == cases_run | {baseline: max(cases_run.values())}
    assert report.race.leader == max(cases_run, key=cases_run.get)
    assert (report.primary.wins, report.primary.losses) == record
    assert report.primary.alpha == pytest.approx(level, abs=1e-6)
    if report.passed:
        assert report.primary.lower == pytest.approx(0.03189722131285965, abs=1e-6)


def test_one_named_candidate_is_an_ordinary_run():
    alone, named = race(right(5), right(7)), race(right(5), {"only": right(7)})
    assert (named.primary, named.run, named.race.winner) == (alone.primary, alone.run, "only")
    assert race(right(5), {"only": right(1)}).verdict == "fail"


def test_a_tie_goes_to_the_first_named_and_no_pass_comes_while_two_are_left():
    report = race(right(2), {"a": right(9), "b": right(9)})
    # Equals part once .01 >= 2.5 sqrt((1/n)(1/n - 1/400)): not at 155 cases, but at 194.
    assert (report.race.winner, report.run.cases_run) == ("a", 194)


def test_a_race_has_no_fail():
    report = race(right(9), {"a": right(2), "b": right(1)}, go_on=True)
    assert (report.verdict, codes(report.reasons)[0]) == ("insufficient", "no_winner")
    assert (report.race.winner, report.race.leader) == (None, "a")


def test_a_leader_that_fails_a_guard_gives_way_to_one_that_it_had_outrun(cli):
    def dear_later(case):
        return right(10, cost=1 if case.metadata["n"] < 40 else 3)(case)

    candidates = {"dear": dear_later, "cheap": right(5), "poor": right(1)}
    report = race(right(2), candidates, guard="cost:25%", work="w")
    assert report.race.winner == "cheap"
    assert dropped(report) == {"dear": "check", "cheap": None, "poor": "behind"}
    report.save("r.json")
    assert cli("verify", "r.json").code == 0


def test_a_doubt_about_the_leader_stops_the_pass():
    def cached(case):
        return {"score": 1, "finish_reason": "stop"}

    def cut_off(case):
        return {"score": 0, "finish_reason": "length"}

    report = race(cut_off, {"a": cached, "b": lambda case: cached(case) | {"score": 0}})
    assert (report.race.winner, codes(report.reasons)[0]) == (None, "output_cut_off")


def test_less_may_be_better():
    report = race(right(6), {"more": right(9), "less": right(1)}, lower_is_better=True)
    assert report.race.winner == "less"


@pytest.mark.parametrize(
    "options", [{"gate": "regression"}, {"confirm_broken": True}, {"reserve": True, "work": "w"}]
)
def test_what_is_for_one_candidate_is_refused(options):
    with refused("not_for_race"):
        race(right(5), {"a": right(6), "b": right(7)}, **options)


def test_under_a_seal_the_race_names_one_candidate_for_the_gate(cli):
    write_jsonl("cases.jsonl", CASES)
    assert cli("init", "cases.jsonl").code == cli("seal").code == 0
    report = race(right(5), {"a": right(6), "b": right(9)}, "cases.jsonl")
    assert (report.split, report.run.cases_total, report.race.leader) == ("optimize", 320, "b")
    assert "gate_the_leader" in codes(report.reasons)


@pytest.mark.parametrize(("count", "verdict"), [(3, "pass"), (4, "insufficient")])
def test_finished_runs_share_alpha(count, verdict):
    others = {f"same {n}": [0] * 40 for n in range(count - 1)}
    report = heldout.compare([0] * 40, others | {"best": [1] * 6 + [0] * 34})
    assert report.primary.p == pytest.approx(stats.binomtest(6, 6, alternative="greater").pvalue)
    assert (report.verdict, report.race.leader) == (verdict, "best")
    assert (report.primary.alpha, report.policy["alpha"]) == (0.05 / count, 0.05)


def test_finished_runs_fail_only_if_all_do():
    def verdict(**others):
        runs = {name: finished(system) for name, system in others.items()}
        return heldout.compare(finished(right(5)), runs, guard="cost:25%")

    assert verdict(a=right(1), b=right(9, cost=3)).verdict == "fail"
    assert verdict(a=right(5), b=right(9, cost=3)).verdict == "insufficient"
    assert dropped(verdict(a=right(7), b=right(9, cost=3))) == {"a": None, "b": "check"}


def test_compare_takes_several_files(cli):
    for name, tenths in (("old", 5), ("a", 6), ("b", 8)):
        write_jsonl(f"{name}.jsonl", finished(right(tenths)))
    done = cli("compare", "old.jsonl", "a.jsonl", "b.jsonl", "--format", "json")
    assert (done.code, done.json["race"]["winner"]) == (0, "b.jsonl")
    assert [each["mean"] for each in done.json["race"]["candidates"]] == pytest.approx([0.6, 0.8])
    assert heldout.compare("old.jsonl", {"a": "a.jsonl", "b": "b.jsonl"}).race.winner == "b"


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("graded", [False, True])
def test_the_baseline_runs_only_on_what_its_save_lacks(graded, repeats):
    def answering(text):
        result = text if graded else {"passed": text == "yes"}
        return lambda case: calls.update([(text, case.id)]) or result

    cases, calls = (
        [{"id": f"q{n}", "input": f"ask {n}", "expected": "yes"} for n in range(50)],
        Counter(),
    )
    options = {"oracle": "exact"} if graded else {}
    saved = [{"id": c["id"], **({"text": "yes"} if graded else {"score": 1})} for c in cases[:20]]
    heldout.save_baseline("main", *[saved] * repeats, cases=cases[:20], **options)
    cases[0]["input"] = "edited"
    arms = answering("no"), answering("yes")
    report = race(*arms, cases, against="@main", no_early_stop=True, **options)
    assert {case: n for (text, case), n in calls.items() if text == "no"} == {
        case["id"]: repeats for case in (cases[0], *cases[20:])
    }
    assert (report.verdict, report.primary.n, report.primary.wins) == ("pass", 50, 31)
    assert report.outcomes.baseline.total == 0
    assert codes(report.warnings) == ["baseline_completed"]


def test_beside_a_save_the_baselines_function_is_rerun_to_confirm_a_loss():
    heldout.save_baseline("main", [{"id": case["id"], "score": 1} for case in CASES], cases=CASES)
    options = {"against": "@main", "gate": "regression", "max_broken": 0, "confirm_broken": True}
    report = race(lambda case: case.id != "q1", lambda c: c.id not in ("q1", "q2"), **options)
    assert (report.flaky, report.broken) == (("q1",), ("q2",))
