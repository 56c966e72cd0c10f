"""The engine's messages without what they quote of held-out cases."""

import re
from collections.abc import Collection

from heldout.core.findings import QUOTED, Refusal, quoted

_HIDDEN = "[hidden]"
_NUMBER = re.compile(r"(?<!\w)-?\d[\d.,e+-]*(?<![.,])")


def without_quotes(message: str, but: Collection[str] = ()) -> str:
    allowed = set(map(quoted, but))
    return QUOTED.sub(lambda match: match[0] if match[0] in allowed else _HIDDEN, message)


def without_values(message: str) -> str:
    return _NUMBER.sub(_HIDDEN, without_quotes(message))


def refusal(raised: Refusal, side: str, where: str | None = None) -> Refusal:
    """A remedy whose values are hidden cannot be typed, so say who can find them."""
    problem, remedy = without_values(raised.problem), without_values(raised.remedy)
    if remedy != raised.remedy:
        remedy += " Whoever keeps the held-out results can read the hidden values there."
    return Refusal(f"{side}, {problem}", f"{remedy} Nothing was recorded.", where)
