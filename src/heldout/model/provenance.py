"""What a report was made from. None of it enters the report's id."""

from msgspec import UNSET, Struct, UnsetType


class Origin(Struct, frozen=True):
    """One arm's results. A field is null where the file does not say, or a seal hides it.

    `sha256` is of the file as it was given. A folder's is of the lines that `sha256sum` prints for
    its files, in the order of their paths. `columns` names those read under another name, if any.
    """

    name: str | None = None
    sha256: str | None = None
    format: str | None = None
    model: str | None = None
    grader: str | None = None
    columns: dict[str, str] | UnsetType = UNSET


class Provenance(Struct, frozen=True):
    baseline: Origin
    candidate: Origin
