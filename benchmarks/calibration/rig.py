"""Feeds scores to the shipped gates, and counts what they say."""

import math
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy import stats

from heldout.core.policy import Policy
from heldout.engine.decision import decide
from heldout.engine.paired import Evidence, Paired
from heldout.metrics.base import MetricInfo

ALPHA = 0.05
SCORE = MetricInfo(name="score", bounds=(0.0, 1.0))
BETTER = Policy()
BY_T = Policy(method="t")
UNRANGED = MetricInfo(name="score")
COST = MetricInfo(name="cost", lower_is_better=True, usage=True)
_BESIDE = Path(__file__).resolve().parents[3] / "shared" / "data" / "public"
PUBLIC = Path(os.environ.get("HELDOUT_PUBLIC_DATA", _BESIDE))


@dataclass(frozen=True)
class Row:
    """`ours` and `naive` are rates. Alpha bounds every error rate but the `limit` of an opt-in."""

    scenario: str
    measure: str
    ours: float
    naive: float | None = None
    rule: str = ""
    trials: int | None = None  # None: enumerated.
    limit: bool = False

    @property
    def holds(self):
        if self.limit or not self.measure.startswith("false"):
            return True
        slack = 3 * math.sqrt(ALPHA * (1 - ALPHA) / self.trials) if self.trials else 1e-9
        return self.ours <= ALPHA + slack


def beside_t(scenario, measure, trials, ours, by_t):
    """The default's row, with the rate of the opt-in test where the naive rule stands."""
    limit = measure.startswith("false") and not Row(scenario, measure, by_t, trials=trials).holds
    return Row(scenario, measure, ours, by_t, "`--method t`" + ", a limit" * limit, trials)


def rates(trials, trial):
    """The mean of each of the values that `trial()` returns."""
    return np.mean([trial() for _ in range(trials)], axis=0).tolist()


def sample_of(differences, clusters=None):
    """Scores between 0 and 1 that differ by so much."""
    d = np.asarray(differences, dtype=float)
    return Paired.of(SCORE, np.maximum(-d, 0), np.maximum(d, 0), clusters=clusters)


def passes(sample, policy=BETTER):
    return decide(Evidence(primary=sample), policy).verdict == "pass"


def against(threshold, **options):
    """The gate that asks whether the gain is above this threshold."""
    if threshold < 0:
        return Policy(gate="no_worse", margin=-threshold, **options)
    return Policy(min_delta=threshold, **options)


def flips(rng, win, loss, n):
    """Differences of +1, -1 and 0, with these chances of a win and of a loss."""
    draw = rng.random(n)
    return (draw < win) - 1.0 * (draw > 1 - loss)


def three_point(wins, losses, n, up=1.0, down=1.0):
    return sample_of(np.repeat([up, -down, 0], [wins, losses, n - wins - losses]))


@cache
def decided(wins, losses, n, policy=BETTER):
    return decide(Evidence(primary=three_point(wins, losses, n)), policy)


def sign_test_passes(differences):
    wins, losses = (differences > 0).sum(), (differences < 0).sum()
    return _sign_p(int(wins), int(losses)) < ALPHA


@cache
def _sign_p(wins, losses):
    return stats.binom.sf(wins - 1, wins + losses, 0.5)


def exact(rule, n, win, loss):
    """The chance that `rule(wins, losses)` holds, for a rule that a loss turned to a win keeps."""
    changed = np.arange(n + 1)
    chances = stats.binom.pmf(changed, n, win + loss)
    changed = changed[chances > 1e-10]
    critical, wins = [], int(changed[0]) // 2
    for m in changed.tolist():
        while wins <= m and not rule(wins, m - wins):
            wins += 1
        while wins > 0 and rule(wins - 1, m - wins + 1):
            wins -= 1
        critical.append(wins)
    share = win / (win + loss) if win + loss else 0.5
    return float(chances[changed] @ stats.binom.sf(np.array(critical) - 1, changed, share))


def exact_pass(policy, n, win, loss, up=1.0, down=1.0):
    return exact(lambda w, k: passes(three_point(w, k, n, up, down), policy), n, win, loss)


def decided_with(primary, others, policy):
    """The decision, given a sample for each of the policy's checks."""
    checks = dict(zip(policy.checks, others, strict=True))
    return decide(Evidence(primary=primary, checks=checks), policy)


def failed_slice(decision):
    return any(r.shown_verdict == "fail" for r in decision.results if isinstance(r.subject, tuple))
