"""Format versions of stored files. A format is named like `heldout-seal/v1`."""

import re
from typing import TypeVar

import msgspec

from heldout.core.findings import Refusal

T = TypeVar("T")


def require_known(stated: object, current: str, where: str) -> None:
    """Check that a stated format is `current`, or an earlier version of it.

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


def load(content: bytes, kind: type[T], current: str, where: str, *, field: str = "format") -> T:
    """Return a stored JSON object, whose `field` names its format, as a `kind`.

    It raises as `require_known` does. `msgspec.DecodeError`, for damage, is a ValueError.
    """
    stated = msgspec.json.decode(content, type=dict[str, msgspec.Raw]).get(field, b"null")
    require_known(msgspec.json.decode(stated), current, where)
    return msgspec.json.decode(content, type=kind)


def _split(name: object) -> tuple[str | None, int]:
    match = re.fullmatch(r"(.+)v([1-9][0-9]{0,8})", name) if isinstance(name, str) else None
    return (match[1], int(match[2])) if match else (None, 0)
