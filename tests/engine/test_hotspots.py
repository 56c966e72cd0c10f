"""Where the regressions gather, on synthetic runs."""

import random

import cycles
import pytest

from heldout import compare
from heldout.core.report import Hotspot
from heldout.report import without_text
from support import run_of

DESKS = ["billing"] * 100 + ["login"] * 84 + ["refunds"] * 16
BEFORE = [1, 0] * 92 + [1, 1, 1, 0] * 4
AFTER = [0, 1] + [1] * 182 + [0] * 16


def found(report):
    return [(spot.kind, spot.value, spot.losses, spot.of) for spot in report.hotspots]


def test_a_field_that_nobody_sliced_by_is_found_once():
    fields = {"desk": DESKS, "desk_code": [desk[0] for desk in DESKS], "lang": ["de", "en"] * 100}
    old, new = run_of(BEFORE, **fields), run_of(AFTER, **fields)
    figures = {"losses": 12, "of": 13, "wins": 0, "n": 16, "baseline": 0.75, "candidate": 0.0}
    expected = (Hotspot(kind="field", field="desk", value="refunds", **figures),)
    assert compare(old, new).hotspots == compare(old[::-1], new[::-1]).hotspots == expected


@pytest.mark.parametrize("options", [{"metric": "macro_f1"}, {"oracle": "exact"}])
def test_a_class_is_named_and_what_it_became_only_with_text(options):
    def rows(scores):
        texts = [desk if score else "other" for desk, score in zip(DESKS, scores, strict=True)]
        return [{"id": n, "expected": DESKS[n], "text": text} for n, text in enumerate(texts)]

    runs = rows(BEFORE), rows(AFTER)
    plain, full = (compare(*runs, **options, include_text=text) for text in (False, True))
    assert found(plain) == [("class", "refunds", 12, 13)]
    assert found(full) == [*found(plain), ("answer", "other", 13, 13)]
    assert without_text(full).hotspots == plain.hotspots


def test_errors_that_differ_only_in_a_request_id_are_one():
    errors = [f"HTTP 429 for req_{n:06d}" if n < 8 else None for n in range(40)]
    old, new = run_of([1] * 40), run_of([None] * 8 + [0] * 2 + [1] * 30, error=errors)
    assert found(compare(old, new)) == [("hole", "error", 8, 10)]
    assert found(compare(old, new, include_text=True))[1] == ("error", "HTTP 429 for ...", 8, 10)


@pytest.mark.parametrize("name", ["input", "question", "answer", "judge_reason"])
def test_the_texts_of_cases_are_no_groups(name):
    assert not compare(run_of(BEFORE, **{name: DESKS}), run_of(AFTER, **{name: DESKS})).hotspots


def test_what_only_one_run_holds_is_no_group():
    assert not compare(run_of(BEFORE), run_of(AFTER, reply=DESKS)).hotspots


def test_regressions_that_fall_at_random_seldom_gather():
    def gathers(draw):
        fields = {name: [draw.choice("abcdefgh") for _ in range(200)] for name in ("x", "y")}
        old, new = ([int(draw.random() < 0.8) for _ in range(200)] for _ in range(2))
        return bool(compare(run_of(old, **fields), run_of(new, **fields)).hotspots)

    assert sum(gathers(random.Random(seed)) for seed in range(40)) <= 4


def test_a_seal_keeps_its_cases_out_of_every_group(cli):
    desks = ["open"] * 200
    for case in cycles.HELD[::2]:
        desks[cycles.ids().index(case)] = "secret"
    rows = [{"id": case, "desk": desk} for case, desk in zip(cycles.ids(), desks, strict=True)]
    cycles.write_runs()
    cycles.write_run("lost.jsonl", cycles.OPEN)
    assert ("field", "secret") in [
        each[:2] for each in found(compare("base.jsonl", "lost.jsonl", cases=rows))
    ]
    cycles.sealed(cli, rows=rows)
    assert not compare("base.jsonl", "lost.jsonl", cases="cases.jsonl").hotspots
    look = cycles.gate(cli, "lost.jsonl").json
    assert look["primary"]["losses"] and (look["hotspots"], look["guard_ties"]) == ([], 0)
