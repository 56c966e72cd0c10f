"""Whether any candidate could pass: the verdict on one that wins every case."""

from collections.abc import Mapping

import numpy as np

from heldout.engine.evidence.sample import Evidence, Grouping, Metric, Sample
from heldout.engine.gates.decision import Decision, decide
from heldout.model.policy import Policy
from heldout.stats.base import Bools, Ints


def best_case(
    policy: Policy,
    holes: Bools,
    width: float | None,
    clusters: Ints | None,
    slices: Mapping[str, Grouping],
) -> Decision:
    """`holes` marks the baseline's, one for each independent case. `width` is the score range's.

    Without a range, or under t, no threshold is out of reach. Guards are taken to pass.
    """
    if width is None or policy.method == "t":
        width = 1e6 * max(1.0, abs(policy.threshold))
    spread = 1e-6 * width if policy.method == "t" else 0.0  # t needs differences that vary.
    kept = ("gate", "alpha", "min_cases", "trust_holes", "min_delta", "margin", "max_broken")
    required = [text for text in policy.require_slice if text.partition("=")[0] in slices]
    asked = Policy(
        **{name: getattr(policy, name) for name in kept},
        method=policy.method,
        require_slice=tuple(required),
    )
    sample = Sample(
        Metric(name="score", bounds=(0.0, width)),
        baseline=np.zeros(len(holes)),
        candidate=width - spread * np.arange(len(holes)) / max(1, len(holes)),
        hopeful=np.where(holes, width, 0.0) if holes.any() else None,
        clusters=clusters,
    )
    return decide(Evidence(primary=sample, slices=slices), asked, sealed=True)
