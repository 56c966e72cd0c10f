"""Columns of a plain table that flag rows whose score is only a filler."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import polars as pl

from heldout.core import options
from heldout.readers import cells, columns
from heldout.readers.table import Table
from heldout.schema import directions, grades, hints, names
from heldout.schema.graders import RIG, breakdowns, is_reason, is_rig, may_hold_facts

Kind = Literal["error", "ungraded", "doubt"]
CUT_OFF, CACHED = "output_cut_off", "cached_answer"

_RIG = RIG
_SYSTEM = "(api|agent|model|llm|system|run|request|generation|inference|provider|call|task)"
_FAULT = "(err|errors?|errored|exception|crash|crashed|timeout|timed_out)(_(msg|message|reason))?"
_FAILED = f"({_FAULT}|failed|failure)"
_SKIPPED = (
    "(skip(ped)?(_reason)?|ungraded|unscored|not_(graded|scored|evaluated|judged)|cancell?ed"
    "|invalidated)"
)
# For each kind: the names of columns that are set on such a row, and of those that are false there.
_FLAGS: dict[Kind, tuple[str, str]] = {
    "ungraded": (
        f"{_RIG}_((parse|parsing|api|call)_)?({_FAILED}|skipped|invalid|missing|unavailable)|{_SKIPPED}"
        "|failed_to_(grade|judge|score|evaluate)|(judge|grader)_(refused|fail)|infra_fail",
        f"graded|judged|scored|evaluated|{_RIG}_(ran|completed)"
        "|(judge|grader|grading)_(ok|valid|parsed)",
    ),
    "error": (
        f"{_FAULT}|{_SYSTEM}_{_FAULT}|(api|request|generation|inference|call)_{_FAILED}"
        f"|(connection|network|http|server)_{_FAILED}"
        "|traceback|stack_?trace|rate_limited|oom|api_fail",
        "(api|request|call)_(ok|success|succeeded)",
    ),
    "doubt": (
        rf"(?!no_)(\w+_)?({_FAILED}|invalid|truncated|aborted|excluded|ignored|fallback)(_\w+)?",
        "valid",
    ),
}
_PATTERNS = [
    (kind, bool(negated), re.compile(f"((is|was|has|had)_)?({pattern})(_flag|_occurred)?"))
    for kind, both in _FLAGS.items()
    for negated, pattern in enumerate(both)
]
_STATUS = re.compile(
    r"(\w+_)?(status|state|outcome|result|verdict)"
    "|(exit|stop|finish|failure|error)_(reason|mode|type)"
)
_KEYS = r"""["'](?i:[a-z_]*(err|fail|skip|status|timeout|timed|except|crash|verdict)[a-z_]*)["']:"""
# These say that an answer is wrong, or why.
_VERDICT = re.compile(r"((is|tests?|n|num|result)_)?fail(ed|ure|ures)?(_(reason|mode|type|tests))?")
_UNCLEAR = re.compile(
    f"((is|was|{_RIG})_)?((in)?valid|excluded|ignored|pars(e|ing)_{_FAILED}|failed_to_parse)"
    f"|{_RIG}_fallback"
)
_HTTP = re.compile(f"(({_RIG}|{_SYSTEM}|http)_)?(status|error)(_code)?")
_HTTP_FAULTS = (400, 401, 402, 403, 404, 408, 413, 422, 429, 500, 502, 503, 504, 529)
_JUDGED = re.compile(f"{_RIG}_(success|succeeded)")
_ENDED = ("completed", "complete", "done", "finished")
_RIG_STATUS = re.compile(f"{_RIG}_(status|state)")
_VALUES: dict[Kind, str] = {
    "ungraded": f"^({_RIG}_{_FAILED}|{_SKIPPED}|not_run|pending)$",
    "error": f"^(({_SYSTEM}_)?{_FAULT}|time_out|rate_limit(ed)?|oom|killed|aborted|no_response)$",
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
        column, named = rows[names.UNGRADED], _named(table.roles["ungraded"])
        marks = cells.as_errors(column)
        if named and named[1] and _is_yes_no(column):  # As `valid` is, it is false on those rows.
            marks = _marked((cells.as_numbers(column)[0] == 0).fill_null(False), "ungraded")
        yield Flag(table.roles["ungraded"], "ungraded", marks, stated=True)
    if not table.reading.scores:
        return
    statuses = _statuses(rows)
    for column in (*_results(table, rows), *statuses):
        for kind in ("error", "ungraded") if any(column is c for c in statuses) else ("error",):
            if (marked := grades.marks(column, table.reading, kind)) is not None:
                yield Flag(columns.bare(column.name), kind, marked, stated=True)


def _statuses(rows: pl.DataFrame) -> list[pl.Series]:
    return [column for column in rows if _STATUS.fullmatch(hints.words(column.name))]


def labels_used(table: Table, rows: pl.DataFrame) -> set[str | float]:
    """The labels of --score-of that stand in a column where they count."""
    named = (columns.lookup(rows, name) for name in table.reading.fields)
    results = [] if table.reading.graded else _results(table, rows)
    where = (*results, *_statuses(rows), *(column for column in named if column is not None))
    return {label for column in where for _, label, _ in grades.matches(column, table.reading)}


def may_be_fillers(flag: Flag) -> bool:
    """Whether a doubt is as likely the grader's fault as a reason why an answer is wrong."""
    return flag.kind == "doubt" and bool(_UNCLEAR.fullmatch(hints.words(flag.column)))


def _guessed(table: Table, rows: pl.DataFrame) -> Iterator[Flag]:
    taken = {"error", *table.roles.values()}
    inner = ((c, sure) for outer, sure in _holders(table, rows) for c in _inside(rows, outer))
    for column, sure in (*((column, True) for column in rows), *inner):
        name = columns.bare(column.name)
        is_taken = column.name != "metadata.error" and not taken.isdisjoint((column.name, name))
        if name[:1] == "\0" or is_taken:
            continue
        found = list(_marks(table, rows, column)) if sure else []
        yield from _outages(table, rows, column, [m for kind, m in found if kind != "doubt"])
        for kind, marks in found:
            if kind == "doubt" and {"error", "ungraded"} & set(table.reading.roles):
                continue
            if kind in table.reading.roles or marks.null_count() == len(marks):
                continue
            if kind == "error" and cells.normal_name(name) not in names.RUN_ALIASES["error"]:
                earned = _earned(table, rows, marks.is_not_null())
                yield Flag(name, "doubt", marks.set(~earned, None))
                marks = marks.set(earned, None)
            elif kind == "error" and "error" in rows.columns and _is_yes_no(rows["error"]):
                kind = "doubt"  # Beside a plain no, this may only say why an answer is wrong.
            yield Flag(name, kind, marks)


def _outages(
    table: Table, rows: pl.DataFrame, column: pl.Series, known: list[pl.Series]
) -> Iterator[Flag]:
    """Rows on which a script noted that a service did not answer, and gave a filler as score."""
    name = columns.bare(column.name)
    kind: Kind = "ungraded" if is_reason(name) else "error"
    if kind in table.reading.roles or (table.reading.graded and name == "answer"):
        return
    if (broke := breakdowns(grades.scored(column, table.reading))) is not None:
        for marks in known:
            broke &= marks.is_null()
        earned = _earned(table, rows, broke)
        if hints.holds_output(name):  # An error message has some overlap with any right answer.
            scores = _scores(table, rows)
            earned &= (scores == scores.max()).fill_null(False) if earned.any() else False
        broke &= ~earned
        yield Flag(table.roles.get(name, name), kind, _marked(broke, hints.words(name)))


def _holders(table: Table, rows: pl.DataFrame) -> Iterable[tuple[str, bool]]:
    """Objects that may hold flags. Outside a grader's or the metric's, only outages count."""
    holders = {
        column: is_rig(column)
        for column in filter(may_hold_facts, rows.columns)
        if not hints.words(column).endswith(("config", "settings"))
    }
    metric = table.reading.measured or ""
    if "." in metric and not columns.find(rows.columns, metric, spread=columns.SPREAD):
        holders[metric.rpartition(".")[0]] = True
    return holders.items()


def _inside(rows: pl.DataFrame, outer: str) -> Iterator[pl.Series]:
    parent = columns.lookup(rows, outer)
    if parent is not None and parent.dtype == pl.String and parent.str.starts_with("{").any():
        found = parent.str.extract_all(_KEYS).explode(empty_as_null=False).drop_nulls()
        for key in found.str.strip_chars("\"':").unique().sort().head(20):
            if (inner := columns.lookup(rows, f"{outer}.{key}")) is not None:
                yield inner


def _marks(table: Table, rows: pl.DataFrame, column: pl.Series) -> Iterator[tuple[Kind, pl.Series]]:
    name = hints.words(column.name)
    if _HTTP.fullmatch(name) and _is_http(column):
        failed = (cells.as_numbers(column)[0] >= 400).fill_null(False)
        yield "ungraded" if re.match(f"{_RIG}_", name) else "error", _marked(failed, name)
        return
    if column.dtype == pl.String and _STATUS.fullmatch(name):
        yield from _by_status(table, column)
    if _JUDGED.fullmatch(name) and _is_yes_no(column):
        # If it were the verdict, it would be false on every row with so low a score.
        failed = (cells.as_numbers(column)[0] == 0).fill_null(False)
        scores = _scores(table, rows, but=column.name)
        if scores.filter(failed).n_unique() == 1 and scores.filter(~failed).min() == scores.min():
            yield "ungraded", _marked(failed, name)
    found = _named(column.name)
    if found is None or (found[0] == "doubt" and _VERDICT.fullmatch(name)):
        return
    kind, negated = found
    if _is_yes_no(column):
        yield (
            kind,
            _marked((cells.as_numbers(column)[0] == int(not negated)).fill_null(False), name),
        )
    elif not negated and not cells.is_numeric(column):  # Not a limit in seconds, or a count.
        messages = cells.as_errors(column)
        is_whole = cells.normal_name(column.name) in names.KNOWN  # Others may be shortened.
        yield kind, messages if is_whole else _marked(messages.is_not_null(), name)


def _by_status(table: Table, column: pl.Series) -> Iterator[tuple[Kind, pl.Series]]:
    name, spelled = hints.words(column.name), column.unique().drop_nulls()
    lower = spelled.str.strip_chars().str.to_lowercase()
    word = lower.str.replace_all(r"[\s-]+", "_")
    free = ~lower.is_in([label for label in table.reading.scores if isinstance(label, str)])
    of_rig = _RIG_STATUS.fullmatch(name) is not None
    # Beside `passed`, `failed` is a verdict. Beside `completed`, something broke.
    ended = word.is_in(_ENDED).any() or (of_rig and not word.str.contains("^pass").any())
    broke = word.is_in(["failed", "failure", *["missing", "invalid"] * of_rig]) & ended
    for kind, pattern in _VALUES.items():
        values = spelled.filter((word.str.contains(pattern) | (broke & (kind == "error"))) & free)
        if len(values):
            marked = column.is_in(values.implode()).fill_null(False)
            yield "ungraded" if of_rig else kind, column.set(~marked, None)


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
        named = columns.lookup(rows, declared.get(columns.find(declared, wanted) or "", wanted))
        return [] if named is None else [named]
    if table.metrics is not None:
        return [column for column in rows if column.name in declared.values()]
    free = [c for c in rows if c.name[0] != "\0" and c.name not in table.roles.values()]
    own = [c for c in free if not c.name.startswith("metadata.")]
    return (
        [c for c in free if cells.normal_name(c.name) == "score"]
        or [c for c in free if cells.normal_name(columns.bare(c.name)) in names.SCORE]
        or [c for c in own if cells.normal_name(c.name) not in names.KNOWN and not is_flag(c.name)]
    )


def _scores(table: Table, rows: pl.DataFrame, but: str = "") -> pl.Series:
    """Each row's largest value in the columns that the metric may be in."""
    found = [
        cells.as_numbers(grades.scored(column, table.reading))[0].alias(str(number))
        for number, column in enumerate(_results(table, rows))
        if column.name != but
    ]
    if not found:
        return pl.repeat(None, rows.height, dtype=pl.Float64, eager=True)
    return pl.DataFrame(found).max_horizontal()


def _earned(table: Table, rows: pl.DataFrame, flagged: pl.Series) -> pl.Series:
    """Scores that were won before the time ran out: above 0, and not one middling filler."""
    metric, scores = table.reading.measured or "", _scores(table, rows)
    if directions.is_costly(metric):  # No loss or delay is ever won.
        return flagged & False
    if metric.casefold() in options.USAGE:  # A slow failure took its time. A quick one saved none.
        return (scores >= (scores.filter(~flagged).median() or 0)).fill_null(False)
    given = scores.filter(flagged).drop_nulls()
    is_filler = len(given) > 2 and given.n_unique() == 1 and (scores > given[0]).any()
    return (scores > 0).fill_null(False) & (not is_filler)


def ungraded_by(flags: Iterable[Flag], rows: pl.DataFrame, column: str) -> list[Flag]:
    """The flags that void a column's scores. `judge_failed` is about `judge_score` alone."""
    found = []
    for flag in (flag for flag in flags if flag.kind == "ungraded"):
        owner = hints.words(flag.column).partition("_")[0] + "_"
        own = [c for c in filter(hints.is_score, rows.columns) if owner in hints.words(c)]
        elsewhere = own and column not in own and hints.words(column) not in names.SCORE
        is_measured = flag.column == columns.bare(column) and is_flag(column)
        if cells.normal_name(column) not in options.USAGE and not is_measured:
            found += [flag] if flag.stated or not elsewhere else []
    return found


def is_usage(metric: str) -> bool:
    """Return whether a metric is a time, a cost or a count of tokens."""
    return bool(hints.UNBOUNDED.search(metric) or "token" in metric.casefold())
