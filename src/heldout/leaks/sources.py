"""The files under some paths, as passages to compare with the cases. What is not read is named."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from heldout.core.findings import Finding, Refusal
from heldout.leaks.arrays import Ints, Lookup, Mask, offsets, ranges
from heldout.leaks.words import Words, valid
from heldout.readers import columns
from heldout.readers.content import unreadable
from heldout.readers.jsontext import embedded
from heldout.readers.plain import delimited, json_lines
from heldout.readers.registry import read_table
from heldout.readers.source import ReadOptions, Source, locate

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


_OURS = (".git", ".heldout")

_find = lru_cache(maxsize=256)(columns.find)  # Most rows have the same keys.


class Skipped(msgspec.Struct, frozen=True):
    """A path that was not searched, or not to its end. `damaged` if it should have been."""

    path: str
    reason: str
    damaged: bool = False


@dataclass
class File:
    """`unit` is what its places count. `has_field` is None unless it is a table."""

    name: str
    unit: str = "line"
    has_field: bool | None = None


def walk(
    paths: Sequence[str], ignored: Iterable[str | os.PathLike[str]], skipped: list[Skipped]
) -> Iterator[str]:
    """Yield each file once, in a fixed order, through links too."""
    seen = {_identity(locate(path)[0]) for path in ignored if locate(path)[0].exists()}
    waiting = list(reversed(paths))
    while waiting:
        name = waiting.pop()
        path, pick = locate(name)
        try:
            if pick is None and _identity(path) in seen:
                continue
            if pick is None:
                seen.add(_identity(path))
            if path.is_dir():
                inside = sorted(set(os.listdir(path)).difference(_OURS), reverse=True)
                waiting.extend(os.path.join(name, entry) for entry in inside)
            elif path.is_file() or name in paths:
                yield name
            else:
                skipped.append(Skipped(name, Finding("not_regular_file").says))
        except OSError as error:
            if name in paths:
                raise unreadable(error, name) from None
            locked = isinstance(error, PermissionError)  # A dangling link holds nothing.
            skipped.append(Skipped(name, unreadable(error, name).problem, locked))


def _identity(path: Path) -> object:
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def read(file: File, field: str | None, overlap: int) -> Iterator[Passage]:
    """Yield a table's cells, or the file as text, in blocks that share `overlap` characters."""
    source = Source(file.name, ReadOptions(role="suite"))
    if not source.is_text or source.pick is not None:
        yield from _table(source, file, field)
        return
    try:
        if source.suffix in (".csv", ".tsv"):
            yield from _delimited(source, file, field)
            return
        if source.first_record is not None and (source.suffix != ".json" or not source.document):
            batches = json_lines.batches(source)
            rows = chain.from_iterable(zip(at, rows, strict=True) for rows, at in batches)
            yield from _records(rows, file, field)
            return
        if source.suffix == ".json" and isinstance(source.document, list):
            file.unit = "row"
            yield from _records(enumerate(source.document, 1), file, field)
            return
    except Refusal:
        file.has_field = None  # A broken table is still text.
    yield from _text(source, overlap)


def _text(source: Source, overlap: int) -> Iterator[Passage]:
    carried = ""
    for line, block in source.blocks():
        text = carried + block.decode(errors="replace")
        yield from of_text(text, line - carried.count("\n"), whole=len(block) == source.size)
        carried = text[text.rfind("\n", 0, max(0, len(text) - overlap)) + 1 :]


def _records(rows: Iterable[tuple[int, Any]], file: File, field: str | None) -> Iterator[Passage]:
    file.has_field = False
    for place, row in rows:
        if not isinstance(row, dict):
            cells = [row]
        elif field is not None and (named := _member(row, field)) is not None:
            cells, file.has_field = [named], True
        else:
            cells = [*row.values(), *(key for key in row if not is_name(key))]
        yield from of_row(cells, place)


def _member(row: Any, field: str) -> Any:
    if not isinstance(row, dict):
        return None
    if key := _find(tuple(row), field):
        return row[key]
    outer, _, inner = field.partition(".")
    return _member(row.get(outer), inner) if inner else None


def _delimited(source: Source, file: File, field: str | None) -> Iterator[Passage]:
    rows = delimited.rows(source)
    line, header = next(rows, (1, []))
    with source.open() as stream:
        titles = b"".join(islice(stream, line - 1)).decode()
    yield from of_text(titles, 1, whole=False)
    yield from of_row(header, line)  # The file may have no header.
    column = columns.find(header, field) if field else None
    file.has_field = column is not None
    for line, row in rows:
        if len(row) > len(header):
            row = [*row, " ".join(row)]  # An unquoted comma may have divided a case.
        elif column and len(row) == len(header):
            row = [row[header.index(column)]]
        yield from of_row(row, line)


def _table(source: Source, file: File, field: str | None) -> Iterator[Passage]:
    try:
        table = read_table(source)
    except Refusal as refusal:
        if refusal.code != "unknown_format":
            raise
        raise Refusal.of("leaks_unreadable", file.name) from None
    rows, places = table.rows.drop(columns.PLACE), table.rows[columns.PLACE]
    numbered = places.dtype.is_integer()
    file.unit = table.unit if numbered else "row"
    yield from of_row(rows.columns, 1)
    named = columns.lookup(rows, field) if field else None
    file.has_field = named is not None
    cells = (rows if named is None else named.to_frame()).iter_rows()
    for place, row in zip(places if numbered else range(1, rows.height + 1), cells, strict=True):
        yield from of_row(row, place)
