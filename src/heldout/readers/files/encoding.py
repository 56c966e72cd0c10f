"""Text as people save it: UTF-8, UTF-16, UTF-32 or Windows-1252, with any line ends."""

import codecs
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from heldout.model.errors import Refusal

_CHUNK = 1 << 20
_BINARY = re.compile(r"PK\x03\x04|PAR1[\x00-\x1f]|%PDF-|[^\n]*\x00")
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{5}|.[\x80-\xff]*[\x81\x8d\x8f\x90\x9d]")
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
    stream = io.BytesIO(data)
    codec = detect(stream)
    if codec is None:
        raise Refusal("this is not a text file", "Check the path.", name)
    return b"".join(as_utf8(stream, codec, name)).decode().replace("\r\n", "\n")


def unreadable(error: OSError, name: str) -> Refusal:
    return Refusal(f"it cannot be read ({error.strerror or error})", "Check the file.", name)


def detect(stream: IO[bytes]) -> str | None:
    """The stream's codec, or None if it is not text."""
    stream.seek(0)
    head = stream.read(4096)
    # chardet takes a table that starts with "BM25" for a bitmap, and adds 0.1 s to every command.
    codec = json.detect_encoding(head).removesuffix("-sig")
    start = head.decode(codec, "replace")
    return None if _BINARY.match(start) or 50 * start.count("\0") > len(start) else codec


def is_clean(stream: IO[bytes], codec: str) -> bool:
    """Whether `as_utf8` would change nothing."""
    head = next(_chunks(stream), b"")
    with suppress(UnicodeDecodeError):
        if codec == "utf-8" and not head.startswith(codecs.BOM_UTF8) and not _OLD_MAC.match(head):
            is_ascii = all(map(bytes.isascii, _chunks(stream)))  # Quicker than decoding it.
            return is_ascii or all(codecs.iterdecode(_chunks(stream), codec))
    return False


def as_utf8(stream: IO[bytes], codec: str, name: str) -> Iterator[bytes]:
    """The text in pieces, without byte-order marks, and with LF for line ends that are only CR."""
    line, old_mac, last = 1, None, b"\n"
    try:
        for text in codecs.iterdecode(_chunks(stream), codec, __name__):
            # Files that were joined end to end have a mark at the start of each part.
            piece = (last + text.encode()).replace(b"\n" + codecs.BOM_UTF8, b"\n")[1:]
            last = piece[-1:] or last
            old_mac = bool(_OLD_MAC.match(piece)) if old_mac is None else old_mac
            line += piece.count(b"\n")
            yield re.sub(rb"\r\n?", b"\n", piece) if old_mac else piece
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise Refusal(
            "the text is cut off inside a character, or is not UTF-8, UTF-16 or Windows-1252",
            "Copy the file again, or save it as UTF-8.",
            f"{name} line {line}",
        ) from None


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    stream.seek(0)
    return iter(lambda: stream.read(_CHUNK), b"")


def _western(error: Any) -> tuple[str, int]:
    """Bytes that are not UTF-8 are Windows-1252, unless a run of them shows another script."""
    cut = error.reason == "unexpected end of data" and error.end - error.start > 1
    if error.encoding != "utf-8" or cut or _NOT_WESTERN.match(error.object, error.start):
        raise error
    return error.object[error.start : error.end].decode("cp1252"), error.end


codecs.register_error(__name__, _western)
