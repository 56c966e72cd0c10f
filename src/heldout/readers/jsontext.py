"""JSON as harnesses write it: NaN is allowed, and a key that repeats is not."""

import json
from collections import Counter
from typing import Any

from heldout.errors import Refusal, quoted


class _RepeatedKey(Exception):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise _RepeatedKey(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return found


def parse(data: bytes, name: str, line: int | None = None) -> Any:
    """Parse a whole file or, given its number, one line of it."""
    where = name if line is None else f"{name} line {line}"
    try:
        return json.loads(data.decode(), object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        cut = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
        problem = "the JSON is cut off" if cut else f"this is not valid JSON ({error.msg})"
        raise Refusal(
            f"{problem} at column {error.colno}",
            "If the run was interrupted, finish it or copy the file again; else repair that line.",
            f"{name} line {line or error.lineno}",
        ) from None
    except _RepeatedKey as error:
        raise Refusal(
            f"the key {quoted(error.args[0])} appears twice in one object",
            "Keep one, since a reader would silently drop the other.",
            where,
        ) from None
    except UnicodeDecodeError:
        raise Refusal("the text is not UTF-8", "Save the file as UTF-8.", where) from None
    except (RecursionError, ValueError):
        raise Refusal(
            "the JSON is nested too deeply or holds an enormous number",
            "Check that this is a results file.",
            where,
        ) from None
