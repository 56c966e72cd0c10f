"""`load_cases` takes a case's input and answer from the fields that the user names."""

import pytest
from cycles import OPEN, cases, sealed

from heldout import load_cases

ROW = {"id": "a", "input": "decoy", "expected": "decoy", "ask": "Why?", "key": {"word": "So."}}


def test_named_fields_outrank_the_usual_ones():
    (case,) = load_cases([ROW], field=["input=ask", "expected=key.word"])
    assert (case.input, case.expected) == ("Why?", "So.")
    assert load_cases([ROW], field=["expected=@none"])[0].expected is None


def test_a_path_may_have_brackets():
    row = {"id": "a", "turns": [{"text": "Why?"}, {"text": "So."}]}
    (case,) = load_cases([row], field=["input=turns[0].text", "expected=turns[-1].text"])
    assert (case.input, case.expected) == ("Why?", "So.")


@pytest.mark.parametrize("name", ["prompt", "input"])
def test_the_answer_is_never_the_input(name):
    (case,) = load_cases([{"id": "a", "question": "Why?", name: "So."}], field=f"expected={name}")
    assert (case.input, case.expected) == ("Why?", "So.")


def test_a_sealed_plan_names_them_too(cli):
    sealed(cli, '[gate]\nfield = ["input=ask"]', cases(ask=lambda k: f"Why {k}?"))
    with pytest.warns(UserWarning, match="holds out"):
        found = load_cases("cases.jsonl")
    assert [case.input for case in found] == [f"Why {int(case[1:])}?" for case in OPEN]
