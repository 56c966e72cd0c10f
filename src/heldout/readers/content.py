"""A file's bytes once it is unpacked and decoded, to be read as often as readers like."""

import codecs
import hashlib
import io
import mmap
import os
import re
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from heldout.core.findings import Refusal
from heldout.readers import limits

# Left to choose among all encodings, chardet takes a table with one "é" for Thai or Chinese.
_OTHERS = ("cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# What Windows-1252 would garble: another script, or UTF-8 that is mixed in or cut off.
_NOT_WESTERN = re.compile(
    rb"[\x80-\xff]{5}|[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\xbf]{2}|[\xe0-\xf4][\x80-\xbf]+\Z"
)
_OLD_MAC = re.compile(rb"[^\r\n]*+\r+[^\r\n]")


def read_text(path: str | os.PathLike[str]) -> str:
    """A small text file's content, without a byte-order mark and with LF line ends.

    Raises:
        Refusal: If it cannot be read, is not text, or has an encoding that cannot be told.
    """
    name = os.fspath(path)
    try:
        with open(path, "rb") as stream:
            return decode(stream.read(), name)
    except OSError as error:
        raise unreadable(error, name) from None


def decode(data: bytes, name: str) -> str:
    """As `read_text`, for bytes from the file called `name`."""
    codec = detect(io.BytesIO(data))
    if codec is None:
        raise Refusal.of("not_text", name)
    return as_utf8(data, codec, name).decode().replace("\r\n", "\n")


def unreadable(error: OSError, name: str) -> Refusal:
    return Refusal.of("unreadable_file", name, error=error.strerror or error)


def detect(stream: IO[bytes]) -> str | None:
    """Return the stream's codec, or None if it is not text."""
    if _is_utf8(stream):
        return "utf-8"
    import chardet  # Few files need it, and it would add 0.05 s to every command.

    return chardet.detect(next(_chunks(stream)), include_encodings=_OTHERS)["encoding"]


def _is_utf8(stream: IO[bytes]) -> bool:
    if b"\0" in next(_chunks(stream), b"").partition(b"\n")[0]:
        return False
    try:  # Looking for ASCII alone is quicker than decoding.
        is_ascii = all(map(bytes.isascii, _chunks(stream)))
        return is_ascii or all(codecs.iterdecode(_chunks(stream), "utf-8"))
    except UnicodeDecodeError:
        return False


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    stream.seek(0)
    return iter(lambda: stream.read(_CHUNK), b"")


def is_clean(stream: IO[bytes], codec: str) -> bool:
    """Whether the text can be read where it lies."""
    head = next(_chunks(stream), b"")
    return codec == "utf-8" and not head.startswith(codecs.BOM_UTF8) and not _OLD_MAC.match(head)


def as_utf8(data: bytes, codec: str, name: str) -> bytes:
    """Return the text without byte-order marks, and with LF for line ends that are only CR."""
    if codecs.lookup(codec).name == "cp1252" and _NOT_WESTERN.search(data):
        codec = "utf-8"  # That fails, and shows where.
    try:
        text = data.decode(codec).encode()
    except UnicodeDecodeError as error:
        line = 1 + data.count(b"\n", 0, error.start)
        raise Refusal.of("bad_encoding", f"{name} line {line}") from None
    # Files that were joined end to end have a mark at the start of each part.
    text = text.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
    return re.sub(rb"\r\n?", b"\n", text) if _OLD_MAC.match(text) else text


_CHUNK = 1 << 20
_IN_MEMORY = 16 << 20
_GZIP = b"\x1f\x8b"


class Content:
    """A clean file is read where it lies. Any other is copied once, to a file without a name."""

    def __init__(self, path: Path, name: str) -> None:
        self._path = path
        self._copy: IO[bytes] | None = None
        self.piped: str | None = None
        if not path.is_file():
            with path.open("rb") as pipe:
                self._replace(iter(lambda: pipe.read(_CHUNK), b""), name)
            with io.BufferedReader(_View(cast("IO[bytes]", self._copy))) as copied:
                self.piped = hashlib.file_digest(copied, "sha256").hexdigest()
        with self.open() as stream:
            if stream.read(2) == _GZIP:
                self._replace(_unpacked(stream, name), name)
        with self.open() as stream:
            codec = detect(stream)
            if codec is not None and not is_clean(stream, codec):
                stream.seek(0)
                self._replace([as_utf8(stream.read(), codec, name)], name)
        self.is_text = codec is not None
        with self.open() as stream:
            self.size = stream.seek(0, io.SEEK_END)

    def open(self) -> IO[bytes]:
        if self._copy is None:
            return self._path.open("rb")
        return io.BufferedReader(_View(self._copy), 1 << 16)

    def _replace(self, pieces: Iterable[bytes], name: str) -> None:
        copy = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, copy.close)
        for piece in pieces:
            copy.write(piece)
            if copy.tell() > limits.CONTENT:
                raise Refusal.of("too_large.content", name, limit=limits.size(limits.CONTENT))
        self._copy = copy


