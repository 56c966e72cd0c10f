"""Columns of a plain table that say that a row crashed, was not graded, was cut off or was cached.

Only the user's options and the manual's exact names make a hole. Any other name raises a doubt.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import polars as pl

from heldout.core import options
from heldout.readers import cells, columns
from heldout.readers.table import Table
from heldout.schema import grades, hints, names
from heldout.schema.graders import RIG, breakdowns, endings, inner_fields, is_reason, names_grader

Kind = Literal["error", "ungraded", "doubt"]

CUT_OFF, CACHED, FLAGGED = "output_cut_off", "cached_answer", "flag_unused"

# The manual's exact names of columns, and its exact values of the column `status`.
_EXACT: dict[str, Kind] = {
    **dict.fromkeys(("judge_failed", "judge_error", "grading_error", "skipped"), "ungraded"),
    **dict.fromkeys(("timed_out", "traceback", *names.RUN_ALIASES["error"]), "error"),
}
_EXACT_STATUS: dict[str, Kind] = {"skipped": "ungraded", "timeout": "error", "429": "error"}

_FAULT = (
    "(err|errors?|errored|exceptions?|crash(e[ds])?|time_?outs?|timed_out|traceback|stack_?trace|oom"
    "|rate_limit(ed)?|killed|aborted|no_response)(_(msg|message))?"
)
_FAILED = f"({_FAULT}|fail(ed|ures?)?|invalid|unpars[a-z]+|fallback|default(ed)?|imputed)"
_SKIPPED = "(skip(ped)?(_reason)?|(un|not_)(graded|scored|evaluated|judged|run)|cancell?ed)"
_CALL = "(api|request|generation|inference|call|connection|network|http|server)"
# What a name or a status suggests: the words that are set on such a row, and those that are false.
_WORDS: dict[Kind, tuple[str, str]] = {
    "ungraded": (
        rf"{RIG}_(\w+_)?({_FAILED}|skipped|missing|unavailable|refused)|{_SKIPPED}|invalidated"
        rf"|(needs?|awaiting|pending)_(re_?)?{RIG}",
        f"graded|judged|scored|evaluated|{RIG}_(ran|completed)|(judge|grader)_(ok|valid|parsed)",
    ),
    "error": (
        f"((agent|model|llm|system|run|provider|task)_)?{_FAULT}|{_CALL}_{_FAILED}",
        f"{_CALL}_(ok|success|succeeded)",
    ),
    "doubt": (
        rf"(?!no_)(\w+_)?({_FAILED}|excluded|ignored)(_\w+)?",
        f"valid|parsed|({RIG}|parse|parsing)_(ok|valid|parsed|success|succeeded)",
    ),
}
_PATTERNS = [
    (
        kind,
        bool(negated),
        re.compile(f"((is|was|has|had|n|num)_)?({pattern})(_flag|_occurred|_count)?"),
    )
    for kind, both in _WORDS.items()
    for negated, pattern in enumerate(both)
]
_STATUS = re.compile(r"(\w+_)?(status|state|outcome|result|verdict|reason|mode|type|category|code)")
_WRONG_ANSWER = re.compile(
    rf"((is|n|num|result)_)?fail(ed|ure)?(_tests)?|(\w+_)?(tests?|syntax|compil\w+|assertion)_{_FAILED}"
)
_MISTAKES = re.compile("(n_|num_)?errors|error_count")  # These may be in the answer.
_COUNT = re.compile("^n(um)?_|_count$")
_HTTP_FAULTS = (
    "400",
    "401",
    "402",
    "403",
    "408",
    "413",
    "422",
    "429",
    "500",
    "502",
    "503",
    "504",
    "529",
)
_HTTP = re.compile(f"(({RIG}|{_CALL}|response)_)?(status|error)(_code)?|http_code")

_LIMIT = r"(\w+_)?(length|max_(\w+_)?tokens?|(token|length|output)_limit|context_window)"
_MET = "(hit|reached|exceeded)"
# For each doubt: the names of yes/no columns that mark it, and the words of a status that do.
_MARKS = {
    CUT_OFF: (
        rf"(\w+_)?(truncat(ed|ion)|clipped|cut_?off|incomplete|({_MET}|stopped)_({_LIMIT}|limit)"
        rf"|{_LIMIT}_{_MET})",
        rf"truncated|incomplete|{_LIMIT}(_{_MET})?",
    ),
    CACHED: (r"(\w+_)?(cached(_response|_answer)?|cache(_hit)?)", "hit|cached?"),
}
_TELLS_OF = {
    CUT_OFF: re.compile(
        r"(\w+_)?(finish|stop|status|(finish|stop|done|end|exit|termination|details)_?reasons?)"
    ),
    CACHED: re.compile(
        r"(\w+_)?cache(_status)?|((response|answer)_)?(source|origin)|served_(by|from)"
    ),
}
# Under any other name, a column says why outputs ended if one of its few values is among these.
_ENDINGS = r"stop(ped)?|eos(_token)?|end_turn|max_(\w+_)?tokens|token_limit"
_FEW_ENDINGS = 6
_SAMPLED = 500
_TOKENS_USED = re.compile(r"(\w+_)?(output|completion|generated)_tokens")
_TOKEN_LIMIT = re.compile(r"(\w+_)?max_((output|completion|new)_)?tokens")


@dataclass(frozen=True)
class Flag:
    """What a column says of the rows that it flags. `marks` is null on the others.

    Attributes:
        kind: An `error` is the system's and `ungraded` the grader's. A `doubt` makes no hole.
        stated: Whether the user gave the column this meaning.
        suggests: For a doubt, the kind of hole that its words point to, if they do.
    """

    column: str
    kind: Kind
    marks: pl.Series
    stated: bool = False
    suggests: Kind = "doubt"


def is_flag(column: str) -> bool:
    """Return whether a name is plainly that of a flag, and so of no score."""
    if re.fullmatch("(http_)?(status|error)_code|http_status", hints.words(column)):
        return True
    found = None if _COUNT.search(hints.words(column)) else _suggested(column)
    return found is not None and found[0] != "doubt"


def is_usage(metric: str) -> bool:
    """Return whether a metric is a time, a cost or a count of tokens."""
    return bool(hints.UNBOUNDED.search(metric) or "token" in metric.casefold())


def flags(table: Table, rows: pl.DataFrame) -> list[Flag]:
    """Return every flag that is set on some row, beside the column `error`."""
    found = [*_stated(table, rows), *(_unstated(table, rows) if table.metrics is None else ())]
    return [flag for flag in found if flag.marks.null_count() < rows.height]


def ungraded_by(flags: Iterable[Flag], rows: pl.DataFrame, column: str) -> list[Flag]:
    """Return the flags that void a column's scores."""
    return [flag for flag in flags if flag.kind == "ungraded" and is_about(flag, rows, column)]


