"""Agent, code and retrieval benchmarks. The runs are synthetic, the figures worked by hand."""

import json
import shutil
from pathlib import Path

import pytest
from benchmark_files import (
    aider,
    bfcl,
    evalplus,
    harbor,
    mt_bench,
    save,
    tau2,
    terminal_bench,
    trec_eval,
)
from pytest import approx

from heldout import Refusal, compare
from heldout.readers import harness, retrieval
from heldout.readers.source import ReadOptions, Source
from heldout.schema.loading import read_run
from support import LOGS, PUBLIC, codes, needs_public, read_json, refused

FORMATS = {
    "Terminal-Bench": terminal_bench,
    "Harbor": harbor,
    "tau2-bench": tau2,
    "EvalPlus": evalplus,
    "BFCL": bfcl,
    "aider": aider,
    "trec_eval": trec_eval,
}
each_format = pytest.mark.parametrize("write", FORMATS.values(), ids=FORMATS)


def figures(*runs, **flags):
    primary = compare(*runs, **flags).primary
    return primary.n, approx(primary.baseline), approx(primary.candidate)


def holes(report):
    found = report.outcomes.baseline
    return found.error, found.absent, found.ungraded


def said(report):
    return " ".join(note.message for note in report.warnings)


def claims(path):
    source = Source(path, ReadOptions())
    return [r.name for r in (*harness.READERS, *retrieval.READERS) if r.detect(source)]


@each_format
def test_a_gain_passes_with_no_flag(write):
    report = compare(write("a", 16), write("b", 36))
    assert (report.verdict, report.primary.n) == ("pass", 40)
    assert (report.primary.baseline, report.primary.candidate) == approx((0.4, 0.9))
    assert "headline_differs" not in codes(report.warnings)


@pytest.mark.parametrize("name", FORMATS)
def test_only_its_own_reader_claims_a_run(name):
    assert claims(FORMATS[name]("a", 16)) == [name]
    for path in filter(Path.is_file, Path().rglob("*")):
        assert claims(path) in ([], [name]), path


@pytest.mark.parametrize("root", [LOGS, pytest.param(PUBLIC, marks=needs_public)])
def test_no_other_log_is_claimed(root):
    paths = [
        path
        for path in (*root.glob("*"), *root.glob("*/*"), *root.glob("*/*/*"))
        if path.stat().st_size < 300_000 and not path.name.startswith("out.test")
    ]
    ours = [r for r in (*harness.READERS, *retrieval.READERS) if r.name in FORMATS]
    for path in (path for path in paths if path.suffix != ".md"):
        source = Source(path, ReadOptions())
        assert not [reader.name for reader in ours if reader.detect(source)], path


@each_format
@pytest.mark.parametrize("stopped", ["baseline", "candidate"])
def test_a_run_that_stopped_half_way_is_no_pass(write, stopped):
    """Equal systems. What the candidate did run, it passed; what the baseline lacks, it would."""
    ran = (12, 40) if stopped == "baseline" else (40, 12)
    report = compare(write("a", 30, ran=ran[0]), write("b", 30, ran=ran[1]))
    assert report.verdict != "pass"
    assert (report.primary.n, getattr(report.outcomes, stopped).absent) == (40, 28)


@pytest.mark.parametrize("write", [terminal_bench, tau2, aider])
def test_cases_that_neither_run_reached_stay_in_n(write):
    report = compare(write("a", 5, ran=20), write("b", 20, ran=20))
    assert (report.primary.n, report.verdict) == (40, "insufficient")


@pytest.mark.parametrize(
    "write", [harbor, trec_eval, lambda *a, **k: terminal_bench(*a, **k, task_ids=None)]
)
def test_two_stopped_runs_that_do_not_name_the_rest_are_refused(write):
    with refused("both_runs_unfinished", "--cases"):
        compare(write("a", 5, ran=20), write("b", 20, ran=20))


@each_format
@pytest.mark.parametrize("share", [0.3, 0.6])
def test_a_file_that_was_cut_off_is_refused(write, share):
    baseline, candidate = write("a", 16), Path(write("b", 30))
    file = candidate if candidate.is_file() else max(candidate.rglob("*result*.json"))
    text = file.read_text()
    file.write_text(text[: text.rfind("\n", 0, int(len(text) * share)) + 1])
    with pytest.raises(Refusal):
        compare(baseline, candidate)


