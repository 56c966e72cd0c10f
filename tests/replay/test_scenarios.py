"""Synthetic scenarios, each with what agent-harness's evaluator (revision 2) answered."""

import json

import pytest

from support import FIXTURES, read_json

SCENARIOS = sorted(path.parent for path in FIXTURES.glob("replay/*/expected.json"))
CAUSES = {
    "arms-swapped": "given as the baseline's",
    "case-moved-across-split": "could move the case across the split",
    "clone-missing-output": "outputs or labels (a missing one differs too)",
    "clone-other-label": "labels. Keep one of them",
    "clone-other-oracle": "different oracles",
    "clone-other-output": "outputs or labels",
    "duplicate-case-id": "duplicate case id",
    "genome-not-supplied": "named but not supplied",
    "judge-is-the-author": "also the producer of lc_triage-0007",
    "label-missing": "has no candidate label",
    "regex-backtracks": "2 seconds",
    "regex-invalid": "is invalid: 'missing )",
    "salt-before-candidate": "not after lc_triage-0007",
    "training-evidence-unknown": "'exp_0000000000000000' is not in the ledger",
}


def near(value):
    if isinstance(value, dict):
        return {key: near(inner) for key, inner in value.items()}
    return pytest.approx(value, rel=0, abs=1e-12) if isinstance(value, float) else value


def test_all_scenarios_are_here():
    assert len(SCENARIOS) == 30


@pytest.mark.parametrize("folder", SCENARIOS, ids=lambda folder: folder.name)
def test_scenario(folder, cli, monkeypatch):
    monkeypatch.chdir(folder)
    expected = read_json("expected.json")
    result = cli("replay", *expected["args"])
    assert result.code == expected["exit"], result.err
    if result.code == 2:
        assert result.out == ""
        assert CAUSES[folder.name] in json.loads(result.err)["error"]
        return
    run = result.json
    assert {key: run[key] for key in expected["report"]} == near(expected["report"])
    assert (run["gate"] and run["gate"]["metrics"]) == near(expected["gate_metrics"])
