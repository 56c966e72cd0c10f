"""The metrics that both runs hold and nothing tests, so that nobody misses the one that fell."""

from collections.abc import Iterator

import numpy as np

from heldout.core.options import USAGE
from heldout.core.policy import Policy
from heldout.core.report import OtherMetric
from heldout.engine.measure import Scored
from heldout.engine.units import Units
from heldout.metrics.base import is_yes_no
from heldout.readers import cells, columns
from heldout.schema import grades, hints, names
from heldout.schema.outcome import metrics_held

_MOST = 100
_FOR_A_TAIL = 200  # With fewer cases, p95 says little.


def other_metrics(scored: Scored, policy: Policy) -> tuple[OtherMetric, ...]:
    """Return each one's mean over the cases that have it in both arms, and the p95 of seconds."""
    tested = [each.compared.name for each in scored.runs[0].scores]
    taken = {cells.normal_name(columns.bare(name)) for name in (*tested, *policy.case_fields)}
    first, second = map(metrics_held, scored.aligned.arms)
    shared = sorted(first.keys() & second.keys())
    if tested[0] == "score" and "score" not in shared:  # It may be `passed` and `correct`.
        taken.update(names.SCORE)
    found: list[OtherMetric] = []
    for key in (key for key in shared[:_MOST] if key not in taken or key == "seconds"):
        found += _compare(scored.units, first[key][0], (first[key][1], second[key][1]))
    return tuple(other for other in found if cells.normal_name(other.metric) not in taken)


def _compare(units: Units, name: str, sources: tuple[str, str]) -> Iterator[OtherMetric]:
    runs, means, rate = units.aligned.arms, [], name not in USAGE
    for run, trials, column in zip(runs, units.arms, sources, strict=True):
        read = grades.scored(run.rows[column], run.table.reading, numbers=False)
        numbers, bad = cells.as_numbers(read)
        values = (numbers.set(bad, None) if bad.any() else numbers).to_numpy()
        rate = rate and is_yes_no(values[:100]) and is_yes_no(values)
        means.append(trials.means(np.where(run.failed, np.nan, values)))
    if not (both := ~np.isnan(means[0] + means[1])).any():
        return
    figures = {name: (int(both.sum()), [float(each[both].mean()) for each in means])}
    if name == "seconds" and units.aggregate is None and len(units) >= _FOR_A_TAIL:
        # A case that timed out has no value, and must not vanish from the tail. NaN goes last.
        place = -(-95 * len(units) // 100) - 1
        tails = [float(np.partition(each, place)[place]) for each in means]
        figures |= {} if np.isnan(tails).any() else {"seconds@p95": (len(units), tails)}
    lower = name in USAGE or any(name in run.table.lower_is_better for run in runs)
    for metric, (count, (baseline, candidate)) in figures.items():
        yield OtherMetric(
            metric=metric,
            n=count,
            baseline=baseline,
            candidate=candidate,
            delta=candidate - baseline,
            rate=rate,
            lower_is_better=True if lower else False if hints.is_score(name) else None,
        )