@each_format
def test_a_whole_run_serves_as_the_suite(write):
    ran, held_out = {evalplus: (164, 33), bfcl: (258, 52)}.get(write, (40, 8))
    runs = write("a", 16, ran=ran), write("b", 36, ran=ran)
    assert compare(*runs, cases=runs[0], split="heldout").primary.n == held_out


@pytest.mark.parametrize(
    ("write", "size", "whole"),
    [
        (evalplus, 164, "164 cases of HumanEval"),
        (bfcl, 258, "258 cases of live_simple"),
        (mt_bench, 80, "80 cases of MT-Bench"),
    ],
)
def test_two_runs_short_of_a_benchmarks_fixed_size_draw_a_warning(write, size, whole):
    runs = write("a", 5, ran=size - 1), write("b", 20, ran=size - 1)
    assert whole in said(compare(*runs))
    with refused("partial_suite", f"cannot serve as the suite, .* {whole}"):
        compare(*runs, cases=runs[0])
    assert "run_note" not in codes(compare(write("c", 5, size), write("d", 20, size)).warnings)


def test_a_stated_figure_that_is_no_number_is_ignored():
    path = Path(terminal_bench("a", 16), "results.json")
    save(path, read_json(path) | {"accuracy": float("nan")})
    assert "headline_differs" not in codes(compare("a", "a").warnings)


@pytest.mark.parametrize(
    ("write", "usage"),
    [
        (terminal_bench, {"tokens": 129.5, "seconds": 90}),
        (harbor, {"tokens": 110, "cost": 0.25}),
        (tau2, {"cost": 0.25, "seconds": 90}),
        (bfcl, {"tokens": 110, "seconds": 1.5}),
        (aider, {"cost": 0.25}),
    ],
)
def test_usage_and_model(write, usage):
    run = write("a", 16)
    assert {name: compare(run, run, metric=name).primary.baseline for name in usage} == usage
    assert read_run(run, "").table.model == "toy"


@pytest.mark.parametrize(
    ("write", "other", "kind"),
    [
        (terminal_bench, {"dataset_version": "2"}, "task"),
        (harbor, {"change": lambda i, k: {"task_checksum": "abd"} if i == 7 else {}}, "task"),
        (tau2, {"domain": "retail"}, "task"),
        (tau2, {"customer": "a-kinder-user"}, "grader"),
        (evalplus, {"hash": "1" * 32}, "task"),
        (trec_eval, {"relevant": 2}, "grader"),
    ],
)
def test_another_grader_or_task_is_refused(write, other, kind):
    with pytest.raises(Refusal, match=f"--allow-difference {kind}"):
        compare(write("a", 16), write("b", 36, **other))


@pytest.mark.parametrize(
    ("write", "metric"),
    [(terminal_bench, "is_resolved"), (tau2, "reward_info.reward"), (evalplus, "plus_status")],
)
def test_the_files_own_field_names_work(write, metric):
    runs = write("a", 16), write("b", 36)
    assert figures(*runs, id_field="task_id", metric=metric) == (40, 0.4, 0.9)


def test_one_list_of_a_document_is_still_a_plain_table():
    run = f"{tau2('a', 16)}#simulations"
    assert figures(run, run, id_field="task_id", metric="user_cost", lower_is_better=True)[1] == 9


def test_terminal_bench_counts_each_attempt():
    """More tasks are solved at least once, but only 72 of 200 attempts, against 80."""
    a = terminal_bench("a", 16, trials=5)
    b = terminal_bench("b", 24, trials=5, change=lambda i, k: {"is_resolved": i < 24 and k < 4})
    assert figures(f"{a}/results.json", f"{b}/results.json") == (40, 0.4, 0.36)
    assert figures(a, b, trials="any") == (40, 0.4, 0.6)


def test_terminal_benchs_failure_modes():
    modes = {
        0: {"failure_mode": "agent_timeout"},
        37: {"failure_mode": "agent_timeout"},
        38: {"failure_mode": "parse_error", "is_resolved": None},
        39: {"failure_mode": "unknown_agent_error", "is_resolved": None},
    }
    run = terminal_bench("a", 16, change=lambda i, k: modes.get(i, {}))
    report = compare(run, run)
    assert (report.primary.baseline, holes(report)) == (0.4, (1, 0, 1))


