"""Per-case results: the table of all inputs."""

import polars as pl

from heldout.engine.evidence.sample import Sample
from heldout.engine.evidence.selection import CLUSTER, slice_column
from heldout.engine.evidence.units import OUTCOMES, Codes, Units
from heldout.model.policy import Policy


def rows(units: Units, sample: Sample, outcomes: list[Codes], policy: Policy) -> pl.DataFrame:
    """One row per independent input, with the fields that the policy groups by."""
    kinds = pl.Series(OUTCOMES, dtype=pl.Enum(OUTCOMES))
    frame = pl.DataFrame(
        {
            "id": units.column("id"),
            "baseline": sample.baseline,
            "candidate": sample.candidate,
            "gain": sample.gains,
            "baseline_outcome": kinds.gather(outcomes[0]),
            "candidate_outcome": kinds.gather(outcomes[1]),
        },
        nan_to_null=True,
    )
    fields = {name: slice_column(name) for name in policy.slice_fields}
    if policy.cluster is not None:
        fields[policy.cluster] = CLUSTER
    return frame.with_columns(
        units.column(column).alias(name)
        for name, column in fields.items()
        if name not in frame.columns
    )
