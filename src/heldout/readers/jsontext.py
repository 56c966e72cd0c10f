"""The one strict JSON parser. No key may repeat. NaN, which harnesses write, is allowed."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
import numpy as np

from heldout.core.findings import Refusal
from heldout.readers import limits

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise Refusal.of("bad_json.key_twice", key=key)
    return found


def _finite(kind: Callable[[str], float], text: str) -> float:
    value = kind(text)
    if not math.isfinite(float(text)):
        raise Refusal.of("bad_json.number", text=text)
    return value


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


def parse_finite(data: bytes, name: str, line: int | None = None) -> Any:
    """As `parse`, for formats in which every number must fit a float and be finite."""
    real, whole = partial(_finite, float), partial(_finite, int)
    hooks = {"parse_float": real, "parse_constant": real, "parse_int": whole}
    return _parse_carefully(data, name, line, **hooks)


def embedded(cell: Any) -> Any:
    """The object or list that a cell of text spells. Any other cell is given back as it is."""
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def _parse_carefully(data: bytes, name: str, line: int | None, **hooks: Any) -> Any:
    where = name if line is None else f"{name} line {line}"
    deep = Refusal.of("too_large.nesting", where, limit=limits.NESTING)
    try:
        value = json.loads(data.decode(), object_pairs_hook=_object, **hooks)
    except json.JSONDecodeError as error:
        raise _invalid(error, name, line) from None
    except Refusal as refusal:
        raise Refusal.of(refusal.finding, where) from None
    except UnicodeDecodeError:
        raise Refusal.of("bad_encoding.json", where) from None
    except RecursionError:
        raise deep from None
    except ValueError:
        raise Refusal.of("too_large.number", where) from None
    if too_deep(data):
        raise deep
    return value


def _invalid(error: json.JSONDecodeError, name: str, line: int | None) -> Refusal:
    where = f"{name} line {line or error.lineno}"
    rest = error.doc[error.pos :].rstrip()
    if error.msg == "Extra data" and rest.startswith("{"):
        return Refusal.of("bad_json.second_row", where, column=error.colno)
    cut = error.msg.startswith("Unterminated") or re.fullmatch(r"[\w.\\+-]{0,6}", rest)
    key = "bad_json.cut_off" if cut else "bad_json"
    return Refusal.of(key, where, error=error.msg, column=error.colno)
