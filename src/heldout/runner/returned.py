"""What a function returned, as rows. Text is an output, and a number or a yes/no is a score."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import Any

from heldout.core.findings import Refusal
from heldout.readers.table import Record
from heldout.schema.case import Case

# Cases with their rows. A value that came without a row stands under _BARE.
_Done = Sequence[tuple[Case, list[Record]]]
_BARE = "\0returned"
_YES_NO = {"true": 1.0, "false": 0.0}


def rows(case: Case, result: Any) -> list[Record]:
    """Return the rows for a value, a row, or a list of either with one entry for each trial."""
    if isinstance(result, list):
        return [{"trial": n} | rows(case, each)[0] for n, each in enumerate(result or [None], 1)]
    return [{**(result if isinstance(result, Mapping) else {_BARE: result}), "id": case.id}]


def require_clear(done: _Done) -> None:
    """Refuse numbers or yes/no values that could as well be answers to these cases."""
    given = [_number(value) for value in _bare_scores(done)]
    expected = [_number(case.expected) for case, _ in done if case.expected is not None]
    if given and expected and None not in expected and (_shares(expected) or not _shares(given)):
        raise Refusal.of("score_or_answer")


def named(done: _Done, labels: Container[object]) -> dict[str, list[Record]]:
    """Return the rows by case, with each bare value as a `score` or as a `text`."""
    has_scores = bool(_bare_scores(done))

    def field(case: Case, value: object) -> str:
        if not isinstance(value, str) or value.strip().lower() in labels:
            return "score"
        return "score" if has_scores and case.expected is None else "text"  # Such as "timeout".

    return {
        case.id: [{field(case, v) if k == _BARE else k: v for k, v in row.items()} for row in own]
        for case, own in done
    }


def _bare_scores(done: _Done) -> list[object]:
    values = (row.get(_BARE) for _, own in done for row in own)
    return [value for value in values if not isinstance(value, str | None)]


def _number(value: object) -> float | None:
    text = str(value).lower()
    return float(text) if re.fullmatch(r"-?\d*\.?\d+(e-?\d+)?", text) else _YES_NO.get(text)


def _shares(values: Sequence[float | None]) -> bool:
    return all(value is None or 0 <= value <= 1 for value in values)
