"""JSON as harnesses write it: NaN is allowed, and a key that repeats is not."""

import json
import re
from collections import Counter
from typing import Any

import msgspec
import numpy as np

from heldout.model.errors import Refusal, quoted
from heldout.readers.files import limits

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


class _RepeatedKey(Exception):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise _RepeatedKey(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return found


def too_deep(data: bytes) -> bool:
    """Whether valid JSON is nested past the limit."""
    if len(data) <= limits.NESTING:
        return False
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = data.translate(_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    steps = np.frombuffer(re.sub(rb'"[^"]*"?', b"", marks), np.int8)
    return bool(steps.cumsum(dtype=np.int32).max(initial=0) > limits.NESTING)


def is_faithful(data: bytes, decoded: Any) -> bool:
    """Whether msgspec, which keeps only the last of a repeated key, surely lost nothing.

    A lost key takes its colon with it, so it is enough to write the value again and count.
    """
    if b"\\u003a" in data or b"\\u003A" in data:
        return False
    return data.count(b":") == msgspec.json.encode(decoded).count(b":") and not too_deep(data)


def parse(data: bytes, name: str, line: int | None = None) -> Any:
    """Parse a whole file or, given its number, one line of it."""
    try:
        value = msgspec.json.decode(data)
        if is_faithful(data, value):
            return value
    except (ValueError, RecursionError):
        pass
    return _parse_carefully(data, name, line)


def _parse_carefully(data: bytes, name: str, line: int | None) -> Any:
    where = name if line is None else f"{name} line {line}"
    deep = limits.exceeded(f"the JSON is nested more than {limits.NESTING} deep", where)
    try:
        value = json.loads(data.decode(), object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise _invalid(error, name, line) from None
    except _RepeatedKey as error:
        raise Refusal(
            f"the key {quoted(error.args[0])} appears twice in one object",
            "Keep one, since a reader would silently drop the other.",
            where,
        ) from None
    except UnicodeDecodeError:
        raise Refusal("the text is not UTF-8", "Save the file as UTF-8.", where) from None
    except RecursionError:
        raise deep from None
    except ValueError:
        raise limits.exceeded("a number has thousands of digits", where) from None
    if too_deep(data):
        raise deep
    return value


def _invalid(error: json.JSONDecodeError, name: str, line: int | None) -> Refusal:
    where = f"{name} line {line or error.lineno}"
    rest = error.doc[error.pos :].rstrip()
    if error.msg == "Extra data" and rest.startswith("{"):
        return Refusal(
            f"a second row starts at column {error.colno}",
            "Write each row on one line of its own.",
            where,
        )
    cut = error.msg.startswith("Unterminated") or re.fullmatch(r"[\w.\\+-]{0,6}", rest)
    problem = "the JSON is cut off" if cut else f"this is not valid JSON ({error.msg})"
    return Refusal(
        f"{problem} at column {error.colno}",
        "If the run was interrupted, finish it or copy the file again; else repair that line.",
        where,
    )
