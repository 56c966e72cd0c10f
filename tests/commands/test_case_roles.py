"""`load_cases` takes a case's input and answer from the fields that the user names."""

from cycles import OPEN, cases, sealed

from heldout import load_cases

ROW = {"id": "a", "input": "decoy", "expected": "decoy", "ask": "Why?", "key": {"word": "So."}}


def test_named_fields_outrank_the_usual_ones():
    (case,) = load_cases([ROW], field=["input=ask", "expected=key.word"])
    assert (case.input, case.expected) == ("Why?", "So.")
    assert load_cases([ROW], field=["expected=@none"])[0].expected is None


def test_a_sealed_plan_names_them_too(cli):
    sealed(cli, '[gate]\nfield = ["input=ask"]', cases(ask=lambda k: f"Why {k}?"))
    assert [case.input for case in load_cases("cases.jsonl")] == [
        f"Why {int(case[1:])}?" for case in OPEN
    ]
