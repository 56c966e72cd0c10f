"""Wording that many cases share, and that therefore says nothing about any one of them."""

import heapq
import zlib
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from heldout.leaks.arrays import Hashes, Ints, Lookup, Mask
from heldout.leaks.words import Words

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
        """Which of these words belong to the template."""
        covered = np.zeros(len(words.hashes), dtype=bool)
        for (size, edge), shared in self._shared.items():
            starts, hashes = _runs(words, size, edge)
            starts = starts[shared.positions(hashes) >= 0]
            for step in range(size):
                covered[starts + step] = True
        return covered


def _rules(count: int) -> Iterator[tuple[int, str, float]]:
    """A run's length, where it must stand, and how many different cases must have it."""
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
