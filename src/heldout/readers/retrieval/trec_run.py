"""TREC runs: a row per query, with its documents as `items` in trec_eval's order."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from heldout.core.findings import Refusal
from heldout.core.wording import quoted
from heldout.readers import columns
from heldout.readers.retrieval import lines
from heldout.readers.retrieval.lines import LINE
from heldout.readers.source import Source
from heldout.readers.table import Reader, Table

_FIELDS = ("query", "Q0", "document", "rank", "score", "tag")
_PIECE = 1 << 18  # Lines ranked at a time.
_CLOSE = (
    "some scores differ only beyond 32-bit precision. They are ordered as trec_eval 10 orders "
    "them. Older versions and pytrec_eval take them for ties, so their figures may differ."
)


def _detect(source: Source) -> bool:
    words = lines.opening(source)
    if len(words) > 4 and words[1].upper() == "Q0":
        return True
    return len(words) > 5 and lines.is_number(words[3]) and lines.is_number(words[4])


def _read(source: Source) -> Table:
    if source.options.role == "suite":
        raise Refusal.of("not_cases.trec_run", source.name)
    queries: dict[str, int] = {}
    blocks = lines.read(source, _FIELDS, "score", extra=True)
    rows = pl.concat([_compact(block, queries) for block in blocks], rechunk=False)
    ids = pl.Series("id", list(queries), pl.String)
    pieces = [_ranked(piece, ids, source) for piece in _whole_queries(rows)]
    return Table(
        name=source.name,
        format="TREC run",
        rows=pl.concat([ranked for ranked, _ in pieces]).with_columns(ids),
        notes=(_CLOSE,) if any(close for _, close in pieces) else (),
    )


def _compact(block: pl.DataFrame, queries: dict[str, int]) -> pl.DataFrame:
    """Number the queries."""
    lengths, values = block["query"].rle().struct.unnest()
    codes = np.array([queries.setdefault(query, len(queries)) for query in values], np.uint32)
    scores = block["score"].to_numpy() + 0.0  # Minus zero ties with zero.
    return block.select(LINE, "document", query=np.repeat(codes, lengths.to_numpy()), score=scores)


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
    ranked = by_query.agg(pl.col(LINE).min().alias(columns.PLACE), items="document")
    return ranked.drop("query"), close


def _require_distinct(rows: pl.DataFrame, ids: pl.Series, source: Source) -> None:
    # Sorting hashes clears nearly every piece far sooner than comparing the ids themselves.
    hashes = np.sort(rows["document"].hash().to_numpy() + rows["query"].to_numpy())
    if (hashes[1:] != hashes[:-1]).all():
        return
    repeats = rows.filter(~pl.struct("query", "document").is_first_distinct())
    for row in repeats.head(1).iter_rows(named=True):
        query = quoted(ids[row["query"]])
        raise Refusal.of(
            "malformed_trec.repeated",
            f"{source.name} line {row[LINE]}",
            document=row["document"],
            query=query,
        )


READER = Reader("TREC run", _detect, _read)
