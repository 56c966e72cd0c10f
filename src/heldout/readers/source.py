"""A file to be read: its bytes, and the views that readers share while detecting its format."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
import polars as pl

from heldout.core import checks, progress
from heldout.core.findings import Refusal
from heldout.core.options import Reading
from heldout.readers import columns, content, jsontext, limits
from heldout.readers.content import Content
from heldout.readers.digests import TextSpool


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """What a reader must know of columns' names to find a table in a file. `schema` supplies it.

    Attributes:
        ids: The names of a case's id.
        results: Those of a score or an output.
        known: All that have a meaning.
        verbatim: Those whose cells are never respelled.
        is_flag: Whether a field may mark a failure.
        may_be_cost: Whether less of a field may be better.
        shorten: Returns a column without the long text that nothing will read.
    """

    ids: tuple[str, ...] = ("id",)
    results: frozenset[str] = frozenset()
    known: frozenset[str] = frozenset()
    verbatim: frozenset[str] = frozenset()
    is_flag: Callable[[str], bool] = bool
    may_be_cost: Callable[[str], bool] = bool
    shorten: "Callable[[pl.Series, ReadOptions], pl.Series] | None" = None


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Reading):
    """What the caller wants of a file, beside the user's way of reading it.

    Attributes:
        role: Whether the file is wanted as a run or as a suite.
        metric: The user's --metric, for a log in which it decides what to read.
        graded: Whether an oracle will grade the outputs, so that a bare column holds answers.
        oracle: The user's --oracle.
        keep_text: If false, long output text may be replaced by its digest.
        keep_records: Also keep each row as the object that the file held.
        fields: The fields that the user named, whose text is always kept.
        keep_unnamed: If false, like `keep_text`, so may long text in a column with no meaning.
        aside: Where the text that is so replaced is kept, if anywhere.
    """

    role: Literal["run", "suite"] = "run"
    metric: str | None = None
    graded: bool = False
    oracle: str | None = None
    keep_text: bool = True
    keep_records: bool = False
    fields: tuple[str, ...] = ()
    keep_unnamed: bool = True
    aside: TextSpool | None = None
    vocabulary: Vocabulary = Vocabulary()

    @property
    def measured(self) -> str | None:
        """The field behind the metric: `seconds` for `seconds@p95`."""
        return self.metric and checks.quantile(self.metric)[0]

    @property
    def named(self) -> list[str]:
        """Every field that a flag names."""
        given = filter(None, (self.id_field, self.metric, *self.fields, *self.roles.values()))
        return [side.strip() for name in given for side in name.split(columns.EQUALS)]

    def id_key(self, keys: Iterable[str]) -> str | None:
        """Return which of an object's keys holds its id."""
        wanted = (self.id_field or "id", *self.vocabulary.ids)
        return next(filter(None, (columns.find(keys, name) for name in wanted)), None)


_BLOCK = 1 << 21
_MANY_LINES = 10_000
_JSON = re.compile(rb'\{|\[\s*(?:[\[\]{"0-9-]|true|false|null|\Z)')


