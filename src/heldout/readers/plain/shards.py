"""A folder of files as one run or one suite."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from heldout.core.findings import Finding, Refusal
from heldout.core.wording import quoted
from heldout.readers import cells, columns, limits, plain
from heldout.readers.plain import json_document, json_lines
from heldout.readers.source import Source, Vocabulary
from heldout.readers.table import SHARD_BITS, Table, stack

# What cannot be results. Every other file in the folder must be read, or the folder is refused.
_OTHER_SUFFIXES = frozenset(
    ".md .rst .log .out .err .yaml .yml .toml .ini .cfg .lock .py .pyc .sh .ipynb .html .pdf .png "
    ".jpg .jpeg .svg .crc .md5 .sha256".split()
)
_OTHER_NAMES = re.compile(r"(?:readme|licen[cs]e|notes|log|stdout|stderr)(?:\.txt)?", re.IGNORECASE)
_DESCRIPTION = re.compile(
    r"(?:.*[_.-])?(?:config|metadata|meta|summary|manifest|args|params|info|state|metrics)\.json"
)
_LITTER = re.compile(r"\..*|~\$.*|_SUCCESS|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini")
_AGREED = ("default_metric", "trials", "aggregate", "positional", "unlisted", "unpicked")
SHARD = "\0shard"  # The name of each row's file.


def read(source: Source, read_file: Callable[[Source], Table]) -> Table:
    """Return every file at or below a folder as one table, with the column SHARD."""
    shards: dict[str, Table] = {}
    settings: dict[str, Any] = {}
    skipped = []
    for path in _files(source.path, set()):
        name = path.relative_to(source.path).as_posix()
        shard = Source(path, source.options)
        if _is_other(shard):
            skipped.append(name)
            if shard.suffix == ".json" and path.parent == source.path:
                settings |= shard.document
        else:
            shard.pick = source.pick
            shards[name] = read_file(shard)
    if not shards:
        raise Refusal.of("empty_folder", source.name)
    _require_alike(shards, source)
    table = _joined(shards, source)
    if skipped:
        note = Finding("run_note.left_out", folder=source.name, files=skipped)
        table = replace(table, findings=(*table.findings, note))
    owners = pl.Series(SHARD, list(shards), pl.Enum(list(shards)))
    owners = owners.gather(np.repeat(range(len(shards)), [t.rows.height for t in shards.values()]))
    return replace(table, rows=table.rows.with_columns(owners), around=settings)


def _files(folder: Path, seen: set[str]) -> Iterator[Path]:
    """In natural order, so that part-10 follows part-9."""
    seen.add(os.path.realpath(folder))
    for path in sorted(folder.iterdir(), key=lambda path: _natural(path.name)):
        if _LITTER.fullmatch(path.name):
            continue
        if not path.is_dir():
            yield path
        elif os.path.realpath(path) not in seen:
            yield from _files(path, seen)


def _natural(name: str) -> tuple[str, str]:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name), name


def _is_other(shard: Source) -> bool:
    name = shard.path.name
    if not shard.path.is_file():
        raise Refusal.of("not_a_file", shard.name)
    if shard.suffix in _OTHER_SUFFIXES or _OTHER_NAMES.fullmatch(name):
        return True
    if not _DESCRIPTION.fullmatch(name.lower()) or not isinstance(shard.document, dict):
        return False
    document = shard.document
    return not json_lines.is_row(document, shard.options) and not any(
        map(json_document.is_rows, document.values())
    )


def _require_alike(shards: dict[str, Table], source: Source) -> None:
    facts: dict[str, Callable[[Table], Any]] = {
        "format": lambda table: "a plain table" if table.format in plain.TABULAR else table.format,
        "kind of result": partial(_results, source.options.vocabulary),
    }
    facts |= {fact.replace("_", " "): attrgetter(fact) for fact in _AGREED}
    # A plain table's model is compared row by row, once any FOLDER#NAME has picked one.
    facts["model"] = lambda table: (table.metrics is not None and table.model) or []
    for key in sorted({key for table in shards.values() for key in table.graders}):
        facts[f"grader of {quoted(key)}" if key else "grader"] = partial(_stated, "graders", key)
    for key in sorted({key for table in shards.values() for key in table.tasks}):
        facts[f"version of {quoted(key)}"] = partial(_stated, "tasks", key)
    for fact, of in facts.items():
        stated = [(name, of(table)) for name, table in shards.items() if of(table) != []]
        for name, value in stated:
            if value != stated[0][1]:
                raise Refusal.of(
                    "shards_differ.fact",
                    source.name,
                    first=stated[0][0],
                    second=name,
                    fact=fact,
                    ours=stated[0][1],
                    theirs=value,
                )


def _stated(fact: str, key: str, table: Table) -> Any:
    return getattr(table, fact).get(key, [])


def _results(vocabulary: Vocabulary, table: Table) -> list[str]:
    """Return the table's usual score columns, else its outputs. Empty if nothing can be told."""
    if table.metrics is not None:
        return sorted(table.metrics)
    filled = {cells.normal_name(c.name) for c in table.rows if c.null_count() < len(c)}
    found = filled & vocabulary.results
    return sorted(found - vocabulary.verbatim or found)


