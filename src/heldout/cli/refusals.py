"""A refusal on the command line: in words on stderr and, on request, as JSON on stdout."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from heldout.cli import output
from heldout.core.findings import Choice, Refusal
from heldout.core.options import replaces
from heldout.core.wording import as_flag


def answer(refusal: Refusal, words: Sequence[str]) -> list[str] | None:
    """Print the refusal of a command. Return the command of any choice that the user then picks."""
    command, format = _without_format(words)
    choices = [_describe(choice, command) for choice in refusal.choices]
    output.note(f"heldout: refused. {refusal} [{refusal.code}]")
    for number, choice in enumerate(choices, 1):
        output.note(f"  {number}. {choice['says']}")
        output.note(f"     {shlex.join(['heldout', *choice['args']])}")
    if format == "json" and command[:1] != ["replay"]:  # That command has a form of its own.
        said = {"code": refusal.code, "message": str(refusal), "where": refusal.where}
        with suppress(Refusal):  # It may be stdout that cannot be written.
            output.data(json.dumps({"verdict": "refused", **said, "choices": choices}) + "\n")
    # A pipe that was a run cannot be read again.
    if not choices or not _is_attended() or format == "json" or any(map(_is_pipe, command)):
        return None
    commands = {str(number): choice["args"] for number, choice in enumerate(choices, 1)}
    while True:
        output.note(f"Pick a number from 1 to {len(commands)}, or press Enter to stop:")
        if not (picked := sys.stdin.readline().strip()):
            return None
        if picked in commands:
            chosen = [*commands[picked], *(["--format", format] if format else [])]
            output.note(f"The command to keep: {shlex.join(['heldout', *chosen])}")
            return chosen


def _is_attended() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))


def _is_pipe(word: str) -> bool:
    return os.path.exists(word) and not (os.path.isfile(word) or os.path.isdir(word))


def _without_format(words: Sequence[str]) -> tuple[list[str], str | None]:
    """Return the command without --format, and that flag's value."""
    command, format, rest = [], None, iter(words)
    for word in rest:
        if word == "--format" or word.startswith("--format="):
            format = word.partition("=")[2] or next(rest, None)
        else:
            command.append(word)
    return command, format


def _describe(choice: Choice, command: Sequence[str]) -> dict[str, Any]:
    """Return a choice as JSON, with the whole command line that takes it."""
    words, rest = [], iter(command)
    for word in rest:  # Leave out each flag that the choice gives anew.
        flag, equals, value = word.partition("=")
        given = [o for o in choice.options if flag == as_flag(o[0]) and isinstance(o[1], str)]
        spelled = [word] if equals or not given else [word, value := next(rest, "")]
        if not any(replaces(option, (option[0], value)) for option in given):
            words += spelled
    for old, new in choice.runs:
        words[words.index(old)] = new
    added = [word for option in choice.options for word in shlex.split(as_flag(*option))]
    end = words.index("--") if "--" in words else len(words)  # No flag is read after that.
    words[end:end] = added
    return {"args": words, "says": choice.says.message, **choice.figures}
