"""A run's outcomes without the engine: which cases have one, and the run with all of them alike."""

from dataclasses import replace

import polars as pl

from heldout.cycle.look.digests import of_columns
from heldout.engine import Evaluation
from heldout.engine.evidence.pairing import Arm
from heldout.engine.scoring import recorded
from heldout.model.files import HOLES
from heldout.model.policy import Policy
from heldout.readers import Run
from heldout.readers.tables import cells, columns, grades, names
from heldout.stats.base import Bools

_STRUCTURE = ("id", "trial", *HOLES, *names.CONTRACT, names.PLACE, names.GRADER, names.UNLABELLED)


def scores(run: Run, policy: Policy, tuned: Evaluation | None = None) -> pl.Series | None:
    """The column of the main metric, if the run recorded it and there is no doubt which it is."""
    grader = tuned and tuned.findings.grader
    if policy.oracle or policy.extract or (grader and grader.kind != "recorded"):
        return None
    offered = run.metrics()
    usual = [name for name in offered if cells.normal_name(name) in names.SCORE] or list(offered)
    name = policy.metric or run.table.default_metric or names.find(offered, "score")
    if not (name := name or (usual[0] if len(usual) == 1 else None)):
        return None
    column = columns.lookup(run.rows, offered.get(names.find(offered, name) or "", name))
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
    arm, column = Arm("", run, run.rows, 0), scores(run, policy, tuned)
    ungraded = [] if column is None else recorded.ungraded_by(arm, column.name)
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
