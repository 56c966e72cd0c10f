"""A quick seeded part of `make calibrate`."""

import pytest

from benchmarks.calibration import combined, metrics, single, stopping, weights
from benchmarks.calibration.__main__ import measure


@pytest.mark.parametrize(
    "section",
    [
        single.yes_no,
        single.holes,
        single.graded,
        single.clusters,
        single.repeats,
        weights.weighted,
        combined.margins,
        combined.guards,
        combined.slices,
        combined.lift_ratio,
        combined.judges,
        stopping.early_stops,
        stopping.reruns,
        metrics.corpus_sums,
        metrics.quantiles,
        metrics.floors,
        metrics.pairwise,
    ],
    ids=lambda section: section.__name__,
)
def test_defaults_hold_their_level_where_naive_rules_do_not(section):
    rows = measure(section, trials=200)
    assert [row for row in rows if not row.holds] == []
    assert any(row.naive > 0.1 for row in rows if row.measure.startswith("false"))
