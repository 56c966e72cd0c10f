"""What a command reads besides the runs, and how. Flags, plan keys and reports follow these."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar

from heldout.model.options import Options

_Kind = TypeVar("_Kind", bound="Reading")


@dataclass(frozen=True, kw_only=True)
class Reading(Options):
    """How any file is read.

    Attributes:
        id_field: The field that holds the case id, or @position to pair rows by their order.
    """

    id_field: str | None = None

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
