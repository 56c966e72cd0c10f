"""Which column has which role: the one that --field names, else the one with a usual name."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import polars as pl

from heldout.core.findings import Finding, Refusal
from heldout.core.options import NO_COLUMN, Reading
from heldout.readers import cells, columns
from heldout.readers.questions import Answer, Question
from heldout.readers.table import Table
from heldout.schema import case_ids, names

_OF_A_CASE = ("input", "expected", "trial")


def assigned(table: Table) -> Table:
    """Return the table with the roles that --field states. A column keeps its own name too."""
    wanted, rows = table.reading.roles, table.rows
    if table.reading.role == "suite":
        wanted = {role: name for role, name in wanted.items() if role in _OF_A_CASE}
    elif "text" in wanted and wanted["text"] == wanted.get("expected"):
        del wanted["expected"]  # The suite's `answer` is the right one, and a run's is its own.
    found = {}
    for role, name in wanted.items():
        column = None if name == NO_COLUMN else columns.lookup(table.rows, name)
        if column is None and name != NO_COLUMN:
            continue
        found[role] = name if column is None else columns.bare(column.name)
        if role == "ungraded":
            rows = rows if column is None else rows.with_columns(column.alias(names.UNGRADED))
            continue
        if role == "error" and column is None and columns.find(rows.columns, role):
            rows = rows.rename({str(columns.find(rows.columns, role)): "metrics.error"})
        rows = rows.drop(c for c in rows.columns if cells.normal_name(c) == role)
        if column is not None:
            rows = rows.with_columns(column.alias(role))
    return replace(table, rows=rows, roles=found)


def aliases(table: Table, usual: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    """Return the columns that could have each role by a usual name, unless --field settles it."""
    stated = {role: name for role, name in table.roles.items() if role in table.reading.roles}
    free = [c for c in table.rows.columns if columns.bare(c) not in stated.values()]
    return {
        role: [column for name in others if (column := columns.find(free, name))]
        for role, others in usual.items()
        if role not in stated
    }


def standardised(
    table: Table, rows: pl.DataFrame, known: Sequence[str], usual: Mapping[str, Iterable[str]]
) -> tuple[Table, pl.DataFrame]:
    """Return the table with the roles that names gave, and the rows under the standard names."""
    others = aliases(table, usual)
    taken = {
        role: found[0]
        for role, found in others.items()
        if len(found) == 1 and not columns.find(rows.columns, role)
    }
    if table.reading.id_field == columns.POSITION:
        taken["id"] = columns.POSITION
    elif rows.height and (source := columns.bare(case_ids.id_column(table).name)) != "id":
        taken["id"] = source
    rows = case_ids.standardised(rows, known, others)
    return replace(table, roles={**table.roles, **taken}), rows


def require_one(
    table: Table, rows: pl.DataFrame, role: str, usual: Mapping[str, Iterable[str]]
) -> None:
    """Ask which column has a role that is needed now, if several have a usual name for it."""
    found = aliases(table, usual).get(role, [])
    if role not in rows.columns and len(found) > 1:
        problem = Finding("several_fields_for_role", found=found, role=role)
        raise Question.about(problem, table.name, answers(role, found))


def answers(role: str, fields: Iterable[str]) -> list[Answer]:
    """Return the options that give a role to each of some fields."""
    return [
        Answer((("field", f"{role}={name}"),), Finding("with_role", role=role, name=name), rank=n)
        for n, name in enumerate(fields)
    ]


def unused(table: Table, rows: pl.DataFrame, role: str) -> list[str]:
    """Return the columns with another usual name for a role, and other content than it has."""
    if table.metrics is not None or role not in rows.columns:
        return []
    others = (rows[n] for n in aliases(table, names.RUN_ALIASES).get(role, []) if n in rows.columns)
    used = cells.as_text(rows[role])
    return [c.name for c in others if c.count() and not cells.as_text(c).equals(used)]


def require_found(tables: Sequence[Table], reading: Reading) -> None:
    """Check that some file has the column of each --field, which serves all files of a command."""
    has_runs = any(table.reading.role == "run" for table in tables)
    for role, name in reading.roles.items() if tables else ():
        needed = name != NO_COLUMN and (has_runs or role in ("input", "expected"))
        found = (cells.normal_name(table.roles.get(role, "")) for table in tables)
        if needed and cells.normal_name(columns.bare(name)) not in found:
            fields = columns.visible(tables[0].rows)
            raise Refusal.of(
                "no_such_field.role", tables[0].name, role=role, name=name, fields=fields
            )
