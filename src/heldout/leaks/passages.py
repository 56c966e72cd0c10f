"""The stretches of a row or of a text file that are compared with the cases."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np

from heldout.leaks.arrays import Ints, Lookup, Mask, offsets, ranges
from heldout.leaks.words import Words, valid
from heldout.readers.jsontext import embedded

# A cell and a whole file are texts in their own right. A line, and any other part, only helps to
# find an edited copy in a longer text; a block is searched for quotes. A label, such as the
# class `lost_card`, is no copy of the case "Lost card".
Role = Literal["cell", "label", "file", "block", "line", "part"]
Passage = tuple[str, Role, int, int]  # With its first and last line, or its row twice.

_LABELS = ("role", "from", "type")  # The keys of a chat message that are not its text.
_STRING = re.compile(r""""((?:[^"\\]|\\.)*+)"|(?<!\w)'((?:[^'\\]|\\.|'')*+)'""")
_LABELLED = re.compile(r"\W*\w+(?: \w+)?: +(.+)")
_FOLD = re.compile(r"\\(?:x\w\w|u\w{4}|U\w{8})\\$")  # YAML breaks a line even inside a word.
_SHORTEST = 7  # Characters. No shorter part can hold a case that is looked for in parts.


def text_of(cell: str) -> str:
    """Return a case's cell as one text: of chat messages or other JSON, each value on a line."""
    return _join_leaves(embedded(cell)) or valid(cell)


def is_name(value: object) -> bool:
    return isinstance(value, str) and value.isascii() and value.replace(".", "_").isidentifier()


def of_row(cells: Iterable[Any], row: int) -> Iterator[Passage]:
    """Yield each text in a row; for a nested cell, also all its texts together."""
    for cell in cells:
        texts = [valid(cell)] if isinstance(cell, str) else []
        if isinstance(nested := embedded(cell), dict | list):
            texts.extend(valid(leaf) for leaf in _leaves(nested, keys=True) if type(leaf) is str)
            if texts:
                texts.append(_join_leaves(nested))
        for text in texts:
            yield text, "label" if "_" in text and is_name(text) else "cell", row, row


def _join_leaves(value: Any) -> str:
    return valid("\n".join(map(str, _leaves(value, keys=False))))


def _leaves(value: Any, *, keys: bool) -> Iterator[object]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting.extend(reversed(value))
        elif isinstance(value, dict):
            for key in sorted(value, reverse=True):
                if not (key in _LABELS and is_name(value[key])):
                    waiting.append(value[key])
                if keys and not is_name(key):
                    waiting.append(key)
        elif value is not None:
            yield value


def of_text(text: str, first: int, *, whole: bool) -> Iterator[Passage]:
    """Yield a text that starts on line `first`; then its paragraphs, lines and string literals."""
    lines = _unfold(text.replace("\r\n", "\n").removesuffix("\n").split("\n"))
    yield "\n".join(lines), "file" if whole else "block", first, first + len(lines) - 1
    start = 0
    for at, line in enumerate([*lines, ""]):
        if not line.strip():
            if at - start > 1:
                yield "\n".join(lines[start:at]), "part", first + start, first + at - 1
            start = at + 1
        elif len(line) >= _SHORTEST:
            yield line, "line", first + at, first + at
            for part in _parts(line):
                yield part, "part", first + at, first + at


def _parts(line: str) -> Iterator[str]:
    if labelled := _LABELLED.match(line):
        yield labelled[1]
    for double, single in _STRING.findall(line):
        if len(double or single) >= _SHORTEST:
            yield double or single


def _unfold(lines: list[str]) -> list[str]:
    for at in reversed(range(len(lines) - 1)):
        if lines[at].endswith("\\") and _FOLD.search(lines[at][-11:]):
            lines[at], lines[at + 1] = lines[at][:-1] + lines[at + 1].lstrip(), ""
    return lines


LEAST_WORDS = 4
LEAST_WIDTH = 20


def quotable(words: Words) -> Mask:
    """Return which texts are too long to turn up in another by chance."""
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
        """Yield cases, with the places of the first and last words of their quotes, in chunks."""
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
