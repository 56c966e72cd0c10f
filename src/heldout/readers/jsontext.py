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
from heldout.core.wording import quoted
from heldout.readers import limits

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


class _Flaw(Exception):
    """A problem and its remedy."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise _Flaw(
            f"the key {quoted(key)} appears twice in one object",
            "Keep one, since a reader would silently drop the other.",
        )
    return found


def _finite(kind: Callable[[str], float], text: str) -> float:
    value = kind(text)
    if not math.isfinite(float(text)):
        raise _Flaw(
            f"{quoted(text)} is enormous or not a finite number",
            "Correct the program that wrote it.",
        )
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
    deep = limits.exceeded(f"the JSON is nested more than {limits.NESTING} deep", where)
    try:
        value = json.loads(data.decode(), object_pairs_hook=_object, **hooks)
    except json.JSONDecodeError as error:
        raise _invalid(error, name, line) from None
    except _Flaw as flaw:
        raise Refusal.of(
            "bad_json.value", where, args=flaw.args[0], other_args=flaw.args[1]
        ) from None
    except UnicodeDecodeError:
        raise Refusal.of("bad_encoding.json", where) from None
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
        return Refusal.of("bad_json.second_row", where, colno=error.colno)
    cut = error.msg.startswith("Unterminated") or re.fullmatch(r"[\w.\\+-]{0,6}", rest)
    problem = "the JSON is cut off" if cut else f"this is not valid JSON ({error.msg})"
    return Refusal.of("bad_json", where, problem=problem, colno=error.colno)
