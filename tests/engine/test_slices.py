"""A slice that is lost is not hidden by the others, at the last look or at an earlier one."""

import numpy as np
import pytest

import heldout
from heldout import compare
from support import codes, run_of

INTENT = ["stolen_card"] * 6 + [f"intent {k % 76}" for k in range(1140)]
GATES = [{}, {"gate": "no_worse", "margin": 0.02}, {"gate": "regression"}]


def sliced(before, after, part=INTENT, **policy):
    return compare(run_of(before, part=part), run_of(after, part=part), slice="part", **policy)


@pytest.mark.parametrize("policy", GATES)
def test_six_losses_fail_beside_76_quiet_slices(policy):
    report = sliced([1] * 1000 + [0] * 146, [0] * 6 + [1] * 1054 + [0] * 86, **policy)
    assert (report.verdict, report.reasons[0].code) == ("fail", "slice_regressed")
    assert [each.value for each in report.slices if each.verdict == "fail"] == ["stolen_card"]


@pytest.mark.parametrize("policy", GATES)
def test_slices_whose_every_score_wobbles_are_quiet_too(policy):
    after = np.append(np.zeros(6), np.random.default_rng(0).uniform(0.59, 0.63, 1140))
    report = sliced([0.6] * 1146, after.tolist(), **policy)
    assert (report.verdict, report.reasons[0].code) == ("fail", "slice_regressed")


def test_a_small_drop_on_every_case_of_a_slice_fails():
    part = ["a"] * 12 + ["b"] * 200
    report = sliced([3] * 212, [2] * 12 + [5] * 200, part, range="1:5")
    assert (report.verdict, report.slices[0].upper) == ("fail", -1)


def test_scattered_losses_pass():
    assert sliced([1] * 1146, [1] * 6 + [0] * 6 + [1] * 1134, **GATES[1]).verdict == "pass"


@pytest.mark.parametrize(("size", "verdict"), [(100, "insufficient"), (200, "pass")])
def test_a_shown_drop_that_is_beyond_the_margin_stops_no_worse(size, verdict):
    part = ["a"] * size + ["b"] * 900
    after = [0] * 8 + [1] * (size + 892)
    report = sliced([1] * len(part), after, part, gate="no_worse", margin=0.05)
    assert (report.verdict, "slice_dropped" in codes(report.reasons)) == (verdict, size == 100)


def ran(candidate, cases, **more):
    return heldout.run(
        lambda case: int(case.metadata["n"] < 30),
        candidate,
        cases=cases,
        slice="part",
        order_seed=1,
        **more,
    )


def suite(sizes):
    parts = np.repeat(list(sizes), list(sizes.values())).tolist()
    return [{"id": f"q{n}", "n": n, "part": part} for n, part in enumerate(parts)]


def test_an_early_pass_waits_for_a_lost_slice():
    report = ran(lambda case: int(case.metadata["n"] >= 10), suite({"rare": 10, "usual": 590}))
    assert (report.verdict, report.reasons[0].code) == ("fail", "slice_regressed")


def test_an_early_pass_waits_for_twenty_cases_of_each_slice_and_no_longer():
    report = ran(lambda case: 1, suite({"a": 100, "b": 500}))
    assert (report.verdict, report.run.stopped) == ("pass", "decided")
    assert 20 <= report.slices[0].n < 30
