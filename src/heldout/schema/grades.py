"""Labels as scores: --score-of."""

import polars as pl

from heldout.core.options import Reading, format_flag
from heldout.readers import cells

# What a remedy proposes. None of these is assumed.
_USUAL = {
    "1": "right good ok valid match solved accepted correct_answer ✓ ✔ ✅",
    "0.5": "partial partially_correct tie draw",
    "0": "wrong bad poor mismatch unsolved rejected wrong_answer incorrect_answer "
    "not_attempted ✗ ✘ ❌",
    "error": "error errored crash crashed exception timeout timed_out",
    "ungraded": "skip skipped ungraded unscored pending cancelled canceled judge_error unknown",
}
_MEANINGS = {word: score for score, words in _USUAL.items() for word in words.split()}
_SETS = (
    {"c": "1", "p": "0.5", "i": "0", "n": "0"},
    {"win": "1", "loss": "0", "lose": "0"},
    dict.fromkeys(("refusal", "abstain", "abstained", "no_answer"), "0"),
)
MOST = 8


def scored(column: pl.Series, reading: Reading, *, numbers: bool = True) -> pl.Series:
    """A column with each label replaced by its score, and each marker of a hole by a blank.

    Without `numbers`, as for a column other than the metric, no number becomes another.
    """
    spelled: dict[str, str | None] = {
        cell: None if isinstance(score, str) else f"{score!r}"
        for cell, label, score in matches(column, reading)
        if numbers or isinstance(label, str) or isinstance(score, str)
    }
    return cells.as_text(column).replace(spelled) if spelled else column


def marks(column: pl.Series, reading: Reading, hole: str) -> pl.Series | None:
    """The cells that the user says mark this kind of hole, with null in place of the others."""
    marks = [cell for cell, _, score in matches(column, reading) if score == hole]
    if not marks:
        return None
    text = cells.as_text(column)
    return text.set(~text.is_in(marks).fill_null(False), None)


def matches(column: pl.Series, reading: Reading) -> list[tuple[str, str | float, str | float]]:
    """Each spelling in the column of a label that the user named, with that label and its score."""
    if not (scores := reading.scores):
        return []
    if column.dtype.is_numeric():
        labels = [label for label in scores if isinstance(label, float)]
        column = column.filter(column.cast(pl.Float64).is_in(labels))
    spelled = cells.as_text(column.unique()).drop_nulls()
    words = spelled.str.strip_chars().str.to_lowercase()
    values = words.cast(pl.Float64, strict=False)
    return [
        (cell, label, score)
        for label, score in scores.items()
        for cell in spelled.filter((words if isinstance(label, str) else values) == label)
    ]


def proposed(column: pl.Series) -> dict[str, str] | None:
    """The usual meaning of each label that is no number, or SCORE. None if these are no labels."""
    given = column.filter(cells.as_numbers(column)[1])
    labels = cells.as_ids(given).drop_nulls().unique().sort()
    if not 0 < len(labels) <= MOST or cells.has_digests(labels):
        return None
    words = {label: cells.normal_name(label) for label in labels}
    if any(len(word) > 40 or word[0] in "[{" for word in words.values()):
        return None
    others = set(words.values()) - set(_MEANINGS)
    usual = _MEANINGS | next((each for each in _SETS if others <= set(each)), {})
    return {label: usual.get(word, "SCORE") for label, word in words.items()}


def flags(meanings: dict[str, str]) -> str:
    """A label of the user's own is always in quotes, by which a seal knows what to hide."""
    given = [
        format_flag("score_of", f"{label}={score}", quotes=score == "SCORE")
        for label, score in meanings.items()
    ]
    unknown = "SCORE" in meanings.values()
    return " ".join(given) + (" (SCORE is a number, error or ungraded)" if unknown else "")


def remedy(column: pl.Series) -> str | None:
    meanings = proposed(column)
    return None if meanings is None else f"Say what each label is worth: {flags(meanings)}."
