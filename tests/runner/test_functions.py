"""`heldout.run` with functions. The arms look their scores up in a case's fields."""

import asyncio
import contextvars
import json
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

import heldout
from heldout import Refusal
from heldout.stats.sequential import shuffled
from support import codes, refused, write_jsonl

CLEAR = [1, 0, 0, 1, 0, -1, 0, 1, 0, 0]  # The reference passes it after 99 of 500 cases.
EVEN = [1, 0, 0, -1, 0, 0, 0, 0, 0, 0]  # The reference gives up after 304.


def suite(pattern, n=500, **fields):
    """Cases whose gains follow the pattern in the order of seed 1."""
    return [
        {"id": case, "old": max(-gain, 0), "new": max(gain, 0), "place": k}
        | {name: of(k) for name, of in fields.items()}
        for k, case in enumerate(shuffled([f"q{k}" for k in range(n)], 1))
        for gain in [pattern[k % len(pattern)]]
    ]


def old(case):
    return case.metadata["old"]


def new(case):
    return case.metadata["new"]


def run(cases, baseline=old, candidate=new, **options):
    return heldout.run(baseline, candidate, cases=cases, **{"order_seed": 1} | options)


class Counting:
    def __init__(self, arm, interrupt=None):
        self.arm, self.interrupt, self.calls = arm, interrupt, Counter()

    def __call__(self, case):
        if case.metadata["place"] == self.interrupt:
            self.interrupt = None
            raise KeyboardInterrupt
        self.calls[case.id] += 1
        return self.arm(case)


def test_it_stops_where_the_reference_does_and_runs_no_more():
    candidate = Counting(new)
    report = run(suite(CLEAR), candidate=candidate)
    assert report.verdict == "pass"
    assert report.to_dict()["run"] == {
        "cases_run": 99,
        "cases_total": 500,
        "looks": 7,
        "order_seed": 1,
        "stopped": "decided",
    }
    assert report.primary.lower == pytest.approx(0.000282193, abs=2e-5)
    assert (candidate.calls.total(), report.outcomes.candidate.total) == (99, 0)
    assert report.policy["alpha"] == 0.05
    assert "saving 80%" in str(report)


def test_each_new_run_draws_its_own_order():
    seeds = {run(suite([1], 20), order_seed=None).run.order_seed for _ in range(3)}
    assert len(seeds) == 3


def test_a_futile_run_can_go_on_and_then_stays_gone_on():
    candidate = Counting(new)
    first = run(suite(EVEN), candidate=candidate, work="w")
    assert (first.verdict, first.run.stopped, first.run.cases_run) == (
        "insufficient",
        "futile",
        304,
    )
    second = run(suite(EVEN), candidate=candidate, work="w", go_on=True)
    assert (second.run.stopped, second.run.looks) == ("complete", 14)
    assert second.primary.alpha == pytest.approx(0.03738047, rel=1e-4)
    assert run(suite(EVEN), candidate=candidate, work="w").id == second.id
    assert set(candidate.calls.values()) == {1}


@pytest.mark.parametrize("is_async", [False, True])
def test_an_interruption_loses_no_call(is_async):
    counting = Counting(new, interrupt=35)

    async def awaited(case):
        return counting(case)

    candidate = awaited if is_async else counting
    with pytest.raises(KeyboardInterrupt):
        run(suite(CLEAR), candidate=candidate, work="w")
    assert counting.calls.total() == 35
    assert run(suite(CLEAR), candidate=candidate, work="w", order_seed=None).run.cases_run == 99
    assert set(counting.calls.values()) == {1}


def test_a_folder_knows_its_functions():
    def scoring(score):
        return lambda case: score

    run(suite([1], 20), candidate=scoring(0.9), work="w")
    assert run(suite([1], 20), candidate=scoring(0.9), work="w").verdict == "pass"
    with refused("work_folder_other_run"):
        run(suite([1], 20), candidate=scoring(0.1), work="w")


def test_only_a_run_that_was_never_judged_may_change_its_question():
    with refused("no_such_metric", "no metric 'typo'"):
        run(suite([1], 20), work="w", metric="typo")
    assert run(suite([1], 20), work="w").verdict == "pass"
    with refused("cost_not_reported"):
        run(suite([1], 20), work="w", max_cost=1)
    with refused("work_folder_other_run", "differs in --alpha"):
        run(suite([1], 20), work="w", alpha=0.2)


