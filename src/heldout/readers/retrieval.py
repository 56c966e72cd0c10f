"""Rankings and relevance judgements: TREC runs, qrels, and what `trec_eval -q` prints."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import cast

import numpy as np
import polars as pl

from heldout.core.findings import Finding, Refusal
from heldout.readers import cells, columns, plain
from heldout.readers.harness import support
from heldout.readers.plain.json_lines import each_block, looks_packed
from heldout.readers.source import Source
from heldout.readers.table import Reader, Record, Table, TableBuilder

# Files with a fixed row of fields on each line, read a block at a time

_LINE = "line"

_FIRST_LINE = re.compile(rb"^[ \t]*([^#\s].*)", re.MULTILINE)
_SPACES = bytes.maketrans(b"\t\v\f", b"   ")


def _opening(source: Source) -> list[str]:
    """The words of the first line that is no comment, unless it is JSON or a table's header."""
    line = _FIRST_LINE.search(source.head) if source.is_text else None
    words = line[1].decode(errors="replace").split() if line else []
    if not words or words[0][0] in '{["' or "," in words[0] or ";" in words[0]:
        return []
    return [] if cells.normal_name(words[0]) in source.options.vocabulary.ids else words


def _is_number(word: str) -> bool:
    with suppress(ValueError):
        float(word)
        return True
    return False


def _read_fields(
    source: Source, fields: Sequence[str], number: str, *, extra: bool
) -> Iterator[pl.DataFrame]:
    """Whitespace-separated `fields` and _LINE. All are text, except the one named by `number`.

    Blank lines and # comments are skipped. Further fields are dropped if `extra`, else refused.
    """
    quick = partial(_regular, fields=fields, number=number) if extra else lambda *_: None
    for line, block, regular in each_block(source, quick):
        yield _irregular(source, block, line, fields, number, extra) if regular is None else regular


def _regular(block: bytes, line: int, fields: Sequence[str], number: str) -> pl.DataFrame | None:
    """The quick way, for a block with one blank between fields and nothing else to skip."""
    if looks_packed(block) or _has_stray_return(block):
        return None
    if any(blank in block for blank in (b"\t", b"\v", b"\f")):
        block = block.translate(_SPACES)
    try:
        rows = pl.read_csv(
            block,
            has_header=False,
            separator=" ",
            quote_char=None,
            schema={name: pl.Float64 if name == number else pl.String for name in fields},
            truncate_ragged_lines=True,
            row_index_name=_LINE,
            row_index_offset=line,
        )
    except pl.exceptions.PolarsError:
        return None
    if any(rows.null_count().row(0)) or rows[number].is_nan().any():
        return None
    return None if b"#" in block and rows[fields[0]].str.starts_with("#").any() else rows


def _has_stray_return(block: bytes) -> bool:
    """Whether a carriage return stands anywhere but at the end of a line."""
    if b"\r" not in block:
        return False
    data = np.frombuffer(block, np.uint8)
    return bool(((data[:-1] == ord("\r")) & (data[1:] != ord("\n"))).any())


def _irregular(
    source: Source, block: bytes, line: int, fields: Sequence[str], number: str, extra: bool
) -> pl.DataFrame:
    words = pl.col("text").str.extract_all(r"[^ \t\r\v\f]+")
    lines = _text_lines(block, line).with_columns(words=words)
    lines = lines.filter(~pl.col("words").list.first().str.starts_with("#"))
    return _split(source, lines, fields, number, extra=extra)


def _text_lines(block: bytes, line: int) -> pl.DataFrame:
    """The `text` and _LINE of each line that is not blank."""
    text = pl.Series("text", [block.decode()]).str.split("\n").explode()
    return text.to_frame().with_row_index(_LINE, line).filter(pl.col("text").str.contains(r"\S"))


def _split(
    source: Source, lines: pl.DataFrame, fields: Sequence[str], number: str, *, extra: bool
) -> pl.DataFrame:
    """Lines with their `words`, as a column for each field."""
    size = pl.col("words").list.len()
    wrong = size < len(fields) if extra else size != len(fields)
    for row in lines.filter(wrong).head(1).iter_rows(named=True):
        raise Refusal.of(
            "malformed_trec.fields",
            f"{source.name} line {row[_LINE]}",
            text=row["text"].strip(),
            fields=", ".join(fields),
        )
    rows = lines.select(
        _LINE, **{name: pl.col("words").list.get(n) for n, name in enumerate(fields)}
    )
    numbers = rows[number].cast(pl.Float64, strict=False).fill_nan(None)
    for index in numbers.is_null().arg_true().head(1):
        raise Refusal.of(
            "malformed_trec.number",
            f"{source.name} line {rows[_LINE][index]}",
            field=number,
            cell=rows[number][index],
        )
    return rows.with_columns(numbers)


