"""A refusal on the command line: in words on stderr and, on request, as JSON on stdout."""

import json
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from heldout.cli import output
from heldout.core.findings import Choice, Refusal
from heldout.core.wording import as_flag


def show(refusal: Refusal, words: Sequence[str]) -> None:
    """Print a refusal of the command that these words make."""
    command, format = _without_format(words)
    choices = [_described(choice, command) for choice in refusal.choices]
    output.note(f"heldout: refused. {refusal} [{refusal.code}]")
    for number, choice in enumerate(choices, 1):
        output.note(f"  {number}. {choice['says']}")
        output.note(f"     {shlex.join(['heldout', *choice['args']])}")
    if format == "json" and command[:1] != ["replay"]:  # That command has a form of its own.
        said = {"code": refusal.code, "message": str(refusal), "where": refusal.where}
        with suppress(Refusal):  # It may be stdout that cannot be written.
            output.data(json.dumps({"verdict": "refused", **said, "choices": choices}) + "\n")


def _without_format(words: Sequence[str]) -> tuple[list[str], str | None]:
    """Return the command without --format, and that flag's value."""
    command, format, rest = [], None, iter(words)
    for word in rest:
        if word == "--format" or word.startswith("--format="):
            format = word.partition("=")[2] or next(rest, None)
        else:
            command.append(word)
    return command, format


def _described(choice: Choice, command: Sequence[str]) -> dict[str, Any]:
    words = list(command)
    for old, new in choice.runs:
        words[words.index(old)] = new
    added = [word for option in choice.options for word in shlex.split(as_flag(*option))]
    return {"args": [*words, *added], "says": choice.says.message, **choice.figures}