def is_about(flag: Flag, rows: pl.DataFrame, column: str) -> bool:
    """Return whether a grader's flag concerns a column, as `judge_failed` does `judge_score`."""
    owner = hints.words(flag.column).partition("_")[0] + "_"
    own = [c for c in rows.columns if hints.is_score(c) and owner in hints.words(c)]
    elsewhere = own and column not in own and hints.words(column) not in names.SCORE
    is_measured = flag.column == columns.bare(column) and is_flag(column)
    is_grade = cells.normal_name(column) not in options.USAGE and not is_measured
    return is_grade and (flag.stated or not elsewhere)


def labels_used(table: Table, rows: pl.DataFrame) -> set[str | float]:
    """Return the labels of --score-of that stand in a column where they count."""
    named = (columns.lookup(rows, name) for name in table.reading.fields)
    results = [] if table.reading.graded else _results(table, rows)
    where = (*results, *_statuses(rows), *(column for column in named if column is not None))
    return {label for column in where for _, label, _ in grades.matches(column, table.reading)}


def marked(table: Table, rows: pl.DataFrame) -> dict[str, pl.Series]:
    """Return the rows that a reader or the table's own columns put in doubt, by the doubt's key."""
    by_reader = (column for column in rows if column.name.startswith(columns.DOUBT))
    marks = [(column.name.removeprefix(columns.DOUBT), column) for column in by_reader]
    found: dict[str, pl.Series] = {}
    for key, column in (*marks, *(_own_marks(rows) if table.metrics is None else ())):
        found[key] = column.cast(pl.Boolean).fill_null(False) | found.get(key, False)
    return found


def _own_marks(rows: pl.DataFrame) -> Iterator[tuple[str, pl.Series]]:
    fields = {hints.words(c.name): c for c in (*rows, *inner_fields(rows, _may_mark))}
    for name, column in fields.items():
        for key, (yes_no, word) in _MARKS.items():
            if re.fullmatch(yes_no, name) and is_yes_no(column):
                if key != CUT_OFF or not _is_setting(name, column):
                    yield key, cells.as_numbers(column)[0] == 1
            elif column.dtype == pl.String and _tells_of(key, name, column):
                yield key, _holds(column, word)
    own = {name: c for name, c in fields.items() if not names_grader(name)}
    used, limits = (list(filter(p.fullmatch, own)) for p in (_TOKENS_USED, _TOKEN_LIMIT))
    if used := [name for name in used if name not in limits and limits]:
        spent, limit = (cells.as_numbers(fields[each[0]])[0] for each in (used, limits))
        yield CUT_OFF, (spent >= limit) & (limit > 0)


