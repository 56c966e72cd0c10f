"""Columns of a plain table that say that a row crashed, was not graded, was cut off or was cached.

Only the user's options and the manual's exact names make a hole. Any other name raises a doubt.
The names here count whatever the scores are. A flag under any other name is found by the scores
beside it, in `diagnostics.flags`.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

import polars as pl

from heldout.core import options
from heldout.readers import cells, columns
from heldout.readers.table import Table
from heldout.schema import graders, grades, hints, names
from heldout.schema.graders import RIG
from heldout.schema.names import words

Kind = Literal["error", "ungraded", "doubt"]

CUT_OFF, CACHED, FLAGGED = "output_cut_off", "cached_answer", "flag_unused"

# The manual's exact names of columns, and its exact values of the column `status`.
_EXACT: dict[str, Kind] = {
    **dict.fromkeys(("judge_failed", "judge_error", "grading_error", "skipped"), "ungraded"),
    **dict.fromkeys(("timed_out", "traceback", *names.RUN_ALIASES["error"]), "error"),
}
_EXACT_STATUS = {"ungraded": "skipped", "error": "timeout|429"}

_FAULT = (
    "(err|errors?|errored|exceptions?|crash(e[ds])?|time_?outs?|timed_out|traceback|stack_?trace|oom"
    "|rate_limit(ed)?|killed|aborted|no_response)(_(msg|message))?"
)
_FAILED = f"({_FAULT}|fail(ed|ures?)?|invalid|unpars[a-z]+|fallback|default(ed)?|imputed)"
_CALL = "(api|request|generation|inference|call|connection|network|http|server)"
_UNGRADED = (
    rf"{RIG}_(\w+_)?({_FAILED}|skipped|missing|unavailable|refused)|skip(ped)?(_reason)?"
    "|(un|not_)(graded|scored|evaluated|judged|run)|cancell?ed|invalidated"
    f"|(needs?|awaiting|pending)_(re_?)?{RIG}"
)
_CRASHED = f"((agent|model|llm|system|run|provider|task)_)?{_FAULT}|{_CALL}_{_FAILED}"
# The names of flags, by what they suggest and whether they are false on such a row.
_FLAGS: dict[tuple[Kind, bool], str] = {
    ("ungraded", False): _UNGRADED,
    ("ungraded", True): "graded|judged|scored|evaluated|(judge|grader)_(ok|valid|parsed)"
    f"|{RIG}_(ran|completed)",
    ("error", False): _CRASHED,
    ("error", True): f"{_CALL}_(ok|success|succeeded)",
    ("doubt", False): rf"(?!no_)(\w+_)?({_FAILED}|excluded|ignored)(_\w+)?",
    ("doubt", True): f"valid|parsed|({RIG}|parse|parsing)_(ok|valid|parsed|success|succeeded)",
}
_STATUS = r"(\w+_)?(status|state|outcome|result|verdict|reason|mode|type|class|category|code)"
_HTTP = f"(({RIG}|{_CALL}|response)_)?(status|error)(_code)?|http_code"
_WRONG_ANSWER = (
    r"((is|n|num|result)_)?fail(ed|ure)?(_tests)?|(\w+_)?(tests?|syntax|compil\w+|assertion)_\w+"
)
_MISTAKES = "(n_|num_)?errors|error_count"  # These may be in the answer.
_OF_AN_ANSWER = (
    "(^|_)(tests?(_|$)|assert|syntax|compil|format|schema|json|exec|tool|refus|abst|halluc|toxic"
    "|wrong|incorrect|mismatch|spell|pred|answer|cit(e|ation)|retriev|ground|[a-z]+_valid$"
    "|(error|failure|mistake)s?_(type|class|category|reason|mode|analysis))"
)
_COUNT = "^n(um)?_|_count$"

_LIMIT = r"(\w+_)?(length|max_(\w+_)?tokens?|(token|length|output)_limit|context_window)"
_MET = "(hit|reached|exceeded)"
# For each doubt: the yes/no columns that mark it, and the columns of words with the words that do.
_MARKS = {
    CUT_OFF: (
        rf"(\w+_)?(truncat(ed|ion)|clipped|cut_?off|incomplete|({_MET}|stopped)_({_LIMIT}|limit)"
        rf"|{_LIMIT}_{_MET})",
        r"(\w+_)?(finish|stop|status|(finish|stop|done|end|completion|exit|termination|details)_?reasons?)",
        rf"truncated|incomplete|{_LIMIT}(_{_MET})?",
    ),
    CACHED: (
        r"(\w+_)?(cached(_response|_answer)?|cache(_hit)?)",
        r"(\w+_)?cache(_status)?|((response|answer)_)?(source|origin)|served_(by|from)",
        "hit|cached?",
    ),
}
# Under any other name, a column says why outputs ended if one of its few values is among these.
_ENDINGS = r"stop(ped)?|eos(_token)?|end_turn|max_(\w+_)?tokens|token_limit"
_TOKENS_USED = (
    r"(?!.*(max|prompt)_)(\w+_)?"
    "((output|completion|generated|candidates)_token(s|_count)|eval_count|tokens_out)"
)
_TOKEN_LIMIT = r"(\w+_)?max_((output|completion|new)_)?tokens"
_PILE = 4  # Times as many rows as have any other count.
_GEMINI_MAX_TOKENS = 2  # Its `finish_reason` as a number.
_FEW_VALUES = 6
_SAMPLED = 500


class Flag(NamedTuple):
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


def flags(table: Table, rows: pl.DataFrame) -> list[Flag]:
    """Return every flag that is set on some row, beside the column `error`."""
    found = list(_unstated(table, rows))
    if table.metrics is not None:  # A log says which rows are holes, but not all that a grader saw.
        of_grades = (flag for flag in found if "ungraded" in (flag.kind, flag.suggests))
        found = [flag._replace(kind="doubt", suggests="ungraded") for flag in of_grades]
    return [flag for flag in (*_stated(table, rows), *found) if flag.marks.count()]


def _users_columns(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the columns that users name: all of a plain table, or a log's scores and fields."""
    is_plain = table.metrics is None
    return rows if is_plain else rows.select(c for c in rows if columns.bare(c.name) != c.name)


