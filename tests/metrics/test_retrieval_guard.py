"""The sign gates on graded suites, and the means that retrieval_regression guards."""

import pytest

import heldout
from support import codes


def compare(rankings, wins=25, losses=0, gate="retrieval_regression", relevant="ab", **options):
    """Text cases that are won or lost, and a ranked_recall case for each pair of outputs."""
    exact = {"kind": "exact", "expected": "yes"}
    ranked = {"kind": "ranked_recall", "expected_items": list(relevant), "k": len(relevant)}
    won, lost = ({"text": "no"}, {"text": "yes"}), ({"text": "yes"}, {"text": "no"})
    table = [(exact, won)] * wins + [(exact, lost)] * losses + [(ranked, pair) for pair in rankings]
    cases, runs = [], ([], [])
    for n, (oracle, pair) in enumerate(table):
        cases.append({"id": f"q{n:03d}", "oracle": oracle})
        for run, output in zip(runs, pair, strict=True):
            if output is not None:
                output = {"items": list(output)} if isinstance(output, str) else output
                run.append({"id": f"q{n:03d}"} | output)
    return heldout.compare(*runs, cases=cases, gate=gate, **options)


def means(arm):
    return arm.recall_at_k, arm.mrr


@pytest.mark.parametrize("failure", [None, {}, {"items": ["a", "b"], "error": "timeout"}])
def test_failed_retrievals_stay_in_the_denominator(failure):
    report = compare([("ab", "ab"), ("ab", failure)])
    assert (report.verdict, report.retrieval.n, report.primary.n) == ("fail", 2, 27)
    assert means(report.retrieval.candidate) == (0.5, 0.5)
    report = compare([("ab", failure)] * 2)
    assert (report.verdict, means(report.retrieval.candidate)) == ("fail", (0, 0))


@pytest.mark.parametrize(
    ("pair", "candidate"), [(("ab", "ax"), (0.5, 1)), (("xxa", "xxxa"), (0, 0.25))]
)
def test_either_mean_falling_fails_however_many_cases_win(pair, candidate):
    report = compare([pair], wins=200)
    assert (report.verdict, codes(report.reasons)) == ("fail", ["retrieval_dropped"])
    assert means(report.retrieval.candidate) == candidate
    assert compare([pair], gate="offline_eval").verdict == "pass"


def test_equal_means_are_no_regression_in_any_order_or_spelling():
    def at(rank):
        return "x" * (rank - 1) + "a"

    assert 1 / 3 + 1 / 15 != 1 / 5 + 1 / 5
    for pairs in ([(3, 5), (15, 5)], [(5, 3), (5, 15)], [(1, 6), (3, 3), (6, 1)]):
        assert compare([(at(b), at(c)) for b, c in pairs], relevant="a").verdict == "pass"


def test_without_a_selected_retrieval_case_only_that_gate_is_insufficient():
    for rankings, options in (([], {}), ([("ab", "ab")], {"trained_on": ["q025"]})):
        report = compare(rankings, **options)
        assert (report.verdict, report.retrieval) == ("insufficient", None)
        assert compare(rankings, gate="offline_eval", **options).verdict == "pass"


@pytest.mark.parametrize("gate", ["offline_eval", "replay", "retrieval_regression"])
@pytest.mark.parametrize(("losses", "needed"), [(0, 5), (1, 7), (2, 9), (3, 10), (4, 12)])
def test_the_wins_that_the_sign_test_needs(gate, losses, needed):
    ties = [("ab", "ab")] * 20
    assert compare(ties, needed, losses, gate).verdict == "pass"
    assert compare(ties, needed - 1, losses, gate).verdict == "fail"


def test_the_minimum_is_on_all_cases():
    assert compare([("ab", "ab")], wins=19).verdict == "pass"
    assert compare([("ab", "ab")], wins=18).verdict == "insufficient"
