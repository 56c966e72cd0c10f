"""What the readers of harness logs share."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from heldout.model.errors import Refusal, listed, quoted
from heldout.readers.files import jsontext
from heldout.readers.files.source import Source
from heldout.readers.harness.grading import described as described
from heldout.readers.tables import cells, names
from heldout.readers.tables.table import Record, Table, TableBuilder

T = TypeVar("T")

Placed = tuple[Any, Record]

# Past this, a stated number of repeats is damage, and the trials that it implies would fill memory.
MAX_TRIALS = 100_000

_OF_THE_CASE = ("id", "input", "expected", "fingerprint", "metadata")


class SeveralRuns(Refusal):
    """The file holds more than one run. `runs` has the FILE#NAME of each."""

    def __init__(
        self, source: Source, problem: str, picks: Collection[str], more: str = ""
    ) -> None:
        remedy = f"Pick one with FILE#NAME: {listed(picks, 30)}{more}."
        super().__init__(problem, remedy, source.name)
        self.runs = [f"{source.path}#{pick}" for pick in picks]

    def __reduce__(self) -> tuple[Any, ...]:
        return Refusal, self.args


@contextmanager
def laid_out(harness: str, where: str) -> Iterator[None]:
    """Turn a value of the wrong type into a refusal."""
    try:
        yield
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        raise Refusal(
            f"this is not laid out as {harness} writes it: {quoted(error, 160)}",
            "Give the file as it was written, without edits.",
            where,
        ) from None


def typed(value: Any, kind: type[T], harness: str, where: str) -> T:
    with laid_out(harness, where):
        return msgspec.convert(value, kind, strict=False)


def read_json(source: Source, path: Path, kind: type[T], harness: str) -> T:
    """Another JSON file of the same log."""
    member = Source(path, source.options)
    return typed(jsontext.parse(member.read(), member.name), kind, harness, member.name)


def choose(source: Source, choices: Mapping[str, Collection[str]], what: str) -> str:
    """The one choice that FILE#NAME means. Each is given by its full name, with its other names."""
    pick = source.pick
    if pick is not None and pick in choices:
        return pick
    found = [name for name, others in choices.items() if pick is None or pick in others]
    if len(found) == 1:
        return found[0]
    if pick is None:
        raise SeveralRuns(source, f"it holds several {what}", found)
    if found:
        raise SeveralRuns(source, f"{quoted(pick)} names several of its {what}", found)
    raise Refusal(
        f"{quoted(pick)} names none of its {what}",
        f"Choose from {listed(choices, 30)}.",
        source.name,
    )


def spellings(first: str, second: str) -> set[str]:
    """The names of a run that two things identify: either of them, or both in any order."""
    orders = ((first, second), (second, first))
    return {first, second, *(mark.join(order) for mark in "/,:@ " for order in orders)}


def digest(value: object) -> str:
    """An id for a case that has only its content."""
    text = cells.text_of(value) or ""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


def identifies(labels: Iterable[str | None], contents: Iterable[object]) -> bool:
    """Whether every row has a label, and rows with one label are the same case."""
    seen: dict[str, object] = {}
    return all(
        label and label.strip() and seen.setdefault(label.strip(), content) == content
        for label, content in zip(labels, contents, strict=True)
    )


def score_name(name: str, taken: Collection[str] = ()) -> str:
    """A user's name for a score, moved aside if it would be mistaken for a measurement of ours."""
    return f"named/{name}" if cells.normal_name(name) in (*names.USAGE, *taken) else name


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
    if facts.get("lost") and not facts.get("partial"):
        facts["partial"] = "it lacks some of the cases that it meant to run"
    with laid_out(format, source.name):
        table = TableBuilder(source.name, source.options).extend(placed).table(format, **facts)
    if table.metrics is not None:
        return table
    scores = [column for column in table.rows.columns if column.startswith("scores.")]
    return replace(table, metrics={names.bare(column): column for column in scores})
