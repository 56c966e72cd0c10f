"""A grader's settings as text, by which two runs are seen to have been graded alike."""

import json
import re
from collections.abc import Mapping
from typing import Any

# Settings that say how a grader is reached, not how it grades. Some are secrets.
_PLUMBING = re.compile(
    r".*(apikey|secret|password|credentials?|accesskey|baseurl|apihost|endpoint).*"
    r"|(auth|access|api|session|bearer|hf)?token|(extra|default)?headers|env|organization"
    r"|max(retries|connections|concurrency)|adaptiveconnections|cache|delay|verbose|batch|device"
)
_FOLDERS = re.compile(r"^(?:file://)?(?:(?:~?/|[A-Za-z]:[\\/])(?:[^\\/\n]+[\\/])+|\./)?")
_EMPTY: tuple[object, ...] = (None, "", [], {})
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")


def _clean(value: Any, parent: str = "") -> Any:
    """Return settings without key order, empty values, secrets or a machine's folders."""
    if isinstance(value, Mapping):
        kept = {
            str(key): cleaned
            for key, inner in value.items()
            if not _PLUMBING.fullmatch(word := re.sub(r"[\W_]", "", str(key).lower()))
            # A client's timeout is plumbing. One that a scorer gives the answer's code is not.
            and not ("timeout" in word and parent == "config")
            and (cleaned := _clean(inner, word)) not in _EMPTY
        }
        if kept.keys() == {"model"}:
            return kept["model"]
        return dict(sorted(kept.items(), key=lambda item: (item[0] != "model", item[0])))
    if isinstance(value, list | tuple):
        return [_clean(inner) for inner in value]
    if isinstance(value, str):
        text = _ADDRESS.sub(">", value).replace("\r\n", "\n").strip()
        is_path = text.startswith("file://") or re.fullmatch(r"[^\n*?+^$|]+\.\w{1,6}", text)
        return _FOLDERS.sub("", text) if is_path else text
    return int(value) if isinstance(value, float) and value.is_integer() else value


def describe(settings: Any) -> str:
    """Return a grader's settings as text that is equal for equal graders. The judge comes first."""
    cleaned = _clean(settings)
    if cleaned in _EMPTY:
        return "default settings"
    return cleaned if isinstance(cleaned, str) else json.dumps(cleaned, ensure_ascii=False)


def by_metric(graders: Mapping[str, str]) -> str | None:
    """Return a cell of `columns.GRADER` for a row whose metrics have graders of their own."""
    return "\0" + json.dumps(graders, sort_keys=True) if graders else None