def _is_setting(name: str, column: pl.Series) -> bool:
    """A `truncation` that is the same in every row only says whether that was allowed."""
    return name.endswith("truncation") and column.n_unique() == 1


def _tells_of(key: str, name: str, column: pl.Series) -> bool:
    if _TELLS_OF[key].fullmatch(name):
        return True
    if key != CUT_OFF or name in names.KNOWN or hints.holds_output(name):
        return False
    is_few = column.head(_SAMPLED).n_unique() <= _FEW_ENDINGS
    return is_few and _holds(column.unique(), _ENDINGS).any()


def _may_mark(name: str) -> bool:
    patterns = *_TELLS_OF.values(), _TOKENS_USED, _TOKEN_LIMIT
    is_mark = any(re.fullmatch(each[0], name) for each in _MARKS.values())
    return is_mark or any(pattern.fullmatch(name) for pattern in patterns)


def _stated(table: Table, rows: pl.DataFrame) -> Iterator[Flag]:
    if names.UNGRADED in rows.columns:
        name, column = table.roles["ungraded"], rows[names.UNGRADED]
        negated = (_suggested(name) or ("", False))[1] and is_yes_no(column)
        marks = _set(column, name, negated=True) if negated else cells.as_errors(column)
        yield Flag(name, "ungraded", marks, stated=True)
    if not table.reading.scores:
        return
    statuses = _statuses(rows)
    for column in (*_results(table, rows), *statuses):
        for kind in ("error", "ungraded") if any(column is c for c in statuses) else ("error",):
            if (given := grades.marks(column, table.reading, kind)) is not None:
                yield Flag(columns.bare(column.name), kind, given, stated=True)


def _statuses(rows: pl.DataFrame) -> list[pl.Series]:
    return [column for column in rows if _STATUS.fullmatch(hints.words(column.name))]


def _unstated(table: Table, rows: pl.DataFrame) -> Iterator[Flag]:
    """Yield the holes that an exact name marks, and a doubt for what any other suggests."""
    taken = {"error", *table.roles.values()}
    settled = {"error", "ungraded"} & set(table.reading.roles)
    inner = inner_fields(rows, _may_flag)
    for column in (*rows, *inner):
        name = columns.bare(column.name)
        is_taken = column.name != "metadata.error" and not taken.isdisjoint((column.name, name))
        if name[:1] == "\0" or is_taken:
            continue
        for kind, marks in _suggestions(table, column):
            if marks.null_count() == len(marks) or kind in settled or (kind == "doubt" and settled):
                continue
            holes = _exact(table, rows, name, kind, marks)
            shown = table.roles.get(name, name)
            yield Flag(shown, kind, marks.set(~holes, None))
            yield Flag(shown, "doubt", marks.set(holes, None), suggests=kind)


def _exact(table: Table, rows: pl.DataFrame, name: str, kind: Kind, marks: pl.Series) -> pl.Series:
    """Return which of the marked rows are holes by the manual."""
    name = cells.normal_name(name)
    if name == "status":
        holes = _holds(marks, "|".join(word for word, its in _EXACT_STATUS.items() if its == kind))
    else:
        holes = marks.is_not_null() & (_EXACT.get(name) == kind)
    if name in names.RUN_ALIASES["error"]:  # Beside a plain no, it may say why an answer is wrong.
        return holes & ("error" not in rows.columns or not is_yes_no(rows["error"]))
    for column in _results(table, rows) if kind == "error" and holes.any() else ():
        earned = cells.as_numbers(grades.scored(column, table.reading))[0] > 0
        holes &= ~earned.fill_null(False)  # It was won before the time ran out.
    return holes


def _may_flag(name: str) -> bool:
    if name.endswith(("error", "errors", "exception", "status")) or _HTTP.fullmatch(name):
        return True
    return is_flag(name) or (names_grader(name) and _suggested(name) is not None)


def _suggested(column: str) -> tuple[Kind, bool] | None:
    """Return the kind of hole that a name suggests, and whether it is false on such rows."""
    for kind, negated, pattern in _PATTERNS:
        if any(map(pattern.fullmatch, endings(columns.bare(column)))):
            return kind, negated
    return None


