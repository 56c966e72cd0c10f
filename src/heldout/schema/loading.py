"""From a file, or rows in memory, to a table, a run or a suite. No seal is applied here."""

from dataclasses import replace
from typing import Any

from heldout.core.options import USAGE, Reading
from heldout.readers import Data, content, is_path
from heldout.readers.plain import frames
from heldout.readers.registry import read_table
from heldout.readers.source import ReadOptions, Source, Vocabulary
from heldout.readers.table import Table
from heldout.schema import (
    directions,
    failures,
    layouts,
    long_text,
    names,
    picking,
    roles,
    summaries,
)
from heldout.schema.run import Run
from heldout.schema.suite import Suite

VOCABULARY = Vocabulary(
    ids=names.ID,
    results=frozenset((*names.SCORE, *names.TEXT)),
    known=names.KNOWN,
    verbatim=names.KNOWN - {*names.SCORE, *USAGE, "must_pass"},
    is_flag=failures.is_flag,
    may_be_cost=lambda name: directions.is_costly(name) or directions.of(name) == "lower",
    shorten=long_text.shorten,
)


def read_raw(data: Data, label: str, options: ReadOptions) -> Table:
    """Return the table in a file or in memory, as it is. `label` names the latter in messages."""
    options = replace(options, vocabulary=VOCABULARY)
    if not is_path(data):
        return frames.read(data, label, options)
    source = Source(data, options)
    if options.role == "suite":
        return read_table(source)
    with content.hashing(source.path) as digest:
        return replace(read_table(source), sha256=digest() or source.piped)


def interpret(table: Table, options: ReadOptions) -> Table:
    """Return the one run or the suite in a raw table, with the roles that the user stated."""
    options = replace(options, vocabulary=VOCABULARY)
    table = summaries.set_aside(replace(table, reading=options))
    return roles.assigned(layouts.applied(picking.one_run(table), options), options)


def read(data: Data, label: str, options: ReadOptions) -> Table:
    return interpret(read_raw(data, label, options), options)


def read_run(data: Data, label: str, **options: Any) -> Run:
    """`options` are those of `ReadOptions`."""
    return Run.of(read(data, label, ReadOptions(**options)))


def read_suite(data: Data, reading: Reading = Reading(), **options: Any) -> Suite:
    return Suite.of(read(data, "cases", reading.into(ReadOptions, role="suite", **options)))
