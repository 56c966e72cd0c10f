"""Columns of a plain table that flag rows whose score is only a filler."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import polars as pl

from heldout.readers.tables import cells, columns, grades, hints, names
from heldout.readers.tables.table import Table

Kind = Literal["error", "ungraded", "doubt"]

_RIG = (
    "(llm_)?(judge|judging|judgment|grader|grading|grade|scorer|scoring|score|eval|evaluator"
    "|evaluation|verifier|metric|infra|infrastructure|harness|env|environment|sandbox|setup)"
)
_SYSTEM = "(api|agent|model|llm|system|run|request|generation|inference|provider|call|task)"
_FAULT = "(err|errors?|errored|exception|crash|crashed|timeout|timed_out)(_(msg|message|reason))?"
_FAILED = f"({_FAULT}|failed|failure)"
_SKIPPED = "(skip|skipped|skip_reason|ungraded|unscored|not_graded|not_scored|cancell?ed)"
# For each kind: the names of columns that are set on such a row, and of those that are false there.
_FLAGS: dict[Kind, tuple[str, str]] = {
    "ungraded": (
        f"{_RIG}_((parse|parsing|api|call)_)?({_FAILED}|skipped|invalid|missing)|{_SKIPPED}"
        "|failed_to_(grade|judge|score|evaluate)",
        f"graded|judged|scored|evaluated|{_RIG}_(ran|completed)|(judge|grader|grading)_(ok|valid)",
    ),
    "error": (
        f"{_FAULT}|{_SYSTEM}_{_FAULT}|(api|request|generation|inference|call)_{_FAILED}"
        "|traceback|stack_?trace|rate_limited|oom",
        "(api|request|call)_(ok|success|succeeded)",
    ),
    "doubt": (
        rf"(?!no_)(\w+_)?({_FAILED}|invalid|truncated|aborted|excluded|fallback)(_\w+)?",
        "valid",
    ),
}
_PATTERNS = [
    (kind, bool(negated), re.compile(f"((is|was|has|had)_)?({pattern})(_flag|_occurred)?"))
    for kind, both in _FLAGS.items()
    for negated, pattern in enumerate(both)
]
_STATUS = re.compile(r"(\w+_)?(status|state|outcome|result|verdict)|(exit|stop|finish)_reason")
_KEYS = r"""["'](?i:[a-z_]*(err|fail|skip|status|timeout|timed|except|crash)[a-z_]*)["']:"""
# These say that an answer is wrong, or why.
_VERDICT = re.compile(r"((is|tests?|n|num|result)_)?fail(ed|ure|ures)?(_(reason|mode|type|tests))?")
_HTTP = re.compile(f"(({_RIG}|{_SYSTEM}|http)_)?(status|error)(_code)?")
_HTTP_FAULTS = (400, 401, 402, 403, 404, 408, 413, 422, 429, 500, 502, 503, 504, 529)
_RIG_STATUS = re.compile(f"{_RIG}_(status|state)")
_VALUES: dict[Kind, str] = {
    "ungraded": f"^({_RIG}_{_FAILED}|{_SKIPPED}|not_run|pending)$",
    "error": f"^(({_SYSTEM}_)?{_FAULT}|time_out|rate_limit(ed)?|oom|killed|aborted)$",
}


@dataclass(frozen=True)
class Flag:
    """What a column says of the rows that it flags. `marks` is null on the others.

    An `error` is the system's and `ungraded` the grader's. A `doubt` could be either, or neither.
    `stated` says that the user, and no guess, gave the column this meaning.
    """

    column: str
    kind: Kind
    marks: pl.Series
    stated: bool = False


def is_flag(column: str) -> bool:
    """Whether a name is that of a sure flag, which is no score."""
    if re.fullmatch("(http_)?(status|error)_code|http_status", hints.words(column)):
        return True
    return (found := _named(column)) is not None and found[0] != "doubt"


def _named(column: str) -> tuple[Kind, bool] | None:
    whole, last = hints.words(column), hints.words(column.rpartition(".")[2])
    for kind, negated, pattern in _PATTERNS:
        if pattern.fullmatch(whole) or pattern.fullmatch(last):
            return kind, negated
    return None


def flags(table: Table, rows: pl.DataFrame) -> list[Flag]:
    """Every flag that is set on some row, beside the column `error`."""
    found = [*_stated(table, rows), *(_guessed(table, rows) if table.metrics is None else ())]
    return [flag for flag in found if flag.marks.null_count() < rows.height]


def _stated(table: Table, rows: pl.DataFrame) -> Iterator[Flag]:
    if names.UNGRADED in rows.columns:
        marks = cells.as_errors(rows[names.UNGRADED])
        yield Flag(table.roles["ungraded"], "ungraded", marks, stated=True)
    if not table.reading.scores:
        return
    statuses = [c for c in rows if _STATUS.fullmatch(hints.words(c.name))]
    for column in (*_results(table, rows), *statuses):
        for kind in ("error", "ungraded") if any(column is c for c in statuses) else ("error",):
            if (marked := grades.marks(column, table.reading, kind)) is not None:
                yield Flag(names.bare(column.name), kind, marked, stated=True)


def _guessed(table: Table, rows: pl.DataFrame) -> Iterator[Flag]:
    taken = {"error", *table.roles.values()}
    for column in (*rows, *_beside_metric(table, rows)):
        name = names.bare(column.name)
        if column.name.startswith("\0") or column.name in taken or name in taken:
            continue
        for kind, marks in _marks(table, rows, column):
            if kind == "doubt" and {"error", "ungraded"} & set(table.reading.roles):
                continue
            if kind in table.reading.roles or marks.null_count() == len(marks):
                continue
            if kind == "error" and cells.normal_name(name) not in names.RUN_ALIASES["error"]:
                # A score that was earned before the time ran out is no filler.
                earned = _earned(table, rows)
                yield Flag(name, "doubt", marks.set(~earned, None))
                marks = marks.set(earned, None)
            elif kind == "error" and "error" in rows.columns and _is_yes_no(rows["error"]):
                kind = "doubt"  # Beside a plain no, this may only say why an answer is wrong.
            yield Flag(name, kind, marks)


def _beside_metric(table: Table, rows: pl.DataFrame) -> Iterator[pl.Series]:
    """The flags in the object that holds the metric, as `judge.error` is beside `judge.score`."""
    outer = (metric := table.reading.measured or "").rpartition(".")[0]
    if not outer or names.find(rows.columns, metric, spread=names.SPREAD):
        return
    if (parent := columns.lookup(rows, outer)) is None or parent.dtype != pl.String:
        return
    found = parent.str.extract_all(_KEYS).explode(empty_as_null=False).drop_nulls().unique().sort()
    for key in found.str.strip_chars("\"':").unique(maintain_order=True).head(20):
        if (inner := columns.lookup(rows, f"{outer}.{key}")) is not None:
            yield inner


def _marks(table: Table, rows: pl.DataFrame, column: pl.Series) -> Iterator[tuple[Kind, pl.Series]]:
    name = hints.words(column.name)
    if _HTTP.fullmatch(name) and _is_http(column):
        failed = (cells.as_numbers(column)[0] >= 400).fill_null(False)
        yield "ungraded" if re.match(f"{_RIG}_", name) else "error", _marked(failed, name)
    elif column.dtype == pl.String and _STATUS.fullmatch(name):
        spelled = column.unique().drop_nulls()
        lower = spelled.str.strip_chars().str.to_lowercase()
        word = lower.str.replace_all(r"[\s-]+", "_")
        free = ~lower.is_in([label for label in table.reading.scores if isinstance(label, str)])
        of_rig = _RIG_STATUS.fullmatch(name) is not None
        # Beside `passed`, a judge's `failed` is its verdict.
        is_verdict = word.str.contains("^pass").any()
        broke = word.is_in(["failed", "failure"]) & (of_rig and not is_verdict)
        for kind, pattern in _VALUES.items():
            values = spelled.filter((word.str.contains(pattern) | broke) & free)
            if len(values):
                marked = column.is_in(values.implode()).fill_null(False)
                yield "ungraded" if of_rig else kind, column.set(~marked, None)
    elif (found := _named(column.name)) and (is_flag(column.name) or not _VERDICT.fullmatch(name)):
        kind, negated = found
        if _is_yes_no(column):
            marked = (cells.as_numbers(column)[0] == int(not negated)).fill_null(False)
        elif negated or cells.is_numeric(column):  # A limit in seconds, or a count.
            return
        else:
            marked = cells.as_errors(column).is_not_null()
            if cells.normal_name(column.name) in names.RUN_ALIASES["error"]:
                yield kind, cells.as_errors(column)
                return
        yield kind, _marked(marked, name)


def _marked(rows: pl.Series, name: str) -> pl.Series:
    return rows.replace_strict({True: name, False: None}, return_dtype=pl.String)


def _is_http(column: pl.Series) -> bool:
    if not cells.is_numeric(column):
        return False
    codes = cells.as_numbers(column)[0].drop_nulls()
    return codes.is_in([0.0, 200.0, *map(float, _HTTP_FAULTS)]).all() and (codes > 0).any()


def _is_yes_no(column: pl.Series) -> bool:
    if not cells.is_numeric(column):
        return False
    numbers, bad = cells.as_numbers(column)
    return not bad.any() and numbers.is_in([0.0, 1.0]).all()


def _results(table: Table, rows: pl.DataFrame) -> list[pl.Series]:
    """The columns that the metric may be in."""
    declared = table.metrics or {}
    if wanted := table.reading.measured or table.default_metric:
        named = columns.lookup(rows, declared.get(names.find(declared, wanted) or "", wanted))
        return [] if named is None else [named]
    if table.metrics is not None:
        return [column for column in rows if column.name in declared.values()]
    free = [c for c in rows if c.name[0] != "\0" and c.name not in table.roles.values()]
    return (
        [c for c in free if cells.normal_name(c.name) == "score"]
        or [c for c in free if cells.normal_name(names.bare(c.name)) in names.SCORE]
        or [c for c in free if cells.normal_name(c.name) not in names.KNOWN and not is_flag(c.name)]
    )


def _earned(table: Table, rows: pl.DataFrame) -> pl.Series:
    earned = pl.repeat(False, rows.height, eager=True)
    for column in _results(table, rows):
        earned |= (cells.as_numbers(grades.scored(column, table.reading))[0] > 0).fill_null(False)
    return earned