def _stated(table: Table, rows: pl.DataFrame) -> Iterator[Flag]:
    """Yield the holes that --field and --score-of declare."""
    if names.UNGRADED in rows.columns:
        name, column = table.roles["ungraded"], rows[names.UNGRADED]
        marks = cells.as_errors(column)
        if (_meaning(name) or ("", False))[1] and is_yes_no(column):  # Such as `graded`.
            marks = _label(cells.as_numbers(column)[0] == 0, name)
        yield Flag(name, "ungraded", marks, stated=True)
    if not table.reading.scores:
        return
    statuses = _statuses(rows)
    where: dict[Kind, list[pl.Series]] = {
        "error": _results(table, rows) + statuses,
        "ungraded": statuses,
    }
    for kind in where:
        for column in where[kind]:
            if (given := grades.marks(column, table.reading, kind)) is not None:
                yield Flag(columns.bare(column.name), kind, given, stated=True)


def _unstated(table: Table, rows: pl.DataFrame) -> Iterator[Flag]:
    """Yield the holes that an exact name marks, and a doubt for what any other suggests."""
    taken = {"error", *table.roles.values()}
    settled = {"error", "ungraded"} & set(table.reading.roles)
    own = _users_columns(table, rows)
    for column in (*own, *graders.inner_fields(own, _may_flag)):
        name = columns.bare(column.name)
        if name[:1] == "\0" or (column.name != "metadata.error" and taken & {column.name, name}):
            continue
        for kind, marks in _suggestions(table, column):
            if marks.count() and kind not in settled and not (kind == "doubt" and settled):
                holes, shown = _holes(table, rows, name, kind, marks), table.roles.get(name, name)
                yield Flag(shown, kind, marks.set(~holes, None))
                yield Flag(shown, "doubt", marks.set(holes, None), suggests=kind)


def _may_flag(name: str) -> bool:
    """Return whether a field inside an object is worth reading as a flag."""
    if re.fullmatch(f"{graders.OF_A_FAULT}|{_HTTP}", name):
        return True
    return is_flag(name) or (graders.names_grader(name) and _meaning(name) is not None)


