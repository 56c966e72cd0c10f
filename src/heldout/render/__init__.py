"""Findings to text and files. Renderers display; they never decide."""

import json
import os
from importlib import import_module
from pathlib import PurePath
from typing import Any, Literal, TypeVar

import msgspec

from heldout.model.errors import Refusal
from heldout.model.findings import Findings, Ranking

Format = Literal["text", "json", "markdown", "html", "junit"]
RankingFormat = Literal["text", "json", "markdown", "html"]
PlainFormat = Literal["text", "json"]
Result = Findings | Ranking
_Result = TypeVar("_Result", bound=Result)

_SUFFIXES: dict[str, Format] = {
    ".txt": "text",
    ".json": "json",
    ".md": "markdown",
    ".html": "html",
    ".xml": "junit",
}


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
    return content.replace("##[", "#\\u0023[").replace("##vso[", "#\\u0023vso[") + "\n"


def without_text(result: _Result) -> _Result:
    """The same result, with no input, expected answer or output in its changed cases."""
    if not isinstance(result, Findings):
        return result
    blank = dict.fromkeys(("input", "expected", "baseline_output", "candidate_output"))
    changes = tuple(msgspec.structs.replace(change, **blank) for change in result.changes)
    return msgspec.structs.replace(result, changes=changes)


def draw(result: Result, format: Format) -> str:
    if format == "json":
        return as_json(result)
    drawn: str = import_module(f"{__name__}.{format}").draw(result)
    return drawn