class _View(io.RawIOBase):
    """A position of one's own in a shared file."""

    def __init__(self, shared: IO[bytes]) -> None:
        self._shared = shared
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._shared.seek(self._at)
        self._at = self._shared.seek(offset, whence)
        return self._at

    def readinto(self, buffer: Any) -> int:
        self._shared.seek(self._at)
        data = self._shared.read(len(buffer))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


def _unpacked(stream: IO[bytes], name: str) -> Iterator[bytes]:
    import gzip

    stream.seek(0)
    line, size = 1, 0
    try:
        with gzip.GzipFile(fileobj=stream) as packed:
            while piece := packed.read1(_CHUNK):
                size += len(piece)
                if size > limits.unpacked(stream.tell()):
                    raise Refusal.of(
                        "too_large.gzip",
                        name,
                        limit=limits.size(limits.CONTENT),
                        times=limits.EXPANSION,
                    )
                line += piece.count(b"\n")
                yield piece
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        key = "damaged_archive.gzip_cut" if isinstance(error, EOFError) else "damaged_archive.gzip"
        raise Refusal.of(key, f"{name} line {line}") from None


_HASH_CHUNK = 1 << 22


@contextmanager
def hashing(path: Path) -> Iterator[Callable[[], str | None]]:
    """Hash in a thread, which stops on leaving. What is yielded waits for the digest."""
    if path.is_file() and path.stat().st_size < _HASH_CHUNK:  # Done before a thread would start.
        yield partial(sha256, path)
        return
    stop = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(sha256, path, stop).result
        finally:
            stop.set()


def sha256(path: Path, stop: threading.Event | None = None) -> str | None:
    """None for a pipe, which can be read only once, and for what cannot be read."""
    try:
        if path.is_file():
            return _of_file(path, stop)
        if not path.is_dir():
            return None
        lines = (
            f"{_of_file(path / name, stop)}  ".encode() + os.fsencode(name) + b"\n"
            for name in sorted(_names(path, "", set(), stop))
        )
        return hashlib.sha256(b"".join(lines)).hexdigest()
    except OSError:
        return None


def _require_wanted(stop: threading.Event | None) -> None:
    if stop and stop.is_set():
        raise InterruptedError


def _of_file(path: Path, stop: threading.Event | None) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        piece = memoryview(mmap.mmap(-1, _HASH_CHUNK))  # Its pages cost nothing until filled.
        while size := file.readinto(piece):
            _require_wanted(stop)
            digest.update(piece[:size])
    return digest.hexdigest()


def _names(
    folder: Path, prefix: str, seen: set[Path], stop: threading.Event | None
) -> Iterator[str]:
    """The files at or below a folder, but for hidden ones."""
    _require_wanted(stop)
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_file():
            yield prefix + path.name
        elif path.is_dir() and path.resolve() not in seen:
            yield from _names(path, f"{prefix}{path.name}/", seen, stop)