# Qrels: a case per query, whose `expected` maps each document to its grade

_QRELS_FIELDS = ("query", "iteration", "document", "grade")
_BEIR_FIELDS = ("query-id", "corpus-id", "score")


def _is_qrels(source: Source) -> bool:
    words = _opening(source)
    return (
        len(words) == len(_QRELS_FIELDS)
        and (words[1].upper() == "Q0" or _is_number(words[1]))
        and _is_number(words[3])
    )


def _read_qrels(source: Source) -> Table:
    return _judgements(
        source, _read_fields(source, _QRELS_FIELDS, "grade", extra=False), "TREC qrels"
    )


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
        _LINE: rows[columns.PLACE],
        "query": cells.as_ids(query),
        "document": cells.as_ids(document),
        "grade": cells.as_numbers(grade)[0],
    }
    judged = pl.DataFrame(fields)
    for line in judged.filter(pl.any_horizontal(pl.all().is_null()))[_LINE].head(1):
        raise Refusal.of("malformed_trec.qrels", table.where(line))
    return _judgements(source, [judged], "BEIR qrels")


def _judgements(source: Source, blocks: Iterable[pl.DataFrame], format: str) -> Table:
    if source.options.role != "suite":
        raise Refusal.of("not_results.qrels", source.name, format=format)
    grades: dict[str, dict[str, int]] = {}
    starts: dict[str, int] = {}
    for block in blocks:
        for line, query, document, grade in block.select(
            _LINE, "query", "document", "grade"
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


# TREC runs: a row per query, with its documents as `items` in trec_eval's order

_RUN_FIELDS = ("query", "Q0", "document", "rank", "score", "tag")
_PIECE = 1 << 18  # Lines ranked at a time.


def _is_run(source: Source) -> bool:
    words = _opening(source)
    if len(words) > 4 and words[1].upper() == "Q0":
        return True
    return len(words) > 5 and _is_number(words[3]) and _is_number(words[4])


def _read_run(source: Source) -> Table:
    if source.options.role == "suite":
        raise Refusal.of("not_cases.trec_run", source.name)
    queries: dict[str, int] = {}
    blocks = _read_fields(source, _RUN_FIELDS, "score", extra=True)
    rows = pl.concat([_compact(block, queries) for block in blocks], rechunk=False)
    ids = pl.Series("id", list(queries), pl.String)
    pieces = [_ranked(piece, ids, source) for piece in _whole_queries(rows)]
    table = Table(
        name=source.name,
        format="TREC run",
        rows=pl.concat([ranked for ranked, _ in pieces]).with_columns(ids),
    )
    close = any(close for _, close in pieces)
    return support.with_notes(table, [Finding("trec.close_scores")] if close else ())


def _compact(block: pl.DataFrame, queries: dict[str, int]) -> pl.DataFrame:
    """Number the queries."""
    lengths, values = block["query"].rle().struct.unnest()
    codes = np.array([queries.setdefault(query, len(queries)) for query in values], np.uint32)
    scores = block["score"].to_numpy() + 0.0  # Minus zero ties with zero.
    return block.select(_LINE, "document", query=np.repeat(codes, lengths.to_numpy()), score=scores)


def _whole_queries(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    if not rows["query"].is_sorted():
        rows = rows.sort("query", maintain_order=True)
    query = rows["query"].to_numpy()
    cuts = np.unique(np.searchsorted(query, query[::_PIECE])).tolist()
    for start, stop in pairwise([*cuts, len(query)]):
        yield rows.slice(start, stop - start).rechunk()


def _ranked(rows: pl.DataFrame, ids: pl.Series, source: Source) -> tuple[pl.DataFrame, bool]:
    """Best score first, and among equal scores the later document id first.

    Also whether scores held in 32 bits would give another order.
    """
    _require_distinct(rows, ids, source)
    query, score = rows["query"].to_numpy(), rows["score"].to_numpy()
    if ((query[1:] == query[:-1]) & (score[1:] >= score[:-1])).any():
        rows = rows.sort("query", "score", "document", descending=[False, True, True])
        score = rows["score"].to_numpy()
    with np.errstate(over="ignore"):
        short = score.astype(np.float32)
    tied = np.flatnonzero((short[1:] == short[:-1]) & (query[1:] == query[:-1]))
    close = (rows["document"].gather(tied) < rows["document"].gather(tied + 1)).any()
    by_query = rows.set_sorted("query").group_by("query", maintain_order=True)
    ranked = by_query.agg(pl.col(_LINE).min().alias(columns.PLACE), items="document")
    return ranked.drop("query"), close


def _require_distinct(rows: pl.DataFrame, ids: pl.Series, source: Source) -> None:
    # Sorting hashes clears nearly every piece far sooner than comparing the ids themselves.
    hashes = np.sort(rows["document"].hash().to_numpy() + rows["query"].to_numpy())
    if (hashes[1:] != hashes[:-1]).all():
        return
    repeats = rows.filter(~pl.struct("query", "document").is_first_distinct())
    for row in repeats.head(1).iter_rows(named=True):
        raise Refusal.of(
            "malformed_trec.repeated",
            f"{source.name} line {row[_LINE]}",
            document=row["document"],
            query=ids[row["query"]],
        )


# trec_eval -q: a measure, a query and a value on each line, and then the totals

_MEASURE = (
    r"num_\w+|(gm_)?(map|bpref)|Rprec|recip_rank|infAP|utility|11pt_avg|(bin)?G|R?ndcg|ndcg_rel"
    r"|set_\w+|rbp(_\w+)?|(iprec_at_recall|(relative_)?P|recall|Rprec_mult|(ndcg|map)_cut|success"
    r"|unj)_[0-9.]+"
)
_TEXT = ("runid", "relstring")
_ROUNDING = 1.0001e-4  # Both the values and their mean are printed to four decimals.


def _words(line: str) -> list[str]:
    """A spreadsheet may have put quotes around them, or commas between them."""
    bare = line.replace('"', "")
    return words if len(words := bare.split()) == 3 else re.findall(r"[^\s,;]+", bare)


def _is_entry(line: str) -> bool:
    words = _words(line)
    if len(words) != 3:
        return False
    if words[:2] == ["runid", "all"] or (words[0].startswith("relstring") and words[2][0] == "'"):
        return True
    return bool(re.fullmatch(_MEASURE, words[0])) and _is_number(words[2])


def _is_trec_eval(source: Source) -> bool:
    """A wrapper may print lines of its own first. After those, only the padding is a sure mark."""
    opening = source.head[:4096].decode(errors="replace").split("\n") if source.is_text else []
    padded = (line for line in opening if "  \t" in line and source.pick is None)
    return any(map(_is_entry, (*opening[:1], *padded)))


def _entries(source: Source) -> Iterator[tuple[int, list[str]]]:
    started = False
    for first, block in source.blocks():
        for number, line in enumerate(block.decode().split("\n"), first):
            started = started or _is_entry(line)
            if not started or not (words := _words(line)) or words[0].startswith("#"):
                continue
            if len(words) != 3 or not (words[0].startswith(_TEXT) or _is_number(words[2])):
                raise Refusal.of(
                    "malformed_trec.eval_line", f"{source.name} line {number}", line=line.strip()
                )
            yield number, words


def _read_trec_eval(source: Source) -> Table:
    queries: dict[str, dict[str, float]] = {}
    places: dict[str, int] = {}
    run = None
    for number, (measure, query, value) in _entries(source):
        if measure.startswith(_TEXT):
            run = value if measure == "runid" else run
        elif queries.setdefault(query, {}).setdefault(measure, float(value)) != float(value):
            raise Refusal.of(
                "malformed_trec.eval_value",
                f"{source.name} line {number}",
                measure=measure,
                query=query,
            )
        places.setdefault(query, number)
    totals = queries.pop("all", None)
    if not queries:
        raise Refusal.of("only_totals.trec_eval", source.name)
    if totals is None:
        raise Refusal.of("log_incomplete.trec_eval", source.name)
    # Counts are summed and gm_ measures are logarithms, so the mean of neither is the total.
    found = {name for row in queries.values() for name in row}
    measures = sorted(name for name in found if not name.startswith(("num_", "gm_")))
    headline = {}
    for name in totals.keys() & measures:
        values = [row[name] for row in queries.values() if name in row]
        mean = sum(values) / len(values)
        headline[name] = mean if abs(mean - totals[name]) <= _ROUNDING else totals[name]
    lost = max(0, int(min(totals.get("num_q", 0), 1e9)) - len(queries))
    return support.build(
        source,
        "trec_eval",
        ((places[query], {"id": query} | _record(row)) for query, row in queries.items()),
        metrics={name: f"scores.{name}" for name in measures},
        lower_is_better=frozenset(n for n in measures if n.startswith(("unj_", "rbp_resid"))),
        headline=headline,
        model=run,
        lost=lost,
        partial=Finding("partial.unanswered") if lost else None,
    )


def _record(scores: dict[str, float]) -> Record:
    """Another number of relevant documents shows other judgements."""
    judged = f"{scores['num_rel']:g} relevant documents" if "num_rel" in scores else None
    return {"scores": scores, columns.GRADER: judged}


READERS = (
    Reader("trec_eval", _is_trec_eval, _read_trec_eval),
    Reader("TREC run", _is_run, _read_run),
    Reader("TREC qrels", _is_qrels, _read_qrels),
    Reader("BEIR qrels", _is_beir, _read_beir),
)
