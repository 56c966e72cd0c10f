"""Whether a system is the one that gave the kept batches, as far as that can be seen.

Its identity must not change. What it only uses may, since a log's name or a rate limit can change
between two starts of one system.
"""

import hashlib
import inspect
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import CodeType

from heldout.runner.command import Command
from heldout.runner.function import Function
from heldout.runner.order import digest
from heldout.runner.work import BatchRecord

System = Command | Function
# Values, each with the name of the variable that it was checkpoint through, if any.
_Pieces = Iterator[tuple[str, object]]
# The version of what changed while a batch ran. It is taken for the system's own, like a log.
_WRITTEN = ""
_FIRST_BYTES = 2**24


def identity(system: System) -> str:
    """Return a digest of a command's words, or of a function's code and what was bound to it."""
    if isinstance(system, Command):
        return digest(system.words)
    return digest([ascii(piece) for name, piece in _pieces(system, set()) if not name])


def used(system: System | None, role: str) -> dict[str, str]:
    """Return the version of each file that a command names, or variable that a function reads."""
    found: dict[str, str] = {}
    if not isinstance(system, Command):
        for name, piece in _pieces(system, set()):
            if name:
                found[f"{role}: {name}"] = digest([found.get(f"{role}: {name}"), ascii(piece)])
        return found
    for path in filter(os.path.isfile, (word.rpartition("=")[2] for word in system.words)):
        with suppress(OSError), open(path, "rb") as file:
            start = hashlib.sha256(file.read(_FIRST_BYTES)).hexdigest()
            found[path] = f"{start} {os.path.getsize(path)}"
    return found


def mark_written(before: dict[str, str], after: dict[str, str]) -> dict[str, str]:
    """Return the versions after a batch, with a mark for those that changed while it ran."""
    return {name: now if now == before.get(name) else _WRITTEN for name, now in after.items()}


def versions(batches: Sequence[BatchRecord]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for name, version in (pair for done in batches for pair in done.used.items()):
        found.setdefault(name, set()).add(version)
    return {name: seen for name, seen in found.items() if _WRITTEN not in seen}


def edited(now: dict[str, str], batches: Sequence[BatchRecord]) -> list[str]:
    """Return the files and variables whose present version none of these batches was run with."""
    return [
        name for name, seen in versions(batches).items() if name in now and now[name] not in seen
    ]


def _pieces(value: object, seen: set[int], name: str = "") -> _Pieces:
    """Text and fractions may be a prompt or a temperature. A whole number may be a counter."""
    if isinstance(value, str | float):
        yield name, value
    elif isinstance(value, CodeType):
        yield name, (value.co_code, value.co_names)
        yield from _given(value.co_consts, seen, name)
    elif callable(value) and not isinstance(value, type) and id(value) not in seen:
        seen.add(id(value))
        yield name, getattr(value, "__qualname__", type(value).__qualname__)
        if isinstance(value, partial):
            yield from _given((value.func, *value.args, *value.keywords.items()), seen, name)
        elif inspect.isfunction(value):
            defaults = (value.__defaults__, *(value.__kwdefaults__ or {}).values())
            yield from _given((value.__code__, defaults), seen, name)
            yield from _variables(value, seen, name)
        else:
            yield from _pieces(value.__func__, seen, name) if inspect.ismethod(value) else ()
            for key, each in getattr(getattr(value, "__self__", value), "__dict__", {}).items():
                yield from _pieces(each, seen, name or key) if not callable(each) else ()


def _given(value: object, seen: set[int], name: str) -> _Pieces:
    if isinstance(value, tuple):
        for each in value:
            yield from _given(each, seen, name)
    else:
        yield from [(name, value)] if isinstance(value, int) else _pieces(value, seen, name)


def _variables(function: Function, seen: set[int], name: str) -> _Pieces:
    with suppress(ValueError):  # A variable that it closes over is not set yet.
        variables = inspect.getclosurevars(function)
        for value in variables.nonlocals.values():
            yield from _pieces(value, seen, name)
        for key, value in sorted(variables.globals.items()):
            helper = inspect.isfunction(value) and value.__module__ == function.__module__
            if helper or isinstance(value, str) or (key.isupper() and isinstance(value, float)):
                yield from _pieces(value, seen, key)
