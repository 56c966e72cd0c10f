"""What is handed out as an input, when the plan says which field is which."""

import json

import pytest
from cycles import HELD, ids, sealed

from support import write_jsonl


def handed_out(cli, case, roles):
    rows = [{"id": name} | json.loads(json.dumps(case).replace("#", name)) for name in ids()]
    sealed(cli, f"[gate]\nfield = {json.dumps(roles.split())}", rows)
    result = cli("unseal", "--inputs-only")
    assert "SECRET" not in result.out + result.err
    return result


@pytest.mark.parametrize(
    ("case", "roles", "field"),
    [
        ({"question": "#", "prompt": "SECRET#"}, "expected=prompt", "question"),
        ({"question": "#", "input": "SECRET#"}, "expected=input", "question"),
        ({"answer": "#", "question": "SECRET#"}, "input=answer expected=question", "answer"),
        ({"row": {"q": "#", "a": "SECRET#"}}, "input=row.q expected=row.a", "row.q"),
        ({"row": {"q": "#", "solution": "SECRET#"}}, "input=row.q", "row.q"),
        ({"turns": ["#", "SECRET#"]}, "input=turns[0] expected=turns[1]", "turns.0"),
    ],
)
def test_only_the_input_is_handed_out(cli, case, roles, field):
    first = json.loads(handed_out(cli, case, roles).out.splitlines()[0])
    assert first == {"id": HELD[0], field: HELD[0]}


@pytest.mark.parametrize(
    ("case", "roles"),
    [
        ({"input": [{"text": "#"}, {"text": "SECRET#"}], "n": 1}, "expected=input[1].text"),
        ({"input": [{"text": "#"}, {"text": "SECRET#"}]}, "expected=input[1].text"),
        ({"row": {"q": "#", "a": "SECRET#"}}, "input=row expected=row.a"),
        ({"x": "SECRET#"}, "input=x expected=x"),
        ({"row": {"q": {"answer": "SECRET#"}}, "answer": "SECRET#"}, "input=row.q"),
    ],
)
def test_an_input_that_holds_the_answer_is_refused(cli, case, roles):
    assert handed_out(cli, case, roles).code == 2


def test_the_flags_of_init_also_serve_a_comparison_without_cases(cli):
    rows = [{"id": name, "ask": f"Say {name}", "gold": name} for name in ids()]
    sealed(cli, '[gate]\nfield = ["input=ask", "expected=gold"]', rows)
    write_jsonl("base.jsonl", [{"id": name, "text": "no"} for name in ids()])
    write_jsonl("good.jsonl", [{"id": name, "text": name} for name in ids()])
    compare = "compare base.jsonl good.jsonl --oracle exact --format json --field input=ask".split()
    assert cli(*compare, "--field", "expected=gold").json["primary"]["wins"] == 160
    assert "no such field" in cli(*compare, "--field", "expected=glod").err