def _suggestions(table: Table, column: pl.Series) -> Iterator[tuple[Kind, pl.Series]]:
    """Yield the rows that a column may flag: by its name, a status or a service's message."""
    name, ends = words(column.name), graders.endings(column.name)
    of_grader = any(re.match(f"{RIG}_", each) for each in ends)
    is_inner = "." in columns.bare(column.name) and not of_grader  # A task's own result may fail.
    is_answer = table.reading.graded and name == "answer"
    unlabelled = grades.scored(column, table.reading) if table.reading.scores else column
    broke = None if is_answer else graders.breakdowns(unlabelled)
    is_code = any(re.fullmatch(_HTTP, each) for each in ends) and cells.is_numeric(column)
    if is_code and not is_yes_no(column):
        codes = cells.as_numbers(column)[0]
        is_fault = codes.is_between(400, 599) & (codes != 404)
        yield "ungraded" if of_grader else "error", _only(cells.as_ids(column), is_fault)
    elif re.fullmatch(f"{_STATUS}s?", name) and name != "skip_reason":
        if column.dtype == pl.String and not is_inner and not graders.is_reason(name):
            yield from _by_status(table, column, of_grader)
    elif (found := _meaning(column.name)) and not (is_inner or re.fullmatch(_WRONG_ANSWER, name)):
        kind: Kind = "doubt" if re.fullmatch(_MISTAKES, name) else found[0]
        if is_yes_no(column):
            yield kind, _label(cells.as_numbers(column)[0] == int(not found[1]), name)
        elif not (found[1] or cells.is_numeric(column)):
            messages = cells.as_errors(column)
            if name not in names.KNOWN:  # Its text may have been shortened.
                messages = _label(messages.is_not_null(), name)
            yield "error" if kind == "doubt" and broke is not None else kind, messages
            return
        elif kind != "doubt" and not found[1] and re.search(f"{_COUNT}|s$", name):
            yield kind, _label(cells.as_numbers(column)[0] > 0, name)
    if broke is not None:
        yield "doubt" if graders.is_reason(name) else "error", _label(broke, name)


def _by_status(
    table: Table, column: pl.Series, of_grader: bool
) -> Iterator[tuple[Kind, pl.Series]]:
    """Yield the rows whose status suggests a failure, unless --score-of says what it means."""
    labels = [label for label in table.reading.scores if isinstance(label, str)]
    column = _only(column, ~cells.as_answers(column).is_in(labels)) if labels else column
    ungraded, crashed = f"{_UNGRADED}|pending", f"{_CRASHED}|429|error_{_FAULT}"
    # Beside `passed`, `failed` is a verdict. Beside `completed`, something broke.
    has_ended = _holds(column, "completed?|done|finished").any()
    if has_ended or (of_grader and not _holds(column, r"pass\w*").any()):
        crashed += "|failed|failure|missing|invalid"
    if of_grader:
        yield "ungraded", _only(column, _holds(column, rf"{ungraded}|{crashed}|unpars\w+"))
    else:
        yield "ungraded", _only(column, _holds(column, ungraded))
        yield "error", _only(column, _holds(column, crashed))


def _holes(table: Table, rows: pl.DataFrame, name: str, kind: Kind, marks: pl.Series) -> pl.Series:
    """Return which of the marked rows are holes by the manual."""
    name = cells.normal_name(name)
    holes = marks.is_not_null() & (_EXACT.get(name) == kind)
    if name == "status" and kind in _EXACT_STATUS:
        holes = _holds(marks, _EXACT_STATUS[kind])
    if name in names.RUN_ALIASES["error"]:  # Beside a plain no, it may say why an answer is wrong.
        return holes & ("error" not in rows.columns or not is_yes_no(rows["error"]))
    for column in _results(table, rows) if kind == "error" and holes.any() else ():
        earned = cells.as_numbers(grades.scored(column, table.reading))[0] > 0
        holes &= ~earned.fill_null(False)  # It was won before the time ran out.
    return holes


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


def _statuses(rows: pl.DataFrame) -> list[pl.Series]:
    return [column for column in rows if re.fullmatch(_STATUS, words(column.name))]


def labels_used(table: Table, rows: pl.DataFrame) -> set[str | float]:
    """Return the labels of --score-of that stand in a column where they count."""
    named = (columns.lookup(rows, name) for name in table.reading.fields)
    results = [] if table.reading.graded else _results(table, rows)
    where = (*results, *_statuses(rows), *(column for column in named if column is not None))
    return {label for column in where for _, label, _ in grades.matches(column, table.reading)}


