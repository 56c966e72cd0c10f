"""A folder as one run, and readers from other packages."""

import sys
from pathlib import Path

import pytest

import heldout
from heldout.core.findings import Refusal
from heldout.readers import registry
from heldout.schema import loading
from support import pair_of, refused, write_jsonl

OLD, NEW = pair_of(9, 2, 14)


@pytest.fixture(autouse=True)
def _folder(_isolated):
    Path("run/deeper").mkdir(parents=True)


def test_shards_are_one_run():
    write_jsonl("run/part-0.jsonl", NEW[:10])
    write_jsonl("run/deeper/part-1", NEW[9:-1])
    Path("run/part-2.csv").write_text("ID,Score\nq024,1\n")
    Path("run/_SUCCESS").touch()
    Path("run/README.md").write_text("About")
    Path("run/log.txt").write_text("All done")
    Path("run/summary.json").write_text('{"accuracy": 0.7}')
    report = heldout.compare(OLD, "run")
    assert (report.primary.n, report.primary.wins, report.primary.losses) == (25, 9, 2)
    assert any("'README.md', 'log.txt', 'summary.json'" in note.message for note in report.warnings)


def test_a_run_is_picked_across_shards():
    write_jsonl("run/a.jsonl", [row | {"model": "old"} for row in OLD])
    write_jsonl("run/b.jsonl", [row | {"model": "new"} for row in NEW])
    assert heldout.compare("run#old", "run#new").id == heldout.compare(OLD, NEW).id


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ('{"id": "y", "score": 1}\n{"id": "z", "score": "?"}', "run b.jsonl line 2: score of"),
        ('{"id": "y", "score": 1}\n{"id": "z", "sc', "b.jsonl line 2: the JSON is cut off"),
        ("", "b.jsonl: the file is empty"),
        ('{"id": "q000", "score": 0}', "a.jsonl line 1 and another on b.jsonl line 1"),
        ('{"id": "z", "score": 0, "model": "n"}', "model is 'm' in 'a.jsonl' but 'n'"),
        ('{"id": "z", "passed": true}', "not parts of one run"),
        ('{"accuracy": 0.5}', "are not parts of one run"),
    ],
)
def test_nothing_is_skipped_or_mixed(second, message):
    write_jsonl("run/a.jsonl", [row | {"model": "m"} for row in NEW])
    Path("run/b.jsonl").write_text(second)
    with pytest.raises(Refusal, match=message):
        heldout.compare(OLD, "run", trials="mean")


PLUGIN = """
from heldout.readers import Reader, TableBuilder

def read(source):
    _, case, trials = source.read().decode().split()
    builder = TableBuilder(source.name, source.options).extend([(1, {"id": case, "won": 1})])
    facts = {"planned": [case, case + "-lost"], "trials": int(trials), "notes": (case,)}
    return builder.table("Tally", metrics={"won": "won"}, **facts)

READER = Reader("Tally", lambda source: source.head.startswith(b"TALLY"), read)
"""


@pytest.fixture
def install(monkeypatch):
    def install(target):
        Path("site/tally-1.dist-info").mkdir(parents=True)
        Path("site/tally-1.dist-info/METADATA").write_text("Name: tally\nVersion: 1\n")
        Path("site/tally-1.dist-info/entry_points.txt").write_text(
            f"[heldout.readers]\nt = {target}"
        )
        Path("site/tally.py").write_text(PLUGIN)
        monkeypatch.syspath_prepend(Path("site").resolve())
        registry.readers.cache_clear()

    yield install
    registry.readers.cache_clear()
    sys.modules.pop("tally", None)


def test_a_plug_ins_facts_survive_sharding(install):
    install("tally:READER")
    Path("run/a").write_text("TALLY x 1")
    Path("run/b").write_text("TALLY y 1")
    table = loading.read_run("run", "run").table
    assert (table.format, table.notes) == ("Tally", ("x", "y"))
    assert table.planned == ["x", "x-lost", "y", "y-lost"]
    Path("run/c").write_text("TALLY z 3")
    with refused("shards_differ"):
        loading.read_run("run", "run")


def test_a_broken_plug_in_is_named(install):
    install("tally:read")
    with refused("plugin_does_not_load", "plug-in 't' does not load"):
        loading.read_run(write_jsonl("a", OLD), "run")
