"""Whether a system is the one that gave the kept batches, as far as that can be seen.

Its identity must not change. What it only uses may, since a log's name or a rate limit can change
between two starts of one system.
"""

import hashlib
import inspect
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType

from heldout.runner.command import Command
from heldout.runner.function import Function
from heldout.runner.work import BatchRecord, digest
from heldout.storage import repository

System = Command | Function
# Values, each with the name of the variable that it was reached through, if any.
_Pieces = Iterator[tuple[str, object]]
# The version of what changed while a batch ran. It is taken for the system's own, like a log.
_WRITTEN = ""
_COMMITTED = "as committed"
_FIRST_BYTES = 2**24
# In a command, what may be a key: a value that is named so, a login in a URL, or a random string.
_SECRET = re.compile(
    r"(?i)(?:(?:key|token|secret|passw(?:or)?d|auth\w*|bearer)[\"']?[=: ]+[\"']?)+(\S+)"
    r"|://(\S+)@|([\w+-]*(?=[a-z]*\d)[a-z\d]{16}[\w+/-]*)"
)


def by_role(
    baseline: str | Function | None, candidates: Sequence[str | Function]
) -> dict[str, System]:
    """Return the systems by their roles, which also name their parts of a work folder."""
    given = {} if baseline is None else {"baseline": baseline}
    for number, each in enumerate(candidates, 1):
        given["candidate" if len(candidates) == 1 else f"candidate-{number}"] = each
    return {r: Command.parse(s, r) if isinstance(s, str) else s for r, s in given.items()}


def names(systems: Mapping[str, System | None]) -> dict[str, str]:
    """Return a name for each system: a function's own, or the words that set a command apart."""
    words = {r: _words_without_secrets(s) for r, s in systems.items() if isinstance(s, Command)}
    shared = set.intersection(*map(set, words.values())) if len(words) > 1 else set()
    found: dict[str, str] = {}
    for role, own in words.items():
        name = " ".join([word for word in own if word not in shared] or own)
        found[role] = f"{name} ({role})" if name in found.values() else name
    for role, each in systems.items():
        if callable(each) and getattr(each, "__name__", "").isidentifier():
            found[role] = each.__name__
    return found


def _words_without_secrets(command: Command) -> list[str]:
    def hide(found: re.Match[str]) -> str:
        return found[0].replace(found[found.lastindex or 0], "***")

    return _SECRET.sub(hide, " ".join(command.words)).split()


def identity(system: System) -> str:
    """Return a digest of a command's words, or of a function's code and what was bound to it."""
    if isinstance(system, Command):
        return digest(system.words)
    return digest([ascii(piece) for name, piece in _pieces(system, set()) if not name])


def used_versions(system: System | None, role: str) -> dict[str, str]:
    """Return the version of each file that a command names, or variable that a function reads."""
    found: dict[str, str] = {}
    if not isinstance(system, Command):
        for name, piece in _pieces(system, set()):
            if name:
                found[f"{role}: {name}"] = digest([found.get(f"{role}: {name}"), ascii(piece)])
        return found
    named = (word.rpartition("=")[2] for word in system.words)
    return {path: _version(path) for path in filter(os.path.isfile, named)}


def _version(path: str | Path) -> str:
    with suppress(OSError), open(path, "rb") as file:
        return f"{hashlib.sha256(file.read(_FIRST_BYTES)).hexdigest()} {os.path.getsize(path)}"
    return (os.path.isdir(path) and repository.commit(Path(path))) or "absent"  # A submodule.


def changed_since(commit: str | None, ignored: Sequence[str]) -> dict[str, str]:
    """Return the version of each tracked file that differs from a commit, if there is one."""
    root = repository.root_of(Path.cwd()) or Path.cwd()
    try:
        listing = repository.git(root, "diff", "-z", "--name-only", commit, "--") if commit else b""
    except repository.GitFailed:  # This clone lacks the commit.
        return {"the repository": str(repository.commit(root))}
    own = [Path(path).resolve() for path in ignored]
    changed = (os.fsdecode(name) for name in listing.split(b"\0") if name)
    return {n: _version(root / n) for n in changed if not any(map((root / n).is_relative_to, own))}


def mark_written(before: dict[str, str], after: dict[str, str]) -> dict[str, str]:
    """Return the versions after a batch, with a mark for those that changed while it ran."""
    return {name: now if now == before.get(name) else _WRITTEN for name, now in after.items()}


def versions_seen(
    arms: Sequence[Sequence[BatchRecord]], tracked_now: Mapping[str, str] = {}
) -> dict[str, set[str]]:
    """Return the versions that these arms' batches were run with, of all but what they write."""
    found: dict[str, set[str]] = {}
    for name, version in (pair for arm in arms for done in arm for pair in done.used.items()):
        found.setdefault(name, set()).add(version)
    found = {name: seen for name, seen in found.items() if _WRITTEN not in seen}
    watched = [[done.tracked for done in arm if done.tracked is not None] for arm in arms]
    for name in set(tracked_now).union(*(each for arm in watched for each in arm)):
        by_arm = [{each.get(name, _COMMITTED) for each in arm} for arm in watched if arm]
        if by_arm and {_WRITTEN} not in by_arm:  # A log changes in every batch, and an edit in few.
            found.setdefault(name, set().union(*by_arm))
    return found


def find_edited(
    used: Mapping[str, str], tracked: Mapping[str, str], arms: Sequence[Sequence[BatchRecord]]
) -> list[str]:
    """Return the files and variables whose present version none of these batches was run with."""
    once = {name for arm in arms for done in arm for name in done.tracked or ()}
    now = {**dict.fromkeys(once, _COMMITTED), **tracked, **used}
    seen = versions_seen(arms, tracked)
    return [name for name, version in now.items() if version not in seen.get(name, {version})]


def _pieces(value: object, seen: set[int], name: str = "") -> _Pieces:
    """Yield a function's code, texts and fractions. A whole number may be a mere counter."""
    if isinstance(value, str | float):
        yield name, value
    elif isinstance(value, CodeType):
        yield name, (value.co_code, value.co_names)
        yield from _bound_pieces(value.co_consts, seen, name)
    elif callable(value) and not isinstance(value, type) and id(value) not in seen:
        seen.add(id(value))
        yield name, getattr(value, "__qualname__", type(value).__qualname__)
        if isinstance(value, partial):
            yield from _bound_pieces((value.func, *value.args, *value.keywords.items()), seen, name)
        elif inspect.isfunction(value):
            defaults = (value.__defaults__, *(value.__kwdefaults__ or {}).values())
            yield from _bound_pieces((value.__code__, defaults), seen, name)
            yield from _variables(value, seen, name)
        else:
            yield from _pieces(value.__func__, seen, name) if inspect.ismethod(value) else ()
            for key, each in getattr(getattr(value, "__self__", value), "__dict__", {}).items():
                yield from _pieces(each, seen, name or key) if not callable(each) else ()


def _bound_pieces(value: object, seen: set[int], name: str) -> _Pieces:
    """Yield the pieces of constants and arguments, among which whole numbers count too."""
    if isinstance(value, tuple):
        for each in value:
            yield from _bound_pieces(each, seen, name)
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
