"""One run out of a table that holds several: FILE#NAME, by rows or by columns."""

import re
from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from heldout.core.findings import Finding, Refusal
from heldout.readers import cells, columns, jsontext, paths
from heldout.readers.plain.shards import SHARD
from heldout.readers.questions import Question, picks
from heldout.readers.source import ReadOptions
from heldout.readers.table import Table, TableBuilder
from heldout.schema import case_ids, failures, hints, judgments, names, roles
from heldout.schema.graders import names_grading

_JOINTS = "_.:/ -"


def one_run(table: Table) -> Table:
    """Return the run that FILE#NAME means, and check that a folder's files are all parts of it."""
    table = picked(table, table.unpicked, table.reading)
    rows = table.rows  # Judgments are folded over the files, and then have no SHARD.
    if table.reading.role == "run" and SHARD in rows.columns and rows[SHARD].n_unique() > 1:
        _require_one_run(roles.assigned(table, table.reading))
    return replace(table, rows=rows.drop(SHARD, strict=False), unpicked=None)


def picked(table: Table, name: str | None, options: ReadOptions) -> Table:
    """The run that `name` means. Without a name, the whole table."""
    if (judged := judgments.picked(table, name, options)) is not None:
        return judged
    if name is None:
        return table
    if table.metrics is not None:
        raise Refusal.of("nothing_to_pick", table.name, format=table.format)
    if table.rows.is_empty():
        return table
    holders, own = _holders(table, name), _own_columns(table.rows, name)
    if len(holders) + bool(own) > 1:
        ways = [f"{column.name}={value}" for column, value in holders]
        problem = Finding("ambiguous_pick", name=name, meanings=[*ways, *own])
        raise Question.about(problem, table.name.removesuffix(f"#{name}"), picks(ways))
    if holders:
        return _by_rows(table, *holders[0])
    if own:
        return _by_columns(table, name, own, options)
    if "." in name and (inner := columns.lookup(table.rows, name)) is not None:
        whole = replace(table, rows=table.rows.with_columns(inner))
        return _by_columns(whole, name, {inner.name: ""}, options)
    first, _, rest = name.partition("#")
    if first and rest:
        return picked(picked(table, first, options), rest, options)
    values = [
        value for column in labels(table.rows) for value in column.drop_nulls().unique().sort()
    ]
    others = [
        column
        for column in columns.visible(table.rows)
        if cells.normal_name(column) not in names.ID
    ]
    raise Refusal.of("no_such_run", table.name, name=name, values=values or others)


def labels(rows: pl.DataFrame) -> list[pl.Series]:
    """The columns that say which system a row belongs to. A run's number counts repeats."""
    return [
        cells.as_ids(column)
        for column in rows
        if (name := cells.normal_name(column.name)) in names.ARM
        and not (name == "run" and cells.is_numeric(column))
    ]


def _require_one_run(table: Table) -> None:
    """Shards hold different cases or trials of one system. Only equal rows may repeat."""
    owner = table.rows[SHARD]
    for label in labels(table.rows):
        pairs = pl.DataFrame([owner, label.alias("label")]).drop_nulls().unique(maintain_order=True)
        if (
            cells.normal_name(label.name) not in ("run", "run_name")
            and label.name != table.roles.get("trial")
            and pairs[SHARD].is_unique().all()
            and pairs["label"].n_unique() > 1
        ):
            (first, ours), (second, theirs) = pairs.unique("label", maintain_order=True).rows()[:2]
            said = {"first": first, "ours": ours, "second": second, "theirs": theirs}
            raise Refusal.of("shards_differ.label", table.name, label=label.name, **said)
    usual = roles.aliases(table, names.RUN_ALIASES)
    rows = case_ids.standardised(case_ids.identified(table), ["trial"], usual)
    key = [name for name in ("id", "trial") if name in rows.columns]
    if rows.n_unique(key) == rows.height:
        return
    content = table.rows.drop(columns.PLACE, SHARD).hash_rows()
    clash = (pl.col(SHARD).n_unique() > 1) & (pl.col("content").n_unique() > 1)
    twice = rows.select(*key, SHARD, columns.PLACE, content=content).filter(clash.over(key))
    for case in twice["id"].head(1):
        places = twice.filter(id=case).unique(SHARD, maintain_order=True)[columns.PLACE]
        first, second = map(table.place, places[:2])
        raise Refusal.of("shards_differ.case", table.name, case=case, first=first, second=second)


def _holders(table: Table, name: str) -> list[tuple[pl.Series, str]]:
    """The columns in which some rows have this value, with the value. Usual names come first."""
    field, equals, value = name.partition("=")
    if equals and (column := columns.lookup(table.rows, field)) is not None:
        text = cells.as_ids(column)
        return [(text, value)] if (text == value).any() else []
    if usual := [(label, name) for label in labels(table.rows) if (label == name).any()]:
        return usual
    free = (
        cells.as_ids(column)
        for column in table.rows
        if column.dtype == pl.String
        and cells.normal_name(column.name) not in names.KNOWN
        and not column.name.startswith("\0")
    )
    return [(column, name) for column in free if (column == name).any()]


