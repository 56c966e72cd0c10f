"""The one table of oracle kinds: ours, those registered from Python, and entry points."""

import dataclasses
import inspect
import re
from functools import cache
from importlib.metadata import entry_points
from typing import TypeVar

from heldout.model.errors import Refusal, quoted
from heldout.oracles.base import Oracle, Output
from heldout.oracles.builtin import RECORD_ORACLES
from heldout.oracles.fields import Fields
from heldout.oracles.number import Number

BUILT_IN: tuple[type[Oracle], ...] = (*RECORD_ORACLES, Number, Fields)

_Kind = TypeVar("_Kind", bound=type[Oracle])
_KINDS: dict[str, type[Oracle]] = {oracle.kind: oracle for oracle in BUILT_IN}


def register(oracle: _Kind) -> _Kind:
    """Make an oracle available under its `kind`. Returns it, so this serves as a decorator.

    Defining the same class again, as rerunning a notebook cell does, replaces it.

    Raises:
        Refusal: If the class is not a complete oracle, or another has its kind.
    """
    if flaw := _flaw(oracle):
        raise Refusal(f"{quoted(_name(oracle))} cannot be an oracle", flaw)
    if _name(taken := _KINDS.get(oracle.kind, oracle)) != _name(oracle):
        raise Refusal(
            f"the oracle kind {quoted(oracle.kind)} belongs to {_name(taken)}", "Choose another."
        )
    _KINDS[oracle.kind] = oracle
    return oracle


def _name(oracle: object) -> str:
    return f"{oracle.__module__}.{oracle.__qualname__}" if isinstance(oracle, type) else str(oracle)


def _flaw(oracle: object) -> str | None:
    if not (isinstance(oracle, type) and issubclass(oracle, Oracle)):
        return "Give a subclass of heldout.oracles.Oracle."
    kind, reads = getattr(oracle, "kind", None), oracle.reads
    readable = Output.__struct_fields__[:-1]
    rules = {
        "Give it a grade method.": not inspect.isabstract(oracle),
        "Give it a kind, made of letters, digits, _, . and -.": isinstance(kind, str)
        and re.fullmatch(r"[\w.-]+", kind),
        "Give it a whole number as its version.": type(getattr(oracle, "version", None)) is int,
        f"Make reads a tuple of some of {', '.join(readable)}.": isinstance(reads, tuple)
        and reads
        and all(name in readable for name in reads),
        "Make it a frozen dataclass.": dataclasses.is_dataclass(oracle)
        and getattr(vars(oracle).get("__dataclass_params__"), "frozen", False),
    }
    return next((remedy for remedy, holds in rules.items() if not holds), None)


@cache
def _load_plugins() -> None:
    for point in entry_points(group="heldout.oracles"):
        try:
            register(point.load())
        except Exception as error:
            raise Refusal(
                f"the oracle plug-in {quoted(point.name)} does not load: {quoted(error, 300)}",
                "Repair or uninstall the package that provides it.",
            ) from error


def kinds() -> list[str]:
    _load_plugins()
    return sorted(_KINDS)


def find(kind: object) -> type[Oracle] | None:
    """Plug-ins are imported only when a kind is not already known."""
    if not isinstance(kind, str):
        return None
    if kind not in _KINDS:
        _load_plugins()
    return _KINDS.get(kind)
