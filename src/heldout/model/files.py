"""What a command reads besides the runs, and how."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Files:
    """What a comparison reads besides the runs.

    Attributes:
        cases: The suite. It owns the denominator. Default: every case of either run.
        id_field: The field that holds the case id, or @position to pair rows by their order.
        labels: A file of a judge's grades, for cases with the judge oracle. May repeat.
        trusted: Trusted labels for a random subset of cases, to correct a judge's bias.
        trained_on: Ids that the candidate was tuned on; they and their relatives are left out.
    """

    cases: str | None = None
    id_field: str | None = None
    labels: tuple[str, ...] = ()
    trusted: str | None = None
    trained_on: str | None = None
