"""Whether less or more of a metric is better: known for the manual's names, and else asked."""

import re
from collections.abc import Iterable
from typing import Literal

from heldout.core.checks import Check, quantile
from heldout.core.findings import Refusal
from heldout.core.options import USAGE
from heldout.readers import columns
from heldout.schema import names

Direction = Literal["higher", "lower"]

_CUTOFF = re.compile(r"(?<=[a-z])(_at|_p)?_?\d+$")
_COSTLY = re.compile(
    "cost|price|tokens|latenc|duration|elapsed|toxic|hallucin|perplex|distance|divergence|deviation"
    "|false_(pos|neg)|penalt|logloss|entropy|misclassif|refus|jailbr|attack|harm|risk"
    "|(?<![a-z])(usd|ms|secs?|seconds|(run)?time|calls|steps|turns|errors?|loss|nll|ppl|[wct]er"
    "|r?mse|mae|bias|failures?|violations?|failed|wrong|incorrect|timeouts?|unsafe|retries"
    "|^rank$)(?![a-z])"
)


def of(metric: str) -> Direction | None:
    """Return the direction of a name that the manual lists, also at the end of a path."""
    if columns.EQUALS in metric:
        return "higher"
    *outer, last = map(names.words, re.split("[./]", re.sub(r"\.(value|mean)$", "", metric)))
    if last in USAGE:
        return "lower"
    owner, _, ending = last.rpartition("_")
    is_listed = last in names.HIGHER or _CUTOFF.sub("", last) in names.HIGHER
    is_listed |= bool(re.fullmatch(r"[PR]@\d+", metric))
    if not is_listed and ending in names.HIGHER_ENDINGS and owner not in ("not", "non"):
        is_listed, outer = True, [*outer, owner]
    # The `score` of a `toxicity` is no score in the manual's sense.
    return "higher" if is_listed and not any(map(_COSTLY.search, outer)) else None


def is_costly(metric: str) -> bool:
    """Return whether a name suggests that less is better. That is a doubt, and no direction."""
    return of(metric) is None and _COSTLY.search(names.words(metric)) is not None


def require_for_checks(checks: Iterable[Check]) -> None:
    """Before any run is seen, refuse a guard that sounds like a cost and states no direction."""
    for check in checks:
        if check.direction is None and is_costly(quantile(check.metric)[0]):
            raise Refusal.of("direction_unknown.check", metric=check.metric)
