"""The text of each case: which field holds it, and what it says."""

import heapq
import zlib
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from heldout.core.findings import Refusal
from heldout.leaks import sources
from heldout.leaks.arrays import Hashes, Ints, Lookup, Mask
from heldout.leaks.words import Words
from heldout.readers import cells, columns
from heldout.schema import names
from heldout.schema.suite import Suite

INPUTS = (
    "input question prompt messages conversations query problem problem_statement instruction text"
).split()

_ANSWERS = {"expected", "oracle", *names.SUITE_ALIASES["expected"]}


def text_field(suite: Suite, field: str | None = None) -> str:
    """Return the named field or, without one, the field that usually holds a case's input."""
    rows = suite.rows
    if field is not None and columns.lookup(rows, field) is not None:
        return field
    usual = [] if field else [name for name in INPUTS if columns.find(rows.columns, name)]
    if usual[:1] == ["input"] or len(usual) == 1:
        return usual[0]
    if usual:
        raise Refusal.of("leaks_text_field.several", suite.name, fields=usual)
    # In a file without a header, the first case stands where the names should.
    known = [name for name in columns.visible(rows) if sources.is_name(name)]
    raise Refusal.of("leaks_text_field", suite.name, field=field or "input", fields=known)


def require_input(suite: Suite, field: str, registered: str | None) -> None:
    """Refuse any field of sealed cases but their input: a search would confirm guessed answers."""
    try:
        allowed = cells.normal_name(text_field(suite, registered))
    except Refusal:
        allowed = None
    parts = cells.normal_name(field).split(".")
    if allowed is None:
        fine = _ANSWERS.isdisjoint(parts)
    else:
        fine = parts[: allowed.count(".") + 1] == allowed.split(".")
    if not fine:
        raise Refusal.of("leaks_sealed_field", suite.name, field=field)


def texts_of(suite: Suite, field: str | None = None) -> dict[str, str]:
    """Return each case's text by id, in file order. Chat messages are joined."""
    rows = suite.in_file_order()
    column = columns.lookup(rows, text_field(suite, field))
    assert isinstance(column, pl.Series)
    return {
        case: sources.text_of(cell or "")
        for case, cell in zip(rows["id"], cells.as_text(column), strict=True)
    }


ENOUGH = 10  # With fewer cases, a few common words are as likely to be chance.

_LONG, _SHORT = 8, 4
_SAMPLE = 2_000


class Template:
    """Learnt from the cases alone, so that nothing in a scanned file can hide a copy."""

    def __init__(self, texts: Iterable[str]) -> None:
        # Any order, and any split into sides, gives the same sample.
        sample = heapq.nsmallest(_SAMPLE, set(texts), key=lambda t: (zlib.crc32(t.encode()), t))
        cases = Words.of(sample)
        first = pl.Series(cases.whole()).is_first_distinct().to_numpy()
        cases, count = cases.only(first[cases.text]), int(first.sum())
        self._shared: dict[tuple[int, str], Lookup] = {}
        for size, edge, least in _rules(count):
            starts, hashes = _runs(cases, size, edge)
            runs = pl.DataFrame({"run": hashes, "case": cases.text[starts]})
            shared = runs.unique().group_by("run").len().filter(pl.col("len") >= least)
            if shared.height:
                self._shared[size, edge] = Lookup(shared["run"].to_numpy())

    def covers(self, words: Words) -> Mask:
        """Return which of these words belong to the template."""
        covered = np.zeros(len(words.hashes), dtype=bool)
        for (size, edge), shared in self._shared.items():
            starts, hashes = _runs(words, size, edge)
            starts = starts[shared.positions(hashes) >= 0]
            for step in range(size):
                covered[starts + step] = True
        return covered


def _rules(count: int) -> Iterator[tuple[int, str, float]]:
    """Yield a run's length, where it must stand, and how many different cases must have it."""
    most = count // 2 + 1
    yield _LONG, "anywhere", min(max(3, most), max(20, count / 20))
    if count >= ENOUGH:
        yield _SHORT, "anywhere", most
        for size in range(1, _SHORT):
            yield size, "start", 0.9 * count
            yield size, "end", 0.9 * count


def _runs(words: Words, size: int, edge: str) -> tuple[Ints, Hashes]:
    if edge == "anywhere":
        return words.runs(size)
    starts = (words.starts if edge == "start" else words.ends - size)[words.sizes >= size]
    return starts, words.span(starts, size)
