"""The cases, arranged so that all four kinds of copy are found in one pass.

Near copies are pairs whose sets of words have a Jaccard similarity at or above a threshold.
The search is prefix filtering, which misses nothing. Put each set's words in one order, rarest
first. If a set of n words shares at least a of them with another, the first k that they share lie
among its first n - a + k. Deal the words into k - 1 classes, and two of those k fall in one class.
So only sets that have such a pair in common need comparing, and pairs of rare words are very rare.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from heldout.core.findings import Refusal
from heldout.leaks.arrays import (
    ODD,
    Hashes,
    Ints,
    Lookup,
    chunked_ranges,
    distinct,
    offsets,
    ranges,
)
from heldout.leaks.cases import ENOUGH, Template
from heldout.leaks.sources import QuoteIndex, quotable
from heldout.leaks.words import Words

_SLACK = 1e-9  # Keeps rounding from tightening a filter. The last test is exact.
_SHIFT = 32
_LOW = (1 << _SHIFT) - 1


@dataclass(frozen=True)
class _Sets:
    """`members` has text << 32 | rank, sorted, for the words that some case has too."""

    sizes: Ints
    members: Ints
    starts: Ints
    known: Ints
    bits: Hashes


class NearIndex:
    def __init__(self, cases: Words, threshold: float) -> None:
        self._threshold = threshold
        terms = pl.DataFrame({"term": cases.terms(), "case": cases.text}).unique()
        counts = terms.group_by("term").len().sort("len", "term")
        self._ranks = Lookup(counts["term"].to_numpy())
        self._cases = sets = self._sets(cases)

        # Where all cases use the same few words, as grids of digits do, the sets tell nothing.
        usable = np.flatnonzero(sets.sizes)
        if cases.count >= ENOUGH:
            rarest = counts["len"].to_numpy()[sets.members[sets.starts[usable]] & _LOW]
            usable = usable[2 * rarest <= cases.count]

        classes = self._classes(sets.sizes[usable])
        self._tiers = []
        for count in distinct(classes).tolist():
            chosen = usable[classes == count]
            owners, keys = map(np.concatenate, zip(*self._keys(sets, chosen, count), strict=True))
            sizes = sets.sizes[chosen]
            self._tiers.append((count, sizes.min(), sizes.max(), owners, Lookup(keys)))

    def search(self, words: Words) -> Iterator[tuple[Ints, Ints, NDArray[np.float64]]]:
        """Yield cases, texts and their similarities, in chunks. A pair may come more than once."""
        sets = self._sets(words)
        possible = sets.known >= self._needed(sets.sizes)
        for count, least, most, owners, lookup in self._tiers:
            fits = (sets.sizes >= self._needed(least)) & (self._needed(sets.sizes) <= most)
            for texts, keys in self._keys(sets, np.flatnonzero(possible & fits), count):
                for probe, key in lookup.matches(keys):
                    yield from self._verify(sets, owners[key], texts[probe])

    def _needed(self, sizes: Ints) -> Ints:
        """Return the fewest words that sets of these sizes share with any near copy."""
        return np.maximum(1, np.ceil(self._threshold * sizes - _SLACK)).astype(np.int64)

    def _classes(self, sizes: Ints) -> Ints:
        """More classes for longer texts, so that their pairs grow only with their length."""
        needed = self._needed(sizes)
        wanted = np.clip((sizes - needed) // 3, 1, np.maximum(1, needed - 1))
        return np.where(needed > 1, 1 << np.log2(wanted).astype(np.int64), 0)

    def _sets(self, words: Words) -> _Sets:
        terms = pl.DataFrame({"term": words.terms(), "text": words.text}).unique()
        text, hashes = terms["text"].to_numpy(), terms["term"].to_numpy()
        ranks = self._ranks.positions(hashes)
        members = np.sort((text << _SHIFT | ranks)[ranks >= 0])
        known = np.bincount(members >> _SHIFT, minlength=words.count)
        bits = np.zeros(words.count, dtype=np.uint64)
        np.bitwise_xor.at(bits, text, np.uint64(1) << (hashes >> np.uint64(58)))
        sizes = np.bincount(text, minlength=words.count)
        return _Sets(sizes, members, offsets(known)[:-1], known, bits)

    def _keys(self, sets: _Sets, chosen: Ints, classes: int) -> Iterator[tuple[Ints, Hashes]]:
        """Yield each pair of one class in a set's prefix; with no classes, each word there."""
        known = sets.known[chosen]  # Words that no case has are the rarest, and pair with nothing.
        prefix = np.minimum(known, known - self._needed(sets.sizes[chosen]) + classes + 1)
        which, at = ranges(sets.starts[chosen], prefix)
        ranks = sets.members[at] & _LOW
        if not classes:
            yield chosen[which], ranks.astype(np.uint64) * ODD
            return
        groups = which * classes + ranks % classes
        order = np.argsort(groups, kind="stable")
        groups, which, ranks = groups[order], which[order], ranks[order]
        following = np.arange(1, len(groups) + 1)
        later = np.searchsorted(groups, groups, "right") - following
        for first, second in chunked_ranges(following, later):
            pairs = ranks[first] << _SHIFT | ranks[second]
            yield chosen[which[first]], pairs.astype(np.uint64) * ODD

    def _verify(
        self, sets: _Sets, case: Ints, text: Ints
    ) -> Iterator[tuple[Ints, Ints, NDArray[np.float64]]]:
        cases, threshold = self._cases, self._threshold
        mine, theirs = cases.sizes[case], sets.sizes[text]
        # Each bit that differs, like each word by which the sizes do, is a word that one lacks.
        apart = np.maximum(np.bitwise_count(cases.bits[case] ^ sets.bits[text]), abs(mine - theirs))
        close = apart <= (mine + theirs) * (1 - threshold) / (1 + threshold) + _SLACK
        pairs = distinct(text[close] << _SHIFT | case[close])
        text, case = pairs >> _SHIFT, pairs & _LOW
        shared = np.zeros(len(pairs), dtype=np.int64)
        for which, at in chunked_ranges(cases.starts[case], cases.sizes[case]):
            wanted = text[which] << _SHIFT | cases.members[at] & _LOW
            found = sets.members.take(np.searchsorted(sets.members, wanted), mode="clip") == wanted
            shared += np.bincount(which[found], minlength=len(pairs))
        similarity = shared / (cases.sizes[case] + sets.sizes[text] - shared)
        near = similarity >= threshold
        yield case[near], text[near], similarity[near]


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
