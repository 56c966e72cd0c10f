"""Warnings about what an estimate rests on. They never change a verdict."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from heldout.engine.evidence.sample import Evidence
from heldout.engine.gates.assessment import Assessment
from heldout.model import phrases
from heldout.model.asked import quantile
from heldout.model.directions import sounds_costly
from heldout.model.errors import quoted
from heldout.model.findings import Note
from heldout.model.policy import Policy
from heldout.stats.base import Floats, Ints

_GRADE = re.compile("score|reward|rating|grade|quality|acc|correct|pass|bleu|rouge|chrf|f1")


def cautions(
    assessed: Assessment, others: Sequence[Assessment], evidence: Evidence, policy: Policy
) -> Iterator[Note]:
    """`others` are the guards, further metrics, floors and ceilings."""
    metric = assessed.sample.metric
    if any(not each.inference.padding for each in (assessed, *others)):
        message = (
            "As --method t asks, this makes the usual assumptions: it does not allow for a rare "
            "large loss that these cases happen to lack."
        )
        yield Note("usual_assumptions", message)
    ranges = {
        each.sample.metric.name: " to ".join(map(phrases.number, each.assumed_range))
        for each in (assessed, *others)
        if each.assumed_range
    }
    if ranges:
        spans = ", and ".join(f"{name} runs from {span}" for name, span in ranges.items())
        message = f"The test assumes that {spans}, going by the values seen."
        yield Note("assumed_range", message)
    open_ended = metric.bounds is None and not _GRADE.search(metric.name.casefold())
    assumed = not metric.lower_is_better and not policy.higher_is_better
    if assumed and (open_ended or sounds_costly(quantile(metric.name)[0])):
        message = f"More {metric.name} counts as better. If less is, add --lower-is-better."
        yield Note("direction", message)
    unmeasured = {
        each.sample.metric.name: each
        for each in (assessed, *others)
        if each.left_out and each.sample.metric.usage and not each.own_figure
    }
    for name, each in unmeasured.items():
        yield Note(
            "left_out",
            f"{name} is compared on the {each.n:,} cases measured in both arms; "
            f"{each.left_out:,} are left out.",
        )
    if evidence.primary.tallies is not None:  # Its gain is no sum of the cases' gains.
        return
    gains = np.nan_to_num(evidence.primary.gains)
    if evidence.primary.clusters is not None:
        yield from _concentration(
            gains, evidence.primary.clusters, evidence.cluster_names, "cluster"
        )
    for name, grouping in evidence.slices.items():
        yield from _concentration(gains, grouping.codes, grouping.values, f"slice {name} =")


def _concentration(gains: Floats, codes: Ints, values: Sequence[str], kind: str) -> Iterator[Note]:
    """Most of the gain comes from one group, and far more than its size explains."""
    if not len(values) or np.count_nonzero(gains) < 2 or gains.sum() <= 1e-9:
        return
    sums = np.maximum(0, np.bincount(codes, weights=gains))
    top = int(sums.argmax())
    share, size = float(sums[top] / sums.sum()), float((codes == top).mean())
    if share > max(0.5, min(1.5 * size, (1 + size) / 2)) and size < 1:
        part = "All" if share > 0.999 else f"{share:.0%}"
        yield Note(
            "concentrated_gain",
            f"{part} of the gain comes from the {kind} {quoted(values[top])}, "
            f"which has {size:.0%} of the cases.",
        )
