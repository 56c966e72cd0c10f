"""The free screen of a lasting hold-out. It knows only the optimize side."""

from heldout.core import phrases
from heldout.core.findings import Refusal
from heldout.core.policy import Policy
from heldout.core.report import Note, ReportData
from heldout.engine import Evaluation, identity
from heldout.holdout import evaluation, lasting, preflight, verdict
from heldout.holdout.state import State
from heldout.holdout.submission import Submission
from heldout.schema.suite import Suite

_MAIN = ("better", "no_worse", "inconclusive", "gain_too_small", "worse")  # The gain says these.


def screened_out(state: State, suite: Suite, given: Submission) -> ReportData | None:
    """The report, unless the candidate is worth a look."""
    opened = suite.side(False)
    tuned = evaluation.optimize_side(state, _as_first_screened(state, given), opened, given)
    if tuned is None:
        raise Refusal(
            "the runs share no optimize case, so the candidate cannot be screened",
            "No look was spent. Run both systems on that side too, or add --no-screen.",
        )
    preflight.require_rows(state, opened, given)
    if lasting.worth_a_look(tuned.decision, state.independent):
        return None
    basis = [tuned.findings.id, state.sealing.plan_digest, state.sealing.seal, state.used]
    return verdict.figureless(
        state,
        identity.json_digest(basis),
        "not_passed",
        _reasons(tuned, state.independent),
        screened_out=True,
    )


def _as_first_screened(state: State, given: Submission) -> Policy:
    """Runs that had a look keep the level that let them through, so that it can be repeated.

    Their held-out rows play no part: which free answer comes would tell of those.
    """
    digest = given.optimize_digest(state)
    spent = [look.look - 1 for look in state.looks.values() if look.inputs.get("open") == digest]
    return state.plan.look_policy(min(spent, default=state.used))


def _reasons(tuned: Evaluation, cases: int) -> tuple[Note, ...]:
    decision = tuned.decision
    rate, prospect = decision.assessed.sample.metric.rate, lasting.Prospect.of(decision, cases)
    failures = [r for r in decision.reasons if decision.verdict == "fail" and r.code not in _MAIN]
    reasons = [Note("screened_out", "The optimize side shows too little, so no look was spent.")]
    reasons += [Note(r.code, f"There: {r.message}") for r in failures]
    if prospect and not prospect.promising:
        needed = prospect.gain_needed()
        keep = " Keep the change, and add to it." * (prospect.gain > 0 and not failures)
        holes = ", with the baseline's holes as successes" * decision.evidence.has_baseline_holes
        message = f"The gain there is {phrases.change(prospect.gain, rate)}{holes}. " + (
            f"A look at {phrases.count(cases, 'held-out case')} needs about "
            f"{phrases.change(needed, rate)}.{keep}"
            if needed is not None
            else f"No gain is enough for {phrases.count(cases, 'held-out case')}: add cases."
        )
        reasons.append(Note("gain_needed", message))
    return tuple(reasons)
