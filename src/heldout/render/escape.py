"""Users' text, made unable to act on whatever displays it."""

import re

# Control characters, line separators, and marks that reorder or hide text.
_ACTIVE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]"
)


def inert(text: str) -> str:
    """One line with no terminal escape in it, and nothing that a CI runner takes as a command."""
    visible = _ACTIVE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    visible = re.sub(r"##(?=(?:vso|teamcity)?\[)", r"#\\#", visible)
    return re.sub(r"^(\s*):(?=:)", r"\1:\\", visible)
