"""A file to be read: its bytes, and the views that readers share while detecting its format."""

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Literal

from heldout import progress
from heldout.errors import Refusal
from heldout.readers import jsontext

_BLOCK = 1 << 21


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What the caller wants of a file.

    Attributes:
        role: Whether the file is wanted as a run or as a suite.
        id_field: The user's --id-field.
        keep_text: If false, long output text may be replaced by its digest.
        keep_records: Also keep each row as the object that the file held.
    """

    role: Literal["run", "suite"] = "run"
    id_field: str | None = None
    keep_text: bool = True
    keep_records: bool = False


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
        if not self.name or not os.path.exists(self.path):
            raise Refusal("there is no such file", "Check the path.", self.name or "''")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content. Text comes as UTF-8 without a byte-order mark."""
        with self.path.open("rb") as stream:
            if stream.read(3) != codecs.BOM_UTF8:
                stream.seek(0)
            yield stream

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """The text in pieces that end at line ends, each with the number of its first line."""
        line, done, size = 1, 0, self.path.stat().st_size
        with self.open() as stream:
            while block := stream.read(_BLOCK):
                block += stream.readline()
                yield line, block
                line += block.count(b"\n")
                done += len(block)
                progress.advance(f"Reading {self.name}", min(done, size), size)

    @cached_property
    def head(self) -> bytes:
        """The start of the content, without leading blanks. Empty for a folder."""
        if self.path.is_dir():
            return b""
        with self.open() as stream:
            return stream.read(1 << 16).lstrip()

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
        return jsontext.parse(self.read(), self.name) if self.head[:1] in (b"{", b"[") else None

    @cached_property
    def _opening(self) -> tuple[dict[str, Any] | None, bool]:
        if not self.head.startswith(b"{"):
            return None, False
        with self.open() as stream:
            lines = ((number, line) for number, line in enumerate(stream, 1) if line.strip())
            number, line = next(lines)
            alone = next(lines, None) is None
        try:
            return jsontext.parse(line, self.name, number), alone
        except Refusal:
            return None, False
