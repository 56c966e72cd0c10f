"""The columns that name a grader or its settings, or that tell of its failure."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

import polars as pl

from heldout.readers import columns, paths
from heldout.schema import names
from heldout.schema.hints import holds_output, is_outcome, words

# What grades a system or runs it, and may fail by itself.
RIG = (
    "(llm_)?(judge|judging|judgment|grader|grading|grade|scorer|scoring|score|eval|evaluator"
    "|evaluation|verifier|metric|infra|infrastructure|harness|env|environment|sandbox|setup)"
)
_JUDGE = "(llm_)?(judge|grader|grading|evaluator|scorer|scoring|annotator|autorater|rubric)"
JUDGE_MODEL = "judge_model"
_WHICH = "(model|llm|engine|deployment|provider)(_(name|id|version))?|name|id|version"
# For each kind of difference: the columns that name one, and those that do only with one value
# throughout. A `judge` may as well be its verdict, and a `judge_prompt` may quote the output.
_GRADING = {
    "grader": (
        f"{_JUDGE}(_config)?_({_WHICH})(_name|_id)?|eval(uation)?_(model|llm)|models?_judge"
        "|(judged|graded|scored)_by|metric_version",
        rf"{_JUDGE}(_(prompt|template|instructions|rubric)(_\w+)?)?",
    ),
    "task": (
        "(task|data|dataset|benchmark|suite|eval)_(version|revision)|dataset_(hash|sha\\d*)",
        "(?!)",
    ),
    "scale": ("(?!)", "pass(ing)?_(threshold|score)|max_(score|points)|score_(max|scale)|out_of"),
}
_ANY_GRADER = (
    f"({_JUDGE}|judging|verifier|validator|checker|critic|reviewer|rater|reward_model|oracle"
    "|assessor|referee|labell?er|marker(?=_model))s?|(evaluat|rat|assess|label?l|verifi|review)ed_by"
    "|evaluations(?=_model)"
    "|(eval|evaluation|metric|match|matching)(?=_(prompt|method|mode|script|criteria|config)(_|$))"
)
_SETTING = (
    "model|llm|temperature|temp|top_[kp]|max_(\\w+_)?tokens|effort|version|revision|hash|config"
    "|settings|params|mode|method|strictness|template|rubric|criteria"
)
_OF_A_GRADER = re.compile(
    rf"(\w+_)?({_ANY_GRADER})(_\w+)?|(\w+_)?(threshold|tolerance|[ar]tol|pass_mark)"
    r"|((pass|score|match|similarity)_)?cutoff"
)
_OF_A_SETTING = re.compile(rf"(\w+_)?({_SETTING}|threshold|tolerance|cutoff|pass_mark)(_name|_id)?")
# What a grader gave or spent, and when.
_OF_A_GRADE = re.compile(
    r"(\w+_)?(reason\w*|explanation|rationale|feedback|comment|notes?|output|response|raw|answer"
    r"|tokens|cost|usd|latency|seconds|ms|duration|time|timestamp|date|at|confidence|calls|ok"
    r"|errors?|failed|failures?|fallback|(run|job|batch|session|call|request|trace)(_(id|name))?)"
)
_HOLDER = re.compile(rf"{RIG}(_\w+)?|{_JUDGE}|(\w+_)?(results?|info|meta|usage|config|settings)")
_REASON = re.compile(rf"({RIG}_)?(reason|reasoning|explanation|rationale|feedback|comment|notes?)")
# Words for a service that did not answer, and a script's own message in the place of an answer.
_OUTAGE = (
    r"(?i)rate.?limit|too many requests|quota|overloaded|connection.?(error|re|timed|aborted)"
    r"|(request|read|api).?(timed.?out|timeout)|(code|status|http|error)\W*(429|50[023]|529)\b"
    r"|(^|[^a-z])api.?(error|fail|connection|key)|service unavailable|^429\b"
)
_OF_A_FAULT = re.compile(r"(?!expected)(\w+_)?(errors?|exception|status|failure)(_[a-z]+)?")
_OF_A_CASE = (*names.CONTRACT, *names.OUTPUTS[1:], *names.SUITE_ALIASES["expected"])
_JUDGE_BROKE = r"^\W{0,3}(judg|grad|eval|scor).{0,80}(time.?out|timed out|json|pars)"
_BROKE = r"(?i)^\W{0,3}([\w.]{1,12}[ _]?){0,2}(error|exception|failed)( code)?[:\]]"
_SHAPES = 50


def may_hold_facts(column: str) -> bool:
    """Whether a column's objects may say who graded a row, or that something broke."""
    return bool(_HOLDER.fullmatch(words(column)))


