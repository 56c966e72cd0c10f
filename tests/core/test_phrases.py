import pytest

from heldout.core import phrases


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.00004321987, "0.0000432"),
        (-0.0000002, "-0.0000002"),
        (-0.0, "0"),
        (45.1, "45.1"),
        (999.99, "1,000"),
        (1234567.8, "1,234,568"),
        (3e-20, "3e-20"),
    ],
)
def test_numbers(value, text):
    assert phrases.number(value) == text


def test_a_share_rounds_to_neither_none_nor_all():
    shares = (0, 0.0002, 0.707, 0.99996, 1)
    assert list(map(phrases.percent, shares)) == ["0.0%", "0.02%", "70.7%", "99.996%", "100.0%"]


def test_a_small_difference_does_not_round_to_zero():
    assert phrases.change(-1e-7, rate=True) == "-0.00001 points"


def test_one_point_is_singular():
    assert phrases.amount(0.01, rate=True) == "1.0 point"
    assert phrases.change(-0.01004, rate=True) == "-1.0 point"
    assert phrases.change(0.11, rate=True) == "+11.0 points"


def test_a_level_is_rounded_but_never_to_certainty():
    alphas = (0.05, 0.05 / 3, 0.0125, 0.05 / 15, 1e-9, 0.5 / 3)
    levels = "90% 96.7% 97.5% 99.33% 99.9999998% 66.7%"
    assert list(map(phrases.coverage, alphas)) == levels.split()
