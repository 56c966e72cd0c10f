import json

import pytest
from pytest import approx

import heldout
from support import LOGS, read_json, refused

FOLDER = LOGS / "pydantic-evals"
REPORTED = read_json(LOGS / "expected.json")["pydantic-evals"]["runs"]


def test_repeats_need_trials():
    runs = [FOLDER / f"{arm}.repeat3.json" for arm in ("baseline", "candidate")]
    with refused("conflicting_rows", "--trials"):
        heldout.compare(*runs, metric="credit")


@pytest.mark.parametrize(("run", "file"), [("single", "baseline"), ("repeat3", "baseline.repeat3")])
def test_the_headline_is_what_averages_gives(cli, run, file):
    (shown,) = cli("show", FOLDER / f"{file}.json", "--metric", "credit", "--format", "json").json[
        "metrics"
    ]
    assert shown["reported"] == approx(REPORTED[run]["reported"]["baseline"]["scores"]["credit"])


def test_an_evaluator_that_raised_leaves_a_case_ungraded():
    run = FOLDER / "baseline.json"
    for metric in ("EndsInDigit", "all_assertions"):
        holes = heldout.compare(run, run, metric=metric).outcomes.baseline
        assert (holes.error, holes.ungraded) == (1, 1)


def test_a_counter_that_is_absent_stayed_at_zero(cli):
    shown = cli("show", FOLDER / "baseline.json", "--metric", "output_tokens", "--format", "json")
    # pydantic-evals averages the 38 cases that have the counter; 39 ran.
    assert shown.json["metrics"][0]["mean"] == approx(1.1578947368421053 * 38 / 39)


def test_unnamed_cases_are_positions(cli, tmp_path):
    report = read_json(FOLDER / "baseline.json")
    report["cases"][0]["name"] = "Case 1"
    (tmp_path / "run.json").write_text(json.dumps(report))
    assert "only positions" in cli("show", "run.json").out