def _by_rows(table: Table, column: pl.Series, value: str) -> Table:
    if column.has_nulls():
        raise Refusal.of(
            "row_without_run",
            table.where(table.rows[columns.PLACE].filter(column.is_null())[0]),
            column=column.name,
        )
    mask = column == value
    records = table.records and [table.records[row] for row in mask.arg_true()]
    return replace(table, rows=table.rows.filter(mask), records=records)


def _own_columns(rows: pl.DataFrame, name: str) -> dict[str, str]:
    """The columns named after a run, as in `v2`, `v2_score` or `score_v2`, with their fields."""
    joint, run = f"[{_JOINTS}]+", re.escape(name)
    pattern = re.compile(f"{run}{joint}(.+)|(.+?){joint}{run}", re.IGNORECASE)
    own = {
        column: match[1] or match[2]
        for column in rows.columns
        if (match := pattern.fullmatch(column))
    }
    if whole := columns.find(rows.columns, name, spread=columns.SPREAD):
        # Beside a column `v2`, `v2_mini` is another run, and `v2_timed_out` is this one's.
        own = {
            column: field
            for column, field in own.items()
            if cells.normal_name(field) in names.KNOWN or _is_mark(field) or names_grading(field)
        }
        own[whole] = ""
    return {c: field for c, field in own.items() if cells.normal_name(c) not in names.ID}


def _is_mark(field: str) -> bool:
    return failures.is_flag(field) or hints.words(field) == "status"


def _by_columns(table: Table, name: str, own: dict[str, str], options: ReadOptions) -> Table:
    rows = table.rows
    taken: dict[str, pl.Series] = {}
    for column, field in own.items():
        parts = [rows.get_column(column).alias(field)] if field else _whole(table, column, options)
        for part in parts:
            if taken.setdefault(cells.normal_name(part.name), part) is not part:
                raise Refusal.of(
                    "ambiguous_pick.columns", table.name, name=name, part=part.name, own=own
                )
    # Scores, outputs and the like that are not this run's must not pass for its own.
    foreign, marks = _of_any_run(taken), _of_any_run(filter(_is_mark, taken))
    kept = [
        column
        for column in rows
        if column.name not in own
        and (normal := cells.normal_name(column.name)) not in (*names.SCORE, *names.TEXT)
        and normal not in taken
        and not _is_score(column, options)
        and (
            normal in names.KNOWN
            or column.name == options.id_field
            or failures.is_flag(column.name)
            or not (foreign if cells.is_numeric(column) else marks).fullmatch(normal)
        )
    ]
    # A score inside another run's object must not be proposed as this run's.
    kept = [column for column in kept if not _holds_score(column) or _is_wanted(column, options)]
    return replace(table, rows=pl.DataFrame([*kept, *taken.values()]), records=None)


def _holds_score(column: pl.Series) -> bool:
    first = column.drop_nulls().head(3) if column.dtype == pl.String else ()
    leaves = (leaf for cell in first for leaf in paths.leaves(paths.parsed(cell), ""))
    is_own = column.name[:1] == "\0" or cells.normal_name(column.name) in names.CONTRACT
    return not is_own and any(hints.is_score(p) and not isinstance(v, str) for p, v in leaves)


def _is_wanted(column: pl.Series, options: ReadOptions) -> bool:
    """Return whether a flag other than --metric names it, as --slice may name a school `grade`."""
    named = (name.partition(".")[0] for name in options.named if name != options.metric)
    return any(columns.find([column.name], name) for name in named)


def _is_score(column: pl.Series, options: ReadOptions) -> bool:
    is_wanted = _is_wanted(column, options)
    is_own = cells.normal_name(column.name) in names.KNOWN or column.name.startswith("metadata.")
    return hints.is_score(column.name) and not (is_wanted or is_own) and cells.is_numeric(column)


def _of_any_run(fields: Iterable[str]) -> re.Pattern[str]:
    either = "|".join(map(re.escape, fields)) or "(?!)"
    return re.compile(f"(?:{either})(?:[{_JOINTS}].+)?|.+[{_JOINTS}](?:{either})")


def _whole(table: Table, name: str, options: ReadOptions) -> list[pl.Series]:
    """A run that is one column: of objects, of scores, or of raw outputs."""
    column = table.rows.get_column(name)
    given = column.drop_nulls()
    if given.dtype == pl.String and len(given) and given.str.starts_with('{"').all():
        try:
            objects = [jsontext.parse((cell or "{}").encode(), table.name) for cell in column]
        except Refusal:
            return [column.alias("text")]
        known = any(cells.normal_name(key) in names.KNOWN for row in objects for key in row)
        if known or (not options.graded and _holds_score(column)):
            inner = TableBuilder(table.name, options).extend(enumerate(objects)).table(table.format)
            return [c for c in inner.rows.drop(columns.PLACE) if cells.normal_name(c.name) != "id"]
    if options.graded or not cells.is_numeric(column):
        return [column.alias("text")]
    expected = any(
        columns.find(table.rows.columns, n) for n in ("expected", *names.RUN_ALIASES["expected"])
    )
    beyond = not cells.as_numbers(column)[0].is_between(0, 1).all()
    words = column.dtype == pl.String and column.str.contains("(?i)^(?:yes|no)$").all()
    # Beside expected answers, numbers and yes or no are answers too, and their mean is no score.
    if expected and (beyond or words):
        return [column.alias("text")]
    return [column.alias("score"), column.is_not_null().alias(names.UNLABELLED)]
