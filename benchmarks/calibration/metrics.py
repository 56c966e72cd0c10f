"""Figures of a whole run, floors and ceilings, further primaries, and pairwise judges.

The threshold is the true gain, so every pass is a false one. Resampling takes 999 draws here.
"""

from fractions import Fraction
from unittest.mock import patch

import numpy as np
import polars as pl
from scipy import sparse, stats

from benchmarks.calibration.rig import (
    ALPHA,
    SCORE,
    Row,
    against,
    decided_with,
    flips,
    passes,
    rates,
    sample_of,
)
from heldout.core.policy import Policy
from heldout.engine.paired import Arm, Paired
from heldout.metrics.base import MetricInfo
from heldout.readers import columns
from heldout.readers.table import Table
from heldout.schema import judgments
from heldout.stats import bootstrap
from heldout.stats.bootstrap import Tally
from heldout.stats.figures import F1, OfSums, Quantile

HIGHER = "higher figure"
_POPULATION = 400_000
_WON = sample_of(np.ones(40))  # A main metric that passes, so that the other check decides.
_fewer_draws = patch.object(bootstrap, "RESAMPLES", 999)


def _sample(metric, tables, rows, clusters=None):
    n = len(rows)
    before, after = (Tally(table, rows, np.arange(n), n) for table in tables)
    return Paired(metric, Arm(np.zeros(n), before), Arm(np.ones(n), after), clusters)


def _gain(sample):
    return sample.figures[1] - sample.figures[0]


