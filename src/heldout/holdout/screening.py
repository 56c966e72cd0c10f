"""The free screen of a lasting hold-out. It knows only the optimize side."""

from heldout.core import phrases
from heldout.core.findings import Finding, Refusal
from heldout.core.report import ReportData
from heldout.engine.decision import Decision
from heldout.holdout import budget, preflight, verdict
from heldout.holdout.evaluation import PendingLook
from heldout.holdout.state import State
from heldout.holdout.submission import Submission, is_recorded
from heldout.readers.digests import json_digest
from heldout.schema.suite import Suite

_MAIN = ("better", "no_worse", "inconclusive", "gain_too_small", "worse")  # The gain says these.


def screened_out(state: State, suite: Suite, given: Submission) -> ReportData | None:
    """Return the report of a candidate that is not worth a look, or else None.

    Runs that have had a look are screened at its level, so that it can be repeated. They are known
    by their optimize side alone, or the free answer would tell of their held-out rows.
    """
    look, digest = PendingLook(state, suite.side(False), given), given.optimize_digest(state)
    earlier = [e.look - 1 for e in state.looks.values() if is_recorded(e.inputs, "open", digest)]
    look.policy = state.plan.budget.next_policy(min(earlier, default=state.used))
    if look.optimize is None:
        raise Refusal.of("no_optimize_case")
    preflight.require_must_pass_rows(look)
    if budget.worth_a_look(look.optimize.decision, state.independent):
        return None
    basis = [look.optimize.report.id, state.sealing.plan_digest, state.sealing.seal, state.used]
    reasons = _reasons(look.optimize.decision, state.independent)
    return verdict.without_figures(state, json_digest(basis), passed=False, screened_out=reasons)


def _reasons(decision: Decision, cases: int) -> list[Finding]:
    basis, tenths = budget.forecast_basis(decision), budget.tenths(decision, cases)
    failures = [r for r in decision.reasons if decision.verdict == "fail" and r.code not in _MAIN]
    reasons = [Finding("screened_out"), *(Finding("on_optimize_side", cause=r) for r in failures)]
    if basis.n and tenths < budget.SCREEN_TENTHS:
        gain = phrases.change(basis.gain, basis.sample.metric.rate)
        holes = Finding("holes_as_successes") if decision.evidence.has_baseline_holes else None
        keep = Finding("keep_change") if basis.gain > 0 and not failures else None
        key = "gain_needed" if tenths else "gain_needed.seldom"
        reasons.append(Finding(key, gain=gain, holes=holes, cases=cases, tenths=tenths, keep=keep))
    return reasons
