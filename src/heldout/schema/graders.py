"""The names of graders and of their settings, and the fields inside a table's objects."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from heldout.readers import cells, columns, paths
from heldout.schema import names
from heldout.schema.hints import ends_in, has_word, holds_output, is_outcome, is_prediction
from heldout.schema.names import words

# What grades a system or runs it, and may fail by itself.
RIG = (
    "(llm_)?(judge|judging|judgment|grader|grading|grade|scorer|scoring|score|eval|evaluator"
    "|evaluation|verifier|metric|infra|infrastructure|harness|env|environment|sandbox|setup)"
)
JUDGE_MODEL = "judge_model"
_JUDGE = "(llm_)?(judge|grader|grading|evaluator|scorer|scoring|annotator|autorater|rubric)"
_WHICH = "(model|llm|engine|deployment|provider)(_(name|id|version))?|name|id|version"
# The names on which runs must agree, by their kind and whether that is sure. The others count only
# with one value throughout: a `judge` may be its verdict, and a `judge_prompt` may quote outputs.
_GRADING = {
    ("grader", True): f"{_JUDGE}(_config)?_({_WHICH})(_name|_id)?|eval(uation)?_(model|llm)"
    "|models?_judge|(judged|graded|scored)_by|metric_version",
    ("grader", False): rf"{_JUDGE}(_(prompt|template|instructions|rubric)(_\w+)?)?",
    ("task", True): "(task|data|dataset|benchmark|suite|eval)_(version|revision)"
    r"|dataset_(hash|sha\d*)",
    ("scale", False): "pass(ing)?_(threshold|score)|max_(score|points)|score_(max|scale)|out_of",
}
_ANY_GRADER = (
    f"({_JUDGE}|judging|verifier|validator|checker|critic|reviewer|rater|reward_model|oracle"
    "|assessor|referee|labell?er|marker(?=_model))s?|(evaluat|rat|assess|label?l|verifi|review)ed_by"
    "|evaluations(?=_model)"
    "|(eval|evaluation|metric|match|matching)(?=_(prompt|method|mode|script|criteria|config)(_|$))"
    "|match(ing)?(?=_type$)"
)
_OF_A_GRADER = (
    rf"(\w+_)?({_ANY_GRADER})(_\w+)?|(\w+_)?(threshold|tolerance|[ar]tol|pass_mark)"
    r"|((pass|score|match|similarity)_)?cutoff|metric(_name)?|split|dataset(_name)?"
)
_SETTING = (
    r"(\w+_)?(model|llm|temperature|temp|top_[kp]|max_(\w+_)?tokens|effort|version|revision|hash"
    "|config|settings|params|mode|method|strictness|template|rubric|criteria|threshold|tolerance"
    "|cutoff|pass_mark)(_name|_id)?"
)
# What a grader gave or spent, and when.
_OF_A_GRADE = (
    r"(\w+_)?(reason\w*|explanation|rationale|feedback|comment|notes?|output|response|raw|answer"
    r"|tokens|cost|usd|latency|seconds|ms|duration|time|timestamp|date|at|confidence|calls|ok"
    r"|errors?|failed|failures?|fallback|(run|job|batch|session|call|request|trace)(_(id|name))?)"
)
_OF_A_SYSTEM = r"(\w+_)?(results?|outputs?|response|runs?|model|system|agent|test|task|eval|final)"
_HOLDER = rf"{RIG}(_\w+)?|{_JUDGE}|(\w+_)?(results?|info|meta|usage|config|settings)"
_REASON = rf"({RIG}_)?(reason|reasoning|explanation|rationale|feedback|comment|notes?)"

# Words for a service that did not answer, and a script's own message in the place of an answer.
_OUTAGE = (
    r"(?i)rate.?limit|too many requests|quota|overloaded|connection.?(error|re|timed|aborted)"
    r"|(request|read|api).?(timed.?out|timeout)|(code|status|http|error)\W*(429|50[023]|529)\b"
    r"|(^|[^a-z])api.?(error|fail|connection|key)|service unavailable|^429\b|max retries"
)
_JUDGE_BROKE = r"^\W{0,3}(\w+: )?(judg|grad|eval|scor).{0,80}(time.?out|timed out|json|pars)"
_MESSAGE = r"(?i)^\W{0,3}([\w.]{1,12}[ _]?){0,2}(error|exception|failed)( code)?[:\]]"
_NO_OUTPUT = r"(?i)^[\[<]?((error|failed|timeout|no.response)[\]>.]?$|error [a-z]+ing |429 )"
_NO_GRADE = r"(?i)^(n/a$|jsondec|error [a-z]+ing |(judg|grad|eval)[a-z]* (fail|down)|.*pars.*judg)"
# How a provider says that it cut an output off, in JSON or as Python prints its objects.
CUT_OFF_IN_TEXT = r"(?i)(finish|stop|done)_?reason.{0,2}[:=].{0,3}([a-z]+\.)?(length|max_tokens)"
OF_A_FAULT = r"(?!expected)(\w+_)?(errors?|exception|status|failure)(_[a-z]+)?"
OF_A_CASE = ("id", *names.CONTRACT, *names.OUTPUTS[1:], *names.SUITE_ALIASES["expected"])
INPUTS = ("input", *names.QUESTIONS, "prompt", "inputs", "question_id", "query_id")
_MODEL = "model(_name|_version)?|llm|deployment(_name|_id)?"
_RETRIEVAL = r"retriev\w*|embed\w*|rerank\w*"
_OF_A_CALL = "u?id|key|at|time|timestamp|date"
# The values of a grader's mode, as against those of a system's, such as `closed_book`.
_WAY_OF_GRADING = (
    r"strict\w*|lenient|loose|relaxed|exact|fuzzy|partial|semantic|contains|substring|regex|llm"
    rf"|human|manual|auto\w*|{_JUDGE}"
)
# What a model said inside a response, and a reason inside a grade.
SAID = r"""['"](?:text|content)['"]: ?("(?:[^"\\]|\\.)+"|'(?:[^'\\]|\\.)+')"""
SAID_OR_BLANK = r"""['"](?:text|content)['"]: ?['"]([^"]*?)(?:"|'[,}])"""
REASONED = r"""['"](?:reason|reasoning|explanation|rationale)['"]: ?['"]([^"]*?)(?:"|'[,}])"""
BLANKS = ("", "{}", "[]", "None", "null", "nan")  # As scripts write that they got nothing.
REPEAT_IN_ID = r"(?i)[\W_]+(run|trial|rep|repeat|attempt|epoch|rollout)[\W_]?\d+$"
_MOST_SHAPES = 50
_OPENING = 120  # Characters.
_SHORTEST_MESSAGE = len('{"ok":0}')


class Grading(NamedTuple):
    """A field that names a grader, a task or a scale. `name` is the same for all its spellings."""

    kind: str
    is_sure: bool
    name: str


@lru_cache(1 << 14)
def grading_kind(path: str) -> Grading | None:
    """Return what a field says of the grading, if runs must agree on it."""
    steps = columns.bare(path).split(".") if path[:1] != "\0" else []
    if re.fullmatch(r"eval(uation)?\.model", ".".join(steps[-2:])):  # The one that was evaluated.
        return None
    for name in (words("_".join(steps[start:])) for start in range(len(steps))):
        for (kind, is_sure), pattern in _GRADING.items():
            if not re.fullmatch(pattern, name):
                continue
            if re.search("(_model|_llm)(_name|_id)?$|_by$|_judge$", name):
                return Grading(kind, is_sure, JUDGE_MODEL)
            return Grading(kind, is_sure, re.sub(f"^{_JUDGE}(_config)?", "judge", name))
    return None


def names_grading(column: str) -> bool:
    """Return whether a column names a grader or task, and cannot be a result as `judge` may."""
    found = grading_kind(column)
    return found is not None and (found.is_sure or "." in columns.bare(column))


def may_name_grading(column: str) -> bool:
    """Return whether a name is of any grader or its setting, and not of what a grader gave."""
    if column[:1] == "\0" or not re.fullmatch(_OF_A_GRADER, words(column)):
        return False
    is_way = re.fullmatch("match(ing)?_type", words(column))  # Although a `match` is a score.
    return is_setting(column) or bool(is_way) or not _is_result(column)


def stands_with(column: str, metric: str, *, is_number: bool = False) -> bool:
    """Return whether a field may be a setting of the metric's grader, as `x.mode` of `x.score`.

    A number must be named like a setting, since it may as well be another result.
    """
    name = words(column)
    owner = words(metric.rpartition(".")[0]) or words(metric).rpartition("_score")[0]
    if not name.startswith(f"{owner}_") or re.fullmatch(_OF_A_SYSTEM, owner):
        return False
    return bool(re.fullmatch(_SETTING, name)) or not (is_number or _is_result(name))


def _is_result(column: str) -> bool:
    return is_outcome(column) or bool(re.fullmatch(_OF_A_GRADE, words(column)))


def is_setting(column: str) -> bool:
    """Return whether a name is plainly that of a grader's setting, as `judge_temperature` is."""
    return all(re.fullmatch(pattern, words(column)) for pattern in (_OF_A_GRADER, _SETTING))


def is_grader(column: str) -> bool:
    """Return whether a name is just that of a grader, as `verifier` is."""
    return column[:1] != "\0" and bool(re.fullmatch(_ANY_GRADER, words(column)))


def names_grader(column: str) -> bool:
    """Return whether any word of a name is that of a grader or a grade."""
    pattern = f"(^|_)({RIG}|{_ANY_GRADER}|annotation|rating|review|verdict)(_|$)"
    return bool(re.search(pattern, words(column)))


def names_model(column: str) -> bool:
    return bool(re.fullmatch(_MODEL, words(column)))


def is_of_retrieval(column: str) -> bool:
    return has_word(_RETRIEVAL, column)


def shows_retrieval(column: str) -> bool:
    return is_of_retrieval(column) or has_word("chunks?|contexts|passages|top_k", column)


def is_retrievers_threshold(column: str) -> bool:
    return bool(re.fullmatch(r"(\w+_)?(retriev|rerank)\w+_(threshold|cutoff)", words(column)))


def is_similarity_threshold(column: str) -> bool:
    return bool(re.fullmatch(r"(config_|params_)?similarity_(threshold|cutoff)", words(column)))


def is_similarity(column: str) -> bool:
    return has_word("similarity|cosine", column)


def may_be_mode_of_system(column: str, values: list[str]) -> bool:
    """Return whether a field such as `eval_mode` may say how the system was run."""
    is_mode = re.fullmatch("eval(uation)?_mode", words(column))
    return bool(is_mode) and not any(has_word(_WAY_OF_GRADING, value) for value in values)


def names_dataset(column: str) -> bool:
    return words(column) in ("dataset", "dataset_name")


def may_be_full_marks(column: str) -> bool:
    return bool(re.fullmatch("total(_points|_tests)?|possible|maximum", words(column)))


def may_be_blank(column: str) -> bool:
    """Return whether a column is one of outputs, in which a blank may be a failed call."""
    is_taken = column[:1] != "\0" and has_word("extracted|judge_response", column)
    return is_taken or holds_output(column)


def may_show_work(column: pl.Series) -> bool:
    """Return whether a column may be of what the system did: no grade, id, time or setting."""
    name = column.name
    if name[:1] == "\0" or ends_in(_OF_A_CALL, name) or names_grader(name) or is_reason(name):
        return False
    if holds_output(name) or is_outcome(name):
        return holds_output(name)
    is_text = column.dtype.is_nested() or not cells.is_numeric(column)
    return (is_text or is_prediction(name)) and not is_constant(column)


def ends_in_thought(column: pl.Series) -> pl.Series:
    """Return the outputs that open a `<think>` and never close it."""
    opens = column.str.starts_with("<think>").fill_null(False)
    return opens & ~column.str.contains("</think>", literal=True) if opens.any() else opens


def is_reason(column: str) -> bool:
    return bool(re.fullmatch(_REASON, words(column)))


def may_hold_facts(column: str) -> bool:
    """Return whether a column's objects may say who graded a row."""
    return bool(re.fullmatch(_HOLDER, words(column)))


def is_output(column: str) -> bool:
    """Return whether a field is an output, or lies inside one."""
    outer = columns.bare(column).partition(".")[0]
    return outer in names.TEXT or holds_output(outer)


def objects_in(column: pl.Series) -> pl.Series:
    """Return the cells that are objects or lists of them, unless those describe the case."""
    if column.dtype != pl.String or column.name in OF_A_CASE or column.name[:1] == "\0":
        return column.clear().cast(pl.String)
    text = _worth_searching(column)
    return text.filter(text.str.starts_with("{") | text.str.starts_with("[{"))


def is_constant(column: pl.Series) -> bool:
    first = column.head(1)
    return all(part.eq_missing(first).all() for part in (column.head(100), column) if len(first))


def _worth_searching(column: pl.Series) -> pl.Series:
    """Return less of a column if it has only one value, or only labels too short for a message."""
    is_idle = is_constant(column) or not (column.str.len_bytes() >= _SHORTEST_MESSAGE).any()
    return column.head(1) if is_idle else column


def inner_fields(rows: pl.DataFrame, wanted: Callable[[str], object]) -> Iterator[pl.Series]:
    """Yield the fields of objects, at any depth, of which `wanted` takes any of the `endings`."""
    for column in rows:
        objects = objects_in(column)
        originals = (rows[name] for name in names.TEXT[1:] if name in rows)
        if objects.is_empty() or (column.name == "text" and any(map(column.equals, originals))):
            continue
        # A field that only some rows have changes their number of colons.
        shapes = objects.filter(objects.str.count_matches(":", literal=True).is_first_distinct())
        outer, samples = columns.bare(column.name), map(paths.parsed, shapes.head(_MOST_SHAPES))
        found = {path for sample in samples for path in paths.ends(sample, outer)}
        for path in sorted(found - {outer} - set(rows.columns)):
            if any(map(wanted, endings(path))):
                inner = columns.lookup(rows, path.replace(f".{paths.EACH}", ".-1"))
                if inner is not None:
                    yield inner.alias(path.replace(f".{paths.EACH}", ""))


def endings(path: str) -> tuple[str, ...]:
    """Return the words of a whole path, of its last two steps, and of its last."""
    steps = columns.bare(path).split(".")
    return tuple(dict.fromkeys(words("_".join(steps[start:])) for start in (0, -2, -1)))


def is_prompt(column: str) -> bool:
    """Return whether a name is that of a prompt for the system, or of its worked examples."""
    pattern = r"(\w+_)?(prompt|shots?|examples|demos|demonstrations)|rendered(_input)?"
    return bool(re.fullmatch(pattern, words(column))) and not names_grader(column)


def may_stand_in(column: pl.Series) -> pl.Series:
    """Return the cells that may be a script's message in the place of an output or a reason."""
    start = column.str.head(_OPENING).fill_null("")
    found = start.str.contains(_NO_GRADE if is_reason(column.name) else _NO_OUTPUT)
    return found | (start.str.contains(_OUTAGE) & start.str.contains("(?i)error|exceed|timed"))


def breakdowns(column: pl.Series) -> pl.Series | None:
    """Return the cells that only say that a service did not answer, as "Error: rate limit" does."""
    name = words(column.name)
    if column.dtype != pl.String or name in (*OF_A_CASE, *names.PROMPTS, *names.QUESTIONS):
        return None
    if re.fullmatch(OF_A_FAULT, name):
        found = column.str.contains(_OUTAGE)
    elif _worth_searching(column).str.contains(_MESSAGE).any():
        cause = f"{_OUTAGE}|{_JUDGE_BROKE}" if is_reason(name) else _OUTAGE
        found = column.str.contains(_MESSAGE) & column.str.contains(cause)
    else:
        return None
    return found.fill_null(False) if found.any() else None
