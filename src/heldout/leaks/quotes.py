"""Cases whose words all appear, in order and unbroken, inside another text."""

from collections.abc import Iterator

import numpy as np

from heldout.leaks.arrays import Ints, Lookup, Mask, offsets, ranges
from heldout.leaks.words import Words

LEAST_WORDS = 4
LEAST_WIDTH = 20


def quotable(words: Words) -> Mask:
    """Which texts are too long to turn up in another by chance."""
    widths = np.bincount(words.text, words.width, minlength=words.count)
    return (words.sizes >= LEAST_WORDS) & (widths >= LEAST_WIDTH)


class QuoteIndex:
    """Looks for each case's rarest run of words, and then at what surrounds it."""

    def __init__(self, cases: Words, wanted: Mask) -> None:
        self._case = np.flatnonzero(wanted & quotable(cases))
        counts = cases.sizes[self._case] - LEAST_WORDS + 1
        which, starts = ranges(cases.starts[self._case], counts)
        # Counting by bucket can make a rare run seem common, which costs only a little time.
        buckets = (cases.span(starts, LEAST_WORDS) >> np.uint64(41)).astype(np.int32)
        uses = np.bincount(buckets)[buckets]
        rarest = np.flatnonzero(uses == np.minimum.reduceat(uses, offsets(counts)[:-1])[which])
        anchors = starts[rarest[np.searchsorted(which[rarest], np.arange(len(counts)))]]
        self._before = anchors - cases.starts[self._case]
        self._size = cases.sizes[self._case]
        self._hash = cases.whole()[self._case]
        self._anchors = Lookup(cases.span(anchors, LEAST_WORDS))

    def search(self, words: Words) -> Iterator[tuple[Ints, Ints, Ints]]:
        """Cases, with the positions of the first and last words of their quotes, in chunks."""
        if not len(self._case):
            return
        starts, hashes = words.runs(LEAST_WORDS)
        for run, anchor in self._anchors.matches(hashes):
            text = words.text[starts[run]]
            first = starts[run] - self._before[anchor]
            inside = (first >= words.starts[text]) & (
                first + self._size[anchor] <= words.ends[text]
            )
            first, anchor = first[inside], anchor[inside]
            same = words.span(first, self._size[anchor]) == self._hash[anchor]
            yield self._case[anchor[same]], first[same], (first + self._size[anchor] - 1)[same]
