import random

import polars as pl
import pytest

from heldout.schema import run


@pytest.mark.parametrize("prefix", ["", "case-", "a long prefix that every id has: \u00e9"])
@pytest.mark.parametrize("letters", ["ab", "\0 a\u00e9\u00e8\U0001f600", "\u00e9\u00e8"])
def test_rows_are_sorted_as_python_sorts_them(monkeypatch, prefix, letters):
    monkeypatch.setattr(run, "_FEW", 0)
    rng = random.Random(1)
    ids = [prefix + "".join(rng.choices(letters, k=rng.randint(1, 11))) for _ in range(200)]
    rows = [(case, row) for row, case in enumerate(ids)]
    frame = pl.DataFrame(rows, schema=["id", "row"], orient="row")
    assert run.by_id(frame).rows() == sorted(rows)


@pytest.mark.parametrize("width", [0, 6, 12])
@pytest.mark.parametrize("repeated", [0, 3])
def test_ids_that_their_first_bytes_nearly_all_tell_apart(monkeypatch, repeated, width):
    monkeypatch.setattr(run, "_FEW", 0)
    ids = [f"case-{n:0{width}}" for n in random.Random(1).sample(range(10**6), 200)]
    rows = [(case, row) for row, case in enumerate(ids + ids[:repeated])]
    frame = pl.DataFrame(rows, schema=["id", "row"], orient="row")
    assert run.by_id(frame).rows() == sorted(rows)
