"""A log's rows as a table, with the harness's own figures and what the run did not cover."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from heldout.readers.files.source import Source
from heldout.readers.harness import parsing
from heldout.readers.tables import names
from heldout.readers.tables.table import Record, Table, TableBuilder

Placed = tuple[Any, Record]

SHORT = "only some of"  # How the note of `short_of` starts.

_OF_THE_CASE = ("id", "input", "expected", "fingerprint", "metadata")


def means(scores: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """Each score's mean over the rows that have it, which is how harnesses average."""
    values: dict[str, list[float]] = {}
    for row in scores:
        for name, value in row.items():
            if isinstance(value, int | float) and abs(value) < 1e100:
                values.setdefault(name, []).append(value)
    return {name: sum(found) / len(found) for name, found in values.items()}


def case_means(rows: Iterable[Record]) -> dict[str, float]:
    """The same, where the harness first averages each case's trials."""
    trials: dict[str, list[Record]] = {}
    for row in rows:
        trials.setdefault(row["id"], []).append(row["scores"])
    return means(map(means, trials.values()))


def build(source: Source, format: str, placed: Iterable[Placed], **facts: Any) -> Table:
    """The table of a log. Read as a suite, it keeps nothing about how the run went."""
    if source.options.role == "suite":
        kept = (*_OF_THE_CASE, source.options.id_field)
        placed = ((at, {key: row[key] for key in row if key in kept}) for at, row in placed)
        if source.options.id_field != names.POSITION:  # Failed or slow cases tend to come last.
            placed = sorted(placed, key=lambda pair: str(pair[1]["id"]))
        facts |= {"headline": {}}
    with parsing.laid_out(format, source.name):
        table = TableBuilder(source.name, source.options).extend(placed).table(format, **facts)
    if not table.partial and (table.lost or set(table.planned).difference(table.rows["id"])):
        table = replace(table, partial="it lacks some of the cases that it meant to run")
    if table.metrics is None:
        scores = [column for column in table.rows.columns if column.startswith("scores.")]
        table = replace(table, metrics={names.bare(column): column for column in scores})
    return with_headline(table, table.headline)


def with_headline(table: Table, figures: Mapping[str, Any]) -> Table:
    """The harness's figure for a metric is also that for its column, which --metric may name."""
    stated = means([figures])  # NaN is no figure.
    columns = (table.metrics or {}).items()
    by_column = {column: stated[name] for name, column in columns if name in stated}
    return replace(table, headline=stated | by_column)


def stopped(table: Table, why: str | None) -> Table:
    """The table of a run that says it did not finish, if there is such a reason."""
    if why is None:
        return table
    return replace(table, partial=why, notes=(*table.notes, f"the run did not finish: {why}."))


def short_of(table: Table, whole: str) -> Table:
    """The table of a run with fewer cases than its benchmark has, which `whole` describes.

    Such files record no plan, and a part may be run on purpose, so this warns and does not refuse.
    """
    partial = f"it holds {SHORT} {whole}"
    note = (
        f"{SHORT} {whole} have a result. If both runs stopped early, list every case with "
        "--cases, or those that neither reached go uncounted."
    )
    return replace(table, partial=partial, notes=(*table.notes, note))
