"""Warnings about what an estimate rests on. They never change a verdict."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from heldout.engine.evidence.sample import Evidence
from heldout.engine.gates.assessment import Assessment
from heldout.model.asked import quantile
from heldout.model.directions import sounds_costly
from heldout.model.errors import quoted
from heldout.model.findings import Note
from heldout.model.policy import Policy
from heldout.stats.base import Floats, Ints
from heldout.stats.scores import skewness

_STRONG_SKEW = 2.0
_FEW_DF = 10
_FEW_CLUSTERS = 59
_GRADE = re.compile("score|reward|rating|grade|quality|acc|correct|pass|bleu|rouge|chrf|f1")


def cautions(assessed: Assessment, evidence: Evidence, policy: Policy) -> Iterator[Note]:
    inference, metric = assessed.inference, assessed.sample.metric
    if inference.plain_t and abs(skewness(assessed.sample.gains)) > _STRONG_SKEW:
        remedy = " Check with --method bounded" + ("." if metric.bounds else " and --range.")
        yield Note(
            "skewed",
            "The differences are strongly skewed, and the paired t can then pass too easily."
            + ("" if metric.usage else remedy),
        )
    open_ended = metric.bounds is None and not _GRADE.search(metric.name.casefold())
    assumed = not metric.lower_is_better and not policy.higher_is_better
    if assumed and (open_ended or sounds_costly(quantile(metric.name)[0])):
        message = f"More {metric.name} counts as better. If less is, add --lower-is-better."
        yield Note("direction", message)
    if inference.df is not None and inference.df < _FEW_DF:
        yield Note(
            "few_clusters",
            f"The clusters give only {inference.df:.1f} degrees of freedom, so a kind of case "
            "that fails rarely could be missing from them.",
        )
    count = inference.clusters or 0
    if count < _FEW_CLUSTERS and inference.df and metric.bounds and assessed.above:
        yield Note(
            "unseen_clusters",
            f"A kind of cluster as common as {1 - assessed.alpha ** (1 / count):.0%} could be "
            f"missing from these {count}. To allow for the loss of one, add --method gaffke.",
        )
    if assessed.left_out and metric.usage:
        yield Note(
            "left_out",
            f"{metric.name} is compared on the {assessed.n:,} cases measured in both arms; "
            f"{assessed.left_out:,} are left out.",
        )
    for guard in evidence.guards:
        if guard.metric.usage and (lacking := int(np.isnan(guard.gains).sum())):
            yield Note(
                "left_out",
                f"The guard on {guard.metric.name} leaves out {lacking:,} of {len(guard.gains):,} "
                "cases, which were not measured in both arms.",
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
