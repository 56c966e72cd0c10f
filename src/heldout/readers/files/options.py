"""What travels with a file to its reader."""

from dataclasses import dataclass
from typing import Literal

from heldout.model.files import Reading


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Reading):
    """What the caller wants of a file, beside the user's way of reading it.

    Attributes:
        role: Whether the file is wanted as a run or as a suite.
        metric: The user's --metric, for a log in which it decides what to read.
        graded: Whether an oracle will grade the outputs, so that a bare column holds answers.
        keep_text: If false, long output text may be replaced by its digest.
        keep_records: Also keep each row as the object that the file held.
        fields: Every field that the user named, if that is known. Unless `keep_text` is set, long
            text in a column that is neither named nor known may be replaced by its digest.
    """

    role: Literal["run", "suite"] = "run"
    metric: str | None = None
    graded: bool = False
    keep_text: bool = True
    keep_records: bool = False
    fields: tuple[str, ...] | None = None
