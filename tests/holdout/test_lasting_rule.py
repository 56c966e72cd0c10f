"""The levels and the screen, against values from SciPy."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.calibration import lasting as simulated
from benchmarks.calibration.rig import decided, passes, sample_of
from heldout.core.policy import Policy
from heldout.engine.decision import decide
from heldout.engine.paired import Evidence
from heldout.holdout import budget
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
        policy = budget.policy_of(Policy(alpha=given["alpha"]), look, closing=closing)
        decision = decided(wins, losses, 200, policy)
        found = policy.alpha, decision.assessed.estimate.p
        assert found == pytest.approx((then["level"], then["p"]), abs=1e-9)
        assert (decision.verdict == "pass") == then["passed"]


def tenths(wins, losses, n=500, held_out=500):
    return budget.tenths(decided(wins, losses, n, Policy(alpha=0.025)), held_out)


@pytest.mark.parametrize(
    ("wins", "losses", "held_out"),
    [(0, 0, 99), (25, 20, 500), (40, 15, 300), (46, 0, 120), (5, 60, 99)],
)
def test_the_forecast_is_the_chance_that_the_sign_test_passes(wins, losses, held_out):
    won, lost = np.mgrid[: held_out + 1, : held_out + 1]
    shown = stats.binom.sf(won - 1, won + lost, 0.5) < 0.025
    chances = stats.binom.pmf(won, held_out, wins / 500)
    chances *= stats.binom.pmf(lost, held_out - won, losses / (500 - wins))
    assert tenths(wins, losses, 500, held_out) == min(9, int(10 * chances[shown].sum()))


def test_copies_within_a_cluster_add_no_promise():
    gains = np.repeat([1, -1, 0], [40, 20, 440])
    sample = sample_of(np.repeat(gains, 4), clusters=np.repeat(np.arange(500), 4))
    clustered = budget.tenths(decide(Evidence(primary=sample), Policy(alpha=0.025)), 2000)
    assert clustered == pytest.approx(tenths(40, 20), abs=1)
    assert clustered < tenths(40, 20, 500, 2000)


@pytest.mark.parametrize("gain", [0.04, 0.06, 0.08])
def test_the_forecast_for_graded_scores_is_near_the_share_of_looks_that_pass(gain):
    rng, policy = np.random.default_rng(1), Policy(alpha=0.025)
    gains = gain + np.linspace(-0.4, 0.4, 400)
    share = np.mean([passes(sample_of(rng.choice(gains, 120)), policy) for _ in range(300)])
    forecast = budget.tenths(decide(Evidence(primary=sample_of(gains)), policy), 120)
    assert forecast + 0.5 == pytest.approx(10 * share, abs=1.5)


def test_the_releases_that_are_forecast_are_near_those_of_a_simulated_year():
    rng = np.random.default_rng(1)
    releases = np.mean([simulated.year(rng, 1600, 400, 0.002, 0.01)[1] for _ in range(20)])
    assert budget.releases_a_year(400, 0.05) == pytest.approx(releases, abs=0.6)


def test_the_last_look_can_still_be_tested():
    assert budget.policy_of(Policy(), budget.most_looks(0.05)).alpha == 0.05 / 2**35


def test_an_author_who_builds_on_the_answers_beats_only_a_slower_schedule():
    rng = np.random.default_rng(1)
    ours, slower = (
        simulated._false_passes(rng, 2000, 12, policy_of)
        for policy_of in (lambda j: budget.policy_of(Policy(), j), lambda _: Policy(alpha=1 / 600))
    )
    assert ours < 0.05 < 0.3 < slower
