"""Findings to text and files. Renderers display; they never decide."""

import json
import os
from pathlib import PurePath
from typing import Any, Literal

import msgspec

from heldout.errors import Refusal
from heldout.findings import Findings
from heldout.render import text

Format = Literal["text", "json"]

_SUFFIXES: dict[str, Format] = {".txt": "text", ".json": "json"}


def format_of(path: str | os.PathLike[str]) -> Format:
    """The format that a file's suffix names."""
    suffix = PurePath(path).suffix.lower()
    if suffix not in _SUFFIXES:
        raise Refusal(
            "the suffix names no report format",
            f"End the name in one of {', '.join(_SUFFIXES)}.",
            os.fspath(path),
        )
    return _SUFFIXES[suffix]


def as_json(value: Any) -> str:
    """Strict JSON in ASCII, so that no user's text can act on a terminal or a CI log."""
    content = json.dumps(msgspec.to_builtins(value), indent=2, allow_nan=False)
    return content.replace("##[", "#\\u0023[") + "\n"


def draw(findings: Findings, format: Format) -> str:
    return as_json(findings) if format == "json" else text.draw(findings)
