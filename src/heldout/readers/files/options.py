"""What travels with a file to its reader."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What the caller wants of a file.

    Attributes:
        role: Whether the file is wanted as a run or as a suite.
        id_field: The user's --id-field.
        metric: The user's --metric, for a log in which it decides what to read.
        graded: Whether an oracle will grade the outputs, so that a bare column holds answers.
        keep_text: If false, long output text may be replaced by its digest.
        keep_records: Also keep each row as the object that the file held.
        fields: Every field that the user named, if that is known. Unless `keep_text` is set, long
            text in a column that is neither named nor known may be replaced by its digest.
    """

    role: Literal["run", "suite"] = "run"
    id_field: str | None = None
    metric: str | None = None
    graded: bool = False
    keep_text: bool = True
    keep_records: bool = False
    fields: tuple[str, ...] | None = None
