"""A suite given as one id a line."""

import re
from collections.abc import Iterator

import polars as pl

from heldout.core.findings import Refusal
from heldout.readers import cells
from heldout.readers.plain import delimited
from heldout.readers.plain.grid import id_names
from heldout.readers.source import Source
from heldout.readers.table import Reader, Record, Table, TableBuilder

_HEADING = re.compile(
    r"(?:\w+_)?(?:id|ids|uid|uuid|key|name)|cases?|tasks?|problems?|questions?|instances?|samples?"
    r"|examples?|tests?|index|input|prompt|text"
)


def _unquoted(line: str) -> str:
    line = line.strip()
    return line[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*"', line) else line


def _detect(source: Source) -> bool:
    if source.options.role != "suite" or not source.is_text or source.head.startswith(b"<"):
        return False
    lines = source.head.decode(errors="replace").splitlines()[:2]
    if any(cells.normal_name(_unquoted(line)) in id_names(source.options) for line in lines[:1]):
        return False
    return delimited.of(source) is None


def _records(source: Source) -> Iterator[tuple[int, Record]]:
    for first, block in source.blocks():
        for number, line in enumerate(block.decode().split("\n"), first):
            if case := _unquoted(line):
                yield number, {"id": case}


def _read(source: Source) -> Table:
    table = TableBuilder(source.name, source.options).extend(_records(source)).table("id list")
    ids = table.rows["id"]
    if ids.is_empty():
        return table
    if ids[0].startswith("# ") or 3 * ids.str.contains(r"\S\s+\S+\s+\S|\s=\s").sum() > len(ids):
        raise Refusal.of("not_cases", source.name)
    if _starts_with_heading(ids, source.suffix):
        raise Refusal.of("ambiguous_header", table.where(table.rows[0, 0]), line=ids[0])
    return table


def _starts_with_heading(ids: pl.Series, suffix: str) -> bool:
    """Whether the first line is unlike the rest, or like a column's name."""
    if _HEADING.fullmatch(cells.normal_name(ids[0])):
        return True
    numbered = ids.str.contains("[0-9]")
    if suffix in (".csv", ".tsv"):
        shapes = ids.str.replace_all(r"[^0-9]+", "a").str.replace_all("[0-9]+", "0")
        return not numbered[0] or (shapes[1:].n_unique() == 1 and shapes[0] != shapes[1])
    return len(ids) > 2 and not numbered[0] and numbered[1:].all()


READER = Reader("id list", _detect, _read)