def ungraded_by(flags: Iterable[Flag], rows: pl.DataFrame, column: str) -> list[Flag]:
    """Return the flags that void a column's scores."""
    return [flag for flag in flags if flag.kind == "ungraded" and is_about(flag, rows, column)]


def is_about(flag: Flag, rows: pl.DataFrame, column: str) -> bool:
    """Return whether a grader's flag concerns a column, as `judge_failed` does `judge_score`."""
    owner = words(flag.column).partition("_")[0] + "_"
    own = [c for c in rows.columns if hints.is_score(c) and owner in words(c)]
    elsewhere = own and column not in own and words(column) not in names.SCORE
    is_measured = flag.column == columns.bare(column) and is_flag(column)
    is_grade = cells.normal_name(column) not in options.USAGE and not is_measured
    return is_grade and (flag.stated or not elsewhere)


def marked(table: Table, rows: pl.DataFrame) -> dict[str, pl.Series]:
    """Return the rows that a reader or the table's own columns put in doubt, by the doubt's key."""
    by_reader = (column for column in rows if column.name.startswith(columns.DOUBT))
    marks = [(column.name.removeprefix(columns.DOUBT), column) for column in by_reader]
    found: dict[str, pl.Series] = {}
    for key, column in (*marks, *_cut_off_or_cached(_users_columns(table, rows))):
        found[key] = column.cast(pl.Boolean).fill_null(False) | found.get(key, False)
    return found


def _cut_off_or_cached(rows: pl.DataFrame) -> Iterator[tuple[str, pl.Series]]:
    wanted = "|".join((*_MARKS[CUT_OFF][:2], *_MARKS[CACHED][:2], _TOKENS_USED, _TOKEN_LIMIT))
    inner = graders.inner_fields(rows, lambda name: re.fullmatch(wanted, name))
    fields = {words(column.name): column for column in (*rows, *inner)}
    for column in (c for c in rows if c.dtype == pl.String and c.name not in graders.OF_A_CASE):
        if (found := column.str.contains(graders.CUT_OFF_IN_TEXT)).any():
            yield CUT_OFF, found
        if hints.holds_output(column.name) and (found := graders.ends_in_thought(column)).any():
            yield CUT_OFF, found
    for name, column in fields.items():
        if name.endswith("truncation") and graders.is_constant(column):
            continue  # It only says whether that was allowed.
        if name.endswith("finish_reason") and cells.is_numeric(column):
            yield CUT_OFF, cells.as_numbers(column)[0] == _GEMINI_MAX_TOKENS
        for key, (yes_no, worded, word) in _MARKS.items():
            if re.fullmatch(yes_no, name) and is_yes_no(column):
                yield key, cells.as_numbers(column)[0] == 1
            elif column.dtype != pl.String:
                continue
            elif re.fullmatch(worded, name) or (key == CUT_OFF and _tells_endings(name, column)):
                yield key, _holds(column, word)
    own = [name for name in fields if name.endswith("eval_count") or not graders.names_grader(name)]
    used, limits = (
        [cells.as_numbers(fields[name])[0] for name in own if re.fullmatch(pattern, name)]
        for pattern in (_TOKENS_USED, _TOKEN_LIMIT)
    )
    if used and limits:
        yield CUT_OFF, (used[0] >= limits[0]) & (limits[0] > 0)
    elif used:  # Where no limit is stated, a pile of rows at the largest count shows one.
        counts = used[0].drop_nulls().sort().unique_counts().to_numpy()
        if len(counts) > _FEW_VALUES and counts[-1] > _PILE * counts[:-1].max():
            yield CUT_OFF, used[0] == used[0].max()


def _tells_endings(name: str, column: pl.Series) -> bool:
    if name in names.KNOWN or hints.holds_output(name) or not has_few_values(column):
        return False
    return not graders.is_constant(column) and _holds(column, _ENDINGS).any()


