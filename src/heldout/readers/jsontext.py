"""The one strict JSON parser. No key may repeat. NaN, which harnesses write, is allowed."""

import gc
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


def parse(data: bytes, name: str, line: int | None = None) -> Any:
    """Parse a whole file or, given its number, one line of it."""
    with suppress(ValueError, RecursionError):
        value = msgspec.json.decode(data)
        if is_faithful(data, value):
            return value
    return _parse_carefully(data, name, line)


def parse_finite(data: bytes, name: str, line: int | None = None) -> Any:
    """As `parse`, for formats in which every number must fit a float and be finite."""
    real, whole = partial(_finite, float), partial(_finite, int)
    hooks = {"parse_float": real, "parse_constant": real, "parse_int": whole}
    return _parse_carefully(data, name, line, **hooks)


def embedded(cell: Any) -> Any:
    """Return the object or list that a cell of text spells, or else the cell."""
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def is_faithful(data: bytes, decoded: Any) -> bool:
    """Return whether msgspec, which keeps only the last of a repeated key, surely lost nothing.

    A lost key takes its colon with it, so it is enough to write the value again and count.
    """
    if b"\\u003" in data and re.search(rb"\\u003[aA]", data):
        return False
    return not _is_deep(decoded) and count(data, ":") == count(msgspec.json.encode(decoded), ":")


def count(data: bytes, character: str) -> int:
    """Count several times as fast as `bytes.count`, and let other threads run meanwhile."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _is_deep(value: Any) -> bool:
    level = [value]
    for _ in range(limits.NESTING):
        level = gc.get_referents(*level)  # All that these lists and objects hold.
        if not level:
            return False
    return True


def _parse_carefully(data: bytes, name: str, line: int | None, **hooks: Any) -> Any:
    where = name if line is None else f"{name} line {line}"
    try:
        if not _is_deep(value := json.loads(data.decode(), object_pairs_hook=_object, **hooks)):
            return value
    except RecursionError:
        pass
    except json.JSONDecodeError as error:
        raise _invalid(error, f"{name} line {line or error.lineno}") from None
    except Refusal as refusal:
        raise Refusal.of(refusal.finding, where) from None
    except UnicodeDecodeError:
        raise Refusal.of("bad_encoding.json", where) from None
    except ValueError:
        raise Refusal.of("too_large.number", where) from None
    raise Refusal.of("too_large", where, limit=limits.NESTING, unit="levels of nesting")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise Refusal.of("bad_json.key_twice", key=key)
    return found


def _finite(kind: Callable[[str], float], text: str) -> float:
    if not math.isfinite(float(text)):
        raise Refusal.of("bad_json.number", text=text)
    return kind(text)


def _invalid(error: json.JSONDecodeError, where: str) -> Refusal:
    rest, key = error.doc[error.pos :].rstrip(), "bad_json"
    if error.msg == "Extra data" and rest.startswith("{"):
        key = "bad_json.second_row"
    elif error.msg.startswith("Unterminated") or re.fullmatch(r"[\w.\\+-]{0,6}", rest):
        key = "bad_json.cut_off"
    elif rest[0] in "}]" and error.doc[: error.pos].rstrip().endswith(","):
        key = "bad_json.last_comma"
    return Refusal.of(key, where, error=error.msg, column=error.colno)
