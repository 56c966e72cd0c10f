"""--weight and --balance. The reference values come from an independent implementation."""

import numpy as np
import pytest
from pytest import approx

from heldout import compare, power, rank
from support import refused

# Each group's wins, losses and cases; the groups' weights; the margin; gain, p and both bounds.
REFERENCE = [
    ([(4, 0, 10), (15, 6, 100)], [1, 1], None, (0.245, 0.028152354, 0.028447102, 0.421302762)),
    ([(0, 0, 10), (30, 6, 100)], [1, 1], None, (0.12, 0.107834413, -0.034280084, 0.259553900)),
    ([(4, 1, 20), (15, 6, 100)], [20, 100], None, (0.1, 0.014479637, 0.022743825, 0.176802942)),
    (
        [(2, 2, 30), (5, 4, 60), (9, 10, 120)],
        [2, 1, 1],
        0.05,
        (0.002083333, 0.168427195, -0.079431165, 0.083495161),
    ),
]


def runs_of(groups, weights):
    old, new = [], []
    for group, ((wins, losses, n), weight) in enumerate(zip(groups, weights, strict=True)):
        for k in range(n):
            case = {"id": f"{group}-{k}", "topic": f"t{group}", "worth": weight / n}
            old.append(case | {"score": int(wins <= k < wins + losses)})
            new.append(case | {"score": int(k < wins)})
    return old, new


def figures(estimate):
    return estimate.delta, estimate.p, estimate.lower, estimate.upper


@pytest.mark.parametrize(("groups", "weights", "margin", "expected"), REFERENCE)
def test_the_reference_values(groups, weights, margin, expected):
    gate = {"gate": "no_worse", "margin": margin} if margin else {}
    runs = runs_of(groups, weights)
    assert figures(compare(*runs, weight="worth", **gate).primary) == approx(expected, abs=1e-6)
    if len(set(weights)) == 1:
        balanced = compare(*runs, balance="topic", **gate).primary
        assert (figures(balanced), balanced.weighted_by) == (approx(expected, abs=1e-6), "topic")


def heavy_cases_lost():
    """Plainly 60% to 90%. Weighted, 150 / 190 to 90 / 190."""
    cases = [{"id": n, "weight": 10 if n < 10 else 1} for n in range(100)]
    old = [case | {"score": int(n < 10 or n >= 50)} for n, case in enumerate(cases)]
    return old, [case | {"score": int(n >= 10)} for n, case in enumerate(cases)]


def test_reported_means_are_the_weighted_ones():
    report = compare(*heavy_cases_lost(), weight="weight", floor="score:0.5")
    assert (report.primary.baseline, report.primary.candidate) == approx((150 / 190, 90 / 190))
    assert (report.limits[0].candidate, report.passed) == (approx(90 / 190), False)
    old, new = heavy_cases_lost()
    ranked = rank({"old": old, "new": new}, weight="weight").runs
    assert [(run.name, run.mean) for run in ranked] == [
        ("old", approx(150 / 190)),
        ("new", approx(90 / 190)),
    ]


@pytest.mark.parametrize("gate", [{}, {"gate": "regression"}, {"gate": "no_worse", "margin": 0.05}])
def test_an_unused_weight_that_changes_the_sign_stops_a_pass(gate):
    report = compare(*heavy_cases_lost(), **gate)
    assert (report.verdict, [r.code for r in report.reasons]) == ("insufficient", ["weight_unused"])
    accepted = compare(*heavy_cases_lost(), accept="weight_unused", **gate)
    assert (accepted.verdict, accepted.accepted) == ("pass", ("weight_unused",))


def test_an_unused_weight_that_agrees_changes_nothing():
    old = [{"id": n, "weight": 1 + n % 7, "score": int(n < 50)} for n in range(100)]
    report = compare(old, [row | {"score": int(row["id"] < 58)} for row in old])
    assert (report.verdict, report.warnings, report.primary.weighted_by) == ("pass", (), None)


def test_weights_count_within_each_balanced_value():
    old = [{"id": n, "topic": n < 10, "worth": 1 + 2 * (n == 0), "score": 0} for n in range(40)]
    new = [row | {"score": int(row["id"] in (0, 39))} for row in old]
    found = compare(old, new, weight="worth", balance="topic").primary
    assert found.candidate == approx((3 / 12 + 1 / 30) / 2)


def test_a_hole_is_filled_at_its_own_weight():
    """One heavy hole of the baseline can outweigh forty light wins."""
    old = [{"id": n, "worth": 10 if n == 0 else 1, "score": int(n > 40)} for n in range(100)]
    new = [row | {"score": int(row["id"] > 0)} for row in old]
    assert compare(old, new, weight="worth").passed
    old[0]["score"] = None
    assert [r.code for r in compare(old, new, weight="worth").reasons] == ["rests_on_holes"]


@pytest.mark.parametrize("cell", [0, -1, None, "much"])
def test_a_weight_is_a_number_above_zero(cell):
    run = [{"id": n, "worth": cell if n == 7 else 2, "score": 1} for n in range(30)]
    with refused("bad_weight", "'7'"):
        compare(run, run, weight="worth")


@pytest.mark.parametrize("asked", [{"method": "t"}, {"gate": "replay"}, {"metric": "seconds@p50"}])
def test_what_has_no_weighted_form_is_refused(asked):
    seconds = np.random.default_rng(0).lognormal(size=100)
    old, new = (
        [r | {"seconds": s} for r, s in zip(run, seconds, strict=True)]
        for run in heavy_cases_lost()
    )
    with refused("weights_not_applicable"):
        compare(old, new, weight="weight", **asked)


def test_a_steady_small_drop_in_a_heavy_group_fails_the_regression_gate():
    """Gaffke's test alone cannot show two points on 30 cases, beside 300 that only wobble."""
    rng = np.random.default_rng(0)
    old = [{"id": n, "topic": n < 30, "score": 0.5} for n in range(330)]
    moves = np.append(rng.normal(-0.04, 0.01, 30), rng.normal(0, 0.01, 300))
    new = [row | {"score": 0.5 + move} for row, move in zip(old, moves, strict=True)]
    assert compare(old, new, balance="topic", gate="regression").verdict == "fail"


def test_power_does_not_size_a_weighted_mean_as_a_plain_one():
    with refused("power_weighted"):
        power(*heavy_cases_lost(), weight="weight")
    with refused("power_weighted"):
        power(gain=0.05, discordant=0.2, balance="topic")
