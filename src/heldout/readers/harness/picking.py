"""One run out of a file or folder that may hold several."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from heldout.model.errors import Refusal, listed, quoted
from heldout.readers.files.source import Source


class SeveralRuns(Refusal):
    """The file holds more than one run. `runs` has the FILE#NAME of each."""

    def __init__(
        self, source: Source, problem: str, picks: Collection[str], more: str = ""
    ) -> None:
        remedy = f"Pick one with FILE#NAME: {listed(picks, 30)}{more}."
        super().__init__(problem, remedy, source.name)
        self.runs = [f"{source.path}#{pick}" for pick in picks]

    def __reduce__(self) -> tuple[Any, ...]:
        return Refusal, self.args


def choose(source: Source, choices: Mapping[str, Collection[str]], what: str) -> str:
    """The one choice that FILE#NAME means. Each is given by its full name, with its other names."""
    pick = source.pick
    if pick is not None and pick in choices:
        return pick
    found = [name for name, others in choices.items() if pick is None or pick in others]
    if len(found) == 1:
        return found[0]
    if pick is None:
        raise SeveralRuns(source, f"it holds several {what}", found)
    if found:
        raise SeveralRuns(source, f"{quoted(pick)} names several of its {what}", found)
    raise Refusal(
        f"{quoted(pick)} names none of its {what}",
        f"Choose from {listed(choices, 30)}.",
        source.name,
    )


def spellings(first: str, second: str) -> set[str]:
    """The names of a run that two things identify: either of them, or both in any order."""
    orders = ((first, second), (second, first))
    return {first, second, *(mark.join(order) for mark in "/,:@ " for order in orders)}


def the_one(values: Iterable[str | None], what: str, source: Source) -> str | None:
    """What all parts of a run say, as far as they say it."""
    stated = sorted({value.strip() for value in values if value})
    if len(stated) > 1:
        raise Refusal(
            f"this is not one run, as it holds several {what}: {listed(stated)}",
            "Give the file or folder of one run.",
            source.name,
        )
    return stated[0] if stated else None
