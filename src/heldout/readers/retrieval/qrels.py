"""Relevance judgements: a case per query, whose `expected` maps each document to its grade."""

import re
from collections.abc import Iterable, Iterator

import polars as pl

from heldout.errors import Refusal, quoted
from heldout.readers.retrieval import lines
from heldout.readers.retrieval.lines import LINE
from heldout.readers.source import Source
from heldout.readers.table import Reader, Table, TableBuilder

_TREC_FIELDS = ("query", "iteration", "document", "grade")
_BEIR_FIELDS = ("query", "document", "grade")
_BEIR_HEADER = r"(?im)^query-id\s+corpus-id\s+score\s*$"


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
    return re.match(_BEIR_HEADER.encode(), source.head) is not None


def _beir_rows(source: Source) -> Iterator[pl.DataFrame]:
    """Tabs separate the fields, since some of BEIR's ids hold spaces."""
    text = pl.col("text").str.strip_chars()
    is_header = text.str.contains(_BEIR_HEADER)
    tabbed = text.str.split("\t").list.eval(pl.element().str.strip_chars())
    words = pl.when(text.str.contains("\t")).then(tabbed).otherwise(text.str.extract_all(r"\S+"))
    for line, block in source.blocks():
        rows = lines.text_lines(source, block, line).filter(~is_header).with_columns(words=words)
        yield lines.split(source, rows, _BEIR_FIELDS, "grade", extra=False)


def _read_beir(source: Source) -> Table:
    return _table(source, _beir_rows(source), "BEIR qrels")


def _table(source: Source, blocks: Iterable[pl.DataFrame], format: str) -> Table:
    if source.options.role != "suite":
        raise Refusal(
            f"these are {format}, not the results of a run", "Give them with --cases.", source.name
        )
    grades: dict[str, dict[str, int]] = {}
    starts: dict[str, int] = {}
    for block in blocks:
        for line, query, document, grade in block.select(LINE, *_BEIR_FIELDS).iter_rows():
            if not (grade.is_integer() and abs(grade) < 1e15):
                raise Refusal(
                    f"the grade is {grade:g}", "Write a whole number.", f"{source.name} line {line}"
                )
            starts.setdefault(query, line)
            if grades.setdefault(query, {}).setdefault(document, int(grade)) != grade:
                raise Refusal(
                    f"document {quoted(document)} has two grades for query {quoted(query)}",
                    "Keep one.",
                    f"{source.name} line {line}",
                )
    cases = ((starts[query], {"id": query, "expected": graded}) for query, graded in grades.items())
    return TableBuilder(source.name, source.options).extend(cases).table(format)


TREC = Reader("TREC qrels", _is_trec, _read_trec)
BEIR = Reader("BEIR qrels", _is_beir, _read_beir)
