"""What must hold for any scores."""

import random

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import heldout
from heldout import _version
from support import pair_of, run_of

YES_NO = st.lists(st.tuples(st.booleans(), st.booleans()), min_size=5, max_size=80)
GRADES = st.sampled_from([0, 0.1, 0.25, 1 / 3, 0.7, 1, None])
GRADED = st.lists(st.tuples(GRADES, GRADES), min_size=5, max_size=80)
SCORES = (YES_NO | GRADED).filter(lambda pairs: None not in pairs[0])


def runs_of(pairs):
    groups = [f"g{number % 7}" for number in range(len(pairs))]
    return [run_of(arm, group=groups) for arm in zip(*pairs, strict=True)]


@given(SCORES, st.sampled_from([{}, {"cluster": "group"}, {"method": "t"}, {"trust_holes": True}]))
def test_a_run_never_beats_its_copy(pairs, options):
    run, _ = runs_of(pairs)
    report = heldout.compare(run, run, min_cases=1, **options)
    assert (report.verdict, report.primary.delta, report.primary.wins) == ("insufficient", 0, 0)


@given(SCORES)
def test_swapping_arms_mirrors_the_result(pairs):
    first, second = runs_of(pairs)
    assume(first != second)
    forth, back = heldout.compare(first, second), heldout.compare(second, first)
    assert (forth.primary.wins, forth.primary.losses) == (back.primary.losses, back.primary.wins)
    assert forth.primary.lower == pytest.approx(-back.primary.upper)
    assert forth.id != back.id


@given(SCORES, st.integers(0, 999), st.booleans())
def test_shuffling_rows_and_keys_changes_nothing(pairs, seed, repeats):
    rng = random.Random(seed)

    def shuffled(rows):
        return [
            dict(rng.sample(list(row.items()), len(row))) for row in rng.sample(rows, len(rows))
        ]

    baseline, candidate = runs_of(pairs)
    cases = [{"id": row["id"], "input": f"about {row['id']}"} for row in baseline]
    options = {"cluster": "group", "slice": "group"}
    if repeats:
        extra = [row | {"score": rng.random()} for row in baseline * 2]
        baseline, candidate, options["trials"] = baseline + extra, candidate * 3, "mean"
    before = heldout.compare(baseline, candidate, cases=cases, **options)
    after = heldout.compare(
        shuffled(baseline), shuffled(candidate), cases=shuffled(cases), **options
    )
    assert before.to_json() == after.to_json()


@given(
    st.integers(0, 29), st.sampled_from(["input", "expected", "score", "text", "tokens"]), st.data()
)
def test_any_change_to_a_case_or_an_output_changes_the_id(row, field, data):
    long = ["an answer of more than sixty-four characters, which is stored as its digest"] * 30
    runs = [run_of([0, 1] * 15, text=long, tokens=[5] * 30) for _ in range(2)]
    cases = [{"id": each["id"], "input": "question", "expected": "answer"} for each in runs[0]]
    before = heldout.compare(*runs, cases=cases).id
    target = (cases if field in cases[0] else data.draw(st.sampled_from(runs)))[row]
    target[field] = target[field] + "." if isinstance(target[field], str) else 0.5
    assert heldout.compare(*runs, cases=cases).id != before


def test_the_policy_and_the_evaluators_revision_change_the_id(monkeypatch):
    runs = pair_of(10, 2, 30)
    policies = [
        {},
        {"alpha": 0.01},
        {"min_delta": 0.01},
        {"min_cases": 21},
        {"gate": "regression"},
        {"gate": "no_worse", "margin": 0.1},
        {"gate": "no_worse", "margin": 0.2},
        {"trust_holes": True},
        {"lower_is_better": True},
    ]
    ids = {heldout.compare(*runs, **policy).id for policy in policies}
    monkeypatch.setattr(_version, "EVALUATOR_REVISION", _version.EVALUATOR_REVISION + 1)
    assert len(ids) == len(policies)
    assert heldout.compare(*runs).id not in ids


def test_keeping_text_does_not_change_the_id():
    run = run_of([1] * 3, text=["long " * 40] * 3)
    assert heldout.compare(run, run).id == heldout.compare(run, run, include_text=True).id


@given(st.integers(0, 8), st.integers(0, 6), st.integers(0, 999))
def test_deleting_rows_never_creates_a_pass(wins, losses, seed):
    runs, rng = pair_of(wins, losses, 40), random.Random(seed)
    cases = [{"id": row["id"]} for row in runs[0]]
    assume(heldout.compare(*runs, cases=cases).verdict != "pass")
    # The deletions that would help most: the baseline's passes and the candidate's failures.
    baseline, candidate = (
        [run[-1], *(row for row in run[:-1] if row["score"] != helps or rng.random() < 0.3)]
        for run, helps in zip(runs, (1, 0), strict=True)
    )
    assert heldout.compare(baseline, candidate, cases=cases).verdict != "pass"
