"""Resumed runs, stray rows, and trials that the arms do not share."""

import pytest

from heldout import Refusal, compare
from support import codes, refused, run_of

WHOLE = run_of([1] * 30 + [0] * 10)


@pytest.mark.parametrize("hole", [{"score": None}, {"score": 0, "error": "timeout"}])
@pytest.mark.parametrize("attempts", [False, True])
def test_a_later_row_replaces_a_hole(hole, attempts):
    first, second = ({"attempt": n} if attempts else {} for n in (1, 2))
    resumed = [row | first | (hole if n < 3 else {}) for n, row in enumerate(WHOLE)]
    resumed += [row | second for row in WHOLE[:3]]
    for trials in (None, "mean"):
        with pytest.raises(Refusal, match="--trials last"):
            compare(WHOLE, resumed, trials=trials)
    report = compare(WHOLE, resumed, trials="last")
    assert (report.primary.candidate, report.outcomes.candidate.total) == (0.75, 0)


def test_a_scored_row_is_never_replaced():
    again = [*WHOLE, *(row | {"score": 1} for row in WHOLE[30:]), WHOLE[0] | {"score": None}]
    report = compare(WHOLE, again, trials="last")
    assert report.primary.ties == 40
    assert "retry_ignored" in codes(report.warnings)


def test_numbered_trials_are_resumed_one_by_one():
    trials = [row | {"trial": n, "score": n % 2} for row in WHOLE for n in (1, 2)]
    resumed = [trials[0] | {"score": None}, *trials[1:], trials[0]]
    assert compare(trials, resumed, trials="last").primary.candidate == 0.5


def test_one_row_too_many_leaves_no_other_case_short():
    with refused("extra_trials", "case 'q007' has 2 rows"):
        compare(WHOLE, [*WHOLE, WHOLE[7]], trials="mean")


def test_trials_are_matched_by_their_numbers():
    def lacking(lost):
        return [
            {"id": case, "trial": trial, "score": int(trial != 2)}
            for case in range(40)
            for trial in (1, 2, 3)
            if case >= 30 or trial != lost
        ]

    report = compare(lacking(1), lacking(2), trials="mean")
    assert report.verdict == "insufficient"
    assert (report.outcomes.baseline.absent, report.outcomes.candidate.absent) == (30, 30)
