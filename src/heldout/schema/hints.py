"""What a column's name suggests. A hint orders the choices or raises a doubt, and no more."""

import re

from heldout.schema import names
from heldout.schema.names import words as words


def _any_of(choices: str) -> re.Pattern[str]:
    return re.compile(f"(?<![a-z])({choices})(?![a-z])")


_SCORE = _any_of(
    r"scores?|acc|accura\w+|correct\w*|pass(e[ds])?|success\w*|rewards?|(re)?solved|match\w*|f1"
    r"|hits?|wins?|right|rating|grade|quality|similarity|relevan\w+|faithful\w*|helpful\w*"
)
_NO_SCORE = _any_of(
    r"len|length|chars?|words|lines|size|idx|index|[pqu]?ids?|row|line|position|year|date|timestamp"
    r"|seed|temperature|conf|confidence|prob|probability|logprobs?|difficulty|level|weight|step"
    r"|threshold|version|max|limit|gold|expected|reference|truth|cached?|code|unnamed|column"
    r"|n|no|num|number|count|total|answer|option|choice|letter|reason(ing)?|explanation"
)
_VERDICT = _any_of(
    r"grad(ed?|ing)|verdict|results?|outcome|status|judge?(ment)?|label|eval(uation)?"
)
_OUTPUT = re.compile(
    "((model|llm|agent|generated|predicted|actual|final|system)_)?"
    "(pred|predicted|answer|actual|generation|hypothesis|response|output|text|label|sql)"
)
GOLD = _any_of(r"expected|gold(en)?|truth|true|gt|target|ref(erence)?|correct|label|answer|actual")
PREDICTED = _any_of(r"pred\w*|model|llm|generated|extracted|parsed|output|response|selected")
CASE = _any_of(
    r"u?id|key|name|case|test|task|item|problem|example|question|query|input|prompt|text|idx|index"
)
SYSTEM = _any_of(
    r"model|llm|system|agent|solver|policy|arm|variant|method|approach|strategy|config(uration)?"
    r"|setting|condition|experiment|pipeline|provider|engine|backend|checkpoint|retriever|mode"
    r"|version|template|temperature|shots?|top_[kp]|effort"
)
_REPEAT = _any_of(
    r"trial|epoch|repeat|repetition|rep|replicate|attempt|seed|run|rollout|sample|iter(ation)?"
    r"|round|time|timestamp|date|at"
)
# Times and prices have no top, although all that were seen may be under 1.
UNBOUNDED = re.compile(
    "(?i)latenc|duration|elapsed|time(?![a-z])|secs?(?![a-z])|seconds|ttft|cost|price|usd"
)


def _last(path: str) -> str:
    """Return the last step of a path that says what is measured."""
    return words(re.sub(r"\.(value|mean)$", "", path).rpartition(".")[2])


def is_no_score(column: str) -> bool:
    """Return whether a name says that a column counts or describes something, as a length does."""
    name = _last(column)
    if names.of(column) == "higher":
        return False
    if _SCORE.search(name):  # `word_match` is a score, but `correct_index` is not.
        last = name.rpartition("_")[2]
        return bool(_NO_SCORE.fullmatch(last) or name.startswith(("max_", "confidence_")))
    return bool(_NO_SCORE.search(name))


def is_score(column: str) -> bool:
    """Return whether a name sounds like that of a score of which more is better."""
    sounds = _SCORE.search(_last(column)) and not names.is_costly(column)
    return names.of(column) == "higher" or bool(sounds and not is_no_score(column))


def is_outcome(column: str) -> bool:
    """Return whether a name sounds like that of a score, or of a verdict in words."""
    last = _last(column).rpartition("_")[2]
    return is_score(column) or (bool(_VERDICT.fullmatch(last)) and not is_no_score(column))


def holds_output(column: str) -> bool:
    return words(column) != "label" and bool(_OUTPUT.fullmatch(words(column)))


def counts_repeats(column: str) -> bool:
    name = re.sub(r"_(id|idx|index|no|num|number)$", "", words(column))
    return bool(_REPEAT.fullmatch(name.rpartition("_")[2]))
