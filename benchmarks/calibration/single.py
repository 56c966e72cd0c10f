"""One question about one metric: yes/no scores, graded scores, clusters, repeats and holes."""

import itertools
from functools import partial

import numpy as np

import heldout
from benchmarks.calibration.rig import (
    BY_T,
    PUBLIC,
    SCORE,
    UNRANGED,
    Row,
    against,
    beside_t,
    exact,
    exact_pass,
    flips,
    passes,
    rates,
    sample_of,
    sign_test_passes,
    three_point,
)
from heldout.core.policy import Policy
from heldout.engine.paired import Paired
from heldout.metrics.base import MetricInfo
from heldout.stats.scores import reduce

HIGHER_MEAN = "higher mean"
RECIPROCAL_RANKS = [1, 1 / 2, 1 / 3, 1 / 4, 1 / 5, 0], [0.45, 0.15, 0.1, 0.05, 0.05, 0.2]
UNEVEN = [231, 75, 44, 34, 32, 22, 22, 19, 10, 8, 2, 1]
MARKS = MetricInfo(name="score", bounds=(1.0, 5.0))


def yes_no_worst(rng, trials):
    """The threshold is the true difference, so every pass is a false one."""
    grid = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4)
    ours = naive = 0.0
    for n, win, loss in itertools.product((10, 20, 50, 100, 300, 1000), grid, grid):
        truth = round(win - loss, 9)
        ours = max(ours, exact_pass(against(truth, min_cases=1), n, win, loss))
        naive = max(naive, exact(lambda w, k, bar=truth * n: w - k > bar + 1e-9, n, win, loss))
    yield Row(
        "Yes/no: worst of 294 settings, n = 10 to 1,000", "false pass", ours, naive, HIGHER_MEAN
    )


def yes_no(rng, trials):
    ours = exact_pass(Policy(min_delta=0.05), 1000, 0.10, 0.05)
    naive = exact(lambda w, k: w - k >= 50, 1000, 0.10, 0.05)
    yield Row(
        "Gain equal to `--min-delta 0.05`, n = 1,000", "false pass", ours, naive, "mean above it"
    )
    for gain, n in ((0.10, 134), (0.05, 527), (0.02, 3184), (0.10, 20)):
        win, loss = 0.1 + gain / 2, 0.1 - gain / 2
        ours, naive = exact_pass(Policy(), n, win, loss), exact(int.__gt__, n, win, loss)
        name = f"Gain of {100 * gain:g} points, 20% of cases change, n = {n:,}"
        yield Row(name, "power", ours, naive, HIGHER_MEAN)


def reciprocal_ranks(rng, n, improved=0.0):
    values, chances = RECIPROCAL_RANKS
    baseline, redrawn = rng.choice(values, (2, n), p=chances)
    candidate = np.where(rng.random(n) < 0.3, redrawn, baseline)
    return Paired.of(SCORE, baseline, np.where(rng.random(n) < improved, 1.0, candidate))


def marks(rng, n, gain=0.0, metric=MARKS):
    """A judge's marks from 1 to 5: each case's own quality, and noise in each arm."""
    quality = rng.normal(3.3, 0.9, n)
    arms = ((quality + shift + rng.normal(0, 0.47, n)).round().clip(1, 5) for shift in (0, gain))
    return Paired.of(metric, *arms)


def graded(rng, trials):
    def collapse(n):
        return sample_of(np.where(rng.random(n) < 0.05, -0.95, rng.normal(0.05, 0.01, n)))

    def unranged(n):
        before = rng.normal(85, 2, n)
        after = (before + rng.normal(0, 1, n)) * 22 / 21 * (rng.random(n) > 1 / 22)
        return Paired.of(UNRANGED, before, after)

    false, sizes, few = "false pass", (20, 100, 300), (40, 60, 100)
    laws = [
        ("Reciprocal rank, equal systems", false, sizes, partial(reciprocal_ranks, rng)),
        ("+0.05, but -0.95 one time in 20", false, sizes, collapse),
        ("No range: scores near 85 that are 0 one time in 22", false, sizes, unranged),
        ("Reciprocal rank, real gain", "power", sizes, lambda n: reciprocal_ranks(rng, n, 0.2)),
        ("Normal(0.05, 0.15)", "power", sizes, lambda n: sample_of(rng.normal(0.05, 0.15, n))),
        ("Marks from 1 to 5, +0.31", "power", few, lambda n: marks(rng, n, 0.33)),
        ("The same, range assumed", "power", few, lambda n: marks(rng, n, 0.33, UNRANGED)),
        ("Marks from 1 to 5, +0.48", "power", few, lambda n: marks(rng, n, 0.52)),
    ]
    for name, measure, counts, law in laws:
        for n in counts:

            def trial(law=law, n=n):
                sample = law(n)
                return passes(sample), passes(sample, BY_T)

            yield beside_t(f"{name}, n = {n}", measure, trials, *rates(trials, trial))


