"""Members of a zip file, including those in Zstandard."""

import copy
import struct
import sys
import zipfile
import zlib
from typing import IO, Any

from heldout.model.errors import Refusal
from heldout.readers.files import limits

_ZSTANDARD = 93
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    RuntimeError,
    ValueError,
    OverflowError,
    OSError,
)
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, _ZSTANDARD)


class Archive:
    """A zip file. Of members with the same name, the last one counts."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._name = name
        try:
            self._zip = zipfile.ZipFile(stream)
        except _DAMAGE:
            raise self._damaged("its list of members is missing") from None
        self.members = {member.filename: member for member in self._zip.infolist()}
        total = sum(member.file_size for member in self.members.values())
        self._size = stream.seek(0, 2)
        if total > (most := limits.unpacked(self._size)):
            raise limits.exceeded(f"this zip file unpacks to more than {limits.size(most)}", name)

    def read(self, name: str) -> bytes:
        member = self.members[name]
        if member.file_size > limits.DOCUMENT:
            raise limits.exceeded(
                f"a member unpacks to more than {limits.size(limits.DOCUMENT)}", self._name
            )
        # zipfile unpacks bzip2 and LZMA without a bound, whatever size the member declares.
        if member.compress_type not in _METHODS or member.compress_size > self._size:
            raise self._damaged("a member is not packed with Deflate or Zstandard")
        try:
            if member.compress_type == _ZSTANDARD:
                return self._read_zstandard(member)
            with self._zip.open(member) as content:
                return content.read(member.file_size + 1)
        except _DAMAGE:
            raise self._damaged("a member does not unpack") from None

    def _read_zstandard(self, member: zipfile.ZipInfo) -> bytes:
        """zipfile's own support stops after one frame, and Inspect writes several."""
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        raw: Any = copy.copy(member)
        raw.compress_type, raw.file_size, raw.CRC = zipfile.ZIP_STORED, member.compress_size, None
        try:
            with self._zip.open(raw) as packed, zstd.ZstdFile(packed) as content:
                data = content.read(member.file_size + 1)
        except zstd.ZstdError:
            raise zipfile.BadZipFile from None
        if len(data) != member.file_size or zlib.crc32(data) != member.CRC:
            raise zipfile.BadZipFile
        return data

    def _damaged(self, symptom: str) -> Refusal:
        return Refusal(
            f"this zip file is cut off or damaged: {symptom}",
            "Copy it again, or wait until the run that writes it has finished.",
            self._name,
        )
