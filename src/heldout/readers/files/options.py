"""What travels with a file to its reader."""

from dataclasses import dataclass
from typing import Literal

from heldout.model import asked
from heldout.model.files import Reading
from heldout.readers.files.aside import Aside


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Reading):
    """What the caller wants of a file, beside the user's way of reading it.

    Attributes:
        role: Whether the file is wanted as a run or as a suite.
        metric: The user's --metric, for a log in which it decides what to read.
        graded: Whether an oracle will grade the outputs, so that a bare column holds answers.
        oracle: The user's --oracle.
        keep_text: If false, long output text may be replaced by its digest.
        keep_records: Also keep each row as the object that the file held.
        fields: The fields that the user named, whose text is always kept.
        keep_unnamed: If false, like `keep_text`, so may long text in a column with no meaning.
        aside: Where the text that is so replaced is kept, if anywhere.
    """

    role: Literal["run", "suite"] = "run"
    metric: str | None = None
    graded: bool = False
    oracle: str | None = None
    keep_text: bool = True
    keep_records: bool = False
    fields: tuple[str, ...] = ()
    keep_unnamed: bool = True
    aside: Aside | None = None

    @property
    def measured(self) -> str | None:
        """The field behind the metric: `seconds` for `seconds@p95`."""
        return self.metric and asked.quantile(self.metric)[0]

    @property
    def named(self) -> list[str]:
        """Every field that a flag names."""
        return list(filter(None, (self.id_field, self.metric, *self.fields, *self.roles.values())))