def _drawn(rng, trials, metric, tables, n, size=1):
    """Rates of passing on n cases of a large population, which come in clusters of `size`."""
    truth = _gain(_sample(metric, tables, np.arange(_POPULATION)))

    def trial():
        starts = size * rng.integers(_POPULATION // size, size=n // size)
        rows = (starts[:, None] + np.arange(size)).ravel()
        sample = _sample(metric, tables, rows, np.arange(n) // size if size > 1 else None)
        return passes(sample, against(truth)), _gain(sample) > truth

    with _fewer_draws:
        return rates(trials, trial)


def _classifiers(rng, shares, right, size=1):
    """`right` is each arm's recall of each class. A cluster is hard or easy as a whole."""
    classes = len(shares)
    expected = rng.choice(classes, _POPULATION, p=shares)

    def ones(labels):
        return sparse.csr_array(np.eye(classes, dtype=np.int64)[labels])

    tables = []
    for recall in right:
        luck = rng.random(_POPULATION // size).repeat(size)
        wrong = (expected + rng.integers(1, classes, _POPULATION)) % classes
        predicted = np.where(luck < np.array(recall)[expected], expected, wrong)
        tables.append(F1(ones(expected), ones(predicted), list("abcde"[:classes]), False))
    return tables


def f1(rng, trials):
    metric, trials = MetricInfo(name="macro_f1", bounds=(0.0, 1.0)), max(1, trials // 4)
    even = [0.5, 0.3, 0.2], ([0.8, 0.7, 0.6], [0.85, 0.8, 0.6])
    rare = [0.58, 0.4, 0.02], ([0.8, 0.8, 0.9], [0.9, 0.9, 0.2])
    seldom = [0.95, 0.05], ([1.0, 0.1], [1.0, 0.1])
    found_now = [0.95, 0.05], ([1.0, 0.15], [1.0, 0.85])
    for name, setting, n, size in (
        ("3 classes, n = 200", even, 200, 1),
        ("30 clusters of 5", even, 150, 5),
        ("a class of 2% that the candidate neglects, n = 50", rare, 50, 1),
        ("the same, n = 100", rare, 100, 1),
        ("the same, n = 500", rare, 500, 1),
        ("a class of 5% that both arms seldom find, n = 400", seldom, 400, 1),
        ("a class of 5% that only the candidate finds, n = 200", found_now, 200, 1),
    ):
        found = _drawn(rng, trials, metric, _classifiers(rng, *setting, size), n, size)
        yield Row(f"Macro F1, {name}", "false pass", *found, HIGHER, trials)
    tables = _classifiers(rng, *even)
    truth = _sample(metric, tables, np.arange(_POPULATION)).figures[1]

    def trial():
        sample = _sample(metric, tables, rng.integers(_POPULATION, size=200))
        return _holds(sample, floor=(f"macro_f1:{truth}",)), sample.figures[1] > truth

    with _fewer_draws:
        found = rates(trials, trial)
    yield Row("Macro F1 at its floor, n = 200", "false pass", *found, "above it", trials)
    better = _classifiers(rng, even[0], ([0.8, 0.7, 0.6], [0.9, 0.8, 0.7]))
    for n in (100, 400):
        with _fewer_draws:
            found = rates(
                trials,
                lambda n=n: [passes(_sample(metric, better, rng.integers(_POPULATION, size=n)))],
            )
        yield Row(
            f"Macro F1, recall up 10 points in 3 classes, n = {n}", "power", *found, trials=trials
        )
    scarce = _classifiers(rng, [0.96, 0.04], ([1.0, 1.0], [1.0, 0.92]))
    found = _drawn(rng, trials, metric, scarce, 500)
    name = "Macro F1, a class of 4% of which the candidate misses 8%, n = 500"
    yield Row(name, "false pass", *found, HIGHER, trials)


def corpus_sums(rng, trials):
    from sacrebleu import BLEU

    scorer, trials = BLEU(), max(1, trials // 10)
    length = rng.integers(8, 40, _POPULATION)

    def table(kept, empty):
        own = length * (rng.random(_POPULATION) >= empty)
        totals = np.maximum(0, own[:, None] - np.arange(4))
        hits = rng.binomial(totals, kept ** np.arange(1, 5))
        counts = np.column_stack([own, length, hits, totals])
        return OfSums(counts, lambda sums: scorer._compute_score_from_stats(sums).score)

    bleu = MetricInfo(name="bleu", bounds=(0.0, 100.0))
    found = _drawn(rng, trials, bleu, [table(0.7, 0), table(0.72, 0.03)], 100)
    yield Row("BLEU, 3% of outputs empty, n = 100", "false pass", *found, HIGHER, trials)
    before = rng.integers(850, 900, _POPULATION)
    after = (before + rng.integers(30, 70, _POPULATION)) * (rng.random(_POPULATION) > 0.03)
    means = [
        OfSums(np.column_stack([scores, np.full(_POPULATION, 1000)]), lambda s: s[0] / s[1])
        for scores in (before, after)
    ]
    for bounds in ((0.0, 1.0), None):
        found = _drawn(
            rng, trials, MetricInfo(name="f()", bounds=bounds, per_case=False), means, 50
        )
        name = f"A function {'with' if bounds else 'without'} `range`, 3% of cases collapse, n = 50"
        yield Row(name, "false pass", *found, HIGHER, trials)


def _holds(sample, **asked):
    return decided_with(_WON, [sample], Policy(**asked)).verdict == "pass"


def _tail(q, before, after, clusters=None):
    metric = MetricInfo(name="seconds", lower_is_better=True, quantile=q)
    tables = [Quantile(values, q) for values in (before, after)]
    sample = _sample(metric, tables, np.arange(len(before)), clusters)
    return Paired(
        metric, Arm(before, sample.before.tally), Arm(after, sample.after.tally), clusters
    )


def quantiles(rng, trials):
    for percent, n, size in ((50, 40, 1), (95, 200, 1), (95, 200, 5)):

        def trial(percent=percent, n=n, size=size):
            noise = rng.normal(0, 0.3, (2, n // size)).repeat(size, 1) + rng.normal(0, 0.2, (2, n))
            before, after = np.exp(rng.normal(0, 0.5, n) + noise)
            clusters = np.arange(n) // size if size > 1 else None
            sample = _tail(Fraction(percent, 100), before, 1.1 * after, clusters)
            ours = _holds(sample, guard=("seconds:10%",))
            return ours, sample.figures[1] < 1.1 * sample.figures[0]

        with _fewer_draws:
            found = rates(trials // 2, trial)
        cases = f"n = {n}" if size == 1 else f"{n // size} clusters of {size}"
        name = f"p{percent} of seconds at its guard's margin of 10%, {cases}"
        yield Row(name, "false pass", *found, "within it", trials // 2)
    ours = naive = 0.0
    for over in range(40):
        values = np.where(np.arange(200) < over, 3.0, 1.0)
        chance = stats.binom.pmf(over, 200, 0.05)
        ours += chance * _holds(_tail(Fraction(95, 100), values, values), ceiling=("seconds:2",))
        naive += chance * (over <= 10)
    yield Row("p95 at its ceiling, n = 200", "false pass", ours, naive, "under it")


def large_suites(rng, trials):
    """Beyond 10,000 cases, groups of cases are resampled."""
    metric, trials = MetricInfo(name="macro_f1", bounds=(0.0, 1.0)), max(1, trials // 4)
    tables = _classifiers(rng, [0.5, 0.3, 0.2], ([0.8, 0.7, 0.6], [0.85, 0.8, 0.6]))
    found = _drawn(rng, trials, metric, tables, 12_000)
    yield Row("Macro F1, 3 classes, n = 12,000", "false pass", *found, HIGHER, trials)

    def trial():
        before, after = np.exp(rng.normal(0, 0.5, 12_000) + rng.normal(0, 0.3, (2, 12_000)))
        sample = _tail(Fraction(95, 100), before, 1.1 * after)
        return _holds(sample, guard=("seconds:10%",)), sample.figures[1] < 1.1 * sample.figures[0]

    with _fewer_draws:
        found = rates(trials, trial)
    name = "p95 of seconds at its guard's margin of 10%, n = 12,000"
    yield Row(name, "false pass", *found, "within it", trials)


def floors(rng, trials):
    def shown(scores, truth, clusters=None):
        return _holds(
            Paired.of(SCORE, scores, scores, clusters=clusters), floor=(f"score:{truth}",)
        )

    chances = stats.binom.pmf(np.arange(101), 100, 0.9)
    ours = sum(chances[k] * shown(1.0 * (np.arange(100) < k), 0.9) for k in range(101))
    yield Row(
        "Yes/no at its floor of 0.9, n = 100", "false pass", ours, chances[91:].sum(), "above it"
    )

    def graded():
        scores = rng.uniform(0.85, 0.95, 50) * (rng.random(50) > 0.03)
        by_t = stats.ttest_1samp(scores, 0.873, alternative="greater").pvalue < ALPHA
        return shown(scores, 0.873), by_t

    name = "Scores at their floor, 3% of them zero, n = 50"
    yield Row(name, "false pass", *rates(trials, graded), "t", trials)

    def clustered():
        scores = 1.0 * (rng.random(300) < rng.beta(4, 1, 30).repeat(10))
        return shown(scores, 0.8, np.arange(300) // 10), shown(scores, 0.8)

    found = rates(trials, clustered)
    name = "Yes/no at its floor of 0.8, 30 clusters of 10"
    yield Row(name, "false pass", *found, "no clusters", trials)

    def two():
        gained, level = (sample_of(flips(rng, win, 0.1, 300)) for win in (0.3, 0.1))
        both = decided_with(gained, [level], Policy(also=("score",)))
        return both.verdict == "pass", passes(gained)

    name = "`--also` on a metric that did not move, n = 300"
    yield Row(name, "false pass", *rates(trials, two), "the main one alone", trials)


def pairwise(rng, trials):
    """Equal systems, and a judge that picks the first answer 70% of the time."""
    n, trials = 100, max(1, trials // 2)
    duel, cases = MetricInfo(name="win_rate", bounds=(0.0, 1.0), duel=True), n * trials

    def rate(*orders):
        rows = pl.concat(
            pl.DataFrame(
                {"id": np.arange(cases), "winner": np.where(rng.random(cases) < 0.7, "a", "b")}
            ).with_columns(model_a=pl.lit(first), model_b=pl.lit(second))
            for first, second in orders
        )
        table = Table(name="judged", format="CSV", rows=rows.with_row_index(columns.PLACE))
        scores = judgments.picked(table, "new").rows[judgments.METRIC].to_numpy()
        return np.mean([passes(Paired.of(duel, 1 - s, s)) for s in scores.reshape(trials, n)])

    both, one = rate(("new", "old"), ("old", "new")), rate(("new", "old"))
    name = "A judge that picks the first answer 70% of the time, n = 100"
    yield Row(name, "false pass", both, one, "one order", trials)
