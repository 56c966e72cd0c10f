import math
from dataclasses import dataclass, make_dataclass
from pathlib import Path

import pytest

import heldout
from heldout import Refusal
from heldout.oracles import Oracle, register, registry
from support import refused

RUN = [{"id": "q", "text": "a b c", "expected": "a b x y"}]


@pytest.fixture(autouse=True)
def _own_table(monkeypatch):
    monkeypatch.setattr(registry, "_KINDS", dict(registry._KINDS))
    registry._load_plugins.cache_clear()
    yield
    registry._load_plugins.cache_clear()


def oracle_of(grade, frozen=True, **attributes):
    namespace = {"kind": "mine", "version": 1, "grade": lambda self, output: grade(output)}
    return make_dataclass(
        "Mine", [], bases=(Oracle,), namespace=namespace | attributes, frozen=frozen
    )


def test_a_registered_oracle_gets_typed_parameters_and_may_give_part_marks():
    @register
    @dataclass(frozen=True)
    class Overlap(Oracle):
        kind = "overlap"
        version = 1
        expected: str
        first: int = 99

        def grade(self, output):
            words = self.expected.split()[: self.first]
            return sum(word in output.text.split() for word in words) / len(words)

    assert heldout.compare(RUN, RUN, oracle="overlap").primary.baseline == 0.5
    assert heldout.compare(RUN, RUN, oracle="overlap:first=2").primary.baseline == 1
    with refused("bad_option"):
        heldout.compare(RUN, RUN, oracle="unknown")


def test_the_version_enters_the_id():
    ids = set()
    for version in (1, 2, 1):
        register(oracle_of(lambda output: True, version=version))
        ids.add(heldout.compare(RUN, RUN, oracle="mine").id)
    assert len(ids) == 2


def test_it_sees_both_arms_alike_and_never_a_missing_field():
    seen = []
    register(oracle_of(lambda output: seen.append(output) or True))
    run = [*RUN, {"id": "r"}, {"id": "s", "text": "x", "error": "crashed"}]
    assert heldout.compare(run, run, oracle="mine").primary.baseline == 1 / 3
    assert seen[0] == seen[1]
    assert len(seen) == 2


@pytest.mark.parametrize("result", [None, "pass", 2, -0.1, math.nan, (1, "why")])
def test_nonsense_refuses(result):
    register(oracle_of(lambda output: result))
    with refused("oracle_broken", "mine oracle returned .* on case 'q'"):
        heldout.compare(RUN, RUN, oracle="mine")


def test_an_exception_refuses():
    register(oracle_of(lambda output: 1 / 0))
    with refused("oracle_broken", "raised .ZeroDivisionError.* on case 'q'"):
        heldout.compare(RUN, RUN, oracle="mine")


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"kind": "exact"}, "belongs to heldout"),
        ({"kind": "a:b"}, "Give it a kind"),
        ({"version": "1"}, "whole number"),
        ({"reads": ("arm",)}, "Make reads"),
        ({"frozen": False}, "frozen dataclass"),
    ],
)
def test_an_incomplete_oracle_is_not_registered(attributes, message):
    with pytest.raises(Refusal, match=message):
        register(oracle_of(bool, **attributes))


def install(monkeypatch, target):
    Path("plug-1.dist-info").mkdir()
    Path("plug-1.dist-info/METADATA").write_text("Name: plug\nVersion: 1\n")
    Path("plug-1.dist-info/entry_points.txt").write_text(f"[heldout.oracles]\nshort = {target}\n")
    Path("oracle_plug.py").write_text(
        "import dataclasses, heldout.oracles\n"
        "@dataclasses.dataclass(frozen=True)\n"
        "class Short(heldout.oracles.Oracle):\n"
        "    kind, version = 'short', 1\n"
        "    def grade(self, output): return len(output.text) < 9\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())


def test_an_entry_point_adds_a_kind(monkeypatch):
    install(monkeypatch, "oracle_plug:Short")
    assert heldout.compare(RUN, RUN, oracle="short").primary.baseline == 1


def test_a_broken_entry_point_refuses(monkeypatch):
    install(monkeypatch, "oracle_plug:Missing")
    with refused("plugin_does_not_load", "plug-in 'short' does not load"):
        heldout.compare(RUN, RUN, oracle="short")
