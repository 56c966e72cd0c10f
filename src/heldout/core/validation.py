"""A failed type check, in words for someone who has not heard of msgspec."""

_PLAINER = {
    " - at `$.": " at `",
    "`$.": "`",
    "`float` that's a multiple of 1.0": "an integer",
    "Object missing required field": "it lacks the key",
    "Object contains unknown field": "it has the unknown key",
}


def explain(error: Exception) -> str:
    """Return the error's text, with its place as a plain path. msgspec gives nothing but text."""
    text = str(error)
    for theirs, ours in _PLAINER.items():
        text = text.replace(theirs, ours)
    return text
