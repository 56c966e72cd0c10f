"""Members of a zip file, including those in Zstandard, which zipfile reads only from 3.14."""

import struct
import zipfile
import zlib
from typing import IO

from heldout.errors import Refusal

_ZSTANDARD = 93
_LOCAL_HEADER = struct.Struct("<4s22xHH")
MAX_MEMBER = 1 << 30


class Archive:
    """A zip file. Of members with the same name, the last one counts."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._stream = stream
        self._name = name
        try:
            self._zip = zipfile.ZipFile(stream)
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError):
            raise self._damaged("its list of members is missing") from None
        self.members = {member.filename: member for member in self._zip.infolist()}

    def read(self, name: str) -> bytes:
        member = self.members[name]
        if member.file_size > MAX_MEMBER:
            raise Refusal(
                f"a member unpacks to more than {MAX_MEMBER >> 20:,} MiB",
                "Check that this is a results file.",
                self._name,
            )
        try:
            if member.compress_type == _ZSTANDARD:
                return self._read_zstandard(member)
            with self._zip.open(member) as content:
                return content.read(member.file_size + 1)
        except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError, ValueError):
            raise self._damaged("a member does not unpack") from None

    def _read_zstandard(self, member: zipfile.ZipInfo) -> bytes:
        import zstandard

        self._stream.seek(member.header_offset)
        _, name_size, extra_size = _LOCAL_HEADER.unpack(self._stream.read(_LOCAL_HEADER.size))
        self._stream.seek(name_size + extra_size, 1)
        packed = self._stream.read(member.compress_size)
        try:
            reader = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
            data = reader.read(member.file_size + 1)
        except zstandard.ZstdError:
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
