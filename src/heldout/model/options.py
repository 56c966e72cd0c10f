"""Options that flags, plan keys and Python arguments all fill in the same way."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from heldout.model.errors import Refusal, listed

_PAIRS = ("field", "score_of")  # Their KEY=VALUE pairs may come as a mapping.


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def pasted(name: str, value: str, *, quotes: bool = False) -> str:
    """A flag with its value, as a shell must be given it."""
    word = shlex.quote(value)
    joint = "=" if value.startswith("-") else " "
    return flag(name) + joint + (f"'{word}'" if quotes and word == value else word)


@dataclass(frozen=True, kw_only=True)
class Options:
    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """Options from untyped keys and values, such as a plan's table or keyword arguments."""
        import msgspec

        known = [field.name for field in fields(cls)]
        if unknown := sorted(set(options) - set(known)):
            raise Refusal(
                f"unknown option {listed(unknown)}", f"The options are {', '.join(known)}."
            )
        given = {
            key: value.tolist() if hasattr(value, "dtype") else value
            for key, value in options.items()
            if value is not None
        }
        for field in fields(cls):
            if field.default == () and isinstance(given.get(field.name), str):
                given[field.name] = (given[field.name],)
            elif field.name in _PAIRS and isinstance(pairs := given.get(field.name), Mapping):
                given[field.name] = tuple(f"{key}={value}" for key, value in pairs.items())
        if isinstance(given.get("range"), tuple | list):
            given["range"] = ":".join(map(str, given["range"]))
        try:
            return msgspec.convert(given, cls)
        except msgspec.ValidationError as error:
            problem = str(error).replace("`$.", "`")
            raise Refusal(f"an option has a wrong value: {problem}", "Correct it.") from None
