"""A quick seeded part of `make calibrate`, for saved baselines."""

import pytest

from benchmarks.calibration import baselines
from benchmarks.calibration.__main__ import measure


@pytest.mark.parametrize(
    "section",
    [baselines.slides, baselines.rising_anchors, baselines.removed_cases, baselines.flaky_systems],
)
def test_the_levels_hold_where_naive_rules_fail(section):
    rows = measure(section, trials=200)
    assert [row for row in rows if not row.holds] == []
    assert any(row.naive > 0.4 for row in rows if row.measure.startswith("false"))
