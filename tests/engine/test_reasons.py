"""A report gives the right reason, the right advice and the right warnings."""

import re

import numpy as np
import pytest
from scipy import stats

from benchmarks.calibration.rig import sample_of
from heldout import compare
from heldout.core.policy import Policy
from heldout.engine.decision import decide
from heldout.engine.paired import Evidence
from support import codes, pair_of, run_of

Z = stats.norm.isf(0.05) + stats.norm.ppf(0.8)
MARGIN = {"gate": "no_worse", "margin": 0.1}
GAIN = {"min_delta": 0.3}


@pytest.mark.parametrize(
    ("counts", "policy", "code", "words"),
    [
        ((20, 0, 80), {}, "better", "by about 20.0 points."),
        ((60, 0, 40), GAIN, "better", "more than the required 30.0 points"),
        ((0, 0, 100), MARGIN, "no_worse", "margin of 10.0 points"),
        ((10, 0, 90), GAIN, "gain_too_small", "10.0 points, short of the required 30.0"),
        ((0, 0, 100), GAIN, "gain_too_small", "0.0 points"),
        ((0, 20, 80), {}, "worse", "by about 20.0 points."),
        ((0, 30, 70), MARGIN, "worse", "beyond the margin of 10.0 points"),
        ((0, 2, 98), GAIN, "worse", "2.0 points behind, where a gain of 30.0"),
        (
            (3, 1, 96),
            {},
            "inconclusive",
            "2.0 points ahead, but 100 cases cannot tell whether it is",
        ),
        ((0, 9, 91), MARGIN, "inconclusive", "behind, but 100 cases cannot tell whether it loses"),
        ((31, 0, 69), GAIN, "inconclusive", "gains more than 30.0"),
        ((12, 0, 0), {}, "too_few_cases", "Add 8 or more"),
        ((4, 1, 20), {"gate": "offline_eval"}, "not_shown_better", "won 4 and lost 1"),
        ((0, 0, 1), {"gate": "regression", "max_broken": 0}, "no_regression_detected", "0 of 1"),
        ((9, 2, 9), {"gate": "regression", "max_broken": 2}, "no_regression_detected", "2 of 20"),
        ((20, 0, 0), {"gate": "regression"}, "no_regression_detected", "rule out any drop"),
    ],
)
def test_the_first_reason(counts, policy, code, words):
    report = compare(*pair_of(*counts), **policy)
    assert (report.primary.wins, report.primary.losses, report.primary.ties) == counts
    assert report.reasons[0].code == code
    assert words in report.reasons[0].message


def rounded_up(value):
    """To two significant digits."""
    step = 10 ** (np.floor(np.log10(value)) - 1)
    return np.ceil(value / step) * step


def advised_cases(d, top=1, group=None, **options):
    columns = {"group": group} if group else {}
    runs = (run_of(np.maximum(sign * d * top, 0).tolist(), **columns) for sign in (-1, 1))
    report = compare(*runs, range=(0, top), cluster=group and "group", **options)
    (message,) = (note.message for note in report.reasons if note.code == "cases_needed")
    return int(re.search(r"about ([\d,]+) cases", message)[1].replace(",", ""))


@pytest.mark.parametrize("top", [1, 100])
def test_under_t_the_cases_needed_are_the_normal_approximations(top):
    d = np.array([0.5, -0.25, 0.25, -0.25] * 5)
    assert advised_cases(d, top, method="t") == rounded_up((Z * d.std() / d.mean()) ** 2)


@pytest.mark.parametrize(
    ("d", "verdict"),
    [
        ([1] * 3 + [0] * 27, "pass"),
        ([0.0625, 0] * 15, "pass"),
        ([0.5, -0.25, 0.25, -0.25] * 5, "pass"),
        ([1] * 4 + [-1] * 9 + [0] * 47, "fail"),
    ],
)
def test_so_many_cases_do_settle_it_four_times_in_five(d, verdict):
    n, rng = advised_cases(np.array(d)), np.random.default_rng(0)
    drawn = (Evidence(primary=sample_of(rng.choice(d, n))) for _ in range(400))
    assert 0.74 < np.mean([decide(each, Policy()).verdict == verdict for each in drawn]) < 0.95


def test_the_advice_is_never_to_use_fewer_cases():
    # The normal approximation asks for one case, though t has just failed on two.
    assert advised_cases(np.array([0.4, 0.6]), min_cases=2, method="t") == 3


@pytest.mark.parametrize("policy", [{}, MARGIN, GAIN, {"guard": "safe:0.01"}, {"min_cases": 50}])
def test_insufficient_says_what_is_open_and_suggests_no_easier_question(policy):
    old, new = pair_of(10, 9, 21) if policy == MARGIN else pair_of(12, 5, 23)
    report = compare(*([row | {"safe": 1} for row in arm] for arm in (old, new)), **policy)
    assert report.verdict == "insufficient"
    assert codes(report.reasons)[1:4] == ["shown", "still_possible", "cases_needed"]
    assert not re.search("--|widen", " ".join(note.message for note in report.reasons))


def test_wins_that_are_no_accident_are_told_from_a_gain_that_is_shown():
    report = compare(run_of([3] * 39 + [5]), run_of([4] * 21 + [2] * 6 + [3] * 12 + [5]))
    assert report.reasons[1].message == (
        "It won 21 cases and lost 6, which is no accident, but 40 cases cannot rule out a rare "
        "large loss."
    )


def test_an_open_guard_says_what_is_possible_in_the_terms_of_its_margin():
    runs = (run_of([score] * 20, cost=[2] * 20) for score in (0, 1))
    said = [note.message for note in compare(*runs, guard="cost:10%").reasons]
    assert "For cost, the candidate could still be anywhere from 15.3% worse" in said[1]
    assert "about 32 cases" in said[2]  # 1.1 ** -32 is under 0.05.


@pytest.mark.parametrize(
    ("size", "inside", "outside", "words"),
    [
        (10, 10, 0, "All of the gain"),
        (10, 6, 4, "60% of the gain"),
        (10, 5, 5, None),  # Not most of the gain.
        (40, 13, 7, "65% of the gain"),
        (40, 11, 9, None),  # Under one and a half times its share of the cases.
        (80, 19, 1, "95% of the gain"),
        (80, 17, 3, None),  # Under halfway from its share of the cases to all.
        (10, 1, 0, None),  # One case is always in one slice.
    ],
)
def test_a_gain_from_one_slice_is_pointed_out(size, inside, outside, words):
    part = ["a"] * size + ["b", "c"] * ((100 - size) // 2)
    after = [1] * inside + [0] * (100 - inside - outside) + [1] * outside
    report = compare(run_of([0] * 100, part=part), run_of(after, part=part), slice="part")
    found = [note.message for note in report.warnings if note.code == "concentrated_gain"]
    assert [message.partition(" comes")[0] for message in found] == [words] * bool(words)
    runs = run_of([0] * 100, part=part), run_of(after, part=part)
    no_claim = compare(*runs, slice="part", gate="no_worse", margin=0.1)
    assert "concentrated_gain" not in [note.code for note in no_claim.warnings]
