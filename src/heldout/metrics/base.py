"""Scores row by row, before repeats and clones are folded."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from heldout.core.report import Grader, Judged, Note
from heldout.engine.paired import Scale
from heldout.readers import cells
from heldout.schema import names
from heldout.schema.cases import Arm
from heldout.stats.base import Bools, Floats
from heldout.stats.bootstrap import Statistic

# A reader may put a row's whole output here, as text, to have clones compared on all of it.
RAW = "\0raw"


@dataclass(frozen=True)
class Pooling:
    """A figure of the whole run, and each arm's table for it.

    A table has an entry for each row of its arm, then for each case's empty or worst output, then
    for each case's best. With `mistakes`, a wrong output for each case follows.
    """

    metric: Scale
    tables: tuple[Statistic, Statistic]
    mistakes: bool = False


@dataclass(frozen=True)
class Measure:
    """One metric's score for each row of each arm. NaN is a hole.

    `applies` marks the cases that have this metric at all; None means every case. `recorded`
    says that the runs brought these scores, each from its own grader. With a `pooling`, that
    is what gets compared, and not the mean of the scores.
    """

    metric: Scale
    scores: tuple[Floats, Floats]
    applies: Bools | None = None
    recorded: bool = False
    pooling: Pooling | None = None


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """Every measure that a policy needs, and what there is to say about how they were made.

    Attributes:
        guards: One for each of the policy's `others`, guards first, in the same order.
        retrieval: Recall@k and reciprocal rank, if any case is a ranked_recall case.
        reads_text: Whether output text was graded, and so was kept whole.
        recipe: Anything else that shaped the scores, such as oracle versions. It enters the id.
    """

    primary: Measure
    grader: Grader
    guards: Sequence[Measure] = ()
    retrieval: tuple[Measure, Measure] | None = None
    judged: Judged | None = None
    reads_text: bool = False
    recipe: dict[str, object] = field(default_factory=dict)
    warnings: Sequence[Note] = ()

    def outputs(self, arm: Arm, side: int) -> pl.DataFrame:
        """What an arm produced on each row, in a form that is the same for every file format."""
        found = {"failed": pl.Series(arm.failed)}
        for number, measure in enumerate((self.primary, *self.guards)):
            found[f"score {number}"] = pl.Series(measure.scores[side], nan_to_null=True)
        for name in (*names.OUTPUTS, RAW):
            column = arm.rows.get_column(name, default=None)
            if column is None or column.null_count() == len(column):
                continue
            if name == "text" and not self.reads_text:
                column = cells.shortened(column)
            elif name not in ("text", "items", RAW):
                numbers, bad = cells.as_numbers(column)
                column = column if bad.any() else numbers
            found[name] = column
        return pl.DataFrame(found)
