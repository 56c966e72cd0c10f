"""Relevance judgements: a case per query, whose `expected` maps each document to its grade."""

from collections.abc import Iterable
from typing import cast

import polars as pl

from heldout.core.findings import Refusal
from heldout.readers import cells, columns, plain
from heldout.readers.retrieval import lines
from heldout.readers.retrieval.lines import LINE
from heldout.readers.source import Source
from heldout.readers.table import Reader, Table, TableBuilder

_TREC_FIELDS = ("query", "iteration", "document", "grade")
_BEIR_FIELDS = ("query-id", "corpus-id", "score")


def _is_trec(source: Source) -> bool:
    words = lines.opening(source)
    return (
        len(words) == len(_TREC_FIELDS)
        and (words[1].upper() == "Q0" or lines.is_number(words[1]))
        and lines.is_number(words[3])
    )


def _read_trec(source: Source) -> Table:
    return _table(source, lines.read(source, _TREC_FIELDS, "grade", extra=False), "TREC qrels")


def _is_beir(source: Source) -> bool:
    first = source.head.partition(b"\n")[0] if source.is_text else b""
    return all(name.encode() in first for name in _BEIR_FIELDS) and _plain(source) is not None


def _plain(source: Source) -> Reader | None:
    return next((reader for reader in plain.READERS if reader.detect(source)), None)


def _read_beir(source: Source) -> Table:
    """BEIR's qrels are an ordinary table, published as TSV and as JSONL."""
    table = cast(Reader, _plain(source)).read(source)
    rows = table.rows
    if rows.is_empty() or not set(_BEIR_FIELDS) <= set(rows.columns):
        return table
    query, document, grade = (rows[name] for name in _BEIR_FIELDS)
    fields = {
        LINE: rows[columns.PLACE],
        "query": cells.as_ids(query),
        "document": cells.as_ids(document),
        "grade": cells.as_numbers(grade)[0],
    }
    judged = pl.DataFrame(fields)
    for line in judged.filter(pl.any_horizontal(pl.all().is_null()))[LINE].head(1):
        raise Refusal.of("malformed_trec.qrels", table.where(line))
    return _table(source, [judged], "BEIR qrels")


def _table(source: Source, blocks: Iterable[pl.DataFrame], format: str) -> Table:
    if source.options.role != "suite":
        raise Refusal.of("not_results.qrels", source.name, format=format)
    grades: dict[str, dict[str, int]] = {}
    starts: dict[str, int] = {}
    for block in blocks:
        for line, query, document, grade in block.select(
            LINE, "query", "document", "grade"
        ).iter_rows():
            if not (grade.is_integer() and abs(grade) < 1e15):
                raise Refusal.of("malformed_trec.grade", f"{source.name} line {line}", grade=grade)
            starts.setdefault(query, line)
            if grades.setdefault(query, {}).setdefault(document, int(grade)) != grade:
                raise Refusal.of(
                    "conflicting_judgements",
                    f"{source.name} line {line}",
                    document=document,
                    query=query,
                )
    cases = ((starts[query], {"id": query, "expected": graded}) for query, graded in grades.items())
    return TableBuilder(source.name, source.options).extend(cases).table(format)


TREC = Reader("TREC qrels", _is_trec, _read_trec)
BEIR = Reader("BEIR qrels", _is_beir, _read_beir)
