"""A report gives the right reason, the right advice and the right warnings."""

import re

import numpy as np
import pytest
from scipy import stats

from heldout import compare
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
@pytest.mark.parametrize(
    ("d", "method", "padding"),
    [
        ([1] * 3 + [0] * 27, None, 2),
        ([0.5, -0.25, 0.25, -0.25] * 5, "t", 0),
        ([0.0625, 0] * 15, "bounded", 3),
    ],
)
def test_the_cases_needed_follow_the_method(d, method, padding, top):
    d = np.array(d)
    expected = (Z * d.std() / d.mean()) ** 2 + padding / d.mean()
    assert advised_cases(d, top, method=method) == rounded_up(expected)


def test_the_cases_needed_allow_for_clusters():
    means = np.array([0.5, -0.25, 0.25, -0.25] * 2)
    sd = means.std(ddof=1) / np.sqrt(7) * np.sqrt(80)
    advised = advised_cases(np.repeat(means, 10), group=(np.arange(80) // 10).tolist())
    assert advised == rounded_up((Z * sd / means.mean()) ** 2)


def test_the_advice_is_never_to_use_fewer_cases():
    # The normal approximation asks for one case, though t has just failed on two.
    assert advised_cases(np.array([0.4, 0.6]), min_cases=2, method="t") == 3


@pytest.mark.parametrize("scale", [1e-6, 1, 1000])
def test_the_smallest_margin_is_the_lower_bound_rounded_up(scale):
    d = np.array([5.0, -3, 2, -3] * 6) * scale
    report = compare(run_of([2 + 9 * scale] * 24), run_of((2 + 9 * scale + d).tolist()))
    assert codes(report.reasons) == ["inconclusive", "cases_needed", "smallest_margin"]
    loss = -stats.ttest_1samp(d, 0).confidence_interval(0.9).low
    assert f"--margin {rounded_up(loss):g})" in report.reasons[2].message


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


@pytest.mark.parametrize(("clusters", "warned"), [(10, True), (12, False)])
def test_under_ten_degrees_of_freedom_draw_a_warning(clusters, warned):
    group = [n % clusters for n in range(60)]
    report = compare(run_of([0] * 60, group=group), run_of([1] * 60, group=group), cluster="group")
    assert ("few_clusters" in codes(report.warnings)) == warned
