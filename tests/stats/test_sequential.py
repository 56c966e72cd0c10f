import pytest

from heldout.stats import flakiness, sequential
from support import FIXTURES, read_json

CASES = read_json(FIXTURES / "sequential-reference.json")["cases"]


def each(kind):
    cases = [case for case in CASES if case["kind"] == kind]
    given = [pytest.param(case["input"], case["expected"], id=case["id"]) for case in cases]
    return pytest.mark.parametrize(("given", "expected"), given)


@each("order")
def test_order(given, expected):
    assert sequential.shuffled(given["ids"], given["seed"]) == expected["order"]


@each("looks")
def test_look_sizes(given, expected):
    assert list(sequential.look_sizes(given["N"])) == expected["looks"]


@each("levels")
def test_levels(given, expected):
    levels = sequential.levels(sequential.look_sizes(given["N"]), given["alpha"])
    assert levels == pytest.approx(expected["levels"], rel=1e-4)


def test_fewer_looks_keep_the_last():
    assert sequential.look_sizes(500, most=3) == (63, 194, 500)
    assert sequential.look_sizes(500, most=1) == (500,)
    assert sequential.look_sizes(50, most=99) == (20, 30, 40, 50)
    assert sequential.look_sizes(500, fewest=300) == (300, 375, 500)


@each("broken_cases")
def test_broken_cases(given, expected):
    passes, count = given["fresh_passes"], given["trials"]
    assert [flakiness.fisher(*both, count) for both in passes] == pytest.approx(expected["p"])
    assert flakiness.broken(passes, count, given["alpha"]) == expected["broken"]


def test_many_suspects_take_more_reruns():
    # C(20, 10) = 184,756, and a twentieth of it is 9,237.8.
    assert [flakiness.reruns_needed(n, 0.05) for n in (0, 9_237, 9_238)] == [10, 10, 11]
