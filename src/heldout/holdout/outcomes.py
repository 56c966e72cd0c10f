"""A run's outcomes without the engine: which cases have one, and the run with all of them alike."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from heldout.core.options import HOLES
from heldout.core.policy import Policy
from heldout.engine.describe import Evaluation
from heldout.readers import cells, columns
from heldout.readers.digests import frame_digest
from heldout.readers.spool import TextSpool
from heldout.schema import grades, names
from heldout.schema.failures import ungraded_by
from heldout.schema.run import Run
from heldout.stats.base import Bools

_STRUCTURE = (
    "id",
    "trial",
    *HOLES,
    *names.CONTRACT,
    columns.PLACE,
    columns.GRADER,
    names.UNLABELLED,
)


def scores(run: Run, policy: Policy, tuned: Evaluation | None = None) -> pl.Series | None:
    """The column of the main metric, if the run recorded it and there is no doubt which it is."""
    grader = tuned and tuned.report.grader
    if policy.oracle or policy.extract or (grader and grader.kind != "recorded"):
        return None
    offered = run.metrics()
    usual = [name for name in offered if cells.normal_name(name) in names.SCORE] or list(offered)
    name = policy.metric or run.table.default_metric or columns.find(offered, "score")
    if not (name := name or (usual[0] if len(usual) == 1 else None)):
        return None
    column = columns.lookup(run.rows, offered.get(columns.find(offered, name) or "", name))
    return None if column is None else grades.scored(column, run.table.reading)


def _failed(run: Run) -> pl.Series:
    blank = pl.repeat(None, run.rows.height, dtype=pl.String, eager=True)
    return cells.as_errors(run.rows.get_column("error", default=blank)).is_not_null()


def unscored(run: Run, ids: pl.Series, policy: Policy, tuned: Evaluation | None) -> Bools:
    """Which of these cases have nothing but holes."""
    hole = _failed(run)
    if (column := scores(run, policy, tuned)) is not None:
        numbers, junk = cells.as_numbers(column)
        hole |= numbers.is_null() & ~junk
    present = run.rows["id"]
    scored = ids.is_in(present.filter(~hole).implode())
    if run.table.unlisted is not None:
        scored |= ~ids.is_in(present.implode())
    return (~scored).to_numpy()


def holes(run: Run, ids: pl.Series, policy: Policy, tuned: Evaluation | None) -> Bools:
    """As `unscored`, with the rows that another column flags, such as a status of timeout.

    Whether a flag counts can rest on the row's score, so this is not for held-out candidate rows.
    """
    arm, column = run, scores(run, policy, tuned)
    ungraded = [] if column is None else ungraded_by(arm.flags, arm.rows, column.name)
    marks = pl.coalesce(arm.errors, *(flag.marks for flag in ungraded))
    return unscored(replace(run, rows=run.rows.with_columns(error=marks)), ids, policy, tuned)


def digest(run: Run, policy: Policy) -> str:
    """What a system that always does the same gives again: no times, costs or log fields."""
    found = {"id": run.rows["id"], "failed": _failed(run)}
    if (column := scores(run, policy)) is not None:
        found["score"] = cells.as_numbers(column)[0]
    else:
        outputs = set(names.OUTPUTS) & set(run.rows.columns)
        found |= {name: cells.as_text(run.rows[name]) for name in outputs}
    return of_columns(pl.DataFrame(found).get_columns(), run.table.reading.aside)


def grouping_columns(run: Run, policy: Policy) -> list[str]:
    named = filter(None, [policy.cluster, *policy.slice_fields])
    return [column.name for name in named if (column := columns.lookup(run.rows, name)) is not None]


def levelled(run: Run, policy: Policy) -> Run:
    """The run with one value for every number and output. Blanks and junk stay as they are."""
    kept = {*_STRUCTURE, *grouping_columns(run, policy)}
    top = policy.bounds[1] if policy.bounds else 1.0
    level = []
    for column in run.rows:
        if column.name in kept:
            level.append(column)
        elif column.name not in names.OUTPUTS:
            numbers, junk = cells.as_numbers(grades.scored(column, run.table.reading))
            cell = (
                pl.when(junk).then(pl.lit("?")).when(numbers.is_not_null()).then(pl.lit(str(top)))
            )
            level.append(pl.select(cell.alias(column.name)).to_series())
        elif column.name in ("text", "items"):
            level.append(pl.Series(column.name, ["[]"] * len(column), dtype=pl.String))
    return replace(run, rows=pl.DataFrame(level))


def of_columns(given: Sequence[pl.Series], aside: TextSpool | None = None) -> str:
    """The rows are sorted by each column in turn, in the order of the columns' names."""
    ordered = sorted(given, key=lambda column: column.name)
    keys: list[pl.Series] = []
    for column in ordered:
        keys.append(aside.ranks(column) if aside else column)
        if column.name == "id" and column.is_unique().all():
            break
    rows = pl.DataFrame(ordered)
    if rows.height:
        rows = rows[rows.select(pl.arg_sort_by(keys)).to_series()]
    return frame_digest(rows, aside.pieces) if aside else frame_digest(rows)


def numbers_of(column: pl.Series, aside: TextSpool | None = None) -> pl.Series | None:
    """A column as numbers, if no cell is anything else. Text is not read further than need be."""
    read = []
    for piece in aside.pieces(column) if aside else [column]:
        first = cells.as_ids(piece.drop_nulls().head(20))
        if (cells.as_numbers(first)[1] & ~first.str.contains(cells.NUMERAL)).any():
            return None
        read.append(piece)
    found, junk = cells.as_numbers(pl.concat(read))
    return None if junk.any() else found
