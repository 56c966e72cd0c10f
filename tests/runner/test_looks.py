from dataclasses import replace

import numpy as np
import pytest
from by_hand import gaffke_interval

from heldout.core.options import RunOptions
from heldout.core.policy import Policy
from heldout.engine.paired import Evidence, Paired
from heldout.metrics.base import MetricInfo
from heldout.runner.looks import Looks
from heldout.stats import sequential
from support import FIXTURES, read_json

CASES = read_json(FIXTURES / "sequential-reference.json")["cases"]
SCORE = MetricInfo(name="score", bounds=(0.0, 1.0))


def each(kind):
    cases = [case for case in CASES if case["kind"] == kind]
    given = [pytest.param(case["input"], case["expected"], id=case["id"]) for case in cases]
    return pytest.mark.parametrize(("given", "expected"), given)


def evidence_of(d, **more):
    d = np.array(d, dtype=float)
    return Evidence(primary=Paired.of(SCORE, np.maximum(-d, 0), np.maximum(d, 0), **more))


def played(d, looks, **options):
    for batch, n in enumerate(looks.sizes):
        if (look := looks.at(batch, evidence_of(d[:n]), **options)).stopped:
            return batch, look
    raise AssertionError("the last look always stops")


@each("early_stop")
def test_early_stop(given, expected, monkeypatch):
    monkeypatch.setattr(sequential, "LIKELY", 1.1)  # The reference gives up on a likely fail too.
    d, bar = given["d"] * given["repeat"], given["T"]
    looks = Looks.of(given["N"], Policy().asking(margin=-bar or None), RunOptions())
    batch, look = played(d, looks)
    found = look.decision.assessed.estimate
    why = {"decided": "shown", "futile": "futile", "complete": "end"}[look.stopped]
    last = sequential.levels(looks.sizes, given["alpha"])[-1]
    chances = [
        float(sequential.chance(np.mean(d[:n]) - bar, np.var(d[:n]), 1, n, given["N"], last))
        for n in looks.sizes[: batch + (why == "futile")]
    ]
    assert chances == pytest.approx(expected["chances"], abs=2e-5)
    ours = {"verdict": look.decision.verdict, "why": why, "look": batch + 1, "n": found.n}
    ours |= {"level": found.alpha, "lower": found.lower, "upper": found.upper, "chances": 0}
    if not set(d) <= {-1, 0, 1}:  # The reference's bounds on graded scores are of another test.
        ends = gaffke_interval(d[: found.n], -1, 1, alpha=found.alpha)
        expected = expected | dict(zip(("lower", "upper"), ends, strict=True))
    assert ours == pytest.approx(expected | {"chances": 0}, abs=2e-5)


def test_a_likely_fail_is_run_on_until_it_is_shown():
    (case,) = (case for case in CASES if case["id"] == "early_stop_3")
    _, look = played(case["input"]["d"] * 25, Looks.of(500, Policy(), RunOptions()))
    assert (look.stopped, look.decision.verdict) == ("decided", "fail")


@each("top_up")
def test_top_up(given, expected):
    ours = {}
    for name, counts in (("first", given["first"]), ("second", given["all"])):
        if counts is not None:
            wins, losses, n = counts.values()
            how = RunOptions(work="w", reserve=True, no_early_stop=True, top_up=name == "second")
            _, look = played(
                np.repeat([1, -1, 0], [wins, losses, n - wins - losses]), Looks.of(n, Policy(), how)
            )
            found = look.decision.assessed.estimate
            ours |= {name: look.decision.verdict, f"{name}_level": found.alpha}
            ours |= {f"{name}_p": found.p, "lower": found.lower, "upper": found.upper}
    assert {key: ours[key] for key in expected} == pytest.approx(expected, abs=1e-6)


def test_small_steady_gains_do_not_pass_before_a_collapse_could_show():
    d = 0.05 + 0.01 * np.resize([1, -1], 500)
    assert Looks.of(500, Policy(), RunOptions()).at(0, evidence_of(d[:20])).stopped is None
    by_t = Looks.of(500, Policy(method="t"), RunOptions())
    assert played(d, by_t)[1].stopped == "complete"


def test_clusters_allow_for_the_size_of_those_not_yet_run():
    evidence = evidence_of(np.ones(40), clusters=np.repeat(np.arange(20), 2))
    looks = replace(Looks.of(100, Policy(cluster="repo"), RunOptions()), unit_size=2)
    assert looks.at(0, evidence).decision.assessed.estimate.p == pytest.approx(0.5**20)
    wary = replace(looks, unit_size=38).at(0, evidence)
    assert wary.stopped is None
    assert wary.decision.assessed.estimate.p == pytest.approx(0.95**20)
