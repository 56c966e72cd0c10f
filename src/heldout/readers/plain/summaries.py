"""Totals that look like cases: {"accuracy": 0.9, "f1": 0.8} is keyed just as results by id are."""

import re
from collections.abc import Collection
from typing import Any

from heldout.model.errors import Refusal, listed
from heldout.readers.tables import hints

_PLAIN = re.compile(r"((macro|micro|weighted|eval|test|val)_)?(accuracy|avg|average|f1)|overall")
_OF_MANY = re.compile(r"stderr|^support$")
_BREAKDOWN = re.compile(
    r"(per|by)_(class|categor|subject|topic|label|type|domain|language|difficulty|split|epoch)"
    r"|^(categor|subjects|summary|totals|aggregate|overall|stats|breakdown)"
)


def require_cases(document: dict[str, Any], under: str | None, where: str) -> None:
    """`under` is the key that the object stood under, if it was unwrapped."""
    values = list(document.values())
    figures = any(type(value) in (int, float, dict) and value not in (0, 1) for value in values)
    if len(values) > 200 or not figures:
        return
    inner = [key for value in values[:5] if type(value) is dict for key in value]
    # Cases have fields in common. Sections of a summary each have their own.
    sections = [set(value) for value in values if type(value) is dict and len(value) > 2]
    unlike = len(sections) > 1 and sum(map(len, sections)) == len(set().union(*sections))
    if (
        unlike
        or hints.are_totals(document)
        or _any(_PLAIN.fullmatch, document)
        or _any(_OF_MANY.search, inner)
        or _any(_BREAKDOWN.search, [under] if under else [])
    ):
        raise Refusal(
            f"this looks like a summary, as its keys are no cases: {listed(document, 5)}",
            "Give the file that has a result for each case, and no totals among them.",
            where,
        )


def _any(matches: Any, keys: Collection[str]) -> bool:
    return any(matches(hints.words(key)) for key in keys)
