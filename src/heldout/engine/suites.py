"""Several suites: their weighted average, and the margin that each has by itself."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from heldout.core.findings import Finding, Refusal
from heldout.core.report import Verdict
from heldout.engine import gates
from heldout.engine.assessment import Assessment, Result
from heldout.engine.decision import Decision
from heldout.engine.paired import Arm, Evidence, Paired, Weights
from heldout.metrics.base import MetricInfo
from heldout.stats.base import Bools, Floats, Ints

SUBJECT = "that suite"
HELD = "suite_held"


@dataclass(frozen=True)
class WithinMargin:
    """What one of several `suites` must do in place of the gate. `margin` is in its own units.

    A loss beyond the margin fails, at alpha / suites. A `required` suite must also rule one out.
    """

    margin: float
    required: bool
    suites: int

    def evaluate(self, decision: Decision) -> Iterator[Result]:
        policy, alpha = decision.policy, decision.assessed.alpha
        plain = Assessment.of(decision.evidence.primary, -self.margin, alpha, policy.method)
        assessed = plain.watching_for_drops()
        sizes = {"drop": plain.size(plain.gain), "margin": plain.size(self.margin)}
        shown = plain.above and not gates.obstacle(plain, policy.fewest_cases)
        dropped = plain.gain < -self.margin and assessed.inference.below(0, alpha / self.suites)
        unreadable = gates.obstacle(plain, 1) or gates.nothing_scored(plain)
        verdict: Verdict = "insufficient"
        if assessed.below(self.suites):
            key = "suite_regressed.margin" if self.margin else "suite_regressed"
            verdict, reason = "fail", Finding(key, cases=plain.n, **sizes)
        elif unreadable:
            reason = Finding("suite_unmeasured", why=unreadable)
        elif self.required and not shown:
            why = gates.obstacle(plain, policy.fewest_cases)
            reason = Finding("suite_required", why=why, **sizes)
        elif dropped and "suite_dropped" not in policy.accept:
            doubt = Finding("suite_dropped", cases=plain.n, **sizes)
            reason = Finding("unsettled", cause=doubt, code=doubt.code)
        else:
            verdict, reason = "pass", Finding(HELD)
        own = "insufficient" if verdict == "pass" and not shown else verdict
        yield Result(verdict, (reason,), assessed if verdict == "fail" else plain, SUBJECT, own)


def require_averageable(evidence: Evidence) -> None:
    """Refuse a suite that has no mean to add to an average. Leaving it out would reweight it."""
    sample = evidence.primary
    if sample.is_pooled or evidence.trusted is not None:
        raise Refusal.of("suite_not_a_mean", metric=sample.metric.name)
    if not len(sample.gains):
        raise Refusal.of("suite_empty")


def average(suites: Sequence[Evidence], weights: Sequence[float]) -> Evidence:
    """Return all suites' cases as one weighted sample, in shares of each suite's range.

    It keeps their holes and doubtful rows. Guards, slices and the rest stay with each suite.
    """
    samples = [suite.primary for suite in suites]
    scales = [partial(_as_share, sample) for sample in samples]
    rate = all(sample.metric.rate for sample in samples)
    primary = Paired(
        MetricInfo(name="average", bounds=(0.0, 1.0), rate=rate),
        _joined([sample.before for sample in samples], scales),
        _joined([sample.after for sample in samples], scales),
        _clusters(samples),
        weighting=Weights("suite", _case_weights(samples, weights)),
    )
    unused = None
    if field := next((s.unused_weights.field for s in suites if s.unused_weights), None):
        others = [
            replace(s.primary, weighting=s.unused_weights or s.primary.weighting) for s in suites
        ]
        unused = Weights(field, _case_weights(others, weights))
    return Evidence(
        primary=primary,
        unrun=_marks([suite.unrun for suite in suites], samples),
        flaky=_marks([suite.flaky for suite in suites], samples),
        only_crashes=all(suite.only_crashes for suite in suites),
        crashed=(sum(s.crashed[0] for s in suites), sum(s.crashed[1] for s in suites)),
        row_doubts=tuple(doubt for suite in suites for doubt in suite.row_doubts),
        unused_weights=unused,
    )


def _as_share(sample: Paired, scores: Floats) -> Floats:
    """Return scores from 0, the worst of the sample's range, to 1, the best."""
    share = ((scores - sample.range[0]) / (sample.width or 1)).clip(0, 1)
    return 1 - share if sample.metric.lower_is_better else share


def _joined(arms: Sequence[Arm], scales: Sequence[Callable[[Floats], Floats]]) -> Arm:
    """Return the arms end to end, with every view of them that any one has."""
    scaled = list(zip(scales, arms, strict=True))
    joined = Arm(np.concatenate([scale(arm.scores) for scale, arm in scaled]))
    if any(arm.best_case for arm in arms):
        joined = replace(joined, best_case=_joined([arm.best_case or arm for arm in arms], scales))
    if any(arm.completed is not None for arm in arms):
        completed = [scale(arm.without_crashes().scores) for scale, arm in scaled]
        joined = replace(joined, completed=np.concatenate(completed))
    if any(arm.doubted for arm in arms):
        best, worst = zip(*(arm.doubted or (arm, arm) for arm in arms), strict=True)
        joined = replace(joined, doubted=(_joined(best, scales), _joined(worst, scales)))
    return joined


def _case_weights(samples: Sequence[Paired], weights: Sequence[float]) -> Floats:
    """Return each case's part of its suite's weight, scaled to a mean of 1."""
    own = (np.ones(len(each.gains)) if each.weights is None else each.weights for each in samples)
    parts = [weight * each / each.sum() for weight, each in zip(weights, own, strict=True)]
    values: Floats = np.concatenate(parts)
    return values / float(values.mean())


def _clusters(samples: Sequence[Paired]) -> Ints | None:
    """Return clusters that never span suites. In a suite without any, each case is its own."""
    if all(sample.clusters is None for sample in samples):
        return None
    numbered, start = [], 0
    for sample in samples:
        own = np.arange(len(sample.gains)) if sample.clusters is None else sample.clusters
        numbered.append(start + own)
        start += int(own.max(initial=-1)) + 1
    return np.concatenate(numbered)


def _marks(marks: Sequence[Bools | None], samples: Sequence[Paired]) -> Bools | None:
    if all(each is None for each in marks):
        return None
    pairs = zip(marks, samples, strict=True)
    return np.concatenate([np.zeros(len(s.gains), bool) if m is None else m for m, s in pairs])
