"""The columns that have a meaning, and the usual other names for them."""

import re
from collections.abc import Iterable
from itertools import chain

from heldout.core.options import USAGE as USAGE
from heldout.readers.columns import POSITION, find

UNLABELLED = "\0unlabelled"  # Marks a `score` that only FILE#NAME called one.
UNGRADED = "\0ungraded"  # The column that --field says marks rows with no true score.

ID = ("id", "case_id", "task_id", "instance_id", "sample_id", "question_id", "query_id", "qid")
SCORE = ("score", "passed", "pass", "correct", "is_correct", "reward", "resolved", "success")
TEXT = ("text", "output", "prediction", "completion", "response")

OUTPUTS = ("text", "items", "value", "abstained", "completed", "turns", "recovered")
CONTRACT = ("input", "input_ref", "expected", "oracle", "fingerprint", "must_pass")
ANSWER_ROLES = ("expected", "oracle")  # What a system must not be given.

# As data frames save them. The digests in a ledger leave these out, so this may never change.
SAVED_ROW_NUMBERS = re.compile(r"|index|unnamed:_0|_index_level_0_")

RUN_ALIASES = {
    "text": TEXT[1:],
    "trial": ("epoch", "repeat", "attempt"),
    "error": ("error_message", "error_msg", "exception"),
    "expected": ("target", "expected_output", "ground_truth", "gold"),
}
SUITE_ALIASES = {
    "input": ("question", "prompt"),
    "expected": ("target", "expected_output", "ground_truth", "answer", "gold", "reference"),
}

# A column of this name says which system a row belongs to.
ARM = (
    "model",
    "model_name",
    "model_id",
    "model_name_or_path",
    "system",
    "arm",
    "variant",
    "run",
    "run_name",
)

# Ids of a row that sums up the others. The first kind is known by its name alone, in a last row.
SURE_TOTALS = ("total", "totals", "grand_total", "average", "avg", "mean", "sum", "overall")
TOTALS = (*SURE_TOTALS, "summary", "aggregate")

# Every name that means something without a flag.
KNOWN = frozenset(
    (
        *ID,
        *SCORE,
        *TEXT,
        *OUTPUTS,
        *USAGE,
        *CONTRACT,
        "trial",
        "error",
        *chain(*RUN_ALIASES.values(), *SUITE_ALIASES.values()),
    )
)


def id_key(keys: Iterable[str], id_field: str | None) -> str | None:
    """Which of an object's keys holds its id."""
    return next(filter(None, (find(keys, name) for name in (id_field or "id", *ID))), None)


# A change may rewrite these. It has no reason to touch the others.
PROMPTS = ("input", "prompt", "instruction")
QUESTIONS = ("question", "query", "problem", "user_input", "question_text", "problem_statement")
# A change may rewrite a query too.
SUBJECTS = (*(name for name in QUESTIONS if name != "query"), "task", "sentence", "claim")
ORDER = re.compile(f"(?i){POSITION}|(row_)?(idx|index)|row(_(no|num|number))?")
GOLD = ("expected", "true_label", "gold_label", "label")
VERDICTS = (*SCORE, *"acc accuracy exact_match solved grade verdict outcome".split())
