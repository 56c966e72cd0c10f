"""The speed benchmark still runs, and still compares figures. Nothing here is timed."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

if sys.platform == "win32":
    pytest.skip("peak memory needs wait4", allow_module_level=True)

from benchmarks.speed import __main__ as bench
from benchmarks.speed import inputs
from benchmarks.speed.workloads import RACES


@pytest.fixture
def small(monkeypatch):
    def shrink(name, **changes):
        plan = replace(RACES[name], size=100, **changes)
        monkeypatch.setitem(RACES, name, plan)
        folder = Path(f"{plan.writer}-100")
        folder.mkdir()
        getattr(inputs, plan.writer)(folder, 100)
        (folder / "complete").touch()

    return shrink


@pytest.mark.parametrize("name", ["million", "small-bare", "trec", "graded"])
def test_heldout_and_the_peer_agree(small, capsys, name):
    small(name)
    bench.race(name, Path(), repeats=1)
    assert capsys.readouterr().out.startswith(name)


def test_a_peer_with_other_figures_stops_the_benchmark(small):
    peer = replace(RACES["small"].peer, words=[sys.executable, "-c", "print('{\"n\": 99}')"])
    small("small", peer=peer)
    with pytest.raises(SystemExit, match="n is 100 against 99"):
        bench.race("small", Path(), repeats=1)


def test_a_ranking_is_timed_at_two_sizes(monkeypatch, capsys):
    monkeypatch.setattr(bench, "RANKED_RUNS", (2, 4))
    folder = Path("runs-4")
    folder.mkdir()
    inputs.runs(folder, 4)
    (folder / "complete").touch()
    bench.rank("rank", Path(), repeats=1)
    assert capsys.readouterr().out.startswith("rank")
