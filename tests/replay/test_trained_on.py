"""`compare --trained-on` gives plain files the exclusion that `replay` takes from the ledger."""

from pathlib import Path

import pytest

from support import pair_of, write_jsonl


@pytest.fixture
def compare(cli):
    """Forty cases in clusters of two. The first ten are wins, and q000 and q002 are clones."""
    cases = [
        {"id": f"q{n:03d}", "input_ref": f"doc:{0 if n == 2 else n}", "repo": f"r{n // 2}"}
        for n in range(40)
    ]
    runs = [write_jsonl(f"{arm}.jsonl", rows) for arm, rows in enumerate(pair_of(10, 0, 30))]

    def run(trained, *flags):
        Path("trained.txt").write_text("".join(f"{name}\n" for name in trained))
        given = ["--cases", write_jsonl("cases.jsonl", cases), "--trained-on", "trained.txt"]
        return cli("compare", *runs, *given, "--format", "json", *flags)

    return run


def test_drops_the_cases_and_those_with_their_input(compare):
    report = compare(["q002", "q039"]).json
    assert report["selection"]["excluded_training"] == 3
    assert (report["primary"]["n"], report["primary"]["wins"]) == (37, 8)


def test_drops_their_clusters_too(compare):
    report = compare(["q004"], "--cluster", "repo").json
    counts = report["selection"]
    assert (counts["excluded_training"], counts["excluded_cluster"], counts["clones"]) == (1, 1, 1)
    assert report["primary"]["n"] == 37


def test_a_gain_on_training_cases_alone_does_not_pass(compare):
    assert compare(["q039"]).code == 0
    assert compare([f"q{n:03d}" for n in range(10)]).code == 3


def test_a_training_case_on_the_other_side_still_excludes_its_cluster(compare):
    everything = [f"q{n:03d}" for n in range(0, 40, 2)]
    assert compare(everything, "--cluster", "repo", "--split", "heldout").json["primary"]["n"] == 0


def test_ids_that_name_no_case_are_not_passed_over_in_silence(compare):
    report = compare(["Q-1"]).json
    assert [note["code"] for note in report["reasons"]] == ["trained_on_unmatched"]
