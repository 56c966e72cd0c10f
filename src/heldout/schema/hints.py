"""What a column's name suggests, where it is none of those in `names`."""

import re
from collections.abc import Collection
from functools import lru_cache

from heldout.core import options
from heldout.readers import columns
from heldout.schema import directions, names


@lru_cache(1 << 14)
def words(column: str) -> str:
    """A name in lower case, with one _ between its words, however they were joined."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", columns.bare(column))
    return re.sub(r"[\W_]+", "_", spaced.casefold()).strip("_")


def _any_of(choices: str) -> re.Pattern[str]:
    return re.compile(f"(?<![a-z])({choices})(?![a-z])")


_SCORE = _any_of(
    r"scores?|acc|accura\w+|correct\w*|pass|passed|passes|success\w*|rewards?|(re)?solved|em"
    r"|match\w*|f1|precision|recall|bleu|chrf|rouge\w*|meteor|n?dcg|mrr|auc|auroc|iou|hits?|wins?"
    r"|won|right|rating|grade|quality|similarity|relevan\w+|faithful\w*|helpful\w*"
    "|groundedness|coherence|fluency|completeness|dice|ssim|psnr"
)
_NO_SCORE = _any_of(
    r"len|length|chars?|characters|words|lines|size|bytes|idx|index|ids?|row|line|position|order"
    r"|year|date|timestamp|created|seed|temp|temperature|conf|confidence|prob|probability"
    r"|logprobs?|difficulty|level|weight|threshold|version|step|fold|shard|batch|max|limit|budget"
    r"|gold|expected|reference|truth|cached?|code|unnamed|column|[pqu]id"
)
_OF_WORDS = ("answer", "option", "choice", "letter", "reason", "reasoning", "explanation")
_COUNT = _any_of("n|no|nr|num|number|count|total")
_OUTCOME = _any_of(
    r"grade[ds]?|grading|verdict|results?|outcome|status|judge?ment|judge|label|eval|evaluation"
    r"|decision|assessment|winner|mark"
)
_SYSTEM = _any_of(
    r"model|llm|lm|system|agent|assistant|solver|policy|arm|variant|method|approach|strategy"
    r"|config|configuration|setting|setup|condition|treatment|experiment|exp|pipeline|provider"
    r"|engine|backend|checkpoint|ckpt|adapter|retriever|scaffold|algorithm|version|revision"
    r"|template|temperature|temp|shots?|top_[kp]|effort"
)
_REPEAT = _any_of(
    r"trial|epoch|repeat|repetition|rep|replica|replicate|attempt|try|retry|seed|run|rerun|rollout"
    r"|sample|iter|iteration|round|generation|completion|draw|time|timestamp|date|at|ts|uuid"
)
_ID_WORDS = (
    "id uid key slug",
    "name case test task item problem example instance scenario fixture file filename path image",
    "question query input title url uuid",
    "idx index no num number prompt text",
)
UNNAMED = len(_ID_WORDS)
_OUTPUT = re.compile(
    "((model|llm|agent|generated|predicted|actual|final|system)_)?"
    "(pred|predicted|answer|actual|generation|hypothesis|response|output|text|label|sql)"
)
_OF_A_RUN = (
    "output|resp|predict|complet|answer|reason|explan|error|trace|request|session|feedb"
    "|expected|gold_|truth|retrieved"
)
_USAGE = {
    "cost": "cost|usd|price",
    "tokens": "^(?!.*(input|output|prompt|completion)).*tokens",
    "seconds": "^(?!.*(ms|millis)$).*(sec|latency|duration|elapsed)",
}
# The totals of a summary file: `eval_loss`, `macro avg`, `acc_stderr,none`, `num_samples`.
_TOTAL = _any_of(
    r"acc|accuracy|precision|recall|f1|bleu|chrf|rouge\w*|ndcg|mrr|map|auc|auroc|loss|perplexity"
    r"|exact_match|em|pass_(at_)?\d+|rate|score|mean|avg|average|median|std|stderr|total|overall"
    r"|count|num|n|support|correct|passed|failed|latency|runtime|cost|tokens|mae|r?mse|wer"
    r"|mmlu|gsm8k|hellaswag|winogrande|truthfulqa|humaneval|mbpp|gpqa|bbh|ifeval|arc"
)


def is_no_score(column: str) -> bool:
    """Whether a name says that a column counts or describes something, as a length does."""
    name = words(column)
    if _SCORE.search(name):  # `word_accuracy` is a score, but `correct_index` is not.
        return bool(
            _NO_SCORE.fullmatch(name.rpartition("_")[2])
            or re.match("max_(?!reward)|len|confidence_score", name)
        )
    return bool(_NO_SCORE.search(name) or _COUNT.search(name))


def is_score(column: str) -> bool:
    """Whether a name plainly is that of a score of which more is better."""
    name = words(column)
    if name.endswith(_OF_WORDS):
        return False
    return bool(_SCORE.search(name)) and not is_no_score(name) and not directions.is_costly(name)


def is_outcome(column: str) -> bool:
    """Whether a name is that of a score, or of a verdict in words."""
    last = words(column).rpartition("_")[2]
    return is_score(column) or (bool(_OUTCOME.fullmatch(last)) and not is_no_score(column))


def holds_output(column: str) -> bool:
    return words(column) != "label" and bool(_OUTPUT.fullmatch(words(column)))


def holds_usage(column: str, role: str) -> bool:
    return bool(re.search(_USAGE[role], words(column)))


def rank_as_id(column: str) -> int | None:
    """How like an id's a name is, from 0 to `UNNAMED`. None for what differs from run to run."""
    name = words(column)
    if column[:1] == "\0" or re.search(_OF_A_RUN, name) or name in (*names.SCORE, *options.USAGE):
        return None
    if re.fullmatch(r"(sample|test|example)_(idx|index|no|num|number|name|id)", name):
        return 0
    if (counts_repeats(name) and name != "uuid") or names_system(name) or is_outcome(name):
        return None
    last = name.rpartition("_")[2]
    return next((n for n, kind in enumerate(_ID_WORDS) if last in kind.split()), UNNAMED)


def names_system(column: str) -> bool:
    return bool(_SYSTEM.search(words(column))) and not counts_repeats(column)


def counts_repeats(column: str) -> bool:
    name = re.sub(r"_(id|idx|index|no|num|number)$", "", words(column))
    return bool(_REPEAT.fullmatch(name.rpartition("_")[2]))


def are_totals(keys: Collection[str]) -> bool:
    return 0 < len(keys) <= min(200, 2 * sum(map(_is_total, keys)))


def _is_total(key: str) -> bool:
    """Whether a key names a figure over many cases. `sample_7` names a case."""
    name = words(key)
    numbered = re.search(r"\d{3}|(?<!pass)(?<!_at)[_/]\d+$", re.sub(r"@\d+", "", key.casefold()))
    return bool(_TOTAL.search(name)) and not numbered and "::" not in key and len(name) <= 40


# Times and prices have no top, although all that were seen may be under 1.
UNBOUNDED = re.compile(
    "(?i)latenc|duration|elapsed|time(?![a-z])|secs?(?![a-z])|seconds|ttft|cost|price|usd"
)