def graded_worst(rng, trials):
    steps = ((1, 1), (0.2, 1), (1, 0.2), (0.5, 0.5), (0.05, 1))
    grid = (0.01, 0.05, 0.2, 0.5)
    worst = 0.0
    for (up, down), n, win, loss in itertools.product(steps, (20, 100, 1000), grid, grid):
        policy = against(up * win - down * loss)
        worst = max(worst, exact_pass(policy, n, win, loss, up, down))
    yield Row("Graded: worst of 240 three-point laws, n = 20 to 1,000", "false pass", worst)


def real_retrieval(rng, trials):
    """Real per-topic differences, centred and resampled, so that the true gain is zero."""
    folder = PUBLIC / "trec-robust03"
    found, trials = [], max(1, trials // 5)
    for runs in itertools.permutations(sorted(folder.glob("runs/*.run")), 2):
        for metric in ("AP", "nDCG@10", "P@10", "RR"):
            report = heldout.compare(*runs, cases=folder / "qrels.txt", metric=metric)
            d = report.to_frame()["gain"].to_numpy()
            policies = against(d.mean()), against(d.mean(), method="t")

            def trial(d=d, policies=policies):
                sample = sample_of(rng.choice(d, len(d)))
                return [passes(sample, policy) for policy in policies]

            found.append(rates(trials, trial))
    for name, summary in (("mean", np.mean), ("worst", np.max)) if found else ():
        name = f"TREC Robust 2003 (real), {name} of {len(found)} comparisons, n = 50"
        yield beside_t(name, "false pass", trials, *summary(found, axis=0))


def clusters(rng, trials):
    def effects(effect):
        def law(codes):
            shift = np.clip(effect(codes[-1] + 1), -0.3, 0.3)[codes] / 2
            return flips(rng, 0.15 + shift, 0.15 - shift, len(codes))

        return law

    def normal(centre, sd):
        return effects(lambda count: rng.normal(centre, sd, count))

    def lost(chance, otherwise):
        return lambda codes: np.where(
            rng.random(codes[-1] + 1)[codes] < chance, -1, otherwise(codes)
        )

    def smooth(codes):
        return rng.normal(0, 0.1, codes[-1] + 1)[codes] + rng.normal(0, 0.15, len(codes))

    def tenth_won(codes):
        return 1.0 * (rng.random(len(codes)) < 0.1)

    layouts = {
        "12 uneven clusters": UNEVEN,
        "14 clusters of 10": [10] * 14,
        "20 clusters of 10": [10] * 20,
        "50 clusters of 10": [10] * 50,
        "60 uneven clusters": UNEVEN * 5,
        "150 clusters of 3": [3] * 150,
    }
    laws = [
        ("effect sd 0.2", normal(0, 0.2), "false pass"),
        ("graded scores", smooth, "false pass"),
        ("+10 points, but one in 11 wholly lost", lost(1 / 11, tenth_won), "false pass"),
        ("gain of 10 points", normal(0.1, 0.05), "power"),
    ]
    for (name, law, measure), (layout, sizes) in itertools.product(laws, layouts.items()):
        codes = np.repeat(np.arange(len(sizes)), sizes)

        def trial(law=law, codes=codes):
            sample = sample_of(law(codes), codes)
            return passes(sample), passes(sample, BY_T)

        yield beside_t(f"{layout}, {name}", measure, trials, *rates(trials, trial))


def repeats(rng, trials):
    aggregates = ("all", "any", "majority", "pass@2", "pass^2")
    runs = np.full(50, 5)

    def trial():
        outcomes = rng.random((2, 50, 5)) < rng.beta(0.5, 0.5, (2, 50, 1))
        counts = outcomes.sum(axis=2)
        scores = [counts / 5, *([reduce(how, arm, runs) for arm in counts] for how in aggregates)]
        verdicts = [passes(Paired.of(SCORE, *arms)) for arms in scores]
        return *verdicts, any(verdicts), sign_test_passes(1.0 * outcomes[1] - outcomes[0])

    *declared, best, pooled = rates(trials, trial)
    name = "50 cases of 5 trials, worst of the six aggregates"
    yield Row(name, "false pass", max(declared), pooled, "pooled repeats", trials)
    yield Row(name, "false pass", max(declared), best, "best of six, afterwards", trials)


def holes(rng, trials):
    def trial():
        true = three_point(*rng.multinomial(500, [0.05, 0.05, 0.9])[:2], 500)
        easy = (true.gains == 0) & (rng.random(500) < 0.6)
        baseline, candidate = true.baseline + easy, true.candidate + easy
        errors = rng.random(500) < 0.1
        sample = Paired.of(SCORE, baseline * ~errors, candidate, np.where(errors, 1.0, baseline))
        return passes(sample), passes(sample, Policy(trust_holes=True))

    name = "Equal systems, 10% errors in the baseline, n = 500"
    yield Row(name, "false pass", *rates(trials, trial), "errors are failures", trials)
