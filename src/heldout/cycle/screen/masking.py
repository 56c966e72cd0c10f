"""The engine's messages without what they quote of held-out cases."""

import re
from collections.abc import Collection

from heldout.model.errors import QUOTED, quoted

_HIDDEN = "[hidden]"
_NUMBER = re.compile(r"(?<!\w)-?\d[\d.,e+-]*(?<![.,])")


def without_quotes(message: str, but: Collection[str] = ()) -> str:
    allowed = set(map(quoted, but))
    return QUOTED.sub(lambda match: match[0] if match[0] in allowed else _HIDDEN, message)


def without_values(message: str) -> str:
    return _NUMBER.sub(_HIDDEN, without_quotes(message))
