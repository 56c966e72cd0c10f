"""One question about one metric: yes/no scores, graded scores, clusters, repeats and holes."""

import itertools

import numpy as np

import heldout
from benchmarks.calibration.rig import (
    PUBLIC,
    SCORE,
    Row,
    against,
    exact,
    exact_pass,
    flips,
    passes,
    rates,
    sample_of,
    sign_test_passes,
    three_point,
)
from heldout.engine.evidence.sample import Sample
from heldout.model.policy import Policy
from heldout.stats.trials import reduce

HIGHER_MEAN = "higher mean"
RECIPROCAL_RANKS = [1, 1 / 2, 1 / 3, 1 / 4, 1 / 5, 0], [0.45, 0.15, 0.1, 0.05, 0.05, 0.2]
UNEVEN = [231, 75, 44, 34, 32, 22, 22, 19, 10, 8, 2, 1]
EVEN = [10] * 50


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
    return Sample(SCORE, baseline, np.where(rng.random(n) < improved, 1.0, candidate))


def graded(rng, trials):
    def collapse(n, jitter=0.0):
        return sample_of(np.where(rng.random(n) < 0.05, -0.95, rng.normal(0.05, jitter, n)))

    laws = {
        "Reciprocal rank, equal systems": ("false pass", lambda n: reciprocal_ranks(rng, n)),
        "+0.05, but -0.95 one time in 20": ("false pass", collapse),
        "The same, with noise of 0.01": ("false pass", lambda n: collapse(n, 0.01)),
        "Reciprocal rank, real gain": ("power", lambda n: reciprocal_ranks(rng, n, 0.2)),
        "Normal(0.05, 0.15)": ("power", lambda n: sample_of(rng.normal(0.05, 0.15, n))),
    }
    for (name, (measure, law)), n in itertools.product(laws.items(), (20, 100, 300)):

        def trial(law=law, n=n):
            sample = law(n)
            return passes(sample), passes(sample, sealed=True), sample.gains.mean() > 0

        usual, bounded, naive = rates(trials, trial)
        collapses = "0.95" in name or "noise" in name
        yield Row(f"{name}, n = {n}", measure, usual, naive, HIGHER_MEAN, trials, limit=collapses)
        yield Row(f"{name}, n = {n}, bounded", measure, bounded, naive, HIGHER_MEAN, trials)


def bounded_worst(rng, trials):
    steps = ((1, 1), (0.2, 1), (1, 0.2), (0.5, 0.5), (0.05, 1))
    grid = (0.01, 0.05, 0.2, 0.5)
    worst = 0.0
    for (up, down), n, win, loss in itertools.product(steps, (20, 100, 1000), grid, grid):
        policy = against(up * win - down * loss, method="bounded")
        worst = max(worst, exact_pass(policy, n, win, loss, up, down))
    yield Row("Bounded: worst of 240 three-point laws, n = 20 to 1,000", "false pass", worst)


def real_retrieval(rng, trials):
    """Real per-topic differences, centred and resampled, so that the true gain is zero."""
    folder = PUBLIC / "trec-robust03"
    found = []
    for runs in itertools.permutations(sorted(folder.glob("runs/*.run")), 2):
        for metric in ("AP", "nDCG@10", "P@10", "RR"):
            report = heldout.compare(*runs, cases=folder / "qrels.txt", metric=metric)
            d = report.to_frame()["gain"].to_numpy()
            usual, bounded = against(d.mean(), method="t"), against(d.mean(), method="bounded")

            def trial(d=d, usual=usual, bounded=bounded):
                sample = sample_of(rng.choice(d, len(d)))
                return passes(sample, usual), passes(sample, bounded)

            found.append(rates(trials, trial))
    for name, summary in (("mean", np.mean), ("worst", np.max)) if found else ():
        t, bounded = summary(found, axis=0)
        name = f"TREC Robust 2003 (real), {name} of {len(found)} comparisons, n = 50"
        yield Row(f"{name}, t", "false pass", t, trials=trials, limit=True)
        yield Row(f"{name}, bounded", "false pass", bounded, trials=trials)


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

    rare = effects(lambda count: np.where(rng.random(count) < 0.1, -0.27, 0.03))
    uneven, even = "12 uneven clusters", "50 clusters of 10"
    scenarios = [
        (f"{uneven}, no cluster effect", UNEVEN, normal(0, 0), 0, "false pass", False),
        (f"{uneven}, effect sd 0.1", UNEVEN, normal(0, 0.1), 0, "false pass", False),
        (f"{uneven}, effect sd 0.2", UNEVEN, normal(0, 0.2), 0, "false pass", False),
        (f"{even}, effect sd 0.2", EVEN, normal(0, 0.2), 0, "false pass", False),
        (f"{uneven}, graded scores", UNEVEN, smooth, 0, "false pass", False),
        (f"{even}, graded scores", EVEN, smooth, 0, "false pass", False),
        (f"{uneven}, one in 10 much worse", UNEVEN, rare, 0, "false pass", True),
        (
            f"{uneven}, one in 20 lost, margin 0.05",
            UNEVEN,
            lost(0.05, normal(0, 0)),
            -0.05,
            "false pass",
            True,
        ),
        (
            f"{even}, one in 50 lost, margin 0.02",
            EVEN,
            lost(0.02, lambda _: 0),
            -0.02,
            "false pass",
            False,
        ),
        (f"{uneven}, gain of 10 points", UNEVEN, normal(0.1, 0.05), 0, "power", False),
        (f"{even}, gain of 10 points", EVEN, normal(0.1, 0.05), 0, "power", False),
    ]
    for name, sizes, law, threshold, measure, limit in scenarios:
        codes, policy = np.repeat(np.arange(len(sizes)), sizes), against(threshold)

        def trial(law=law, codes=codes, policy=policy):
            d = law(codes)
            return passes(sample_of(d, codes), policy), passes(sample_of(d), policy)

        yield Row(name, measure, *rates(trials, trial), "clusters ignored", trials, limit)


def repeats(rng, trials):
    aggregates = ("all", "any", "majority", "pass@2", "pass^2")
    runs = np.full(50, 5)

    def trial():
        outcomes = rng.random((2, 50, 5)) < rng.beta(0.5, 0.5, (2, 50, 1))
        counts = outcomes.sum(axis=2)
        scores = [counts / 5, *([reduce(how, arm, runs) for arm in counts] for how in aggregates)]
        verdicts = [passes(Sample(SCORE, *arms)) for arms in scores]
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
        sample = Sample(SCORE, baseline * ~errors, candidate, np.where(errors, 1.0, baseline))
        return passes(sample), passes(sample, Policy(trust_holes=True))

    name = "Equal systems, 10% errors in the baseline, n = 500"
    yield Row(name, "false pass", *rates(trials, trial), "errors are failures", trials)
