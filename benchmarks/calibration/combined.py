"""Several questions at once: margins, guards, slices, cycles, judges and rankings."""

import itertools
from functools import cache

import numpy as np

from benchmarks.calibration.rig import (
    ALPHA,
    COST,
    SCORE,
    Row,
    against,
    beside_t,
    decided,
    decided_with,
    exact,
    exact_pass,
    failed_slice,
    flips,
    passes,
    rates,
    sample_of,
)
from benchmarks.calibration.single import marks, reciprocal_ranks
from heldout.core.policy import Policy
from heldout.engine.decision import decide
from heldout.engine.paired import Evidence, Grouping, Paired
from heldout.engine.ranking import compare_pairs
from heldout.holdout.generalization import generalize


def margins(rng, trials):
    for n in (100, 150):
        ours = exact_pass(against(-0.02), n, 0, 0.02)
        naive = exact(lambda w, k, n=n: decided(w, k, n).verdict != "fail", n, 0, 0.02)
        name = f"Loss equal to the margin of 0.02, n = {n}"
        yield Row(name, "false pass", ours, naive, "not significantly worse")
    for n in (200, 500):
        yield Row(
            f"Equal systems, margin 0.05, n = {n}",
            "power",
            exact_pass(against(-0.05), n, 0.05, 0.05),
        )


def guards(rng, trials):
    gain = sample_of(np.repeat([1, 0], 250))
    five = Policy(guard=tuple(f"m{number}:0.05" for number in range(5)))

    def all_equal():
        guarded = [sample_of(flips(rng, 0.05, 0.05, 500)) for _ in five.guard]
        return [decided_with(gain, guarded, five).verdict == "pass"]

    yield Row(
        "Five guards, all truly equal, n = 500", "power", *rates(trials, all_equal), trials=trials
    )
    laws = [
        ("Log-normal cost up by exactly the guard's 10%", "false pass", 10, (500,), (1.1, 0)),
        (
            "Cost at a guard's 10%, as 2% of cases cost sixfold",
            "false pass",
            10,
            (30, 60, 100, 200, 500),
            (1, 0.02),
        ),
        ("Equal cost, guard of 10%", "power", 10, (60, 100, 200), (1, 0)),
        ("Equal cost, guard of 25%", "power", 25, (60, 100, 200), (1, 0)),
    ]
    for name, measure, margin, sizes, change in laws:
        policies = [Policy(guard=(f"cost:{margin}%",), method=method) for method in (None, "t")]
        for n in sizes:

            def trial(n=n, change=change, policies=policies):
                guarded = [costs(rng, n, *change)]
                return [
                    decided_with(gain, guarded, policy).verdict == "pass" for policy in policies
                ]

            yield beside_t(f"{name}, n = {n}", measure, trials, *rates(trials, trial))


def beyond_the_range(rng, trials):
    """Where the default's assumption is false: a runaway lies far above every cost that is seen."""
    policy, gain = Policy(guard=("cost:10%",)), sample_of(np.repeat([1, 0], 250))
    for spread, n in itertools.product((0.1, 0.5), (60, 100, 200)):

        def trial(spread=spread, n=n):
            before = rng.lognormal(0, spread, n)
            cost = Paired.of(COST, before, before * np.where(rng.random(n) < 0.02, 6, 1))
            return [decided_with(gain, [cost], policy).verdict == "pass"]

        name = f"Cost unchanged but sixfold in 2% of cases, guard of 10%, log sd {spread}, n = {n}"
        yield Row(
            name, "undeserved pass, assumed range untrue", *rates(trials, trial), trials=trials
        )


def costs(rng, n, factor=1.0, runaway=0.0):
    """Log-normal costs: each case's own size, with noise in each arm. A runaway costs sixfold."""
    before, after = rng.lognormal(0, 0.5, n) * rng.lognormal(0, 0.14, (2, n))
    return Paired.of(COST, before, factor * after * np.where(rng.random(n) < runaway, 6, 1))


