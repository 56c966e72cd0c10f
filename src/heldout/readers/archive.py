"""Members of a zip file, including those in Zstandard."""

import io
import struct
import sys
import zipfile
import zlib
from typing import IO

from heldout.core.findings import Refusal
from heldout.readers import limits

_ZSTANDARD = 93
_LOCAL_HEADER = struct.Struct("<26xHH")


class Archive:
    """A zip file. Of members with the same name, the last one counts."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._stream, self._name = stream, name
        try:
            self._zip = zipfile.ZipFile(stream)
        except Exception:  # Damage shows as any of a dozen kinds of error.
            raise Refusal.of("damaged_archive", name, kind="zip") from None
        self.members = {member.filename: member for member in self._zip.infolist()}
        size = sum(member.file_size for member in self.members.values())
        limits.require_unpacked(size, stream.seek(0, io.SEEK_END), name)

    def read(self, name: str) -> bytes:
        member = self.members[name]
        limits.require(member.file_size, limits.DOCUMENT, "bytes in a member", self._name)
        # zipfile unpacks bzip2 and LZMA without a bound, whatever size the member declares.
        if member.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
            raise Refusal.of("unsupported_format.packed", self._name, packer="bzip2 or LZMA")
        try:
            if member.compress_type == _ZSTANDARD:
                return self._read_zstandard(member)
            with self._zip.open(member) as content:
                return content.read(member.file_size + 1)
        except Exception:
            raise Refusal.of("damaged_archive", self._name, kind="zip") from None

    def _read_zstandard(self, member: zipfile.ZipInfo) -> bytes:
        """zipfile's own way is slower, and stops after one frame where Inspect writes several."""
        # Imported here, since a plain comparison would pay for it.
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        self._stream.seek(member.header_offset)
        self._stream.seek(sum(_LOCAL_HEADER.unpack(self._stream.read(_LOCAL_HEADER.size))), 1)
        packed = self._stream.read(member.compress_size)
        data = zstd.ZstdDecompressor().decompress(packed, member.file_size + 1)
        if len(data) < member.file_size:
            data = zstd.ZstdFile(io.BytesIO(packed)).read(member.file_size + 1)
        if len(data) != member.file_size or zlib.crc32(data) != member.CRC:
            raise zipfile.BadZipFile
        return data
