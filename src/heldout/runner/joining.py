"""The batches of one system as one run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, filterfalse
from typing import Any

import polars as pl

from heldout.core.findings import Finding, Refusal
from heldout.readers import cells, columns
from heldout.readers.table import Table, stack
from heldout.schema.run import Run, by_id

_AGREED = ("default_metric", "trials", "aggregate", "balance")
_BY_NAME = ("graders", "tasks", "derived", "ranges", "roles")


def with_places(run: Run) -> Run:
    """Return the run with each row's place spelled out."""
    places = [f"({run.table.where(place)})" for place in run.rows[columns.PLACE]]
    rows = run.rows.with_columns(pl.Series(columns.PLACE, places, pl.String))
    return Run(replace(run.table, shards=()), rows)


def joined(batches: Sequence[Run], name: str) -> Run:
    """Return batches of different cases as one run, unless they were measured differently."""
    batches = [r if r.rows[columns.PLACE].dtype == pl.String else with_places(r) for r in batches]
    tables = [run.table for run in batches]
    said: dict[str, Any] = {}
    for fact, value in chain.from_iterable(map(_facts, tables)):
        if value is not None and said.setdefault(fact, value) != value:
            raise Refusal.of("batches_differ", name, fact=fact, before=said[fact], after=value)
    declared = [table.metrics for table in tables if table.metrics is not None]
    findings = chain(*(table.findings for table in tables))
    merged: dict[str, Any] = {fact: said.get(fact.replace("_", " ")) for fact in _AGREED}
    merged |= {fact: _merge([getattr(table, fact) for table in tables]) for fact in _BY_NAME}
    table = replace(
        tables[0],
        name=name,
        metrics=_merge(declared) if declared else None,
        lower_is_better=frozenset().union(*(table.lower_is_better for table in tables)),
        limits=frozenset().union(*(table.limits for table in tables)),
        sha256=None,
        lost=0,
        headline={},
        planned=(),
        notes=tuple(dict.fromkeys(chain(*(table.notes for table in tables)))),
        findings=tuple(filterfalse(_says_cases_are_missing, findings)),
        **merged,
    )
    return Run(table, by_id(stack([run.rows for run in batches]).rechunk()))


def join_rounds(rounds: Sequence[Run]) -> Run:
    """Return rounds over the same cases, as further trials."""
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


def _says_cases_are_missing(finding: Finding) -> bool:
    """A batch is meant to hold only some of a benchmark's cases."""
    remark = finding.params.get("remark")
    return isinstance(remark, Finding) and remark.key == "log.part"


def _facts(table: Table) -> Iterator[tuple[str, Any]]:
    yield from ((fact.replace("_", " "), getattr(table, fact)) for fact in _AGREED)
    yield from ((f"grader of {name or 'the scores'}", by) for name, by in table.graders.items())
    yield from ((f"version of {name}", version) for name, version in table.tasks.items())


def _merge(mappings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {key: value for mapping in mappings for key, value in mapping.items()}
