"""Whose results a table holds. Rows of several systems must not be averaged as repeats of one."""

import re

import polars as pl

from heldout.core.findings import Finding
from heldout.core.options import NO_COLUMN
from heldout.readers import cells, columns
from heldout.readers.questions import Answer, Question, picks
from heldout.readers.table import Table
from heldout.schema import failures, hints, names

MODEL = re.compile(r"(model|llm|system|agent)(_(name|id|name_or_path))?")
_STRETCH = 10_000
_MOST = 20  # Values of a setting.
_FEWEST = 5  # Cases, for a pattern in a column to be no accident.


def model_of(rows: pl.DataFrame) -> str | None:
    """Return the one system that a plain table names."""
    named = [column for column in rows if MODEL.fullmatch(names.words(column.name))]
    for column in sorted(named, key=lambda column: "model" not in column.name.lower()):
        given = column.drop_nulls()
        if len(given) and (given == given[0]).all():
            name = cells.as_ids(given.head(1))[0]
            if name and len(name) <= 200 and "\0" not in name:
                return str(name)
    return None


def require_one(table: Table, rows: pl.DataFrame) -> None:
    """Ask which system is meant, if there are several. `rows` are in the order of their ids."""
    if table.metrics is not None or (column := label_of(table, rows)) is None:
        return
    inner = (c for c in columns.inside(rows, column.name, MODEL.search) if c.n_unique() > 1)
    label = cells.as_ids(next(inner, column))
    name, values = columns.bare(label.name), label.drop_nulls().unique().sort()
    answers = as_picks(table, label)
    if not is_named(column):
        numbers = "trial" not in rows.columns and rows.n_unique(["id", column.name]) == rows.height
        trial = ("field", f"trial={name if numbers else NO_COLUMN}"), ("trials", "mean")
        answers.append(Answer(trial, Finding("as_repeats", column=name), rank=2))
    raise Question.about(Finding("several_systems", name=name, values=values), table.name, answers)


def as_picks(table: Table, label: pl.Series) -> list[Answer]:
    """Return a pick for each system that a column names. Rows in memory have none."""
    values = cells.as_ids(label).drop_nulls().unique(maintain_order=True).head(_MOST)
    prefix = "" if _is_usual(label) and "#" not in table.name else f"{columns.bare(label.name)}="
    return list(picks(prefix + value for value in values)) if table.sha256 else []


def label_of(table: Table, rows: pl.DataFrame) -> pl.Series | None:
    """Return the column that tells apart systems which each have a row for the same cases."""
    if not (rows["id"] == rows["id"].shift()).any():
        return None
    # A design shows in any long stretch of the rows.
    starts = range(0, rows.height, max(_STRETCH, rows.height // 4))
    sample = pl.concat([rows.slice(start, _STRETCH) for start in starts])
    for column in sorted(rows, key=lambda c: (not is_named(c), -c.head(_STRETCH).n_unique())):
        name, usual = column.name, _is_usual(column)
        part = rows if usual else sample
        if part[name].drop_nulls().n_unique() < 2 or not _may_name(table, part[name]):
            continue
        keys = part.select(key for key in ("id", "trial") if key in part.columns)
        labelled = keys.with_columns(label=cells.as_ids(part[name]))
        # Trials that are numbered through do not make two models one.
        repeats, named = labelled.n_unique() > keys.n_unique(), is_named(column)
        if (repeats and usual) or ((repeats or named) and _crosses(labelled, named)):
            return column
    return None


def is_named(column: pl.Series) -> bool:
    """`model_answer` and `agent_steps` are what a system did, where `model_size` says which."""
    name = names.words(column.name)
    if not hints.SYSTEM.search(name) or hints.counts_repeats(name) or hints.holds_output(name):
        return _is_usual(column)
    measured = names.is_costly(name) or column.head(1000).n_unique() > _MOST
    return bool(hints.SYSTEM.fullmatch(name.rpartition("_")[2])) or not (
        measured and cells.is_numeric(column)
    )


def _is_usual(column: pl.Series) -> bool:
    name = cells.normal_name(column.name)
    return name in names.ARM and not (name == "run" and cells.is_numeric(column))


def _may_name(table: Table, column: pl.Series) -> bool:
    """Return whether a column could say which system a row is from, and not how it did."""
    name = columns.bare(column.name)
    if name[:1] == "\0" or name in (table.roles.get("trial"), table.roles.get("id")):
        return False
    if _is_usual(column):
        return True
    if cells.normal_name(name) in names.KNOWN - {"input", "prompt"} or name == table.reading.metric:
        return False
    if hints.counts_repeats(name):  # Labels that differ only in a number or a hash count repeats.
        stems = cells.as_text(column.unique()).str.replace_all(r"[0-9a-f]*[0-9][0-9a-fTZ]*", "")
        return stems.n_unique() > 1
    if (hints.is_outcome(name) and names.words(name) != "label") or failures.is_flag(name):
        return False
    if is_named(column):
        return True
    if table.reading.roles.get("trial") == NO_COLUMN or names.is_costly(name):
        return False
    if not cells.is_numeric(column):
        return True
    # Numbers that count up from 0 or 1 are those of repeats, or else yes/no results.
    values = cells.as_numbers(column)[0].drop_nulls().unique().sort()
    counting = values.head(1).is_in([0.0, 1.0]).all() and (values.diff().drop_nulls() == 1).all()
    return not counting and not values.is_between(0, 1).all()


def _crosses(labelled: pl.DataFrame, named: bool) -> bool:
    """Return whether the same few labels recur for most cases, as in an experiment's design.

    An answer varies among repeats too, but by chance: not equally often in every case.
    """
    cases = labelled["id"].n_unique()
    counts = labelled.drop_nulls("label").group_by("id", "label").len()
    shared = (counts.group_by("id").len()["len"] > 1).sum()
    per_label = counts.height / counts["label"].n_unique()
    if named:
        return bool(shared) and (per_label > 1 or cases == 1) and 5 * shared >= cases
    even = counts.select(pl.col("len") == pl.col("len").mode().min().over("label")).mean().item()
    recurs = shared >= 0.8 * cases and per_label >= cases / 2
    return bool(cases >= _FEWEST and recurs and even >= 0.9)
