"""The free screen of a lasting hold-out. It knows only the optimize side."""

from heldout.core import phrases
from heldout.core.findings import Finding, Refusal
from heldout.core.policy import Policy
from heldout.core.report import ReportData
from heldout.engine.describe import Evaluation
from heldout.holdout import budget, evaluation, preflight, verdict
from heldout.holdout.state import State
from heldout.holdout.submission import Submission, is_recorded
from heldout.readers.digests import json_digest
from heldout.schema.suite import Suite

_MAIN = ("better", "no_worse", "inconclusive", "gain_too_small", "worse")  # The gain says these.


def screened_out(state: State, suite: Suite, given: Submission) -> ReportData | None:
    """Return the report of a candidate that is not worth a look, or else None."""
    opened = suite.side(False)
    optimize = evaluation.optimize_side(state, _as_first_screened(state, given), opened, given)
    if optimize is None:
        raise Refusal.of("no_optimize_case")
    preflight.require_rows(state, opened, given)
    if budget.worth_a_look(optimize.decision, state.independent):
        return None
    basis = [optimize.report.id, state.sealing.plan_digest, state.sealing.seal, state.used]
    return verdict.without_figures(
        state,
        json_digest(basis),
        "not_passed",
        _reasons(optimize, state.independent),
        screened_out=True,
    )


def _as_first_screened(state: State, given: Submission) -> Policy:
    """Return the policy under which these runs first passed the screen, so that a look can repeat.

    Their held-out rows play no part: which free answer comes would tell of those.
    """
    digest = given.optimize_digest(state)
    looks = state.looks.values()
    spent = [look.look - 1 for look in looks if is_recorded(look.inputs, "open", digest)]
    return state.plan.budget.next_policy(min(spent, default=state.used))


def _reasons(optimize: Evaluation, cases: int) -> tuple[Finding, ...]:
    decision = optimize.decision
    basis, tenths = budget.forecast_basis(decision), budget.tenths(decision, cases)
    failures = [r for r in decision.reasons if decision.verdict == "fail" and r.code not in _MAIN]
    reasons = [Finding("screened_out")]
    reasons += [Finding("on_optimize_side", cause=r) for r in failures]
    if basis.n and tenths < budget.SCREEN_TENTHS:
        gain = Finding(
            "optimize_gain.holes" if decision.evidence.has_baseline_holes else "optimize_gain",
            gain=phrases.change(basis.gain, basis.sample.metric.rate),
        )
        keep = Finding("keep_change") if basis.gain > 0 and not failures else None
        key = "gain_needed" if tenths else "gain_needed.seldom"
        reasons.append(Finding(key, gain=gain, cases=cases, tenths=tenths, keep=keep))
    return tuple(reasons)
