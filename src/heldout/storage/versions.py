"""Format versions of stored files. A format is named like `heldout-seal/v1`."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec

from heldout.core.findings import Refusal

T = TypeVar("T")

# From the JSON object of one version to that of the next.
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]

_NAME = re.compile(r"(.+)v([1-9][0-9]{0,8})")


def require_known(stated: object, current: str, where: str) -> int:
    """Return the version of a stated format, which must be `current` or an earlier version of it.

    Raises:
        Refusal: If it is a later version.
        ValueError: If it is no version of that format. The caller knows what such damage means.
    """
    family, latest = _split(current)
    stated_family, version = _split(stated)
    if stated_family != family:
        raise ValueError(f"its format is not {current}")
    if version > latest:
        raise Refusal.of("newer_format", where, stated=stated, current=current)
    return version


def load(
    content: bytes,
    kind: type[T],
    current: str,
    where: str,
    *,
    field: str = "format",
    upgrades: Mapping[int, Upgrade] | None = None,
) -> T:
    """Return a stored JSON object, whose `field` names its format, as a `kind`.

    `upgrades[n]` turns version n into version n + 1. The stored file is never rewritten.

    Raises:
        Refusal: If a newer heldout wrote it.
        ValueError: If it is damaged, or is in another format. `msgspec.DecodeError` is one.
    """
    stated = msgspec.json.decode(content, type=dict[str, msgspec.Raw]).get(field, b"null")
    version = require_known(msgspec.json.decode(stated), current, where)
    steps = [step for start, step in sorted((upgrades or {}).items()) if start >= version]
    if not steps:
        return msgspec.json.decode(content, type=kind)
    document = msgspec.json.decode(content)
    for step in steps:
        document = step(document)
    return msgspec.convert(document | {field: current}, kind)


def _split(name: object) -> tuple[str | None, int]:
    match = _NAME.fullmatch(name) if isinstance(name, str) else None
    return (match[1], int(match[2])) if match else (None, 0)
