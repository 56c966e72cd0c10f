"""What a command reads besides the runs, and how. Flags, plan keys and reports follow these."""

import math
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from heldout.model.directions import USAGE
from heldout.model.errors import Refusal, quoted
from heldout.model.options import Options, pasted

HOLES = ("error", "ungraded")
FIELD_ROLES = ("trial", *HOLES, "input", "expected", "text", *USAGE)
NO_COLUMN = "@none"

_Kind = TypeVar("_Kind", bound="Reading")


def _number_or_word(text: str) -> str | float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    return number if abs(number) <= 1e100 else text.strip().lower()


@dataclass(frozen=True, kw_only=True)
class Reading(Options):
    """How any file is read.

    Attributes:
        id_field: The field that holds the case id, or @position to pair rows by their order.
        field: ROLE=COLUMN, the column that holds the trial, error, ungraded, input, expected, text,
            cost, tokens or seconds; @none if no column does. May repeat.
        score_of: VALUE=SCORE, the score of a label (partial=0.5), or that it marks a hole
            (timeout=error, -1=ungraded). May repeat.
    """

    id_field: str | None = None
    field: tuple[str, ...] = ()
    score_of: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _ = self.roles, self.scores  # Parsing refuses what is malformed.

    @property
    def roles(self) -> dict[str, str]:
        """The column that the user gave each role."""
        found: dict[str, str] = {}
        for text in self.field:
            role, _, column = (part.strip() for part in text.partition("="))
            if column and (own := {"id": "id_field", "score": "metric"}.get(role)):
                raise Refusal(f"the {role} has a flag of its own", f"Write {pasted(own, column)}.")
            if role not in FIELD_ROLES or not column:
                raise Refusal(
                    f"--field {quoted(text)} is not ROLE=COLUMN",
                    f"Write it like error=crash. The roles are {', '.join(FIELD_ROLES)}.",
                )
            if found.setdefault(role, column) != column:
                raise Refusal(f"--field gives the role {role} to two columns", "Keep one.")
        return found

    @property
    def scores(self) -> dict[str | float, str | float]:
        """Each label's score, or one of `HOLES`. A label is a number, or text in lower case."""
        found: dict[str | float, str | float] = {}
        for text in self.score_of:
            label, _, score = (_number_or_word(part) for part in text.rpartition("="))
            if label == "" or (isinstance(score, str) and score not in HOLES):
                raise Refusal(
                    f"--score-of {quoted(text)} is not VALUE=SCORE",
                    "Write it like partial=0.5, timeout=error or skipped=ungraded.",
                )
            if found.setdefault(label, score) != score:
                raise Refusal(f"--score-of gives {quoted(label)} two meanings", "Keep one.")
        return found

    @property
    def stated(self) -> dict[str, Any]:
        """The ways of reading that are not at their default."""
        given = ((field, getattr(self, field.name)) for field in fields(Reading))
        return {field.name: value for field, value in given if value != field.default}

    def into(self, kind: type[_Kind], **more: Any) -> _Kind:
        """This way of reading, as part of something larger."""
        return kind(**self.stated | more)


@dataclass(frozen=True, kw_only=True)
class Files(Reading):
    """What a comparison reads besides the runs.

    Attributes:
        cases: The suite. It owns the denominator. Default: every case of either run.
        labels: A file of a judge's grades, for cases with the judge oracle. May repeat.
        trusted: Trusted labels for a random subset of cases, to correct a judge's bias.
        trained_on: Ids that the candidate was tuned on; they and their relatives are left out.
    """

    cases: str | None = None
    labels: tuple[str, ...] = ()
    trusted: str | None = None
    trained_on: str | None = None

    @property
    def paths(self) -> list[str | None]:
        return [self.cases, self.trusted, self.trained_on, *self.labels]
