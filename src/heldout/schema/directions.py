"""What a metric's name says about whether less or more of it is better."""

import re
from collections.abc import Iterable

from heldout.core.checks import Check, quantile
from heldout.core.findings import Refusal
from heldout.core.options import USAGE

_WORDS = (
    "usd|ms|secs?|seconds|(run)?time|calls|steps|turns|errors?|err|loss|nll|ppl|bpb|wer|cer|ter"
    "|n?r?msl?[de]|mae|s?mape|ece|brier|fid|lpips|dist|regret|ttft|bias|failures?|violations?"
    "|failed|wrong|incorrect|mistakes?|crash(ed|es)?|timeouts?|timed.out|unsafe|harmful|jailbroken"
    "|kl|eer|^der$|fpr|fnr|hd95|residual|retries|abs.diff|wall.clock|levenshtein$"
    "|^((mean|gold).)?rank$"
)
_COSTLY = re.compile(
    "cost|price|tokens|latenc|duration|elapsed|toxic|hallucin|perplex|distance|divergence|deviation"
    f"|false.(pos|neg)|penalt|bits.per.byte|logloss|cross.?entropy|hausdorff|misclassif|refus"
    f"|(?<![a-z])({_WORDS})(?![a-z])"
)
# These turn a name around, or make it a grade: `non_toxic`, `tool_calls_correct`, `tokens_per_s`.
_PRAISE = re.compile(
    "accura|(?<!in)correct|success|reduc|saving|efficien|avoid|detect|recover|handl|throughput|similar"
    r"|(?<![a-z])(no|non|not|free|ok|pass(ed)?|acc|f1|match|valid|within|under|per.s\w*)(?![a-z])"
)


def _spaced(metric: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", metric).casefold()


def sounds_costly(metric: str) -> bool:
    """Whether less may be better, in a metric other than those known to be so."""
    return metric.casefold() not in USAGE and _COSTLY.search(_spaced(metric)) is not None


def is_costly(metric: str) -> bool:
    """Whether less is so probably better that the opposite must not be assumed."""
    return sounds_costly(metric) and _PRAISE.search(_spaced(metric)) is None


def require_for_checks(checks: Iterable[Check]) -> None:
    """Refuse a guard or a further metric that sounds like a cost and states no direction."""
    for check in checks:
        if check.direction is None and sounds_costly(quantile(check.metric)[0]):
            raise Refusal.of("direction_unknown.check", metric=check.metric)