def _joined(shards: dict[str, Table], source: Source) -> Table:
    tables = list(shards.values())
    limits.require_shape(sum(table.rows.height for table in tables), 1, source.name)
    numbered = all(table.rows[columns.PLACE].dtype.is_integer() for table in tables)
    spellings: dict[str, str] = {}
    frames = []
    for index, (name, table) in enumerate(shards.items()):
        places = table.rows[columns.PLACE]
        if numbered:
            places = places.cast(pl.Int64) + (index << SHARD_BITS)
        else:
            places = pl.Series(
                columns.PLACE, [f"{name} {table.place(p)}" for p in places], pl.String
            )
        frames.append(_respelled(table, spellings).with_columns(places))
    declared = [table.metrics for table in tables if table.metrics is not None]
    records = [table.records for table in tables if table.records is not None]
    return replace(
        tables[0],
        name=source.name,
        format=" and ".join(sorted({table.format for table in tables})),
        rows=stack(frames),
        shards=[(name, table.unit) for name, table in shards.items()] if numbered else (),
        records=list(chain(*records)) if len(records) == len(tables) else None,
        metrics=_merged(declared) if declared else None,
        lower_is_better=frozenset().union(*(table.lower_is_better for table in tables)),
        headline=tables[0].headline if len(tables) == 1 else {},  # A shard's mean is not the run's.
        model=", ".join(dict.fromkeys(filter(None, (table.model for table in tables)))) or None,
        graders=_merged([table.graders for table in tables]),
        tasks=_merged([table.tasks for table in tables]),
        digested=any(table.digested for table in tables),
        under=None,
        lost=sum(table.lost for table in tables),
        planned=list(dict.fromkeys(chain(*(table.planned for table in tables)))),
        partial=next(filter(None, (table.partial for table in tables)), None),
        derived=_merged([table.derived for table in tables]),
        findings=tuple({repr(vars(f)): f for table in tables for f in table.findings}.values()),
        notes=tuple(dict.fromkeys(chain(*(table.notes for table in tables)))),
    )


def _merged(mappings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {key: value for mapping in mappings for key, value in mapping.items()}


def _respelled(table: Table, spellings: dict[str, str]) -> pl.DataFrame:
    """A plain table's rows, with each column's name spelled as in the first shard to have it."""
    normal = [cells.normal_name(column) for column in table.rows.columns]
    if table.metrics is not None or len(set(normal)) < len(normal):
        return table.rows
    return table.rows.rename(lambda column: spellings.setdefault(cells.normal_name(column), column))
