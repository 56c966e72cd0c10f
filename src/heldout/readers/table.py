"""What every reader returns: the rows of one file as columns, and what the file says of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import polars as pl

from heldout.errors import Refusal, quoted
from heldout.readers import cells, names
from heldout.readers.source import ReadOptions, Source

Record = dict[str, Any]

_BATCH = 20_000


@dataclass(frozen=True, kw_only=True)
class Table:
    """One file's rows.

    Attributes:
        name: The file as the user named it.
        rows: The columns, and `names.PLACE`: a number of `unit`s, or a description.
        records: The rows as the file had them, if the source asked for them to be kept.
        metrics: A harness log's scores, by name, with their columns. None means a plain table,
            in which any numeric or yes/no column can be a score.
        default_metric: The metric that the harness itself means by "the result".
        lower_is_better: The metrics that the harness declares to be so.
        headline: The harness's own mean of each metric.
        planned: Ids that the harness meant to run, whether or not they have rows.
        trials: How many trials of each case it meant to run.
        aggregate: How it reduces them, in the words of --trials or, failing that, its own.
        partial: Why this log does not cover its whole dataset, if it does not.
        positional: Whether the ids are only positions in the dataset.
        unlisted: For a file that lists only some outcomes, the cells of every other case.
        derived: Fields that follow from the id.
        notes: Warnings for the report.
        id_field: The user's --id-field, once this table has been found to have it.
    """

    name: str
    format: str
    rows: pl.DataFrame
    unit: str = "line"
    records: list[Record] | None = None
    metrics: Mapping[str, str] | None = None
    default_metric: str | None = None
    lower_is_better: frozenset[str] = frozenset()
    headline: Mapping[str, float] = field(default_factory=dict)
    planned: Sequence[str] = ()
    trials: int | None = None
    aggregate: str | None = None
    partial: str | None = None
    positional: bool = False
    unlisted: Mapping[str, Any] | None = None
    derived: Mapping[str, Callable[[pl.Series], pl.Series]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    id_field: str | None = None

    def place(self, place: object) -> str:
        return place if isinstance(place, str) else f"{self.unit} {place}"

    def where(self, place: object) -> str:
        return self.name if place is None else f"{self.name} {self.place(place)}"


@dataclass(frozen=True)
class Reader:
    """A format. `detect` looks at content, never raises for another format's file, and is cheap.

    Set `picks` if `read` understands the NAME of FILE#NAME; else a NAME is refused.
    """

    name: str
    detect: Callable[[Source], bool]
    read: Callable[[Source], Table]
    picks: bool = False


class TableBuilder:
    """Turns records into columns a batch at a time, so that no file is held as objects."""

    def __init__(self, name: str, options: ReadOptions) -> None:
        self._name = name
        self._options = options
        self._batches: list[pl.DataFrame] = []
        self._records: list[Record] | None = [] if options.keep_records else None

    def add(self, records: Sequence[Record], places: Sequence[int] | Sequence[str]) -> None:
        if not records:
            return
        if self._records is not None:
            self._records.extend(records)
        columns = {names.PLACE: pl.Series(places)}
        try:
            for key, values in _spread(records):
                column = cells.column_of(key, values)
                if not self._options.keep_text and cells.normal_name(key) in names.TEXT:
                    column = cells.shortened(column)
                columns[key] = column
        except (UnicodeEncodeError, RecursionError):
            raise Refusal(
                "a value is nested too deeply or holds half of a surrogate pair",
                "Write the file again as valid Unicode JSON.",
                self._name,
            ) from None
        self._batches.append(pl.DataFrame(columns))

    def extend(self, placed: Iterable[tuple[Any, Record]]) -> "TableBuilder":
        """Add (place, record) pairs."""
        pairs = iter(placed)
        while batch := list(islice(pairs, _BATCH)):
            self.add([record for _, record in batch], [place for place, _ in batch])
        return self

    def table(self, format: str, **facts: Any) -> Table:
        rows = stack(self._batches)
        return Table(name=self._name, format=format, rows=rows, records=self._records, **facts)


def _spread(records: Sequence[Record], prefix: str = "") -> Iterable[tuple[str, list[Any]]]:
    for key in sorted(set().union(*records), key=str):
        values = [record.get(key) for record in records]
        if not prefix and key in names.SPREAD and any(type(value) is dict for value in values):
            inner = [value if type(value) is dict else {} for value in values]
            yield from _spread(inner, f"{key}.")
        elif key != names.PLACE:
            yield f"{prefix}{key}", values


def stack(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Frames on top of each other. A column whose type differs between them becomes text."""
    if not frames:
        return pl.DataFrame(schema={names.PLACE: pl.Int64, "id": pl.String})
    kinds: dict[str, set[pl.DataType]] = {}
    for frame in frames:
        for name, dtype in frame.schema.items():
            if dtype != pl.Null:
                kinds.setdefault(name, set()).add(dtype)
    mixed = {name for name, dtypes in kinds.items() if len(dtypes) > 1}
    return pl.concat(
        [
            frame.with_columns(cells.as_text(column) for column in frame if column.name in mixed)
            for frame in frames
        ],
        how="diagonal_relaxed",
    )


def require_object(value: object, where: str) -> Record:
    if not isinstance(value, dict):
        raise Refusal(
            f"expected an object with an id, but found {quoted(cells.text_of(value), 40)}",
            'Write each result like {"id": "q1", "score": 1}.',
            where,
        )
    return value