def slices(rng, trials):
    grouping = Grouping([str(number) for number in range(10)], np.repeat(np.arange(10), 50))
    policy = Policy(slice=("topic",))
    for name, loss, measure in (
        ("10 slices of 50, all equal", 0.05, "false alarm"),
        ("10 slices of 50, one down 20 points", 0.25, "power"),
    ):

        def trial(loss=loss):
            d = flips(rng, 0.05, np.where(grouping.codes == 0, loss, 0.05), 500)
            decision = decide(Evidence(primary=sample_of(d), slices={"topic": grouping}), policy)
            alarm = failed_slice(decision)
            return alarm, (d.reshape(10, 50).sum(axis=1) < 0).any()

        yield Row(name, measure, *rates(trials, trial), "any slice lower", trials)
    many = Grouping(
        [str(number) for number in range(77)], np.repeat(np.arange(77), [6] + [15] * 76)
    )
    for name, lost, measure in (
        ("77 slices, 2% of cases change", 0, "false alarm"),
        ("77 slices, 2% of cases change, and one of 6 cases is wholly lost", 6, "power"),
    ):

        def quiet(lost=lost):
            d = np.append(-np.ones(lost), flips(rng, 0.01, 0.01, len(many.codes) - lost))
            evidence = Evidence(primary=sample_of(d), slices={"topic": many})
            return [failed_slice(decide(evidence, policy))]

        yield Row(name, measure, *rates(trials // 10, quiet), trials=trials // 10)


def regression_gate(rng, trials):
    """Graded scores, where a drop is tested less cautiously than a gain."""
    grouping = Grouping([str(number) for number in range(10)], np.repeat(np.arange(10), 30))

    def sliced():
        sample = reciprocal_ranks(rng, 300)
        evidence = Evidence(primary=sample, slices={"topic": grouping})
        decision = decide(evidence, Policy(slice=("topic",)))
        lower = (sample.gains.reshape(10, 30).sum(axis=1) < -1e-9).any()
        return failed_slice(decision), lower

    name = "10 slices of 30 reciprocal ranks, all equal"
    yield Row(name, "false alarm", *rates(trials, sliced), "any slice lower", trials)
    gate, guarded = (
        Policy(gate="regression"),
        Policy(gate="regression", guard=("cost:10%", "tone:0.3")),
    )
    laws = {
        "yes/no, 20% of cases change": lambda n: (sample_of(flips(rng, 0.1, 0.1, n)), []),
        "reciprocal ranks": lambda n: (reciprocal_ranks(rng, n), []),
        "marks from 1 to 5, two guards": lambda n: (marks(rng, n), [costs(rng, n), marks(rng, n)]),
    }
    for (name, law), n in itertools.product(laws.items(), (20, 60, 200)):

        def equal(law=law, n=n):
            sample, others = law(n)
            verdict = decided_with(sample, others, guarded if others else gate).verdict
            return verdict == "fail", sample.gains.sum() < -1e-9, verdict == "pass"

        alarm, lower, passed = rates(trials // 2, equal)
        scenario = f"`regression`, equal systems, {name}, n = {n}"
        yield Row(scenario, "false alarm", alarm, lower, "lower mean", trials // 2)
        yield Row(scenario, "power", passed, trials=trials // 2)
    for n in (20, 60, 200):
        found = rates(trials // 2, lambda n=n: [not passes(marks(rng, n, -0.52), gate)])
        yield Row(
            f"`regression`, marks down by 0.5, n = {n}", "drop stopped", *found, trials=trials // 2
        )


def retrieval_guards(rng, trials):
    def both(n):
        ranks = reciprocal_ranks(rng, n)
        return ranks, Paired.of(SCORE, 1.0 * (ranks.baseline > 0), 1.0 * (ranks.candidate > 0))

    def alarm():
        ranks, recall = both(100)
        policy = Policy(gate="regression", guard=("recall:1e-9",), alpha=ALPHA / 2)
        ours = decided_with(ranks, [recall], policy).verdict == "fail"
        return ours, min(ranks.gains.sum(), recall.gains.sum()) < -1e-9

    name = "Equal retrievers, recall and reciprocal rank at alpha / 2, n = 100"
    yield Row(name, "false alarm", *rates(trials, alarm), "either mean lower", trials)
    policy = against(-0.05, guard=("recall:0.05",))
    for n in (100, 300):

        def no_worse(n=n):
            ranks, recall = both(n)
            return [decided_with(ranks, [recall], policy).verdict == "pass"]

        name = f"Equal retrievers, margin 0.05 on both, n = {n}"
        yield Row(name, "power", *rates(trials, no_worse), trials=trials)


def lift_ratio(rng, trials):
    gain, none, loss = (0.15, 0.05), (0.1, 0.1), (0.05, 0.15)
    scenarios = (
        ("General gain", gain, gain, "ships", "false roll-back"),
        ("Gain on the optimize side only", gain, none, "false ship", "rolls back"),
        ("No gain on either side", none, none, "false ship", None),
        ("Loss on both sides", loss, loss, "false ship", "rolls back"),
    )
    for name, tuned, held, ships, rolls_back in scenarios:

        def trial(tuned=tuned, held=held):
            optimize, held_out = (
                decided(*rng.multinomial(n, [*chances, 1 - sum(chances)])[:2].tolist(), n)
                for n, chances in ((362, tuned), (90, held))
            )
            verdict = generalize(held_out, optimize, (0.7, 0.3)).verdict
            lift = optimize.assessed.gain
            ratio = held_out.assessed.gain / lift if lift else 0
            return verdict == "pass", ratio >= 0.7, verdict == "fail", ratio < 0.3

        found = rates(trials, trial)
        yield Row(f"{name}, 362 + 90 cases", ships, *found[:2], "point ratio", trials)
        if rolls_back:
            yield Row(f"{name}, 362 + 90 cases", rolls_back, *found[2:], "point ratio", trials)


def looks(rng, trials):
    """Every candidate redraws a tenth of its parent's outcomes, so none is truly better."""

    @cache
    def passed(wins, losses, count):
        return decided(wins, losses, 200, Policy(alpha=ALPHA / count)).verdict == "pass"

    def trial(parent_of, count):
        baseline = parent = rng.random(200) < 0.5
        redrawn, fresh = rng.random((count, 200)) < 0.1, rng.random((count, 200)) < 0.5
        budgeted = naive = False
        for look in range(count):
            candidate = np.where(redrawn[look], fresh[look], parent)
            counts = np.count_nonzero(candidate > baseline), np.count_nonzero(candidate < baseline)
            budgeted, naive = budgeted or passed(*counts, count), naive or passed(*counts, 1)
            parent = parent_of(parent, candidate)
        return budgeted, naive

    parents = {
        "from the baseline": lambda parent, candidate: parent,
        "from the last": lambda parent, candidate: candidate,
        "from the best score, if `reuse_exposed` shows scores": lambda *both: max(
            both, key=np.count_nonzero
        ),
    }
    for name, parent_of in parents.items():
        for count in (20, 100):
            found = rates(trials, lambda p=parent_of, count=count: trial(p, count))
            scenario = f"{count} looks, each candidate {name}"
            yield Row(scenario, "false pass", *found, "unbudgeted looks", trials, "shows" in name)


def judges(rng, trials):
    def trial(win, loss, leniency, k):
        d = flips(rng, win, loss, 1000)
        tied = rng.random(1000) < (0.5 - loss) / (1 - win - loss)
        truth = np.where(d == 0, tied, [d < 0, d > 0])
        wrong = rng.random((2, 1000)) < [np.full(1000, 0.05), np.where(truth[1], 0.05, leniency)]
        judged = Paired.of(SCORE, *(1.0 * (truth ^ wrong)))
        trusted = Paired.of(SCORE, *np.where(np.arange(1000) < k, truth, np.nan))
        ours = decide(Evidence(primary=judged, trusted=trusted), Policy()).verdict == "pass"
        return ours, passes(judged), passes(sample_of(d[:k]))

    for k in (50, 100, 300):
        ours, judge_alone, _ = rates(trials, lambda k=k: trial(0.1, 0.1, 0.2, k))
        name = f"Judge favours the candidate, {k} of 1,000 trusted"
        yield Row(name, "false pass", ours, judge_alone, "judge alone", trials)
    ours, _, trusted_alone = rates(trials, lambda: trial(0.15, 0.05, 0.05, 100))
    name = "Gain of 10 points, 100 of 1,000 trusted"
    yield Row(name, "power", ours, trusted_alone, "trusted cases alone", trials)


def rankings(rng, trials):
    def trial():
        scores = 1.0 * (rng.random((5, 200)) < rng.random(200))
        best_first = sorted(scores, key=lambda run: -run.mean())
        runs = {str(place): Paired.of(SCORE, 0 * run, run) for place, run in enumerate(best_first)}
        pairs = compare_pairs(runs, Policy())[0]
        return any(pair.distinct for pair in pairs), any(pair.p < ALPHA for pair in pairs)

    name = "Five equal runs, any pair told apart, n = 200"
    yield Row(name, "false pass", *rates(trials, trial), "uncorrected pairs", trials)