def _suggestions(table: Table, column: pl.Series) -> Iterator[tuple[Kind, pl.Series]]:
    """Yield the rows that a column may flag: by its name, a status or a service's message."""
    name, found = hints.words(column.name), _suggested(column.name)
    ends = endings(columns.bare(column.name))
    of_grader = any(re.match(f"{RIG}_", each) for each in ends)
    is_inner = "." in columns.bare(column.name) and not of_grader  # A task's own result may fail.
    is_answer = table.reading.graded and name == "answer"
    broke = None if is_answer else breakdowns(grades.scored(column, table.reading))
    if any(map(_HTTP.fullmatch, ends)) and cells.is_numeric(column) and not is_yes_no(column):
        codes = cells.as_ids(column)
        yield "ungraded" if of_grader else "error", codes.set(~_is_in(codes, _HTTP_FAULTS), None)
    elif _STATUS.fullmatch(name) and name != "skip_reason":
        if column.dtype == pl.String and not is_inner and not is_reason(name):
            yield from _by_status(table, column, of_grader)
    elif found and not is_inner and not _WRONG_ANSWER.fullmatch(name):
        kind, negated = found
        if _MISTAKES.fullmatch(name):
            kind = "doubt"
        if is_yes_no(column) or not (negated or cells.is_numeric(column)):
            is_outage = kind == "doubt" and broke is not None
            yield "error" if is_outage else kind, _set(column, name, negated=negated)
            return
        if kind != "doubt" and not negated and (_COUNT.search(name) or name.endswith("s")):
            yield kind, _labelled((cells.as_numbers(column)[0] > 0).fill_null(False), name)
    if broke is not None:
        yield "doubt" if is_reason(name) else "error", _labelled(broke, name)


def _by_status(
    table: Table, column: pl.Series, of_grader: bool
) -> Iterator[tuple[Kind, pl.Series]]:
    labels = [label for label in table.reading.scores if isinstance(label, str)]
    if labels:
        column = column.set(_is_in(column.str.strip_chars().str.to_lowercase(), labels), None)
    # Beside `passed`, `failed` is a verdict. Beside `completed`, something broke.
    has_ended = _holds(column, "completed?|done|finished").any()
    breaks = has_ended or (of_grader and not _holds(column, r"pass\w*").any())
    words = {
        "ungraded": _WORDS["ungraded"][0] + "|pending" + r"|unpars\w+" * of_grader,
        "error": _WORDS["error"][0]
        + f"|429|error_{_FAULT}"
        + "|failed|failure|missing|invalid" * breaks,
    }
    for kind in ("ungraded", "error"):
        yield "ungraded" if of_grader else kind, column.set(~_holds(column, words[kind]), None)


def _holds(column: pl.Series, pattern: str) -> pl.Series:
    """Return the cells that are these words, however they are joined and capitalised."""
    spelled = column.unique().drop_nulls()
    words = spelled.str.replace_all(r"[\W_]+", "_").str.strip_chars("_")
    parted = words.str.replace_all("([a-z])([A-Z])", "${1}_${2}")
    whole = f"(?i)^({pattern})$"
    return _is_in(column, spelled.filter(words.str.contains(whole) | parted.str.contains(whole)))


def _is_in(column: pl.Series, values: Iterable[str]) -> pl.Series:
    return column.is_in(list(values)).fill_null(False)


def _set(column: pl.Series, name: str, *, negated: bool) -> pl.Series:
    if is_yes_no(column):
        return _labelled((cells.as_numbers(column)[0] == int(not negated)).fill_null(False), name)
    messages = cells.as_errors(column)
    is_whole = cells.normal_name(column.name) in names.KNOWN  # Others may be shortened.
    return messages if is_whole else _labelled(messages.is_not_null(), name)


def _labelled(rows: pl.Series, name: str) -> pl.Series:
    return rows.replace_strict({True: name, False: None}, return_dtype=pl.String)


def is_yes_no(column: pl.Series) -> bool:
    if not cells.is_numeric(column):
        return False
    numbers, bad = cells.as_numbers(column)
    return not bad.any() and numbers.is_in([0.0, 1.0]).all()


def _results(table: Table, rows: pl.DataFrame) -> list[pl.Series]:
    """Return the columns that the metric may be in."""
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


def may_be_verdict(flag: Flag) -> bool:
    """Return whether a doubt's name could as well be a grader's verdict, as `judge_success` is."""
    return bool(re.fullmatch(f"{RIG}_(ok|success|succeeded)", hints.words(flag.column)))


def may_fault_answer(flag: Flag) -> bool:
    """Return whether a doubt's name could as well be a flaw of the answer: `has_factual_error`."""
    name = hints.words(flag.column)
    is_flaw = flag.suggests == "doubt" and re.search("(^|_)(errors?|fail(ed|ures?)?)(_|$)", name)
    return bool(is_flaw) and "pars" not in name and not names_grader(name)


def may_describe_case(flag: Flag) -> bool:
    """Return whether a flag is the status of something else than the run, as `order_status` is."""
    name = hints.words(flag.column)
    return bool(_STATUS.fullmatch(name)) and not re.match(f"{RIG}_|{_CALL}_|run_|[a-z]+$", name)