def test_a_folder_of_terminal_bench_runs_is_repeats_if_the_user_says_so():
    terminal_bench("a/first", 10), terminal_bench("a/second", 20)
    with refused("conflicting_rows", "--trials"):
        compare("a", "a")
    assert figures("a", "a", trials="mean") == (40, 0.375, 0.375)
    terminal_bench("a/third", 20, model_name="other")
    with refused("several_runs"):
        compare("a", "a", trials="mean")


def test_harbors_exceptions():
    def raised(kind, **more):
        return {"exception_info": {"exception_type": kind}} | more

    ends = {
        1: raised("AgentTimeoutError"),
        2: raised("ApiRateLimitError", reward_valid=False),
        38: raised("RewardFileNotFoundError", verifier_result=None),
        39: raised("NonZeroAgentExitCodeError", verifier_result=None),
    }
    job = harbor("a", 16, change=lambda i, k: ends.get(i, {}))
    for run in (job, f"{job}/result.json", shutil.copy(f"{job}/result.json", "alone.json")):
        report = compare(run, run)
        assert (report.primary.baseline, holes(report)) == (15 / 40, (2, 0, 1))
        assert "Harbor reports 40.5%" in said(report)  # 15 of 37.


def test_harbors_attempts_are_trials():
    second_fails = {"verifier_result": {"rewards": {"reward": 0.0}}}
    a = harbor("a", 16, trials=2)
    b = harbor("b", 40, trials=2, change=lambda i, k: second_fails if k else {})
    assert figures(a, b) == (40, 0.4, 0.5)
    for folder in Path(b).glob("*__b1"):  # As if the job had stopped after its first round.
        shutil.rmtree(folder)
    save(f"{b}/result.json", {"n_total_trials": 80, "stats": {}})
    assert compare(a, b).outcomes.candidate.absent == 40
    Path(b, "config.json").unlink()
    with refused("log_incomplete", "finished 40 of 80 trials"):
        compare(a, b)


def test_a_harbor_job_with_two_agents():
    def agent(i, k):
        reward = {"rewards": {"reward": float(i < (16, 36)[k])}}
        return {"agent_info": {"name": ("old", "new")[k]}, "verifier_result": reward}

    job = harbor("job", 0, trials=2, change=agent)
    save("job/config.json", {})
    with refused("several_runs"):
        compare(job, job)
    assert figures("job#old", "job#new") == (40, 0.4, 0.9)


@pytest.mark.parametrize(("k", "expected"), [(1, 1 / 2), (2, 1 / 3), (3, 1 / 4), (4, 1 / 5)])
def test_tau2s_pass_hat_k(k, expected):
    """Tasks pass 0 to 4 of 4 trials equally often, so C(c, k) / C(4, k) averages 1 / (k + 1)."""
    run = tau2("a", 0, trials=4, change=lambda i, t: {"reward_info": {"reward": float(t < i % 5)}})
    assert compare(run, run, trials=f"pass^{k}").primary.baseline == approx(expected)


def test_tau2s_infrastructure_errors_are_holes():
    broken = {"termination_reason": "infrastructure_error", "reward_info": None}
    report = compare(tau2("a", 35, change=lambda i, k: broken if i < 15 else {}), tau2("b", 35))
    assert (report.verdict, holes(report)) == ("insufficient", (0, 0, 15))
    assert "tau2-bench reports 80.0%" in said(report)  # 20 of 25.


def test_tau2s_folder_of_simulations():
    run = read_json(Path(tau2("a", 16)))
    for simulation in run.pop("simulations"):
        save(f"voice/simulations/{simulation['id']}.json", simulation)
    save("voice/results.json", run)
    assert figures("voice", "voice/results.json") == (40, 0.4, 0.4)


def test_a_tau2_task_that_demands_something_else_is_refused():
    run = read_json(Path(tau2("b", 36)))
    run["tasks"][7]["evaluation_criteria"]["actions"] = []
    with refused("different_task", "task 7"):
        compare(tau2("a", 16), save("b.json", run))


