"""Text as people save it: UTF-8, UTF-16, UTF-32 or Windows-1252, with any line ends."""

import codecs
import io
import os
import re
from collections.abc import Iterator
from typing import IO

from heldout.core.findings import Refusal

_CHUNK = 1 << 20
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
