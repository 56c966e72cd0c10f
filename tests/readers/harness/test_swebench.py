import json
from pathlib import Path

import pytest
from pytest import approx

import heldout
from heldout.readers.harness import detection
from heldout.readers.source import ReadOptions, Source
from support import codes, refused

IDS = ["a__x-1", "a__x-2", "b__y-z-3", "b__y-z-4"]


def write(name, document):
    Path(name).write_text(json.dumps(document))
    return name


@pytest.fixture
def cases():
    Path("ids.txt").write_text("\n".join(IDS))
    return "ids.txt"


@pytest.mark.parametrize(
    ("solved", "failed"), [("resolved", "no_logs"), ("resolved_ids", "error_ids")]
)
def test_an_unlisted_id_is_a_scored_zero(cases, solved, failed):
    run = write("results.json", {solved: IDS[:1], failed: IDS[1:2], "generated": IDS})
    report = heldout.compare(run, run, cases=cases, cluster="repo")
    assert (report.primary.n, report.primary.baseline, report.primary.clusters) == (4, 0.25, 2)
    assert (report.outcomes.baseline.error, report.outcomes.baseline.absent) == (1, 0)


def test_a_run_that_resolved_nothing_is_a_run(cases):
    runs = write("none.json", {"resolved": []}), write("all.json", {"resolved": IDS})
    assert heldout.compare(*runs, cases=cases).primary.wins == 4


def test_successes_alone_give_no_denominator(cli):
    run = write("results.json", {"resolved": IDS[:1]})
    assert "--cases" in cli("compare", run, run).err
    assert "only successes" in cli("split", run).err
    assert cli("show", run, "--format", "json").json["metrics"][0]["mean"] is None


def test_resolved_and_errored_is_refused(cases):
    run = write("results.json", {"resolved": IDS[:1], "no_logs": IDS[:1]})
    with refused("log_inconsistent"):
        heldout.compare(run, run, cases=cases)


def test_details_are_a_run_and_a_suite(cli):
    rows = {case: {"resolved": n < 3, "cost": n / 10, "api_calls": n} for n, case in enumerate(IDS)}
    run = write("details.json", rows)
    assert heldout.compare(run, run).primary.baseline == 0.75
    assert heldout.compare(run, run, metric="cost").primary.baseline == approx(0.15)
    first = cli("split", run, "--side", "heldout", "--format", "jsonl").json
    assert first == {"id": "a__x-1", "metadata": {"repo": "a__x"}}


def report(name, resolved, unresolved, **more):
    counts = {"total_instances": 4, "submitted_instances": 4, "resolved_instances": len(resolved)}
    return write(name, counts | {"resolved_ids": resolved, "unresolved_ids": unresolved} | more)


def test_a_failure_of_the_test_rig_is_ungraded():
    broken = report("a.json", IDS[:1], IDS[1:], infra_failure_ids=IDS[1:3])
    found = heldout.compare(broken, report("b.json", IDS[:3], IDS[3:]))
    assert (found.outcomes.baseline.ungraded, found.primary.baseline) == (2, 0.25)
    assert "infra_failure_ids lists 2 instances" in str(found)
    assert "headline_differs" not in codes(found.warnings)


def test_the_reports_own_count_is_checked():
    edited = report("a.json", IDS[:3], IDS[3:], resolved_instances=1)
    assert "SWE-bench reports 25.0%" in str(heldout.compare(edited, edited))


def test_lists_with_an_entry_for_each_attempt_are_not_taken_as_solved_once():
    twice = report("a.json", IDS[:2], IDS[1:])
    with refused("log_inconsistent"):
        heldout.compare(twice, twice)


@pytest.mark.parametrize("mark", [{"n_resolved": 2}, {"results": [{"task_id": IDS[0]}]}])
def test_terminal_bench_is_not_taken_for_it(mark):
    source = Source(report("results.json", IDS[:2], IDS[2:], **mark), ReadOptions())
    assert not detection.is_swebench(source)


def test_two_reports_with_instances_still_pending(cases):
    runs = report("a.json", [], IDS[:2]), report("b.json", IDS[:2], [])
    with refused("both_runs_unfinished"):
        heldout.compare(*runs)
    assert heldout.compare(*runs, cases=cases).outcomes.baseline.absent == 2


def test_a_count_of_calls_has_no_second_scale():
    few, many = (
        write(f"{calls}.json", {case: {"resolved": True, "api_calls": calls} for case in IDS})
        for calls in (1, 6)
    )
    assert heldout.compare(many, few, metric="api_calls").primary.wins == 4
