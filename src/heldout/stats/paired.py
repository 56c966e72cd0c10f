"""One entry to every method: paired differences in, two one-sided bounds out."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from heldout.stats import clusters as clustering
from heldout.stats.base import UNKNOWN, Bound, Floats, Ints, Known, Weakest
from heldout.stats.binary import Melded, sign_test
from heldout.stats.scores import StudentT, varies

# "t" and "bounded" force a method. The others use the sign test for yes/no scores, and differ
# on graded ones: "usual" takes t unless the differences are sparse, "cautious" takes bounded,
# and "usage" (cost, tokens, seconds) takes t, or the difference itself if it never varies.
# "tripwire" is "usual", but a drop in sparse differences also stands if t and their signs show it,
# since the bounded method's caution would there favour a pass.
Choice = Literal["usual", "cautious", "tripwire", "usage", "t", "bounded"]

_SPARSE = 10
_PLAIN_DROP = 0.1


@dataclass(frozen=True)
class _Signs:
    """A sign test as a second opinion on whether a mean is above zero. It says nothing of size."""

    chance: float

    def p(self, threshold: float) -> float:
        return self.chance if threshold >= 0 else 0.0

    def lower(self, alpha: float) -> float:
        return np.inf if self.chance < alpha else 0.0


@dataclass(frozen=True)
class Inference:
    """What paired differences say about the true mean gain.

    Attributes:
        gain: The bound from below.
        loss: The same method on the negated differences.
        df: The degrees of freedom of the cluster jackknife, where it was used; `se` likewise.
        limit: Why no bound exists, if none does.
    """

    method: str
    gain: Bound
    loss: Bound
    clusters: int | None = None
    df: float | None = None
    se: float | None = None
    limit: Literal["no_cases", "no_variance", "few_clusters"] | None = None

    def above(self, threshold: float, alpha: float) -> bool:
        return self.gain.p(threshold) < alpha

    def below(self, threshold: float, alpha: float) -> bool:
        return self.loss.p(-threshold) < alpha

    def interval(self, alpha: float) -> tuple[float, float]:
        return self.gain.lower(alpha), -self.loss.lower(alpha)

    def widened(self, *others: "Inference") -> "Inference":
        """Claims only what the others claim too."""
        return replace(
            self,
            gain=Weakest((self.gain, *(other.gain for other in others))),
            loss=Weakest((self.loss, *(other.loss for other in others))),
        )


def infer(
    differences: Floats,
    *,
    width: float | None,
    binary: bool,
    choice: Choice = "usual",
    clusters: Ints | None = None,
) -> Inference:
    """Bound the mean of candidate-minus-baseline differences, where more is better.

    Args:
        differences: One per independent input.
        width: The width of the score range, if there is one.
        binary: Whether every score is an end of that range.
        choice: How to pick the method.
        clusters: For each difference, the number of its cluster.
    """
    plain = _unclustered(differences, width, binary, choice)
    if clusters is None or plain.limit == "no_cases":
        return plain
    sizes, sums = clustering.totals(differences, clusters)
    count = len(sizes)
    if count < clustering.MIN_CLUSTERS:
        return Inference("none", UNKNOWN, UNKNOWN, count, limit="few_clusters")
    if count == len(differences) or plain.limit:
        return replace(plain, clusters=count)
    gain = clustering.jackknife(sizes, sums)
    loss = replace(gain, centre=-gain.centre)
    others = [plain]
    if np.count_nonzero(np.bincount(clusters[differences != 0])) < clustering.MIN_CLUSTERS:
        others.append(
            _unclustered(sums / sizes, width, False, "usage" if choice == "usage" else "cautious")
        )
    method = f"cluster jackknife, {plain.method}"
    return Inference(method, gain, loss, count, gain.df, gain.se).widened(*others)


def _unclustered(d: Floats, width: float | None, binary: bool, choice: Choice) -> Inference:
    n = len(d)
    if n == 0:
        return Inference("none", UNKNOWN, UNKNOWN, limit="no_cases")
    if width is not None and binary and choice in ("usual", "cautious", "tripwire"):
        wins, losses = int((d > 0).sum()), int((d < 0).sum())
        return Inference(
            "sign test", Melded(wins, losses, n, width), Melded(losses, wins, n, width)
        )
    varied = varies(d)
    sparse = np.count_nonzero(d) < _SPARSE or not varied
    if width is not None and choice == "tripwire" and sparse:
        signs = _Signs(sign_test(int((d < 0).sum()), int((d > 0).sum())))
        if signs.chance < _PLAIN_DROP:
            size = StudentT.of(-d) if varied else Known(float(-d.max()))
            loss = Weakest((size, signs))
            return Inference("bounded, the drop by t and signs", StudentT.bounded(d, width), loss)
    if width is not None and choice != "t" and (sparse or choice in ("bounded", "cautious")):
        return Inference("bounded", StudentT.bounded(d, width), StudentT.bounded(-d, width))
    if varied:
        gain = StudentT.of(d)
        method = "paired t" if width is not None else "paired t (approximate)"
        return Inference(method, gain, replace(gain, centre=-gain.centre))
    if choice == "usage" and n > 1:
        return Inference("constant difference", Known(float(d.min())), Known(float(-d.max())))
    return Inference("none", UNKNOWN, UNKNOWN, limit="no_variance")
