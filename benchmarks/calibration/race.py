"""The best of several candidates, and early stops, on MMLU-Pro's real results."""

import csv
import itertools
import tempfile
from collections import Counter
from contextlib import chdir
from dataclasses import dataclass
from functools import cache

import numpy as np

import heldout
from benchmarks.calibration.rig import ALPHA, BETTER, PUBLIC, SCORE, Row, passes, rates
from benchmarks.calibration.stopping import Goal, play
from heldout.core.options import RunOptions
from heldout.core.policy import Policy
from heldout.engine import race
from heldout.engine.decision import Decision, decide
from heldout.engine.paired import Evidence, Paired
from heldout.runner.looks import Looks

MMLU = PUBLIC / "mmlu-pro" / "mmlu-pro.csv"
CASES = 1_000


@dataclass(frozen=True)
class Budget(Row):
    """A share that must stay within `most`."""

    most: float = 1.0

    @property
    def holds(self):
        return self.ours <= self.most


@dataclass(frozen=True)
class Heat:
    leader: int
    decision: Decision


@cache
def systems():
    """Each system's yes/no scores, from the worst system to the best."""
    with MMLU.open(encoding="utf-8") as file:
        scores = np.array([row[2:] for row in list(csv.reader(file))[1:]], dtype=float).T
    return scores[np.argsort(scores.mean(axis=1))]


def neighbours(count):
    """Every run of count + 1 systems in order of merit."""
    return [systems()[start : start + count + 1] for start in range(len(systems()) - count)]


def around_centres(rng, count):
    """For each system, so many more that lie within 6 points of it, if there are enough."""
    means = systems().mean(axis=1)
    near = (np.flatnonzero(abs(means - centre) <= 0.06) for centre in means)
    return [
        systems()[np.sort(rng.choice(each, count + 1, replace=False))]
        for each in near
        if len(each) > count
    ]


def leveled(rng, field, means):
    """The field with random passes removed, until no system is above its mean."""
    field = field.copy()
    for scores, mean in zip(field, means, strict=True):
        extra = max(0, round(scores.sum() - mean * len(scores)))
        scores[rng.choice(np.flatnonzero(scores), extra, replace=False)] = 0
    return field


def close(rng, field):
    """The field drawn together to within 12 points, as edits of one prompt would be."""
    means = field.mean(axis=1)
    return leveled(rng, field, means.min() + (means - means.min()) * min(1, 0.12 / np.ptp(means)))


def run_race(scores, *, go_on=False, policy=BETTER, costs=None):
    """The leader, whether it passes, and the share of the calls. The first row is the baseline."""
    looks = Looks.of(scores.shape[1], policy, RunOptions(), len(scores) - 1)
    ran = Counter()

    def run_heat(living):
        for batch, size in enumerate(looks.sizes):
            samples = {k: Paired.of(SCORE, scores[0, :size], scores[k, :size]) for k in living}
            ran.update({k: max(0, size - ran[k]) for k in (0, *living)})
            leader = race.leader_of(samples)
            rivals = looks.rivals(batch, samples, leader)
            living = [k for k in living if k == leader or k in rivals]
            checks = {
                guard: Paired.of(SCORE, costs[0, :size], costs[leader, :size])
                for guard in policy.guards
            }
            evidence = Evidence(primary=samples[leader], checks=checks)
            look = looks.at(batch, evidence, go_on=go_on, rivals=rivals.values())
            if look.stopped:
                return Heat(leader, look.decision)
        raise AssertionError("the last look always stops")

    heat = race.run_heats(range(1, len(scores)), run_heat).heat
    return heat.leader, heat.decision.verdict == "pass", ran.total() / scores.size


def best_passes(scores, alpha):
    best = Paired.of(SCORE, scores[0], scores[1 + scores[1:].mean(axis=1).argmax()])
    return decide(Evidence(primary=best), Policy(alpha=alpha)).verdict == "pass"


def drawn(rng, field):
    return field[:, rng.integers(field.shape[1], size=CASES)]


def as_entered(rng, field):
    """The field with its baseline, a third of the way up, first. The rest come in any order."""
    baseline = (len(field) - 1) // 3
    return field[[baseline, *rng.permutation(np.delete(np.arange(len(field)), baseline))]]