def test_evalplus_means_base_and_added_tests_together():
    a = evalplus("a", 20, change=lambda i, k: {"plus_status": "pass"})
    b = evalplus("b", 36, change=lambda i, k: {"plus_status": "pass" if i < 4 else "timeout"})
    assert figures(a, b) == (40, 0.5, 0.1)
    assert figures(a, b, metric="base") == figures(a, b, metric="base_status") == (40, 0.5, 0.9)
    base_only = evalplus("c", 36, change=lambda i, k: {"plus_status": None})
    with refused("different_metrics"):
        compare(a, base_only)


def test_an_evalplus_status_is_never_guessed():
    a = evalplus("a", 40, change=lambda i, k: {"base_status": " PASS" if i < 10 else "Fail"})
    assert figures(a, a) == (40, 0.25, 0.25)
    with refused("malformed_log", "'ok' is no status"):
        compare(a, evalplus("b", 40, change=lambda i, k: {"plus_status": "ok"}))


def test_evalplus_in_its_older_shape():
    task = {"nfiles": 2, "base": [["success", []]] * 2, "plus": [["success", [1]], ["failed", []]]}
    run = save("a.json", {"hash": "0", "eval": {f"HumanEval/{i}": task for i in range(40)}})
    assert figures(run, run) == (40, 0.5, 0.5)
    assert figures(run, run, trials="pass@2") == figures(run, run, metric="base") == (40, 1, 1)


@pytest.mark.parametrize(
    "failure",
    [lambda i, case: {"id": i + 1, "prompt": {"id": case}}, lambda i, case: {"id": i + 1}],
)
def test_bfcl_failures_by_position_are_the_same_cases(failure):
    primary = compare(bfcl("a", 16), bfcl("b", 16, failure=failure)).primary
    assert (primary.candidate, primary.ties) == (0.4, 40)


def test_bfcl_crashes_are_errors_and_wrong_answers_are_not():
    crash = {"result": "Error during inference: rate limit"}
    report = compare(bfcl("a", 16, change=lambda i, k: crash if i > 19 else {}), bfcl("b", 36))
    assert (report.verdict, holes(report)) == ("insufficient", (20, 0, 0))


def test_bfcl_without_its_result_files():
    runs = bfcl("a", 16, category="parallel"), bfcl("b", 36, category="parallel")
    live = bfcl("a", 40)
    assert figures("score/a", "score/a") == (80, 0.7, 0.7)
    shutil.rmtree("result")
    assert figures(*runs) == (40, 0.4, 0.9)
    with refused("log_incomplete"):
        compare(live, live)


def test_bfcl_scores_of_another_result_file_are_refused():
    run = bfcl("a", 16)
    results = next(Path("result").rglob("*.json"))
    save(results, [json.loads(line) for line in results.read_text().splitlines()[:30]])
    with refused("log_inconsistent", "other cases than the 30"):
        compare(run, run)


def test_aiders_tries_are_not_repeats():
    crash = {"exception": "Traceback:\nOSError: disk full\n"}
    a, b = aider("a", 16, change=lambda i, k: crash if i == 39 else {}), aider("b", 36)
    assert figures(a, b, metric="pass_rate_1") == (40, 0.1, 0.1)
    report = compare(a, b, slice=["language"])
    assert (report.primary.metric, holes(report), len(report.slices)) == (
        "pass_rate_2",
        (1, 0, 0),
        2,
    )


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "Running command: trec_eval -q\nResults:\n" + text,
        lambda text: text.replace("\t", ","),
        lambda text: "".join('"' + row.replace("\t", '"\t"') + '"\n' for row in text.splitlines()),
    ],
)
def test_trec_eval_saved_another_way(saved):
    run = trec_eval("a", 16)
    assert figures(run, save("b.txt", saved(Path(run).read_text()))) == (40, 0.4, 0.4)


def test_trec_eval_without_q_is_refused():
    run = save("a.txt", "runid                 \tall\ttoy\nmap                   \tall\t0.1785\n")
    with refused("only_totals"):
        compare(run, run)


@needs_public
def test_trec_evals_own_output():
    run = PUBLIC / "trec-eval-test" / "out.test.aq"
    for metric, total in (("map", 0.1785), ("P_10", 0.3), ("ndcg_cut_10", 0.3016)):
        report = compare(run, run, metric=metric)
        assert (report.primary.n, report.primary.baseline) == (3, approx(total, abs=1e-4))
        assert "headline_differs" not in codes(report.warnings)
