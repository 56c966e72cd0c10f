"""A saved baseline as a run. All that it remembers travels in its table."""

from dataclasses import dataclass

from msgspec import Struct

from heldout.engine.evidence.edits import Digests
from heldout.model.baselines import Saved
from heldout.model.findings import Grader
from heldout.readers import Run, Table

UNSCORED = "\0unscored"  # Marks the rows of cases that the graded metric does not apply to.


class Graded(Struct, frozen=True, kw_only=True):
    """Scores that heldout gave to outputs which a save need not hold, and how it gave them.

    `asked` is the --metric that stands for them, and `name` what a report calls them.
    """

    asked: str
    name: str
    grader: Grader
    oracle: str | None
    extract: str | None
    versions: dict[str, str]

    @property
    def column(self) -> str:
        return f"saved {self.name}"


@dataclass(frozen=True, kw_only=True)
class SavedTable(Table):
    """A save's table.

    Attributes:
        less_is_better: The metric that was saved with --lower-is-better.
        anchor: The anchor's run, unless this save is the anchor.
        settled: The caller has dealt with the suite's edits, and asks nothing of the anchor.
    """

    save: Saved
    digests: Digests
    graded: Graded | None = None
    less_is_better: str | None = None
    anchor: Run | None = None
    settled: bool = False


def saved(run: Run) -> SavedTable | None:
    return run.table if isinstance(run.table, SavedTable) else None
