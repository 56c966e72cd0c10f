"""Cases whose words all appear, in order and unbroken, inside another text."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from heldout.leaks.arrays import Ints, Lookup, Mask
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
        starts, hashes = cases.runs(LEAST_WORDS)
        anchors = (
            pl.DataFrame({"case": cases.text[starts], "start": starts, "run": hashes})
            .filter((wanted & quotable(cases))[cases.text[starts]])
            .with_columns(uses=pl.len().over("run"))
            .group_by("case")
            .agg(pl.col("start", "run").get(pl.col("uses").arg_min()))
        )
        self._case = anchors["case"].to_numpy()
        self._before = anchors["start"].to_numpy() - cases.starts[self._case]
        self._size = cases.sizes[self._case]
        self._hash = cases.whole()[self._case]
        self._anchors = Lookup(anchors["run"].to_numpy())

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
