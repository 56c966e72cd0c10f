import numpy as np
import pytest
from pytest import approx
from scipy import stats

import heldout
from benchmarks.calibration.rig import flips, passes, sample_of
from benchmarks.calibration.stopping import play
from heldout import Refusal, power
from support import pair_of, refused, run_of, write_jsonl


def enumerated_power(n, win, loss, alpha=0.05):
    changed = np.arange(n + 1)
    critical = stats.binom.isf(alpha, changed, 0.5)
    passing = stats.binom.sf(critical, changed, win / (win + loss))
    return stats.binom.pmf(changed, n, win + loss) @ passing


@pytest.mark.parametrize(
    ("gain", "looks", "cases"), [(0.1, 1, 134), (0.05, 1, 527), (0.02, 1, 3184), (0.1, 20, 270)]
)
def test_cases_for_a_gain(gain, looks, cases):
    assert power(gain=gain, discordant=0.2, looks=looks).cases == cases
    rates = 0.1 + gain / 2, 0.1 - gain / 2, 0.05 / looks
    assert enumerated_power(cases - 1, *rates) < 0.8 <= enumerated_power(cases, *rates)


@pytest.mark.parametrize("margin", [0.05, 0.02, 0.01])
def test_cases_for_a_margin_when_nothing_changes(margin):
    assert power(margin=margin, discordant=0).cases == np.ceil(np.log(0.05) / np.log(1 - margin))


def test_what_a_suite_and_its_held_out_side_detect(cli):
    write_jsonl("cases.jsonl", [{"id": f"c{n}"} for n in range(452)])
    found = cli("power", "--cases", "cases.jsonl", "--format", "json").json
    assert found == cli("power", "--n", 452, "--format", "json").json
    for reach, n in ((found["suite"], 452), (found["held_out"], 90)):
        assert reach["cases"] == n
        assert enumerated_power(n, 0.1 + reach["gain"] / 2, 0.1 - reach["gain"] / 2) == approx(0.8)
    assert "(assumed)" in cli("power", "--n", 452).out
    assert power(n=60).held_out.gain is None


def test_under_t_graded_scores_follow_the_normal_approximation():
    assert power(gain=0.05, sd=0.25, method="t").cases == np.ceil(((1.644854 + 0.841621) * 5) ** 2)


def test_a_pilot_gives_the_noise():
    found = power(*pair_of(15, 5, 80), gain=0.05)
    assert (found.discordant, found.source, found.cases) == (0.2, "pilot", 527)
    assert power(*pair_of(15, 5, 80)).cases is None


def test_a_pilot_with_a_suite_does_not_look_at_the_held_out_side():
    cases = [{"id": row["id"]} for row in run_of([0] * 100)]
    held_out = heldout.compute_held_out_set(case["id"] for case in cases)
    candidate = run_of([int(case["id"] in held_out) for case in cases])
    with refused("pilot_without_change"):
        power(run_of([0] * 100), candidate, cases=cases)


def test_clusters_cost_their_design_effect():
    found = power(gain=0.05, discordant=0.2, cluster_size=11, icc=0.1)
    assert found.design_effect == approx(2)
    groups = [n // 10 for n in range(200)]
    runs = run_of([0] * 200, group=groups), run_of([1] * 40 + [0] * 160, group=groups)
    assert power(*runs, gain=0.05, cluster="group").design_effect == approx(10)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gain": 5, "discordant": 0.2},
        {"gain": 0},
        {"gain": 5},
        {"gain": 0.1, "sd": 1, "discordant": 0.2},
        {"gain": 0.1, "icc": 0.1},
        {"gain": 0.1, "metric": "cost"},
        {"gain": float("nan")},
        {"gain": 0.1, "looks": 0},
    ],
)
def test_questions_without_an_answer_are_refused(options):
    with pytest.raises(Refusal):
        power(**options)


def test_a_held_out_side_is_sized_by_the_default_test():
    gain = power(n=500, sd=0.1, range="0:1").held_out.gain
    rng = np.random.default_rng(0)
    passed = [passes(sample_of(rng.normal(gain, 0.1, 100))) for _ in range(300)]
    assert np.mean(passed) > 0.75


@pytest.mark.parametrize("gain", [0.0, 0.1])
def test_the_likely_size_of_a_run_is_that_of_simulated_runs(gain):
    rng = np.random.default_rng(0)
    draws = (flips(rng, 0.1 + gain / 2, 0.1 - gain / 2, 500) for _ in range(150))
    shares = [play(sample_of(d), go_on=False)[1] for d in draws]
    likely = heldout.power(n=500, discordant=0.2, gain=gain or None).run
    assert likely.cases_run == pytest.approx(500 * np.mean(shares), rel=0.12)


@pytest.mark.parametrize(("sd", "size"), [(0.25, 1), (0.05, 1), (0.25, 10)])
def test_the_cases_that_power_asks_for_pass_four_times_in_five(sd, size):
    clusters = {"cluster_size": size, "icc": 0.2} if size > 1 else {}
    n = power(gain=0.05, sd=sd, range="0:1", **clusters).cases
    rng, group = np.random.default_rng(0), np.arange(n) // size

    def draw():
        shared = rng.normal(0, sd * 0.2**0.5, n)[group]
        return sample_of(shared + rng.normal(0.05, sd * 0.8**0.5, n), group if clusters else None)

    assert np.mean([passes(draw()) for _ in range(500)]) == approx(0.8, abs=0.06)


def test_without_a_range_power_names_the_one_that_it_assumed(cli):
    assert "assumed to span 1." in cli("power", "--gain", 0.05, "--sd", 0.2).out
    assert power(gain=0.05, sd=0.2).cases == power(gain=0.05, sd=0.2, range="0:1").cases