def grading_kind(path: str) -> tuple[str, bool] | None:
    """Return whether a field may name a grader, task or scale, and whether it surely does."""
    found = _match_grading(path)
    return found and found[1:]


def grading_name(path: str) -> str | None:
    """One name for the ways to say one thing: `config.grader_llm` is a `judge_model`."""
    if (found := _match_grading(path)) is None:
        return None
    name = re.sub(f"^{_JUDGE}(_config)?", "judge", found[0])
    return JUDGE_MODEL if re.search("(_model|_llm)(_name|_id)?$|_by$|_judge$", name) else name


@lru_cache(1 << 14)
def _match_grading(path: str) -> tuple[str, str, bool] | None:
    steps = columns.bare(path).split(".") if path[:1] != "\0" else []
    if re.fullmatch(r"eval(uation)?\.model", ".".join(steps[-2:])):  # The one that was evaluated.
        return None
    for name in (words("_".join(steps[start:])) for start in range(len(steps))):
        for kind, (surely, maybe) in _GRADING.items():
            if re.fullmatch(f"{surely}|{maybe}", name):
                return name, kind, bool(re.fullmatch(surely, name))
    return None


def names_grading(column: str) -> bool:
    """Return whether a column names a grader or task, and cannot be a result as `judge` may."""
    found = grading_kind(column)
    return found is not None and (found[1] or "." in columns.bare(column))


def may_name_grading(column: str) -> bool:
    """Return whether a name is of any grader or its setting, and not of what a grader gave."""
    name = words(column)
    if column[:1] == "\0" or not _OF_A_GRADER.fullmatch(name):
        return False
    return is_setting(column) or not (is_outcome(name) or _OF_A_GRADE.fullmatch(name))


def names_grader(column: str) -> bool:
    return bool(
        re.search(f"(^|_)({RIG}|{_ANY_GRADER}|annotation|rating|review)(_|$)", words(column))
    )


def is_setting(column: str) -> bool:
    """Return whether a name is plainly that of a grader's setting, as `judge_temperature` is."""
    return all(pattern.fullmatch(words(column)) for pattern in (_OF_A_GRADER, _OF_A_SETTING))


def is_grader(column: str) -> bool:
    """Return whether a name is just that of a grader, as `verifier` is."""
    return column[:1] != "\0" and bool(re.fullmatch(_ANY_GRADER, words(column)))


def inner_fields(
    rows: pl.DataFrame, wanted: Callable[[str], object], *, in_outputs: bool = True
) -> Iterator[pl.Series]:
    """Yield the wanted fields of objects at any depth, other than a case's input and answer.

    `wanted` is given the words of a field's whole path, of its last two steps, and of its last.
    """
    for column in rows:
        if (
            column.dtype != pl.String
            or column.name in ("id", *_OF_A_CASE)
            or column.name[:1] == "\0"
        ):
            continue
        if not in_outputs and (holds_output(column.name) or column.name in names.TEXT):
            continue
        if column.name == "text" and any(
            column.equals(rows[n]) for n in names.TEXT[1:] if n in rows
        ):
            continue  # It is a copy of that column.
        objects = column.filter(column.str.starts_with("{") | column.str.starts_with("[{"))
        # A field that only some rows have changes their number of colons.
        shapes = objects.filter(objects.str.count_matches(":", literal=True).is_first_distinct())
        outer = columns.bare(column.name)
        found = {p for cell in shapes.head(_SHAPES) for p in paths.ends(paths.parsed(cell), outer)}
        for path in sorted(found - {outer} - set(rows.columns)):
            if any(map(wanted, endings(path))):
                inner = columns.lookup(rows, path.replace(f".{paths.EACH}", ".-1"))
                if inner is not None:
                    yield inner.alias(path.replace(f".{paths.EACH}", ""))


def endings(path: str) -> tuple[str, ...]:
    """Return the words of a whole path, of its last two steps, and of its last."""
    steps = path.split(".")
    return tuple(dict.fromkeys(words("_".join(steps[start:])) for start in (0, -2, -1)))


def breakdowns(column: pl.Series) -> pl.Series | None:
    """The cells that only say that a service did not answer, as "Error: rate limit" does."""
    name = words(column.name)
    if column.dtype != pl.String:
        return None
    if _OF_A_FAULT.fullmatch(name):
        found = column.str.contains(_OUTAGE)
    elif name in (*_OF_A_CASE, *names.ID, *names.PROMPTS, *names.QUESTIONS):
        return None
    elif (found := column.str.contains(_BROKE)).any():
        found &= column.str.contains(_OUTAGE + f"|{_JUDGE_BROKE}" * is_reason(name))
    return found.fill_null(False) if found.any() else None


def is_reason(column: str) -> bool:
    return bool(_REASON.fullmatch(words(column)))
