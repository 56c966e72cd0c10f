"""The cases, arranged so that all four kinds of copy are found in one pass over other texts."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import polars as pl

from heldout.core.findings import Refusal
from heldout.leaks.arrays import Hashes, Ints, Lookup
from heldout.leaks.cases import Template
from heldout.leaks.near import NearIndex
from heldout.leaks.passages import QuoteIndex, quotable
from heldout.leaks.words import Words

Kind = Literal["exact", "normalized", "near", "quoted"]

THRESHOLD = 0.8

_MATCH = pl.Schema(
    {
        "case": pl.Int64,
        "text": pl.Int64,
        "kind": pl.String,
        "similarity": pl.Float64,
        "from_line": pl.Int64,
        "to_line": pl.Int64,
    }
)


def require_threshold(threshold: float) -> None:
    if not 0 < threshold <= 1:
        raise Refusal.of("bad_option.threshold", threshold=threshold, usual=THRESHOLD)


class Index:
    """`cases` are different texts. `others` are further cases, which only show the template.

    Attributes:
        quotable: Which cases are long enough to be looked for inside other text.
        templated: Which cases have a template's words in them.
    """

    def __init__(self, cases: Sequence[str], threshold: float, others: Sequence[str] = ()) -> None:
        require_threshold(threshold)
        full = Words.of(cases)
        self._template = Template([*cases, *others])
        covered = self._template.covers(full)
        own = full.only(~covered)
        self.templated = own.sizes < full.sizes
        self.quotable = quotable(full) & (own.sizes > 0)
        self.sizes = full.sizes

        self._exact = Lookup(_hashes(cases))
        self._full = Lookup(full.whole())
        self._own = Lookup(own.whole())
        self._near = NearIndex(own, threshold)
        self._full_quotes = QuoteIndex(full, self.quotable)
        self._own_quotes = QuoteIndex(own, self.templated)
        self._mostly_template = self.templated & ~quotable(own)
        self._open_ended = self.quotable & self._mostly_template
        self._open_ended[self._open_ended] = ~covered[full.ends[self._open_ended] - 1]

    def search(self, texts: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Yield matches, in chunks. A pair may match in several ways. Quotes have lines, from 0."""
        full = Words.of(texts)
        own = full.only(~self._template.covers(full))
        for text, case in self._exact.matches(_hashes(texts)):
            yield _matches(case, text, "exact")
        for case, text in _equal(self._full, full):
            yield _matches(case, text, "normalized")
        for matches in self._find_similar(own):
            # The same word or two in the slots of two templates is chance.
            templated = (own.sizes < full.sizes)[matches["text"].to_numpy()]
            yield matches.filter(~(templated & self._mostly_template[matches["case"].to_numpy()]))
        yield from self._find_quotes(full, own)

    def _find_similar(self, own: Words) -> Iterator[pl.DataFrame]:
        for case, text in _equal(self._own, own):
            yield _matches(case, text, "normalized")
        for case, text, similarity in self._near.search(own):
            yield _matches(case, text, "near", similarity)

    def _find_quotes(self, full: Words, own: Words) -> Iterator[pl.DataFrame]:
        for case, first, last in self._full_quotes.search(full):
            # "Translate into French: cat" is not quoted by "Translate into French: cat food".
            real = ~(self._open_ended[case] & _opens_longer_line(full, first, last))
            yield _quotes(full, case[real], first[real], last[real])
        for words in (full,) if own is full else (full, own):
            for case, first, last in self._own_quotes.search(words):
                yield _quotes(words, case, first, last)


def _hashes(texts: Sequence[str]) -> Hashes:
    return pl.Series(texts, dtype=pl.String).hash().to_numpy()


def _equal(cases: Lookup, words: Words) -> Iterator[tuple[Ints, Ints]]:
    filled = np.flatnonzero(words.sizes)
    for text, case in cases.matches(words.whole()[filled]):
        yield case, filled[text]


def _opens_longer_line(words: Words, first: Ints, last: Ints) -> Any:
    text = words.text[first]
    goes_on = (last + 1 < words.ends[text]) & (
        words.line.take(last + 1, mode="clip") == words.line[last]
    )
    return (first == words.starts[text]) & goes_on


def _quotes(words: Words, case: Ints, first: Ints, last: Ints) -> pl.DataFrame:
    return _matches(case, words.text[first], "quoted").with_columns(
        from_line=words.line[first], to_line=words.line[last]
    )


def _matches(case: Ints, text: Ints, kind: Kind, similarity: Any = 1.0) -> pl.DataFrame:
    found = pl.DataFrame({"case": case, "text": text}).with_columns(
        kind=pl.lit(kind), similarity=similarity, from_line=None, to_line=None
    )
    return found.cast(_MATCH)
