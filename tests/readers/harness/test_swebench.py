import json
from pathlib import Path

import pytest
from pytest import approx

import heldout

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
    with pytest.raises(heldout.Refusal, match="both as resolved and under no_logs"):
        heldout.compare(run, run, cases=cases)


def test_details_are_a_run_and_a_suite(cli):
    rows = {case: {"resolved": n < 3, "cost": n / 10, "api_calls": n} for n, case in enumerate(IDS)}
    run = write("details.json", rows)
    assert heldout.compare(run, run).primary.baseline == 0.75
    assert heldout.compare(run, run, metric="cost").primary.baseline == approx(0.15)
    first = cli("split", run, "--side", "heldout", "--format", "jsonl").json
    assert first == {"id": "a__x-1", "metadata": {"repo": "a__x"}}
