"""Long text that nothing will read is held as its digest, in a table whose roles are plain."""

import polars as pl

from heldout.readers import cells, columns
from heldout.readers.source import ReadOptions
from heldout.readers.table import Table
from heldout.schema import directions, hints, names
from heldout.schema.graders import breakdowns

_OF_LAYOUTS = ("user_input", "example_id", "reference.")  # Some harnesses' names for a case.


def shorten(column: pl.Series, options: ReadOptions) -> pl.Series:
    """Return a column without its long text, unless a flag or a role needs that."""
    if column.name.startswith("\0") or not cells.is_long(column):
        return column
    whole, own = map(cells.normal_name, (column.name, columns.bare(column.name)))
    standard = "text" if whole in names.TEXT else whole
    for named in options.named:
        path = f"{cells.normal_name(named)}.".replace("[", ".")
        if path.startswith((f"{whole}.", f"{own}.", f"{standard}.", "*.")):
            return column
    known = own in names.KNOWN or whole in names.ARM or whole.startswith(_OF_LAYOUTS)
    unused = not options.keep_unnamed and (whole == "input" or not known)
    if whole not in names.TEXT and not unused:
        return column
    short = digested(column)
    if options.aside:
        options.aside.keep(short, column)
    return short


def digested(column: pl.Series) -> pl.Series:
    """Return a column with digests for its long text. Objects and reports of outages stay."""
    if not cells.is_long(column):
        return column
    kept = column.str.starts_with("{").fill_null(False)
    if (broke := breakdowns(column)) is not None:
        kept |= broke
    short = cells.shortened(column)
    return column.zip_with(kept, short) if kept.any() else short


def has_listed_score(rows: pl.DataFrame) -> bool:
    """Return whether a column has one of the manual's names for a score."""
    return any(directions.of(name) == "higher" for name in columns.visible(rows))


def is_needed(table: Table) -> bool:
    """Return whether a table must be read again, since its digests may hide what is wanted."""
    options, rows = table.reading, table.rows
    if columns.find(rows.columns, "oracle"):  # Its own oracles grade the outputs.
        return not options.keep_text
    if not table.digested or table.metrics is not None:
        return False
    if options.measured is not None:
        return columns.lookup(rows, options.measured) is None
    # Without a usual score, the metric may be whether two long texts are equal.
    found = [names.words(name) for name in columns.visible(rows)]
    may_match = set(found).isdisjoint(names.SCORE) and any(map(hints.GOLD.search, found))
    return may_match or not has_listed_score(rows)
