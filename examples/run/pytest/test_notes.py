"""A test for each case of the batch in CASES. The stand-in system repeats SHOWN characters."""

import json
import os
from pathlib import Path

import pytest

LINES = Path(os.environ["CASES"]).read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("case", [json.loads(line) for line in LINES], ids=lambda case: case["id"])
def test_answer(case):
    answer = case["input"][: int(os.environ["SHOWN"])]
    assert case["expected"].lower() in answer.lower()
