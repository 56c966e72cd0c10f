"""The text of each case: which field holds it, and what it says."""

import polars as pl

from heldout.leaks import passages
from heldout.model.errors import Refusal, listed, quoted
from heldout.readers import Suite
from heldout.readers.tables import cells, columns, names

INPUTS = (
    "input question prompt messages conversations query problem problem_statement instruction text"
).split()

_ANSWERS = {"expected", "oracle", *names.SUITE_ALIASES["expected"]}


def text_field(suite: Suite, field: str | None = None) -> str:
    """The named field or, without one, the field that usually holds a case's input."""
    rows = suite.rows
    if field is not None and columns.lookup(rows, field) is not None:
        return field
    usual = [] if field else [name for name in INPUTS if names.find(rows.columns, name)]
    if usual[:1] == ["input"] or len(usual) == 1:
        return usual[0]
    if usual:
        problem = f"any of {listed(usual)} could be the text of a case"
    else:
        # In a file without a header, the first case stands where the names should.
        known = [name for name in columns.visible(rows) if passages.is_name(name)]
        problem = f"there is no field {quoted(field or 'input')} among {listed(known)}"
    raise Refusal(problem, "Name the field that holds the text with --field.", suite.name)


def require_input(suite: Suite, field: str, registered: str | None) -> None:
    """Refuse any field of sealed cases but their input: a search would confirm guessed answers."""
    try:
        allowed = cells.normal_name(text_field(suite, registered))
    except Refusal:
        allowed = None
    parts = cells.normal_name(field).split(".")
    if allowed is None:
        fine = _ANSWERS.isdisjoint(parts)
    else:
        fine = parts[: allowed.count(".") + 1] == allowed.split(".")
    if not fine:
        raise Refusal(
            f"only the input of sealed cases can be searched for, and {quoted(field)} is not it",
            "Leave out --field, or name the input.",
            suite.name,
        )


def texts_of(suite: Suite, field: str | None = None) -> dict[str, str]:
    """Each case's text by id, in file order. Chat messages are joined; a blank cell gives ''."""
    rows = suite.in_file_order()
    column = columns.lookup(rows, text_field(suite, field))
    assert isinstance(column, pl.Series)
    return {
        case: passages.text_of(cell or "")
        for case, cell in zip(rows["id"], cells.as_text(column), strict=True)
    }
