"""The text of each case: which field holds it, and what it says."""

import polars as pl

from heldout.core.findings import Refusal
from heldout.leaks import sources
from heldout.readers import cells, columns
from heldout.schema import names
from heldout.schema.suite import Suite


def text_field(suite: Suite, field: str | None = None) -> str:
    """Return the named field or, without one, the field that usually holds a case's input."""
    rows = suite.rows
    if field is not None and columns.lookup(rows, field) is not None:
        return field
    usual = [] if field else [name for name in names.CASE_TEXT if columns.find(rows.columns, name)]
    if usual[:1] == ["input"] or len(usual) == 1:
        return usual[0]
    if usual:
        raise Refusal.of("leaks_text_field.several", suite.name, fields=usual)
    # In a file without a header, the first case stands where the names should.
    known = [name for name in columns.visible(rows) if sources.is_name(name)]
    raise Refusal.of("leaks_text_field", suite.name, field=field or "input", fields=known)


def require_input(suite: Suite, field: str, registered: str | None) -> None:
    """Refuse any field of sealed cases but their input: a search would confirm guessed answers."""
    try:
        allowed = cells.normal_name(text_field(suite, registered))
    except Refusal:
        allowed = None
    parts = cells.normal_name(field).split(".")
    if allowed is None:
        fine = names.ANSWERS.isdisjoint(parts)
    else:
        fine = parts[: allowed.count(".") + 1] == allowed.split(".")
    if not fine:
        raise Refusal.of("leaks_sealed_field", suite.name, field=field)


def texts_of(suite: Suite, field: str | None = None) -> dict[str, str]:
    """Return each case's text by id, in file order. Chat messages are joined."""
    rows = suite.in_file_order()
    column = columns.lookup(rows, text_field(suite, field))
    assert isinstance(column, pl.Series)
    texts = map(sources.text_of, cells.as_text(column).fill_null(""))
    return dict(zip(rows["id"], texts, strict=True))
