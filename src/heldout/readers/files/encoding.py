"""Text as people save it: UTF-8, UTF-16, UTF-32 or Windows-1252, with any line ends."""

import codecs
import io
import json
import os
import re
from collections.abc import Iterator
from typing import IO

from heldout.model.errors import Refusal

_CHUNK = 1 << 20
_BINARY = re.compile(r"PK\x03\x04|PAR1[\x00-\x1f]|%PDF-|[^\n]*\x00")
# Western text has its accents among plain letters. Runs of them are another script's code page.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{5}|[\x81\x8d\x8f\x90\x9d]")
_SAVE = "Save the file as UTF-8."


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
    codec = detect(stream, name)
    if codec is None:
        raise Refusal("this is not a text file", "Check the path.", name)
    return b"".join(as_utf8(stream, codec, name)).decode().replace("\r\n", "\n")


def unreadable(error: OSError, name: str) -> Refusal:
    return Refusal(f"it cannot be read ({error.strerror or error})", "Check the file.", name)


def detect(stream: IO[bytes], name: str) -> str | None:
    """The codec of a whole stream, or None if it is not text."""
    stream.seek(0)
    head = stream.read(4096)
    # Libraries that guess can take a table of scores in UTF-16 for binary, or for Windows-1252.
    codec = json.detect_encoding(head).removesuffix("-sig")
    start = head.decode(codec, "replace")
    if _BINARY.match(start) or 50 * start.count("\0") > len(start):
        return None
    if codec != "utf-8":
        return codec
    stream.seek(0)
    try:
        for _ in codecs.iterdecode(_chunks(stream), "utf-8"):
            pass
    except UnicodeDecodeError:
        _require_western(stream, name)
        return "cp1252"
    return "utf-8"


def is_clean(stream: IO[bytes], codec: str) -> bool:
    """Whether `as_utf8` would change nothing."""
    stream.seek(0)
    head = stream.read(1 << 16)
    return codec == "utf-8" and not head.startswith(codecs.BOM_UTF8) and not _ends_in_cr(head)


def as_utf8(stream: IO[bytes], codec: str, name: str) -> Iterator[bytes]:
    """The text in pieces, without byte-order marks, and with LF for line ends that are only CR."""
    stream.seek(0)
    line, old_mac, last = 1, None, b"\n"
    try:
        for text in codecs.iterdecode(_chunks(stream), codec):
            # Files that were joined end to end have a mark at the start of each part.
            piece = (last + text.encode()).replace(b"\n" + codecs.BOM_UTF8, b"\n")[1:]
            last = piece[-1:] or last
            old_mac = _ends_in_cr(piece) if old_mac is None else old_mac
            line += piece.count(b"\n")
            yield re.sub(rb"\r\n?", b"\n", piece) if old_mac else piece
    except UnicodeError:
        raise Refusal(
            f"this {codec.upper()} text is cut off or damaged, on this line or after it",
            "Copy the file again.",
            f"{name} line {line}",
        ) from None


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(_CHUNK), b"")


def _ends_in_cr(head: bytes) -> bool:
    return re.match(rb"[^\r\n]*\r+[^\r\n]", head) is not None


def _require_western(stream: IO[bytes], name: str) -> None:
    """Refuse text that is not UTF-8, unless all of it reads as Windows-1252 and as nothing else."""
    stream.seek(0)
    number, unicode, invalid = 1, False, None
    for line in iter(lambda: stream.readline(_CHUNK), b""):
        if not line.isascii():
            where = f"{name} line {number}"
            try:
                line.decode()
                unicode = True
            except UnicodeDecodeError as error:
                ended = error.reason == "unexpected end of data"
                if ended and invalid is None and len(line) < _CHUNK:
                    raise Refusal(
                        "the text is cut off inside a character", "Copy the file again.", where
                    ) from None
                if _NOT_WESTERN.search(line):
                    raise Refusal(
                        "the text is not UTF-8, UTF-16 or Windows-1252", _SAVE, where
                    ) from None
                invalid = invalid or where
                unicode |= not line.decode(errors="ignore").isascii() and b"\xc3" in line
            if unicode and invalid:
                raise Refusal("this line is not UTF-8, though other text here is", _SAVE, invalid)
        number += line.endswith(b"\n")
