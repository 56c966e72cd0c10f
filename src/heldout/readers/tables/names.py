"""The columns that have a meaning, and the usual other names for them."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import chain

from heldout.model.directions import USAGE as USAGE
from heldout.readers.tables.cells import normal_name

PLACE = "\0place"  # Where a row stands in its file. No user's column can have this name.
UNLABELLED = "\0unlabelled"  # Marks a `score` that only FILE#NAME called one.
GRADER = "\0grader"  # What graded a row, in logs whose cases have graders of their own.
UNGRADED = "\0ungraded"  # The column that --field says marks rows with no true score.
SHOWN = "\0shown"  # JSON that only a report shows. No digest covers it.
POSITION = "@position"
ROLES = ("baseline", "candidate")

ID = ("id", "case_id", "task_id", "instance_id", "sample_id", "question_id", "query_id", "qid")
SCORE = ("score", "passed", "pass", "correct", "is_correct", "reward", "resolved", "success")
TEXT = ("text", "output", "prediction", "completion", "response")

OUTPUTS = ("text", "items", "value", "abstained", "completed", "turns", "recovered")
CONTRACT = ("input", "input_ref", "expected", "oracle", "fingerprint", "must_pass")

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

# Objects under these keys are spread into one column per entry, named like `metadata.topic`.
SPREAD = ("scores", "metrics", "metadata")


def find(columns: Iterable[str], name: str, *, spread: Iterable[str] = ()) -> str | None:
    """The column that a name means: itself, else its one match up to case and spacing."""
    spellings = _spellings(tuple(columns))
    for wanted in (name, *(f"{prefix}.{name}" for prefix in spread)):
        near = spellings.get(normal_name(wanted), [])
        if wanted in near or len(near) == 1:
            return wanted if wanted in near else near[0]
    return None


@lru_cache(64)
def _spellings(columns: tuple[str, ...]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for column in columns:
        found.setdefault(normal_name(column), []).append(column)
    return found


def bare(column: str) -> str:
    """A spread column's name as its author wrote it."""
    prefix, _, rest = column.partition(".")
    return rest if rest and prefix in SPREAD else column


def id_key(keys: Iterable[str], id_field: str | None) -> str | None:
    """Which of an object's keys holds its id."""
    return next(filter(None, (find(keys, name) for name in (id_field or "id", *ID))), None)
