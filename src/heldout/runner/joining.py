"""The batches of one arm as one run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import polars as pl

from heldout.core.findings import Refusal
from heldout.readers import cells, columns
from heldout.readers.harness.support import SHORT
from heldout.readers.table import Table, stack
from heldout.schema import run as order
from heldout.schema.run import Run

_AGREED = ("default_metric", "trials", "aggregate")


def placed(run: Run) -> Run:
    """The run with each row's place spelled out, and no path in its notes."""
    table = run.table
    places = [f"({table.where(place)})" for place in run.rows[columns.PLACE]]
    rows = run.rows.with_columns(pl.Series(columns.PLACE, places, pl.String))
    notes = tuple(note.replace(table.name, "{out}") for note in table.notes)
    return Run(replace(table, notes=notes, shards=()), rows)


def joined(batches: Sequence[Run], name: str) -> Run:
    """Batches of different cases. Those that were not measured alike are refused."""
    batches = [
        run if run.rows[columns.PLACE].dtype == pl.String else placed(run) for run in batches
    ]
    tables = [run.table for run in batches]
    said: dict[str, Any] = {}
    for fact, value in chain.from_iterable(map(_facts, tables)):
        if value is not None and said.setdefault(fact, value) != value:
            raise Refusal.of("batches_differ", name, fact=fact, said=said[fact], value=value)
    declared = [table.metrics for table in tables if table.metrics is not None]
    notes = dict.fromkeys(chain(*(table.notes for table in tables)))
    table = replace(
        tables[0],
        name=name,
        metrics=_merged(declared) if declared else None,
        lower_is_better=frozenset().union(*(table.lower_is_better for table in tables)),
        graders=_merged([table.graders for table in tables]),
        tasks=_merged([table.tasks for table in tables]),
        derived=_merged([table.derived for table in tables]),
        ranges=_merged([table.ranges for table in tables]),
        roles=_merged([table.roles for table in tables]),
        sha256=None,
        lost=0,
        headline={},
        planned=(),
        # A batch is meant to hold only some of a benchmark's cases.
        notes=tuple(note for note in notes if not note.startswith(SHORT)),
        default_metric=said.get("default metric"),
        trials=said.get("trials"),
        aggregate=said.get("aggregate"),
    )
    return Run(table, order.by_id(stack([run.rows for run in batches]).rechunk()))


def repeated(rounds: Sequence[Run]) -> Run:
    """Rounds over the same cases, as further trials."""
    if len(rounds) == 1:
        return rounds[0]
    frames = []
    for number, run in enumerate(rounds):
        own = cells.as_ids(run.rows["trial"]) if "trial" in run.rows.columns else None
        trial = pl.coalesce(own, pl.int_range(1, pl.len() + 1).over("id").cast(pl.String))
        frames.append(run.rows.with_columns(trial=pl.format("{}.{}", pl.lit(number), trial)))
    whole = joined([Run(r.table, rows) for r, rows in zip(rounds, frames, strict=True)], run.name)
    trials = whole.table.trials and whole.table.trials * len(rounds)
    return Run(replace(whole.table, trials=trials), whole.rows)


def _facts(table: Table) -> Iterator[tuple[str, Any]]:
    yield from ((fact.replace("_", " "), getattr(table, fact)) for fact in _AGREED)
    yield from ((f"grader of {name or 'the scores'}", by) for name, by in table.graders.items())
    yield from ((f"version of {name}", version) for name, version in table.tasks.items())


def _merged(mappings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {key: value for mapping in mappings for key, value in mapping.items()}