def races(rng, trials):
    """No 21 of these systems lie within 12 points, so a field of 20 is wider, or is made so."""
    if not MMLU.exists():
        return
    trials //= 5
    for name, fields, most, least in (
        ("5 real systems within 6 points of a centre", around_centres(rng, 5), 0.5, 0.85),
        ("5 real neighbours in rank", neighbours(5), 1, 0.85),
        ("20 real neighbours in rank", neighbours(20), 0.33, 0.85),
        (
            "20 of those, made to lie within 12 points",
            [close(rng, f) for f in neighbours(20)],
            0.33,
            0,
        ),
    ):
        each = itertools.cycle(fields)

        def trial(fields=each):
            field = as_entered(rng, next(fields))
            truth, scores = field.mean(axis=1), drawn(rng, field)
            leader, _, calls = run_race(scores)
            picks = truth[[leader, 1 + scores[1:].mean(axis=1).argmax()]]
            return calls, *(picks >= truth[1:].max() - 0.01)

        calls, near, naive = rates(trials, trial)
        name, rule = f"Race of {name}", "all on everything"
        yield Budget(name, "calls", calls, 1.0, rule, trials, most=most)
        yield Goal(
            name, "a pick within 1 point of the best", near, naive, rule, trials, least=least
        )


def equal_races(rng, trials):
    trials //= 5
    for count in (5, 20) if MMLU.exists() else ():
        equal = [leveled(rng, f, [f[0].mean()] * len(f)) for f in neighbours(count)]

        each = itertools.cycle(equal)

        def trial(fields=each, count=count):
            scores = drawn(rng, as_entered(rng, next(fields)))
            finished = (best_passes(scores, alpha) for alpha in (ALPHA / count, ALPHA))
            return run_race(scores, go_on=True)[1], *finished

        raced, finished, naive = rates(trials, trial)
        field, rule = f"{count} real neighbours, made equal", "the best at plain alpha"
        yield Row(f"Race of {field}", "false pass", raced, naive, rule, trials)
        yield Row(f"`compare` with {field}", "false pass", finished, naive, rule, trials)


def guarded_races(rng, trials):
    """All five are plainly better, and all are at the guard's margin, so each gets its turn."""
    trials, policy = trials // 10, Policy(guard=("safe:0.05:higher",))

    def trial():
        scores, safe = (
            rng.random((6, 300)) < np.c_[p] for p in ([0.4] + [0.7] * 5, [0.9] + [0.85] * 5)
        )
        return [run_race(1.0 * scores, go_on=True, policy=policy, costs=1.0 * safe)[1]]

    name = "Race of 5, each at a guard's margin, N = 300"
    yield Row(name, "false pass", *rates(trials, trial), trials=trials)


def agreement(rng, trials):
    """Pairs with a small gain are where an early stop and the full run can part."""
    if not MMLU.exists():
        return
    means, orders = systems().mean(axis=1), max(1, trials // 125)
    pairs = [
        p
        for p in itertools.permutations(range(len(means)), 2)
        if 0.02 <= means[p[1]] - means[p[0]] <= 0.08
    ]

    def trial(pair):
        sample = Paired.of(SCORE, *drawn(rng, systems()[list(pair)]))
        verdict, share = play(sample, go_on=False)
        return 1 - share, (verdict == "pass") == passes(sample)

    saved, agreed = np.mean([trial(pair) for pair in pairs for _ in range(orders)], axis=0)
    name = f"Early stop, {len(pairs)} MMLU-Pro pairs with gains of 2 to 8 points, N = 1,000"
    yield Goal(name, "cases saved", saved, trials=orders, least=0.25)
    yield Goal(name, "agreement with the full run", agreed, trials=orders, least=0.93)


def against_a_save(rng, _trials):
    if not MMLU.exists():
        return
    scores, calls = drawn(rng, systems()[[10, 14]]), []
    cases = [{"id": str(n)} for n in range(CASES)]
    old, new = (lambda c, own=own: calls.append(c.id) or own[int(c.id)] for own in scores)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        heldout.run(old, new, cases=cases, order_seed=1)
        both = len(calls)
        heldout.save_baseline("main", dict(enumerate(scores[0])), cases=cases)
        heldout.run(old, new, cases=cases, order_seed=1, against="@main")
    name = "One candidate against a save"
    yield Budget(name, "calls, of running both", len(calls) / both - 1, most=0.5)


SECTIONS = (races, equal_races, guarded_races, agreement, against_a_save)
