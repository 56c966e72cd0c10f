"""Item 4 of the reference values, through `compare`."""

import json
from pathlib import Path

import pytest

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
    matches(found, case, "baseline", "candidate", "p")
    assert (-found.delta, -found.upper, -found.lower) == pytest.approx(
        (expected["delta"], expected["lower"], expected["upper"])
    )