def test_budgets_stop_at_a_planned_look_and_can_be_raised():
    def priced(case):
        return {"score": new(case), "cost": 0.5}

    short = run(suite(CLEAR), candidate=priced, work="w", max_cases=60)
    assert (short.verdict, short.run.stopped, short.run.cases_run) == ("insufficient", "budget", 50)
    assert run(suite(CLEAR), candidate=priced, work="w", max_cost=40).run.cost == 39.5
    assert run(suite(CLEAR), candidate=priced, work="w").run.cases_run == 99
    with refused("cost_not_reported"):
        run(suite(CLEAR), max_cost=5)
    with refused("budget_too_small", "first batch has 20"):
        run(suite(CLEAR), max_cases=10)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"no_early_stop": True}, "--no-early-stop"),
        ({"gate": "regression"}, "regression gate"),
        ({"gate": "offline_eval"}, "offline_eval gate"),
        ({"method": "t"}, "--method t"),
        ({"floor": "score:0.1"}, "floor"),
    ],
)
def test_what_cannot_stop_early_runs_every_case_and_says_so(options, why):
    cases = suite([1, 1, 0], 100)
    report = run(cases, **options)
    assert (report.verdict, report.run.cases_run, report.run.looks) == ("pass", 100, 1)
    assert why in report.reasons[-1].message
    runs = ([{"id": case["id"], "score": case[arm]} for case in cases] for arm in ("old", "new"))
    options = {name: value for name, value in options.items() if name != "no_early_stop"}
    assert report.primary == heldout.compare(*runs, **options).primary
    assert run(cases, max_cases=63, no_early_stop=True, **options).verdict == "insufficient"


def test_scores_without_a_range_run_every_case():
    report = run(suite([6, 3, 4], 60))
    assert report.run.stopped == "complete"
    assert "no range" in report.reasons[-1].message
    assert run(suite([6, 3, 4], 60), range="0:6").run.stopped == "decided"


def test_exceptions_are_holes_and_no_pass_rests_on_them():
    def crash(case):
        raise TimeoutError("slow")

    report = run(suite([1], 200), baseline=crash)
    assert (report.verdict, report.run.stopped) == ("insufficient", "futile")
    assert report.outcomes.baseline.error == report.run.cases_run
    assert "rests_on_holes" in codes(report.reasons)
    assert run(suite([-1], 200), candidate=crash).verdict == "fail"
    with refused("both_arms_crashed"):
        run(suite([1]), crash, crash)


def test_no_early_pass_before_a_must_pass_case_or_a_required_slice():
    cases = suite([1], 200, must_pass=lambda k: k == 150, kind=lambda k: "rare" if k > 90 else "a")
    cases[150]["new"] = 0
    report = run(cases)
    assert (report.verdict, codes(report.reasons)[0]) == ("fail", "must_pass_failed")
    cases[150]["must_pass"] = False
    assert run(cases, require_slice="kind=rare").run.cases_run == 124
    with refused("no_such_slice", "no selected case has kind 'typo'"):
        run(cases, candidate=lambda case: pytest.fail("it was run"), require_slice="kind=typo")
    assert "slices_unfinished" in codes(run(cases, slice="kind").warnings)


