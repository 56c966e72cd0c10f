import os
import runpy
from pathlib import Path

import pytest
from cycles import HELD, OPEN, cases, ids, ledger, sealed

from heldout import Cycle
from support import ROOT, refused


def rows(right, among):
    return [{"id": case, "score": int(case in right)} for case in among]


def test_training_and_validation_divide_the_open_side_by_group(cli):
    summary = sealed(cli, '[split]\ngroup = "team"', cases(team=lambda k: k // 4))
    train, validation = Cycle().train, Cycle().validation
    assert len(train) + len(validation) == summary["optimize"]
    assert len(train) > len(validation) > 0
    assert not {c.metadata["team"] for c in train} & {c.metadata["team"] for c in validation}


def test_rows_in_memory_are_screened_and_gated_from_anywhere(cli, monkeypatch, tmp_path_factory):
    sealed(cli)
    cycle = Cycle(Path.cwd())
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    baseline, candidate = rows([], ids()), rows(ids(), ids())
    assert cycle.compare(baseline, candidate).to_frame()["id"].to_list() == OPEN
    report = cycle.gate(baseline, candidate)
    assert (report.verdict, report.primary.n) == ("pass", len(HELD))
    assert cycle.status().state == "closed"
    with refused("no_rows"):
        report.to_frame()


@pytest.fixture
def example():
    return runpy.run_path(str(ROOT / "examples" / "optimise_prompt.py"))


def test_the_example_ships_a_prompt_that_learned_rules(example, capsys):
    assert example["main"]() == 0
    assert "refund -> billing" in capsys.readouterr().out
    assert [entry["kind"] for entry in ledger()] == ["seal", "unseal", "look"]


def test_the_example_holds_a_prompt_that_memorised_tickets(example):
    example["write_project"]()
    cycle = Cycle()
    cycle.seal()
    by_number = [f"{case.input.split()[1]} -> {case.expected}" for case in cycle.train]
    report = example["decide"](cycle, "\n".join([example["START"], *by_number]))
    assert report.generalization.optimize_lift > 0.4
    assert (report.generalization.held_out_lift, report.generalization.decision) == (0, "hold")


def test_the_demo_walks_through_a_cycle_and_leaves_nothing(cli):
    state = Path(os.environ["XDG_STATE_HOME"])
    result = cli("demo")
    assert result.code == 0
    assert "decision    ship" in result.out
    assert result.out.count("refused") == 1
    assert not [*Path().iterdir(), *state.iterdir()]
    assert os.environ["XDG_STATE_HOME"] == str(state)


def test_gepa_earns_a_pass_on_a_lasting_hold_out(capsys):
    pytest.importorskip("gepa")
    assert runpy.run_path(str(ROOT / "examples" / "optimise_with_gepa.py"))["main"]() == 0
    assert "parcel -> shipping" in capsys.readouterr().out
    assert Cycle().status().state == "open"
