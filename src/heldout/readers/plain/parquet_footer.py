"""How large a Parquet file is once unpacked. Its footer says so, but Polars does not tell."""

import io
from typing import IO, Any

_ROW_GROUPS, _TOTAL_BYTE_SIZE = 4, 2  # Field numbers in parquet.thrift.


def unpacked_size(stream: IO[bytes]) -> int:
    """Raises ValueError if the footer is missing or damaged."""
    try:
        stream.seek(-8, io.SEEK_END)
        length, mark = int.from_bytes(stream.read(4), "little"), stream.read()
        if mark != b"PAR1" or length + 8 > stream.tell():
            raise ValueError("it has no footer")
        stream.seek(-8 - length, io.SEEK_END)
        groups = _struct(io.BytesIO(stream.read(length))).get(_ROW_GROUPS, [])
        return sum(abs(group[_TOTAL_BYTE_SIZE]) for group in groups)
    except (LookupError, TypeError, OverflowError, RecursionError):
        raise ValueError("its footer is damaged") from None


def _struct(data: io.BytesIO) -> dict[int, Any]:
    """A struct in Thrift's compact protocol, keeping only numbers, lists and structs."""
    fields, number = {}, 0
    while first := data.read(1)[0]:
        step, kind = divmod(first, 16)
        number = number + step if step else _value(data, 5)
        fields[number] = None if kind in (1, 2) else _value(data, kind)
    return fields


def _value(data: io.BytesIO, kind: int) -> Any:
    match kind:
        case 1 | 2 | 3:
            return data.read(1)[0]
        case 4 | 5 | 6:
            zigzag = _varint(data)
            return (zigzag >> 1) ^ -(zigzag & 1)
        case 7 | 8:
            data.seek(8 if kind == 7 else _varint(data), io.SEEK_CUR)
            return data.getbuffer()[data.tell() - 1]  # Fails past the end.
        case 9 | 10:
            count, inner = divmod(data.read(1)[0], 16)
            return [_value(data, inner) for _ in range(_varint(data) if count == 15 else count)]
        case 12:
            return _struct(data)
    raise LookupError(kind)


def _varint(data: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = data.read(1)[0]
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise OverflowError
