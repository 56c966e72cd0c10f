"""What a case asked and expected, under the names and in the shapes that people use for them."""

import re
from collections.abc import Mapping
from typing import Any

from heldout.core.report import Message
from heldout.readers import cells, paths
from heldout.schema import names

INPUTS = ("question", "prompt", "query", "problem", "instruction", "messages", "conversation")
ANSWERS = (
    *("solution", "reference", "reference_answer", "expected_answer", "correct_answer"),
    *("gold_answer", "references", "answer", "answers"),
)
CHOICES = ("choices", "options")
# Where the arms differ in one of these, it is what they produced.
PRODUCED = ("solution", "answer", "model_answer", "model_output", "generation", "answers")
_REASONS = ("reason", "explanation", "rationale", "justification", "feedback", "reasoning")
_GRADERS = ("judge", "grader")


def reasons(metric: str) -> list[str]:
    """Return the names that a grader's reason for this metric may have, the closest first."""
    owners = dict.fromkeys([metric, re.sub(r"[._]score$", "", metric), *_GRADERS])
    own = (f"{owner}{joint}{word}" for owner in owners for joint in "_." for word in _REASONS)
    return [*own, *_REASONS]


def may_group(column: str) -> bool:
    """Return whether a column may be a category, as it names no role and none of a case's texts."""
    name = cells.normal_name(column)
    texts = (*INPUTS, *ANSWERS, *CHOICES, *PRODUCED, *names.CONTRACT)
    return name not in names.KNOWN and name not in texts and not name.endswith(_REASONS)


def parsed(value: object) -> Any:
    """Return a cell's object or list, if it holds one."""
    return paths.parsed(value.lstrip()) if isinstance(value, str) else value


def messages(value: object) -> list[Message]:
    """Return a list of messages in the usual layouts, also if an object holds only that."""
    found = parsed(value)
    if isinstance(found, dict) and len(found) == 1:
        found = parsed(*found.values())
    if not isinstance(found, list) or not all(isinstance(each, dict) for each in found):
        return []
    roles = [each.get("role", each.get("from")) for each in found]
    if not all(isinstance(role, str) for role in roles):
        return []
    return [Message(role, _said(each)) for role, each in zip(roles, found, strict=True)]


def _said(message: Mapping[str, Any]) -> str:
    content: Any = next(filter(None, map(message.get, ("content", "value", "parts"))), [])
    parts = content if isinstance(content, list) else [content]
    calls = message.get("tool_calls")
    return "\n".join(map(_part, [*parts, *(calls if isinstance(calls, list) else ())]))


def _part(part: object) -> str:
    if isinstance(part, dict) and isinstance(part.get("text"), str):
        return str(part["text"])
    if isinstance(part, dict) and str(part.get("type")).startswith(("image", "audio", "video")):
        return f"[{part['type']}]"
    return cells.text_of(part) or ""


def choices(value: object) -> list[str]:
    """Return a question's options, each with its own label or else with its letter."""
    found = parsed(value)
    if isinstance(found, dict) and all(type(found.get(key)) is list for key in ("label", "text")):
        found = dict(zip(map(str, found["label"]), found["text"], strict=False))
    if isinstance(found, list):
        found = {chr(65 + n) if n < 26 else str(n - 25): each for n, each in enumerate(found)}
    if not isinstance(found, dict):
        return []
    return [f"{label}) {cells.text_of(text)}" for label, text in found.items()]
