"""Whose results a table holds. Rows of several systems must not be averaged as repeats of one."""

import re
import shlex

import polars as pl

from heldout.core.findings import Refusal
from heldout.core.options import NO_COLUMN, format_flag
from heldout.readers import cells, columns
from heldout.readers.table import Table
from heldout.schema import directions, failures, hints, names

MODEL = re.compile(r"(model|llm|system|agent)(_(name|id|name_or_path))?")
_FAMILIAR = "(?i)gpt|claude|llama|gemini|gemma|qwen|mistral|deepseek|baseline|candidate|oracle"
_STRETCH = 10_000
_MOST = 20  # Values of a setting.
_FEWEST = 5  # Cases, for a pattern in a column to be no accident.


def model_of(rows: pl.DataFrame) -> str | None:
    """The one system that a plain table names."""
    named = [column for column in rows if MODEL.fullmatch(hints.words(column.name))]
    for column in sorted(named, key=lambda column: "model" not in column.name.lower()):
        given = column.drop_nulls()
        if len(given) and (given == given[0]).all():
            name = cells.as_ids(given.head(1))[0]
            if name and len(name) <= 200 and "\0" not in name:
                return str(name)
    return None


def require_one(table: Table, rows: pl.DataFrame) -> None:
    """`rows` are a run's, in the order of their ids."""
    if table.metrics is not None or not (rows["id"] == rows["id"].shift()).any():
        return
    # A design shows in any long stretch of the rows.
    starts = range(0, rows.height, max(_STRETCH, rows.height // 4))
    sample = pl.concat([rows.slice(start, _STRETCH) for start in starts])
    for column in sorted(rows, key=lambda column: not _is_named(column)):
        name, usual = column.name, _is_usual(column)
        part = rows if usual else sample
        given = part[name].drop_nulls()
        if given.is_empty() or (given == given[0]).all() or not _may_name(table, part[name]):
            continue
        keys = part.select(key for key in ("id", "trial") if key in part.columns)
        labelled = keys.with_columns(label=cells.as_ids(part[name]))
        # Trials that are numbered through do not make two models one.
        repeats, is_named = labelled.n_unique() > keys.n_unique(), _is_named(column)
        if (repeats and usual) or ((repeats or is_named) and _crosses(labelled, column)):
            inner = (c for c in columns.inside(rows, name, MODEL.search) if c.n_unique() > 1)
            raise _several(table, cells.as_ids(next(inner, column)), labelled)


def _is_named(column: pl.Series) -> bool:
    """`model_answer` and `agent_steps` are what a system did, where `model_size` says which."""
    if not hints.names_system(column.name) or hints.holds_output(column.name):
        return False
    if hints.names_system(hints.words(column.name).rpartition("_")[2]):
        return True
    measured = directions.sounds_costly(column.name) or column.head(1000).n_unique() > _MOST
    return not (measured and cells.is_numeric(column))


def _is_usual(column: pl.Series) -> bool:
    name = cells.normal_name(column.name)
    return name in names.ARM and not (name == "run" and cells.is_numeric(column))


def _may_name(table: Table, column: pl.Series) -> bool:
    """Whether a column could say which system a row is from, and not how it did or which try."""
    name = columns.bare(column.name)
    if name[:1] == "\0" or name in (table.roles.get("trial"), table.roles.get("id")):
        return False
    if _is_usual(column):
        return True
    if cells.normal_name(name) in names.KNOWN - {"input", "prompt"} or name == table.reading.metric:
        return False
    if hints.counts_repeats(name):  # A `run_id` may yet be `gpt-4o` or `baseline`.
        stems = cells.as_text(column.unique()).str.replace_all(
            r"[\W_]+[0-9a-f]*[0-9][0-9a-fTZ]*", ""
        )
        return stems.n_unique() > 1 and stems.str.contains(_FAMILIAR).any()
    if (hints.is_outcome(name) and hints.words(name) != "label") or failures.is_flag(name):
        return False
    if _is_named(column):
        return True
    if table.reading.roles.get("trial") == NO_COLUMN or directions.sounds_costly(name):
        return False
    if not cells.is_numeric(column):
        return True
    # Numbers that count up from 0 or 1 are those of repeats, or else yes/no results.
    values = cells.as_numbers(column)[0].drop_nulls().unique().sort()
    counting = values.head(1).is_in([0.0, 1.0]).all() and (values.diff().drop_nulls() == 1).all()
    return not counting and not values.is_between(0, 1).all()


def _crosses(labelled: pl.DataFrame, column: pl.Series) -> bool:
    """Whether the same few labels recur for most cases, as in an experiment's design.

    An answer varies among repeats too, but by chance: not equally often in every case.
    """
    cases, named = labelled["id"].n_unique(), _is_named(column)
    counts = labelled.drop_nulls("label").group_by("id", "label").len()
    shared = (counts.group_by("id").len()["len"] > 1).sum()
    per_label = counts.height / counts["label"].n_unique()
    if named:
        return bool(shared) and (per_label > 1 or cases == 1) and 5 * shared >= cases
    even = counts.select(pl.col("len") == pl.col("len").mode().min().over("label")).mean().item()
    recurs = shared >= 0.8 * cases and per_label >= cases / 2
    return bool(cases >= _FEWEST and recurs and even >= 0.9)


def _several(table: Table, label: pl.Series, labelled: pl.DataFrame) -> Refusal:
    name, choices = columns.bare(label.name), label.drop_nulls().unique().sort()
    pick = choices[0] if _is_usual(label) and "#" not in table.name else f"{name}={choices[0]}"
    remedy = f"Pick one, as in {shlex.quote(f'{table.name}#{pick}')}."
    if table.format == "data frame":
        remedy = "Keep the rows of one."
    sure = _is_named(label)
    if not sure:
        numbers = "trial" not in labelled.columns and labelled.n_unique() == labelled.height
        trial = format_flag("field", f"trial={name if numbers else NO_COLUMN}")
        if numbers or not ("trial" in labelled.columns or _is_usual(label)):
            remedy += f" Only if they are repeats of one system, add {trial} --trials mean."
    return Refusal.of(
        "several_systems",
        table.name,
        value="holds" if sure else "may hold",
        name=name,
        choices=choices,
        remedy=remedy,
    )
