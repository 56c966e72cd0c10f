"""The one exception for input that cannot be trusted."""

import re
from collections.abc import Iterable

# Finds what `quoted` put into a message.
QUOTED = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


class Refusal(Exception):
    """The input cannot be trusted, so there is no verdict.

    Attributes:
        problem: What is wrong.
        remedy: What to do about it.
        where: The file and the place in it, if the problem has one.
    """

    def __init__(self, problem: str, remedy: str, where: str | None = None) -> None:
        super().__init__(problem, remedy, where)
        self.problem = problem
        self.remedy = remedy
        self.where = where

    def __str__(self) -> str:
        place = f"{self.where}: " if self.where else ""
        return f"{place}{self.problem.rstrip('.')}. {self.remedy}"


def quoted(value: object, limit: int = 80) -> str:
    """A user's value as it appears in a message: quoted, escaped and short."""
    text = str(value)
    return repr(text if len(text) <= limit else text[:limit] + "...")


def listed(values: Iterable[object], limit: int = 12) -> str:
    """Several of a user's values as they appear in a message."""
    items = list(values)
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(quoted(item) for item in items[:limit]) + more