@lru_cache(1 << 14)
def _meaning(column: str) -> tuple[Kind, bool] | None:
    """Return the kind of hole that a name suggests, and whether it is false on such rows."""
    if column[:1] == "\0" or column in ("id", "model", *names.SCORE, *names.TEXT):
        return None  # Compiling the patterns takes longer than comparing two small files.
    for meaning, pattern in _FLAGS.items():
        whole = f"((is|was|has|had|n|num)_)?({pattern})(_flag|_occurred|_count)?"
        if any(re.fullmatch(whole, ending) for ending in graders.endings(column)):
            return meaning
    return None


def is_flag(column: str) -> bool:
    """Return whether a name is plainly that of a flag, and so of no score."""
    if re.fullmatch("(http_)?(status|error)_code|http_status", words(column)):
        return True
    found = None if re.search(_COUNT, words(column)) else _meaning(column)
    return found is not None and found[0] != "doubt"


def is_usage(metric: str) -> bool:
    """Return whether a metric is a time, a cost or a count of tokens."""
    return bool(hints.UNBOUNDED.search(metric) or "token" in metric.casefold())


def is_time(name: str) -> bool:
    return is_usage(name) and not hints.has_word("costs?|price|usd|tokens?", name)


def counts_tokens(name: str) -> bool:
    """Return whether a column counts tokens of which any answer has some."""
    return bool(re.fullmatch("((total|output|completion)_)?tokens", words(name)))


def may_weigh(name: str) -> bool:
    """Return whether a number could be a weight, and is no size, place, level or result."""
    plain = "len|length|chars?|words|size|[a-z]?ids?|idx|index|row|seed|year|date|difficulty|level"
    return not (hints.has_word(plain, name) or is_usage(name) or hints.is_score(name))


def may_fault_answer(flag: Flag) -> bool:
    """Return whether a doubt's name could as well be a flaw of the answer: `has_factual_error`."""
    name = words(flag.column)
    is_flaw = flag.suggests == "doubt" and re.search("(^|_)(errors?|fail(ed|ures?)?)(_|$)", name)
    return bool(is_flaw) and "pars" not in name and not graders.names_grader(name)


def may_describe_case(flag: Flag) -> bool:
    """Return whether a flag is the status of something else than the run, as `order_status` is."""
    name = words(flag.column)
    return bool(re.fullmatch(_STATUS, name)) and not re.match(f"{RIG}_|{_CALL}_|run_|[a-z]+$", name)


def describes_answer(name: str, labels: pl.Series) -> bool:
    """Return whether a field with these labels says what an answer was, or why it is wrong.

    A flaw that the candidate cured leaves the same trace in the data as a failure of the rig, so
    only words can tell them apart.
    """
    said = labels.unique().to_list()
    if any(map(is_flag, said)):
        return False
    # An `ok` that is true of some wrong answers is that of the call.
    is_score = hints.is_score(name) and not hints.ends_in("ok|success|source", name)
    is_result = graders.is_output(name) or graders.is_reason(name) or is_score
    is_flaw = any(re.search(_OF_AN_ANSWER, words(text)) for text in (name, *said))
    is_count = re.fullmatch(_MISTAKES, graders.endings(name)[-1])
    return is_result or is_flaw or bool(is_count) or is_usage(name)


def has_few_values(column: pl.Series) -> bool:
    return column.gather_every(len(column) // _SAMPLED + 1).n_unique() <= _FEW_VALUES


def is_yes_no(column: pl.Series) -> bool:
    if not cells.is_numeric(column):
        return False
    numbers, bad = cells.as_numbers(column)
    return not bad.any() and numbers.is_in([0.0, 1.0]).all()


def _holds(column: pl.Series, pattern: str) -> pl.Series:
    """Return the cells that are these words, however they are joined and capitalised."""
    spelled = column.unique().drop_nulls()
    joined = spelled.str.replace_all(r"[\W_]+", "_").str.strip_chars("_")
    parted = joined.str.replace_all("([a-z])([A-Z])", "${1}_${2}")
    whole = f"(?i)^({pattern})$"
    found = spelled.filter(joined.str.contains(whole) | parted.str.contains(whole))
    return column.is_in(found.implode()).fill_null(False)


def _only(column: pl.Series, kept: pl.Series) -> pl.Series:
    return column.set(~kept.fill_null(False), None)


def _label(rows: pl.Series, name: str) -> pl.Series:
    return rows.replace_strict({True: name}, default=None, return_dtype=pl.String)
