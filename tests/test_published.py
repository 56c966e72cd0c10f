"""Figures that others published, or computed without this package, from real results."""

import pytest
from pytest import approx

import heldout
from heldout.stats.binary import sign_test, two_sided_sign_test
from support import PUBLIC, needs_public, read_json, refused

pytestmark = needs_public


def expected(name):
    return read_json(PUBLIC / name / "expected.json")


def assert_pair(primary, pair, *, decided_by_sign_test=True):
    assert (primary.n, primary.wins, primary.losses, primary.ties) == (
        pair["n"],
        pair["wins"],
        pair["losses"],
        pair["ties"],
    )
    assert primary.delta == approx(pair["mean_diff"], abs=1e-12)
    one_sided = primary.p if decided_by_sign_test else sign_test(primary.wins, primary.losses)
    assert one_sided == approx(pair["sign_p_candidate_better"], rel=1e-9, abs=0)
    two_sided = two_sided_sign_test(primary.wins, primary.losses)
    assert two_sided == approx(pair["sign_p_two_sided"], rel=1e-9, abs=0)


def verified(name):
    return PUBLIC / "swe-bench-verified" / name / "results" / "results.json"


def test_swe_bench_verified():
    computed = expected("swe-bench-verified")["computed"]
    cases = PUBLIC / "swe-bench-verified" / "instance_ids.txt"
    for pair in computed["pairs"]:
        runs = verified(pair["baseline"]), verified(pair["candidate"])
        primary = heldout.compare(*runs, cases=cases).primary
        assert_pair(primary, pair)
        assert primary.baseline == computed["resolved"][pair["baseline"]] / 500
        assert primary.candidate == computed["resolved"][pair["candidate"]] / 500
    clustered = heldout.compare(*runs, cases=cases, cluster="repo", method="t").primary
    assert clustered.clusters == len(computed["cluster_sizes"])
    assert clustered.df == approx(3.33080031613)


def test_swe_bench_results_need_the_cases():
    with refused("only_successes", "only successes.*--cases"):
        heldout.compare(verified("20250519_trae"), verified("20250612_trae"))


def test_swe_bench_bash_only():
    computed = expected("swe-bench-bash-only")["computed"]
    for pair in computed["pairs"]:
        runs = [
            PUBLIC / "swe-bench-bash-only" / pair[arm] / "per_instance_details.json"
            for arm in ("baseline", "candidate")
        ]
        assert_pair(heldout.compare(*runs).primary, pair)
        cost = heldout.compare(*runs, metric="cost").primary
        assert cost.candidate * cost.n == approx(computed["total_cost"][pair["candidate"]])


def test_tau_bench():
    computed = expected("tau-bench-airline")["computed"]
    path = PUBLIC / "tau-bench-airline" / "gpt-4o-airline.json"
    for mark, values in (("^", computed["pass_hat_k"]), ("@", computed["pass_at_k"])):
        for k, value in values.items():
            primary = heldout.compare(path, path, trials=f"pass{mark}{k}").primary
            assert (primary.n, primary.baseline) == (50, approx(value))
    rows = read_json(path)
    for pair in computed["same_system_trial_pairs"]:
        runs = [
            [row for row in rows if row["trial"] == pair[f"{arm}_trial"]]
            for arm in ("baseline", "candidate")
        ]
        report = heldout.compare(*runs)
        assert_pair(report.primary, pair)
        assert report.verdict == "insufficient"


def test_cruxeval():
    figures = expected("cruxeval-output-10-samples")
    for pair in figures["computed"]["pairs"]:
        runs = [
            PUBLIC / "cruxeval-output-10-samples" / f"{pair[arm]}_temp0.8_output.json"
            for arm in ("baseline", "candidate")
        ]
        published = figures["published"]["values"][pair["candidate"]]
        primary = heldout.compare(*runs, trials="mean", method="t").primary
        assert_pair(primary, pair, decided_by_sign_test=False)
        assert 2 * min(primary.p, 1 - primary.p) == approx(pair["paired_t_p_two_sided"], abs=1e-9)
        assert 100 * primary.candidate == approx(published["pass_at_1"])
        best_of_five = heldout.compare(*runs, trials="pass@5").primary
        assert 100 * best_of_five.candidate == approx(published["pass_at_5"])


def test_inspect_logs():
    for name, log in expected("inspect-logs")["computed"]["logs"].items():
        path = PUBLIC / "inspect-logs" / name
        if not log["scorers"]:
            with pytest.raises(heldout.Refusal, match="no score|no results"):
                heldout.compare(path, path)
        for scorer, figures in log["scorers"].items():
            primary = heldout.compare(path, path).primary
            assert (primary.metric, primary.n) == (scorer, log["distinct_ids"])
            assert primary.baseline == approx(figures["mean"])
