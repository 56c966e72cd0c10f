"""Looks that must not be spent, on files that name or mark things in their own way."""

import pytest
from cycles import HELD, gate, ids, sealed, status

from support import write_jsonl


@pytest.mark.parametrize("plan", ["", "lasting = true"])
@pytest.mark.parametrize(
    ("hole", "reading"),
    [
        ({"score": 0, "status": "timeout"}, ""),
        ({"score": 0, "timed_out": True}, ""),
        ({"score": 0, "oops": "boom"}, 'field = ["error=oops"]'),
        ({"score": -1}, 'score_of = ["-1=error"]'),
        ({"score": -1}, 'score_of = ["-1=ungraded"]'),
        ({"score": 0, "void": True}, 'field = ["ungraded=void"]'),
        ({"score": 0, "judge_failed": True}, ""),
    ],
)
def test_no_look_is_spent_if_the_baselines_holes_rule_out_a_pass(cli, plan, hole, reading):
    sealed(cli, f'{plan}\n[gate]\nmetric = "score"\n{reading}')
    write_jsonl(
        "old.jsonl",
        [{"id": c, "score": 0} | hole if c in HELD[2:] else {"id": c, "score": 0} for c in ids()],
    )
    result = gate(cli, "good.jsonl", baseline="old.jsonl")
    assert (result.code, "holes" in result.err, status(cli)["looks_spent"]) == (2, True, 0)


def test_a_run_is_the_same_under_other_usual_column_names(cli):
    sealed(cli, "looks = 3")
    for name, text in (("id", "text"), ("case_id", "output"), ("qid", "response")):
        rows = [{name: case, "score": 0, text: f"about {case}"} for case in ids()]
        assert gate(cli, write_jsonl("new.jsonl", rows)).code == 1
    assert status(cli)["looks_spent"] == 1
