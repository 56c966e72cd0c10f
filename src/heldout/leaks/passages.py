"""The stretches of a row or of a text file that are compared with the cases."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from heldout.leaks.words import valid

# A cell and a whole file are texts in their own right. A line, and any other part, only helps to
# find an edited copy in a longer text; a block is searched for quotes. A label, such as the
# class `lost_card`, is no copy of the case "Lost card".
Role = Literal["cell", "label", "file", "block", "line", "part"]
Passage = tuple[str, Role, int, int]  # With its first and last line, or its row twice.

_LABELS = ("role", "from", "type")  # The keys of a chat message that are not its text.
_STRING = re.compile(r""""((?:[^"\\]|\\.)*+)"|(?<!\w)'((?:[^'\\]|\\.|'')*+)'""")
_LABELLED = re.compile(r"\W*\w+(?: \w+)?: +(.+)")
_FOLD = re.compile(r"\\(?:x\w\w|u\w{4}|U\w{8})\\$")  # YAML breaks a line even inside a word.
_SHORTEST = 7  # Characters. No shorter part can hold a case that is looked for in parts.


def strings(value: Any, *, keys: bool = False) -> list[str]:
    """The texts in a cell, which may hold chat messages or other JSON. Labels are left out."""
    if isinstance(value, str):
        if not value.startswith(("[", "{")):
            return [valid(value)]
        try:
            parsed = json.loads(value)
        except (ValueError, RecursionError):
            return [valid(value)]
        return _leaves(parsed, keys) or [valid(value)]
    return _leaves(value, keys)


def _leaves(value: Any, keys: bool) -> list[str]:
    found, waiting = [], [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            found.append(valid(value))
        elif isinstance(value, list):
            waiting.extend(reversed(value))
        elif isinstance(value, dict):
            for key in sorted(value, reverse=True):
                if not (key in _LABELS and is_name(value[key])):
                    waiting.append(value[key])
                if keys and not is_name(key):
                    waiting.append(key)
    return found


def is_name(value: object) -> bool:
    return isinstance(value, str) and value.isascii() and value.replace(".", "_").isidentifier()


def of_row(cells: Iterable[Any], row: int) -> Iterator[Passage]:
    for cell in cells:
        texts = strings(cell, keys=True)
        if len(texts) > 1:
            texts.append("\n".join(strings(cell)))
        if isinstance(cell, str) and cell.startswith(("[", "{")) and texts != [cell]:
            texts.append(valid(cell))
        for text in texts:
            yield text, "label" if "_" in text and is_name(text) else "cell", row, row


def of_text(text: str, first: int, *, whole: bool) -> Iterator[Passage]:
    """A text that starts on line `first`; then its paragraphs, lines and string literals."""
    lines = _unfolded(text.replace("\r\n", "\n").removesuffix("\n").split("\n"))
    yield "\n".join(lines), "file" if whole else "block", first, first + len(lines) - 1
    start = 0
    for at, line in enumerate([*lines, ""]):
        if not line.strip():
            if at - start > 1:
                yield "\n".join(lines[start:at]), "part", first + start, first + at - 1
            start = at + 1
        elif len(line) >= _SHORTEST:
            yield line, "line", first + at, first + at
            for part in _parts(line):
                yield part, "part", first + at, first + at


def _parts(line: str) -> Iterator[str]:
    if labelled := _LABELLED.match(line):
        yield labelled[1]
    for double, single in _STRING.findall(line):
        if len(double or single) >= _SHORTEST:
            yield double or single


def _unfolded(lines: list[str]) -> list[str]:
    for at in reversed(range(len(lines) - 1)):
        if lines[at].endswith("\\") and _FOLD.search(lines[at][-11:]):
            lines[at], lines[at + 1] = lines[at][:-1] + lines[at + 1].lstrip(), ""
    return lines
