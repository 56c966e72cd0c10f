"""Item 4 of the reference values, through `compare`."""

import json
from pathlib import Path

import pytest
from by_hand import gaffke_interval

import heldout
from heldout.stats import bootstrap

CASES = json.loads(
    (Path(__file__).parents[1] / "fixtures" / "sequential-reference.json").read_text("utf-8")
)["cases"]


def each(*kinds):
    chosen = [case for case in CASES if case["kind"] in kinds]
    assert chosen
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case["id"])


def run(**columns):
    rows = zip(*columns.values(), strict=True)
    return [{"id": f"{n:04}", **dict(zip(columns, row, strict=True))} for n, row in enumerate(rows)]


def matches(found, case, *names):
    for name in names:
        assert getattr(found, name) == pytest.approx(case["expected"][name], abs=case["abs_tol"])


@each("bootstrap_f1", "bootstrap_text")
def test_corpus_metrics(case, monkeypatch):
    given = case["input"]
    monkeypatch.setattr(bootstrap, "RESAMPLES", given["B"])
    shared = {"expected": given["expected"]}
    options = {"metric": given.get("metric") or f"{given['average']}_f1"}
    if "unit" in given:
        shared["unit"] = [f"{unit:02}" for unit in given["unit"]]
        options["cluster"] = "unit"
    arms = (run(text=given[role], **shared) for role in ("baseline", "candidate"))
    found = heldout.compare(*arms, **options).primary
    matches(found, case, "baseline", "candidate", "delta", "lower", "upper", "p")


@each("bootstrap_quantile")
def test_quantile(case, monkeypatch):
    given, expected = case["input"], case["expected"]
    monkeypatch.setattr(bootstrap, "RESAMPLES", given["B"])
    arms = (run(seconds=given[role]) for role in ("baseline", "candidate"))
    found = heldout.compare(*arms, metric=f"seconds@p{100 * given['q']:g}").primary
    matches(found, case, "baseline", "candidate")
    # The reference has no range. With ours, each end allows for an unseen worst case.
    n, top = len(given["baseline"]), max(expected["baseline"], expected["candidate"])
    unseen = top * (1 - 0.05 ** (1 / n))
    lower = min(expected["lower"] - top / n, expected["delta"] - unseen)
    upper = max(expected["upper"] + top / n, expected["delta"] + unseen)
    ours = (-found.delta, -found.upper, -found.lower)
    assert ours == pytest.approx((expected["delta"], lower, upper))


@each("quantile_ceiling")
def test_quantile_ceiling(case):
    given = case["input"]
    seconds = [2.0] * given["at_or_under"] + [2.5] * (given["n"] - given["at_or_under"])
    arm = run(score=[1] * given["n"], seconds=seconds)
    (found,) = heldout.compare(arm, arm, ceiling=f"seconds@p{100 * given['q']:g}:2").limits
    matches(found, case, "p")
    assert found.verdict == case["expected"]["verdict"]


@each("floor_binary", "floor_graded")
@pytest.mark.parametrize("kind", ["floor", "ceiling"])
def test_floors_and_ceilings(case, kind):
    given = case["input"]
    if "passes" in given:
        arm = run(score=[n < given["passes"] for n in range(given["n"])])
    else:
        arm = run(score=given["scores"] * given["repeat"])
    (found,) = heldout.compare(arm, arm, **{kind: "score:0.5"}).limits
    if "passes" in given:
        matches(found, case, "lower", "upper")
    scores = [1.0 * row["score"] for row in arm]
    assert (found.lower, found.upper) == pytest.approx(gaffke_interval(scores, 0, 1))
    assert found.verdict == ("pass" if kind == "floor" else "fail")


@each("several_primaries")
def test_several_primaries(case):
    arms = [{}, {}]
    for name, (wins, losses) in zip("ab", case["input"]["wins_losses"], strict=True):
        arms[0][name] = [wins <= n < wins + losses for n in range(100)]
        arms[1][name] = [n < wins for n in range(100)]
    for first, second in ("ab", "ba"):
        asked = {"metric": first, "also": f"{second}:higher", "higher_is_better": True}
        report = heldout.compare(run(**arms[0]), run(**arms[1]), **asked)
        assert report.verdict == case["expected"]["verdict"]
        assert max(report.primary.p, report.also[0].p) == pytest.approx(case["expected"]["p"])
