"""The levels and the screen, against values from SciPy."""

import numpy as np
import pytest

from benchmarks.calibration import lasting as simulated
from benchmarks.calibration.rig import decided, sample_of
from heldout.core.policy import Policy
from heldout.engine.decision import decide
from heldout.engine.paired import Evidence
from heldout.holdout import lasting
from support import FIXTURES, read_json


def reference(kind):
    cases = read_json(FIXTURES / "sequential-reference.json")["cases"]
    chosen = [
        pytest.param(c["input"], c["expected"], id=c["id"]) for c in cases if c["kind"] == kind
    ]
    assert chosen
    return pytest.mark.parametrize(("given", "expected"), chosen)


@reference("lasting")
def test_each_look_has_its_level(given, expected):
    looks = list(zip(given["wins_losses"], expected["looks"], strict=True))
    for look, ((wins, losses), then) in enumerate(looks, 1):
        closing = given["last_is_closing"] and look == len(looks)
        policy = lasting.policy_of(Policy(alpha=given["alpha"]), look, closing=closing)
        decision = decided(wins, losses, 200, policy)
        found = policy.alpha, decision.assessed.estimate.p
        assert found == pytest.approx((then["level"], then["p"]), abs=1e-9)
        assert (decision.verdict == "pass") == then["passed"]


def prospect(wins, losses, n=500, held_out=500, level=0.025):
    return lasting.Forecast.of(decided(wins, losses, n, Policy(alpha=level)), held_out)


@reference("screen")
def test_the_screen(given, expected):
    found = prospect(*(given[k] for k in ("wins", "losses", "n_optimize", "n_heldout", "level")))
    assert {name: getattr(found, name) for name in expected} == pytest.approx(expected, abs=1e-9)


def test_the_gain_needed_is_where_the_screen_turns():
    wins = 20 + int(500 * prospect(25, 20).gain_needed())
    assert (prospect(wins, 20).promising, prospect(wins + 1, 20).promising) == (False, True)


def test_copies_within_a_cluster_add_no_promise():
    gains = np.repeat([1, -1, 0], [60, 15, 425])
    sample = sample_of(np.repeat(gains, 4), clusters=np.repeat(np.arange(500), 4))
    clustered = lasting.Forecast.of(decide(Evidence(primary=sample), Policy(alpha=0.025)), 2000)
    assert clustered.statistic == pytest.approx(prospect(60, 15).statistic)


def test_the_last_look_can_still_be_tested():
    assert lasting.policy_of(Policy(), lasting.most_looks(0.05)).alpha == 0.05 / 2**35


def test_an_author_who_builds_on_the_answers_beats_only_a_slower_schedule():
    rng = np.random.default_rng(1)
    ours, slower = (
        simulated._false_passes(rng, 2000, 12, policy_of)
        for policy_of in (lambda j: lasting.policy_of(Policy(), j), lambda _: Policy(alpha=1 / 600))
    )
    assert ours < 0.05 < 0.3 < slower