def locate(spec: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The path and the NAME of FILE#NAME. A file whose own name has a # in it comes first."""
    text = os.fspath(spec)
    if not os.path.exists(text):
        for cut in (index for index, char in enumerate(text) if char == "#"):
            if os.path.exists(text[:cut]):
                return Path(text[:cut]), text[cut + 1 :]
    return Path(text), None


class Source:
    """A file or folder, with `pick` the NAME of FILE#NAME."""

    def __init__(self, spec: str | os.PathLike[str], options: ReadOptions) -> None:
        self.name = os.fspath(spec)
        self.path, self.pick = locate(spec)
        self.options = options
        if self.pick is not None:  # Any column may turn out to hold the picked run.
            named = (*options.fields, self.pick, *re.split("[#=]", self.pick))
            self.options = replace(options, fields=named, keep_unnamed=True)
        if not self.name or not os.path.exists(self.path):
            raise Refusal.of("no_such_file", self.name or "''")

    def open(self) -> IO[bytes]:
        """The content, unpacked if it is gzip. Text comes as UTF-8 without a byte-order mark."""
        return self._content.open()

    def read(self) -> bytes:
        """The whole content."""
        if self.size > limits.DOCUMENT:
            raise Refusal.of("too_large.document", self.name, limit=limits.size(limits.DOCUMENT))
        with self.open() as stream:
            return stream.read()

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """The text in pieces that end at line ends, each with the number of its first line."""
        line, done, size = 1, 0, _BLOCK
        with self.open() as stream:
            while block := stream.read(size):
                last = line + _line_feeds(block)
                rest = stream.readline(limits.RECORD + 1)
                if len(block) - block.rfind(b"\n") - 1 + len(rest) > limits.RECORD:
                    raise Refusal.of(
                        "too_large.line",
                        f"{self.name} line {last}",
                        limit=limits.size(limits.RECORD),
                    )
                block += rest
                yield line, block
                # Each block has a fixed cost. Short lines take little memory, so take more of them.
                size = _BLOCK * (2 if last - line > _MANY_LINES else 1)
                line, done = last + 1, done + len(block)
                progress.advance(f"Reading {self.name}", min(done, self.size), self.size)

    @property
    def size(self) -> int:
        return self._content.size

    @property
    def piped(self) -> str | None:
        """The SHA-256 of what came through a pipe."""
        return None if self.path.is_dir() else self._content.piped

    @property
    def is_text(self) -> bool:
        return not self.path.is_dir() and self._content.is_text

    @property
    def suffix(self) -> str:
        """The file's suffix in lower case, looking past `.gz`."""
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    @cached_property
    def head(self) -> bytes:
        """The start of the content, without leading blanks. Empty for a folder."""
        if self.path.is_dir():
            return b""
        with self.open() as stream:
            return _skip_blanks(stream)[1] + stream.read(1 << 16)

    @cached_property
    def first_record(self) -> dict[str, Any] | None:
        """The first line, if it is a whole JSON object."""
        return self._opening[0]

    @cached_property
    def document(self) -> Any:
        """The parsed content if it is one JSON value, else None. Broken JSON is refused."""
        record, alone = self._opening
        if record is not None:
            return record if alone else None
        return jsontext.parse(self.read(), self.name) if _JSON.match(self.head) else None

    @cached_property
    def _content(self) -> Content:
        try:
            return Content(self.path, self.name)
        except OSError as error:
            raise content.unreadable(error, self.name) from None

    @cached_property
    def _opening(self) -> tuple[dict[str, Any] | None, bool]:
        if not self.head.startswith(b"{"):
            return None, False
        with self.open() as stream:
            number, line = _skip_blanks(stream)
            line += stream.readline(limits.RECORD)
            if len(line) > limits.RECORD:
                return None, False
            following = _skip_blanks(stream)[1]
        try:
            return jsontext.parse(line, self.name, number), not following
        except Refusal:
            if following == b"{" and line.rstrip().endswith(b"}"):
                raise  # JSONL whose first line is at fault.
            return None, False


def _line_feeds(block: bytes) -> int:
    """Several times as fast as bytes.count, and other threads run meanwhile."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def _skip_blanks(stream: IO[bytes]) -> tuple[int, bytes]:
    """Read up to the first byte that is not blank. Gives its line, counted from here, and it."""
    line = 1
    while chunk := stream.read(1 << 16):
        rest = chunk.lstrip()
        line += chunk.count(b"\n", 0, len(chunk) - len(rest))
        if rest:
            stream.seek(1 - len(rest), os.SEEK_CUR)
            return line, rest[:1]
    return line, b""


def is_saved(data: object) -> bool:
    """A real file comes first."""
    return (
        isinstance(data, str | os.PathLike)
        and os.fspath(data)[:1] == "@"
        and not os.path.lexists(locate(data)[0])
    )
