"""The statistics against values from R's exact2x2 and estimatr, SciPy, statsmodels and others."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import heldout
from heldout.stats import clusters, judge, power, scores
from heldout.stats.binary import Melded, sign_test
from heldout.stats.paired import infer
from support import FIXTURES, pair_of, read_json, run_of

CASES = read_json(FIXTURES / "statistics-reference.json")["cases"]


def figures(report):
    primary = report.primary
    return {key: getattr(primary, key) for key in ("lower", "upper", "p", "df")} | {
        "mean": primary.delta
    }


def paired_binary(wins, losses, n, alpha):
    return figures(heldout.compare(*pair_of(wins, losses, n - wins - losses), alpha=alpha))


def non_inferiority_p(wins, losses, n, margin):
    runs = pair_of(wins, losses, n - wins - losses)
    return figures(heldout.compare(*runs, gate="no_worse", margin=margin))


def clustered(sizes, wins, losses, alpha):
    codes = np.repeat(np.arange(len(sizes)), sizes)
    counts = zip(sizes, wins, losses, strict=True)
    d = np.concatenate([np.repeat([1.0, -1.0, 0.0], [w, k, n - w - k]) for n, w, k in counts])
    runs = (run_of(arm.tolist(), group=codes.tolist()) for arm in (d < 0, d > 0))
    se = clusters.jackknife(*clusters.totals(d, codes)).se
    return figures(heldout.compare(*runs, cluster="group", alpha=alpha, method="t")) | {"se": se}


def graded(differences, repeat, **options):
    d = np.tile(differences, repeat)
    runs = run_of(np.maximum(-d, 0).tolist()), run_of(np.maximum(d, 0).tolist())
    return figures(heldout.compare(*runs, **options))


def rank_metrics(ranking, relevant, k):
    cases = [{"id": "q", "oracle": {"kind": "ranked_recall", "expected_items": relevant, "k": k}}]
    run = [{"id": "q", "items": ranking}]
    means = heldout.compare(run, run, cases=cases).retrieval.candidate
    return {"recall_at_k": means.recall_at_k, "reciprocal_rank": means.mrr}


def repeated_runs(runs, passes, k):
    counts = np.array([passes]), np.array([runs])
    return {
        "pass_at_k": scores.reduce(f"pass@{k}", *counts)[0],
        "pass_hat_k": scores.reduce(f"pass^{k}", *counts)[0],
    }


def agreement(both_pass, trusted_only, judge_only, both_fail, alpha):
    counts = [both_pass, trusted_only, judge_only, both_fail]
    labels = np.repeat([[True, True, False, False], [True, False, True, False]], counts, axis=1)
    return dict(
        zip(("agreement", "lower", "upper", "kappa"), judge.agreement(*labels, alpha), strict=True)
    )


def ppi_estimate(trusted, judge_on_trusted, judge_on_rest):
    rest = np.repeat(
        [1.0, -1.0, 0.0], [judge_on_rest[k] for k in ("plus_one", "minus_one", "zero")]
    )
    arrays = np.array(trusted), np.array(judge_on_trusted), rest
    return {"estimate": judge.estimate(*arrays, judge.weight(*arrays))}


KINDS = {
    "paired_binary": paired_binary,
    "non_inferiority_p": non_inferiority_p,
    "clustered": clustered,
    "unbounded_score": lambda **given: graded(**given, method="t"),
    "rank_metrics": rank_metrics,
    "repeated_runs": repeated_runs,
    "agreement": agreement,
    "ppi_estimate": ppi_estimate,
    "power": lambda n, p_win, p_loss, alpha: {
        "power": power.power_curve(n, p_win + p_loss, alpha)(p_win - p_loss)
    },
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_reference_value(case):
    found = KINDS[case["kind"]](**case["input"])
    for name, value in case["expected"].items():
        tolerance = case["abs_tol"][name] if isinstance(case["abs_tol"], dict) else case["abs_tol"]
        assert found[name] == approx(value, abs=tolerance), name


@pytest.mark.parametrize(("wins", "losses"), [(1, 0), (3, 9), (700, 600), (51_000, 50_000)])
def test_sign_test_is_scipys(wins, losses):
    expected = stats.binomtest(wins, wins + losses, alternative="greater").pvalue
    assert sign_test(wins, losses) == approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("wins", "losses", "n"), [(3, 1, 20), (20, 0, 20), (1, 30, 40), (9000, 8000, 10**7)]
)
def test_melded_bound_is_the_quantile_of_its_definition(wins, losses, n):
    rng, m = np.random.default_rng(1), wins + losses
    lower = Melded(wins, losses, n).lower(0.05)
    q = rng.beta(*((m, n - m + 1) if lower > 0 else (m + 1, n - m)), 200_000)
    share = np.mean(q * (2 * rng.beta(wins, losses + 1, 200_000) - 1) <= lower)
    assert share == approx(0.05, abs=0.002)


@pytest.mark.parametrize("choice", [None, "t"])
@pytest.mark.parametrize("codes", [None, np.arange(60) % 7])
@pytest.mark.parametrize("binary", [True, False])
def test_p_is_alpha_at_the_bound(choice, codes, binary):
    d = np.random.default_rng(2).choice([-1, 0, 1] if binary else [-0.9, 0, 0.2, 0.3], 60) * 1.0
    gain = infer(d, (-1, 1), binary=binary, method=choice, clusters=codes).gain
    assert gain.p(gain.lower(0.03)) == approx(0.03, abs=1e-8)