def test_a_list_is_the_trials_of_a_case_and_a_crash_loses_them_all():
    def candidate(case):
        return [1, 0, 1 // (case.metadata["place"] > 0)]

    report = run(suite([1], 20), lambda case: [0, 1, 0], candidate, trials="majority")
    assert (report.primary.wins, report.outcomes.candidate.total) == (19, 3)


def test_a_guard_can_fail_a_run_early():
    def arm(score, cost):
        return lambda case: {"score": score(case), "cost": cost + case.metadata["place"] % 3}

    report = run(suite([1]), arm(old, 1), arm(new, 9), guard="cost:10%")
    assert (report.verdict, report.run.cases_run) == ("fail", 20)


def test_clusters_and_clones_are_run_whole():
    report = run(suite([1], 300, repo=lambda k: f"r{k % 100}"), cluster="repo")
    assert (report.run.cases_run, report.primary.clusters) == (60, 20)
    assert report.primary.method == "Gaffke's test"
    report = run(suite([1], 300, input_ref=lambda k: f"r{k % 100}"))
    assert (report.run.cases_run, report.primary.n) == (60, 20)


def test_only_selected_cases_are_run_against_a_stored_baseline():
    cases, candidate = suite([1], 200), Counting(new)
    stored = write_jsonl("old.jsonl", [{"id": case["id"], "score": 0} for case in cases])
    report = run(cases, stored, candidate, split="heldout", no_early_stop=True)
    assert set(candidate.calls) == {case.id for case in heldout.load_cases(cases, split="heldout")}
    assert (report.run.cases_total, report.outcomes.baseline.unknown) == (40, 0)


def test_async_functions_share_one_loop_and_keep_the_limit():
    flying, peaks, loops = set(), [], set()

    async def candidate(case):
        flying.add(case.id)
        peaks.append(len(flying))
        loops.add(asyncio.get_running_loop())
        await asyncio.sleep(0)
        flying.remove(case.id)
        return new(case)

    async def in_a_notebook():
        return run(suite(CLEAR), candidate=candidate, concurrency=4)

    assert asyncio.run(in_a_notebook()).id == run(suite(CLEAR)).id
    assert (max(peaks), len(loops)) == (4, 1)
    wrapped = run(suite(CLEAR), candidate=lambda case: candidate(case), concurrency=2)
    assert wrapped.run.cases_run == 99


def test_plain_functions_run_side_by_side():
    together = threading.Barrier(5, timeout=30)

    def candidate(case):
        together.wait()
        return 1

    assert run(suite([1], 20), candidate=candidate, concurrency=5).primary.wins == 20


def test_an_executor_that_fails_gives_no_verdict():
    class Broken(ThreadPoolExecutor):
        def submit(self, *_):
            return super().submit(lambda: 1 / 0)

    with Broken() as executor, refused("executor_failed"):
        run(suite([1]), executor=executor)


def test_a_dask_cluster_makes_every_call():
    distributed = pytest.importorskip("distributed")

    def noisy(case):
        import os
        import random

        return {"score": case.metadata["new"], "tokens": random.random(), "worker": os.getpid()}

    local = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(host="127.0.0.1", **local) as client:
        report = run(
            suite(CLEAR),
            lambda case: case.metadata["old"],
            noisy,
            executor=client.get_executor(),
            work="w",
        )
    assert (report.verdict, report.run.cases_run) == ("pass", 99)
    workers = {row["worker"] for row in kept_rows("w/candidate")}
    assert len(workers) == 2


def kept_rows(folder):
    files = Path(folder).glob("*/out/*.jsonl")
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


WEAK = [1, 1, 1, -1, -1, *[0] * 15]


def test_one_top_up_at_a_tenth_of_alpha():
    cases, candidate = suite(WEAK, 100), Counting(new)
    more = [*cases, *({"id": f"n{k}", "old": 0, "new": k % 3 == 0, "place": 0} for k in range(100))]
    options = {"candidate": candidate, "work": "w", "reserve": True}
    first = run(cases, no_early_stop=True, **options)
    assert (first.verdict, first.primary.alpha) == ("insufficient", 0.045)
    with refused("work_folder_other_run"):
        run(more, no_early_stop=True, **options)
    with refused("top_up_lost_case"):
        run(more[1:], top_up=True, **options)
    with refused("top_up_adds_nothing"):
        run(cases, top_up=True, **options)
    second = run(more, top_up=True, **options)
    assert (second.verdict, second.primary.alpha, second.primary.n) == ("pass", 0.005, 200)
    assert run(more, top_up=True, **options).id == second.id
    assert set(candidate.calls.values()) == {1}
    with refused("top_up_final"):
        run(more[:-1], top_up=True, **options)
    with refused("top_up_final"):
        run(cases, no_early_stop=True, **options)


def test_a_top_up_after_giving_up_can_be_repeated():
    cases = suite([-1] + [0] * 19 + [1] * 20, 40)
    assert run(cases, work="w", reserve=True).run.stopped == "futile"
    more = [*cases, {"id": "n", "old": 0, "new": 1}]
    assert run(more, work="w", top_up=True).id == run(more, work="w", top_up=True).id


def test_a_top_up_needs_a_reserve_and_an_insufficient_verdict():
    run(suite(WEAK, 40), work="plain")
    with refused("top_up_not_reserved", "begun with --reserve"):
        run(suite(WEAK, 40), work="plain", top_up=True)
    run(suite([-1], 40), work="failed", reserve=True)
    with refused("top_up_after_verdict"):
        run([*suite([-1], 40), {"id": "n"}], work="failed", top_up=True)


def test_a_top_up_of_trials_runs_the_declared_number():
    candidate = Counting(new)
    options = {"candidate": candidate, "work": "w", "reserve": True, "trials": "mean"}
    run(suite(WEAK, 40), reserve_trials=3, **options)
    with refused("work_folder_other_run", "--reserve-trials"):
        run(suite(WEAK, 40), top_up=True, reserve_trials=9, **options)
    report = run(suite(WEAK, 40), top_up=True, **options)
    assert set(candidate.calls.values()) == {4}
    assert (report.primary.n, report.outcomes.candidate.total) == (40, 0)


def test_reruns_tell_broken_from_flaky():
    cases, calls = suite([-1] * 3 + [0] * 37, 40), Counter()

    def candidate(case):
        calls[case.id] += 1
        return 1 if case.metadata["place"] in (1, 2) and calls[case.id] % 4 != 1 else new(case)

    options = {"candidate": candidate, "gate": "regression", "max_broken": 1, "work": "w"}
    assert run(cases, **options).verdict == "fail"
    report = run(cases, confirm_broken=True, **options)
    assert (report.verdict, report.primary.losses, report.run.reruns) == ("pass", 3, 10)
    assert list(report.broken) == [cases[0]["id"]]
    assert set(report.flaky) == {cases[1]["id"], cases[2]["id"]}
    assert calls.total() == 40 + 3 * 10


def test_a_loss_that_only_trusted_labels_show_is_not_flaky():
    cases = suite([0], 40)
    labels = [
        {"id": case["id"], "baseline": case is cases[0], "candidate": False} for case in cases
    ]
    report = run(cases, gate="regression", max_broken=0, confirm_broken=True, trusted=labels)
    assert (report.verdict, list(report.broken)) == ("fail", [cases[0]["id"]])


PROMPT = "terse"


def prompted(case):
    return len(PROMPT) > 0


class Agent:
    def __init__(self, prompt):
        self.prompt, self.spent = prompt, 0.0

    def answer(self, case):
        self.spent += 0.5
        return 1

    __call__ = answer


@pytest.mark.parametrize(
    "made",
    [
        lambda text: globals().update(PROMPT=text) or prompted,
        lambda text: globals().update(PROMPT=text) or (lambda case: prompted(case)),
        lambda text: lambda case, prompt=text: 1,
        lambda text: eval(f"lambda case: len({text!r}) > 0"),
        lambda text: partial(lambda case, **settings: 1, **{text: 1}),
        lambda text: Agent(text),
        lambda text: Agent(text).answer,
    ],
    ids="global helper default no_source partial object method".split(),
)
def test_a_changed_prompt_does_not_inherit_a_pass(made):
    first = run(suite([1], 20), candidate=made("terse"), work="w")
    assert run(suite([1], 20), candidate=made("terse"), work="w").id == first.id
    with pytest.raises(Refusal, match="differs in the candidate|change to 'candidate: "):
        run(suite([1], 20), candidate=made("wordy"), work="w")


def test_a_run_that_is_finished_after_a_change_is_in_doubt():
    run(suite(CLEAR), candidate=Agent("terse"), work="w", max_cases=20, no_early_stop=True)
    report = run(suite(CLEAR), candidate=Agent("wordy"), work="w", no_early_stop=True)
    assert (report.verdict, report.reasons[0].code) == ("insufficient", "edited_between_batches")


def test_a_budget_can_be_raised_on_the_line_of_a_lambda():
    assert run(suite(CLEAR), candidate=lambda c: new(c), work="w", max_cases=20).verdict != "pass"
    assert run(suite(CLEAR), candidate=lambda c: new(c), work="w", max_cases=99).verdict == "pass"


def test_a_stored_baseline_shows_its_scale_before_an_early_pass():
    cases = suite([1], 200)
    stored = [{"id": case["id"], "score": 100 * (case["place"] >= 190)} for case in cases]
    report = run(cases, stored, allow_difference=["scale"], batches=3)
    assert (report.run.cases_run, report.primary.delta) == (200, -4)
    with refused("score_outside_range"):
        run(cases, stored, range="0:1")
    with refused("baseline_lacks_cases"):
        run(cases, [{"id": "other", "score": 0}])


def test_a_label_that_appears_late_can_be_given_its_worth():
    candidate = Counting(lambda case: "timeout" if case.metadata["place"] == 35 else new(case))
    options = {"candidate": candidate, "work": "w"}
    with refused("not_a_number", "--score-of"):
        run(suite(CLEAR), **options)
    with refused("work_folder_other_run", "differs in --alpha"):
        run(suite(CLEAR), score_of="timeout=error", alpha=0.2, **options)
    assert run(suite(CLEAR), score_of="timeout=error", **options).outcomes.candidate.error == 1
    assert set(candidate.calls.values()) == {1}
    with refused("work_folder_other_run", "differs in --score-of"):
        run(suite(CLEAR), score_of="timeout=1", **options)


def test_one_arm_cannot_change_the_case_that_the_other_gets():
    def chat(case):
        case.input.append({"role": "assistant"})
        return len(case.input) == 2

    report = run([{"id": n, "input": [{"n": n}]} for n in range(20)], chat, chat)
    assert (report.primary.baseline, report.primary.candidate) == (1, 1)


def test_a_cancelled_request_is_a_hole_and_the_first_error_is_logged(caplog):
    async def candidate(case):
        if case.metadata["place"] in (3, 35):
            raise asyncio.CancelledError
        return new(case)

    assert run(suite(CLEAR), candidate=candidate, concurrency=3).outcomes.candidate.error == 2
    assert caplog.text.count("what it awaited was cancelled") == 1


@pytest.mark.parametrize("work", [None, "w"])
@pytest.mark.parametrize(
    ("result", "message"),
    [(float("inf"), "not a finite number"), ({"score": 1, "output": "\ud800"}, "surrogate")],
)
def test_a_work_folder_does_not_change_how_a_result_is_read(work, result, message):
    with pytest.raises(Refusal, match=message):
        run(suite([1], 20), candidate=lambda case: result, work=work)


def test_a_top_up_is_final_even_if_the_first_run_was_refused():
    cases = suite(WEAK, 100)
    with refused("cost_not_reported"):
        run(cases[:60], work="w", reserve=True, max_cost=5)
    assert run(cases, work="w", top_up=True).verdict == "insufficient"
    with refused("work_folder_other_run", "differs in --alpha"):
        run(cases, work="w", alpha=0.4)


def test_a_top_up_keeps_the_batches_of_the_first_run_and_verifies(cli):
    cases = suite(WEAK, 100)
    run(cases[:60], work="w", reserve=True, batches=2)
    Path("r.json").write_text(run(cases, work="w", top_up=True).to_json())
    assert cli("verify", "r.json").code == 0


def test_a_p_value_under_alpha_that_does_not_pass_is_explained():
    report = run(suite([1] * 5 + [0] * 35, 40), work="w", go_on=True, reserve=True, alpha=0.035)
    assert (report.verdict, report.primary.p) == ("insufficient", pytest.approx(2**-5))
    assert "had to be under 0.0" in report.reasons[-1].message


@pytest.mark.parametrize(("repeats", "named"), [(1, 2), (3, 2), (10, 3)])
def test_a_few_stored_passes_do_not_make_a_flaky_case_a_broken_one(repeats, named):
    calls = Counter()

    def candidate(case):
        calls[case.id] += 1
        own = {"q0": False, "q1": calls[case.id] == 5, "q2": calls[case.id] % 3 == 0}
        return own.get(case.id, True)

    cases = [heldout.Case(f"q{n}") for n in range(40)]
    stored = [{"id": case.id, "trial": n, "score": 1} for case in cases for n in range(repeats)]
    report = run(cases, stored, candidate, gate="regression", trials="mean", confirm_broken=True)
    assert list(report.broken) == ["q0", "q1", "q2"][:named]


def test_an_early_pass_waits_for_a_doubt_that_only_the_whole_suite_shows():
    cases = suite([1], 200, input=lambda k: f"ask {min(k, 100)}")
    report = run(cases)
    assert (report.verdict, report.reasons[0].code) == ("insufficient", "repeated_inputs")
    assert run(cases, accept="repeated_inputs").run.cases_run == 20


def test_an_early_pass_must_hold_with_doubtful_rows_at_their_worst():
    def cut_off(case):
        return {"score": 0, "finish_reason": "length"}

    report = run(suite([1], 60), baseline=cut_off)
    assert (report.verdict, report.reasons[0].code) == ("insufficient", "output_cut_off")


@pytest.mark.parametrize("option", ["weight", "balance"])
def test_a_weighted_mean_gets_one_look(option):
    report = run(suite([1], 100, size=lambda k: 1 + (k >= 70)), **{option: "size"})
    assert (report.verdict, report.run.cases_run, report.run.looks) == ("pass", 100, 1)


@pytest.mark.parametrize(("passes", "verdict"), [(3, "insufficient"), (10, "pass")])
def test_a_stored_baseline_cannot_excuse_a_case_that_mostly_fails_now(passes, verdict):
    calls = Counter()

    def candidate(case):
        calls[case.id] += 1
        return case.id != "q0" or 1 < calls[case.id] <= 1 + passes

    cases = [heldout.Case(f"q{n}") for n in range(40)]
    stored = [{"id": case.id, "score": 1} for case in cases]
    report = run(cases, stored, candidate, gate="regression", max_broken=0, confirm_broken=True)
    assert report.verdict == verdict
    assert ("flaky_unconfirmed" in codes(report.reasons)) == (verdict != "pass")


def exits(case):
    sys.exit(0)


async def exits_in_a_task(case):
    async def leave():
        sys.exit(0)

    await asyncio.gather(leave())


@pytest.mark.parametrize("candidate", [exits, exits_in_a_task])
def test_an_exit_is_an_error_hole(candidate):
    report = run(suite([-1], 20), candidate=candidate)
    assert (report.verdict, report.outcomes.candidate.error) == ("fail", 20)


def test_text_is_an_output_unless_it_is_given_a_score():
    cases = suite([0], 40, expected=lambda k: ("No", "Yes")[k % 2])
    arms = (lambda case: case.expected, lambda case: "Yes")
    with refused("outputs_unscored"):
        run(cases, *arms)
    report = run(cases, *arms, oracle="exact", no_early_stop=True)
    assert (report.primary.baseline, report.primary.candidate) == (1, 0.5)
    labels = run(cases, lambda c: 0, lambda c: "partial", score_of="partial=0.5")
    assert labels.primary.candidate == 0.5


@pytest.mark.parametrize(
    ("expected", "result", "asks"),
    [
        ([True, False], True, True),
        (["0", "1"], 1, True),
        ([1, 42], 42, True),
        ([1, 42], True, False),
        (["Yes", "No"], True, False),
    ],
)
def test_a_value_that_could_be_an_answer_is_asked_about(expected, result, asks):
    cases = suite([0], 20, expected=lambda k: expected[k % 2])
    for _ in range(2 * asks):
        with refused("score_or_answer"):
            run(cases, lambda case: {"score": 0}, lambda case: result, work="w")
    given = {"score": result} if asks else result
    assert run(cases, lambda case: {"score": 0}, lambda case: given).primary.candidate == result


def test_threads_see_the_callers_context():
    model = contextvars.ContextVar("model", default=1)
    model.set(0)
    with ThreadPoolExecutor(2) as executor:
        for how in ({"concurrency": 2}, {"executor": executor}):
            assert run(suite([0], 20), old, lambda case: model.get(), **how).primary.candidate == 0


def test_a_shared_client_keeps_its_loop_or_the_run_is_refused():
    def with_client():
        lock = asyncio.Lock()  # Like a connection, it is bound to the first loop that waits on it.

        async def use():
            async with lock:
                await asyncio.sleep(0)

        async def candidate(case):
            await asyncio.gather(use(), use())
            return 1

        return candidate

    ours, theirs = with_client(), with_client()
    with ThreadPoolExecutor(1) as executor:
        for how in ({}, {}, {"executor": executor}):
            assert run(suite([1], 20), candidate=ours, **how).primary.wins == 20
    asyncio.run(theirs(None))
    with refused("other_event_loop"):
        run(suite([1], 20), candidate=theirs)
