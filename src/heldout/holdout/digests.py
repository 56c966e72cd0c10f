"""Digests of runs, by which the ledger knows a repeated look. None of them may ever change."""

from collections.abc import Sequence

import polars as pl

from heldout.core.policy import Policy
from heldout.readers import cells, columns
from heldout.readers.digests import frame_digest, json_digest
from heldout.readers.spool import TextSpool
from heldout.schema import grades, names
from heldout.schema.run import Run


def outcomes(run: Run, policy: Policy) -> pl.DataFrame:
    """Return each row's `id`, whether it `failed`, and its recorded `score` or else its outputs.

    A system that always does the same gives these again, unlike times, costs and log fields.
    """
    blank = pl.repeat(None, run.rows.height, dtype=pl.String, eager=True)
    errors = cells.as_errors(run.rows.get_column("error", default=blank))
    found = {"id": run.rows["id"], "failed": errors.is_not_null()}
    if (column := recorded_scores(run, policy)) is not None:
        found["score"] = cells.as_numbers(column)[0]
    else:
        outputs = set(names.OUTPUTS) & set(run.rows.columns)
        found |= {name: cells.as_text(run.rows[name]) for name in outputs}
    return pl.DataFrame(found)


def of_outcomes(run: Run, policy: Policy) -> str:
    return _of_columns(outcomes(run, policy).get_columns(), run.table.reading.aside)


def of_spelling(run: Run) -> str:
    """Return a digest of the cells as they are spelt, which is all that the oldest looks have."""
    return _of_run(run, of_rows(run.rows, run.table.reading.aside))


def of_values(run: Run, policy: Policy) -> str:
    """Return a digest that is the same however the run was saved: 1, 1.0 and true are one score."""
    spelt = {"id", "text", "items", "value", *grouping_columns(run, policy)}
    values, aside = {}, run.table.reading.aside
    # A column such as `output` is there once more under the name of its role.
    copied = {name for role, name in run.table.roles.items() if role in run.rows and role != name}
    for column in _users_columns(
        run.rows.drop(copied - spelt - set(run.table.roles), strict=False)
    ):
        name = cells.normal_name(column.name)
        if names.SAVED_ROW_NUMBERS.fullmatch(name) and column.name not in (*spelt, policy.metric):
            continue
        if name == "error":
            value = cells.as_errors(column)
        elif name == "expected":
            value = cells.comparable(column).replace("", None)
        elif column.name in spelt or (numbers := _as_numbers(column, aside)) is None:
            value = cells.as_text(column).replace("", None)
        else:
            value = numbers
        while name in values:  # Two columns may differ only in case or spacing.
            name += "\0"
        values[name] = value.alias(name)
    return _of_run(run, _of_columns([v for v in values.values() if v.count()], aside))


def of_rows(rows: pl.DataFrame, aside: TextSpool | None = None) -> str:
    return _of_columns([cells.as_text(column) for column in _users_columns(rows)], aside)


def _of_run(run: Run, rows: str) -> str:
    table = run.table
    facts = [table.aggregate, table.trials, table.default_metric, sorted(table.lower_is_better)]
    return json_digest([rows, facts, table.unlisted is None])


def _users_columns(rows: pl.DataFrame) -> list[pl.Series]:
    added = columns.PLACE, columns.GRADER, columns.SHOWN, columns.DOUBT
    return [column for column in rows if not column.name.startswith(added)]


def grouping_columns(run: Run, policy: Policy) -> list[str]:
    named = filter(None, [policy.cluster, *policy.slice_fields])
    return [column.name for name in named if (column := columns.lookup(run.rows, name)) is not None]


def recorded_scores(run: Run, policy: Policy) -> pl.Series | None:
    """Return the column of the main metric, if the run recorded it and it is plain which it is."""
    if policy.oracle or policy.extract:
        return None
    offered = run.metrics()
    usual = [name for name in offered if cells.normal_name(name) in names.SCORE] or list(offered)
    name = policy.metric or run.table.default_metric or columns.find(offered, "score")
    if not (name := name or (usual[0] if len(usual) == 1 else None)):
        return None
    column = columns.lookup(run.rows, offered.get(columns.find(offered, name) or "", name))
    return None if column is None else grades.scored(column, run.table.reading)


def _of_columns(given: Sequence[pl.Series], aside: TextSpool | None = None) -> str:
    """Return a digest of the rows, sorted by each column in turn, in the order of their names."""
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


def _as_numbers(column: pl.Series, aside: TextSpool | None = None) -> pl.Series | None:
    """Return a column as numbers, or None at the first cell that is anything else."""
    read = []
    for piece in aside.pieces(column) if aside else [column]:
        first = cells.as_ids(piece.drop_nulls().head(20))
        if (cells.as_numbers(first)[1] & ~first.str.contains(cells.NUMERAL)).any():
            return None
        read.append(piece)
    found, junk = cells.as_numbers(pl.concat(read))
    return None if junk.any() else found
