"""How many independent cases a suite and its held-out side have, and in what clusters."""

import numpy as np

from heldout.commands import loader
from heldout.engine.evidence.pairing import Pairing
from heldout.engine.evidence.sample import Sample
from heldout.model.policy import Policy, Rates
from heldout.model.split import HELD_OUT_FRAC
from heldout.readers import Suite
from heldout.stats import clusters
from heldout.stats.base import Floats
from heldout.stats.clusters import weighted_size


def layouts(
    loaded: loader.Loaded, sample: Sample | None, sealed: int | None, policy: Policy, rates: Rates
) -> tuple[Floats | None, Floats | None]:
    """The cluster sizes of the whole suite and of its held-out side. Ones, without clusters."""
    if loaded.suite is not None:
        whole = _sizes(loaded.suite, loaded, policy)
        if sealed is None:
            return whole, _sizes(loaded.suite.side(held_out=True), loaded, policy)
        size = weighted_size(whole)
        return _even(int(whole.sum()) + sealed, size), _even(sealed, size)
    size = rates.cluster_size or 1.0
    n = rates.n
    if sample is not None:
        own = np.ones(len(sample.gains))
        if sample.clusters is not None:
            own = clusters.totals(sample.gains, sample.clusters)[0]
        size = weighted_size(own)
        if n is None:
            return own, _even(_held_out(len(sample.gains)), max(1, size * HELD_OUT_FRAC))
    if n is None:
        return None, None
    return _even(n, size), _even(_held_out(n), size)


def _held_out(n: int) -> int:
    return max(1, round(HELD_OUT_FRAC * n))


def _even(n: int, size: float) -> Floats:
    count = max(1, round(n / size))
    return np.full(count, n / count) if n else np.empty(0)


def _sizes(suite: Suite, loaded: loader.Loaded, policy: Policy) -> Floats:
    """Each cluster's number of independent inputs."""
    pairing = Pairing(suite.rows, (), suite)
    if loaded.runs:
        pairing = Pairing.of(loaded.runs["baseline"], loaded.runs["candidate"], suite)
    rows = suite.rows.select("id")
    inputs = pairing.field("input_ref")
    rows = rows.with_columns(input=rows["id"] if inputs is None else inputs.fill_null(rows["id"]))
    if policy.cluster is None:
        return np.ones(rows["input"].n_unique())
    values = pairing.required_field(policy.cluster, "--cluster")
    counts = rows.with_columns(cluster=values).unique("input").group_by("cluster").len()
    return np.sort(counts["len"].to_numpy().astype(np.float64))
