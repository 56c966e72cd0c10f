"""The one way from two runs to findings. Every command that gives a verdict comes through here."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import polars as pl

from heldout import _version
from heldout.engine import gates, identity
from heldout.engine.evidence import listing
from heldout.engine.evidence.gather import gather
from heldout.engine.evidence.measures import Scoring
from heldout.engine.evidence.pairing import Pairing
from heldout.engine.evidence.remarks import remarks
from heldout.engine.evidence.sample import Evidence
from heldout.engine.evidence.selection import Scope, select
from heldout.engine.evidence.units import Units
from heldout.engine.gates.signed import retrieval_means
from heldout.engine.scoring import score
from heldout.model import progress
from heldout.model.errors import Refusal
from heldout.model.findings import Evaluator, Findings, Note, Outcomes, Strata
from heldout.model.policy import Policy
from heldout.readers import Run, Suite
from heldout.readers.labels import Labels
from heldout.readers.tables.suite import HELD_OUT
from heldout.stats.base import Bools


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """What was read."""

    baseline: Run
    candidate: Run
    suite: Suite | None = None
    labels: Labels | None = None
    trusted: Labels | None = None
    scope: Scope = Scope()
    warnings: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Evaluation:
    """Findings, the decision behind them, and one row per independent input (`listing.rows`)."""

    findings: Findings
    decision: gates.Decision
    rows: pl.DataFrame


def evaluate(inputs: Inputs, policy: Policy, *, with_text: bool = False) -> Evaluation:
    """Select, score, fold and decide. `with_text` puts inputs and outputs into listed changes.

    Raises:
        Refusal: If the inputs cannot be trusted.
    """
    scope, side = inputs.scope, policy.split or "all"
    policy = replace(policy, split=side)
    _reached(0)
    selection = select(Pairing.of(inputs.baseline, inputs.candidate, inputs.suite), policy, scope)
    _reached(1)
    whole = weighed = _weigh(selection.pairing, inputs, policy)
    if (applies := whole.scoring.primary.applies) is not None:
        # A rank measure in a mixed suite has its own n. The guards keep every case.
        _require_checkable(whole, applies)
        selection = selection.only(applies, "not_retrieval")
        weighed = _weigh(selection.pairing, inputs, policy)
    pairing, scoring, units = selection.pairing, weighed.scoring, weighed.units
    evidence = replace(weighed.evidence, guards=whole.evidence.guards)
    _reached(2)
    decision = gates.decide(evidence, policy, sealed=scope.sealed)
    _reached(3)

    primary = decision.assessed.estimate
    holes, outcome = zip(*(units.outcomes(scoring.primary, arm) for arm in (0, 1)), strict=True)
    outcomes = Outcomes(*holes)
    rows = listing.rows(units, evidence.primary, list(outcome), policy)
    evaluator = Evaluator(_version.EVALUATOR_NAME, _version.EVALUATOR_REVISION)
    trusted = evidence.trusted
    counted: dict[str, Any] = {
        "baseline trials": units.arms[0].runs,
        "candidate trials": units.arms[1].runs,
    }
    if trusted is not None:
        counted |= {"baseline label": trusted.baseline, "candidate label": trusted.candidate}
    context = {
        "evaluator": [evaluator.name, evaluator.revision],
        "policy": _stated(policy) | {"min_cases": policy.fewest_cases},
        "scoring": [scoring.recipe, units.aggregate, scoring.primary.metric.lower_is_better],
        "inputs": identity.frame_digest(pl.DataFrame(counted, nan_to_null=True)),
        "scope": [scope.sealed, sorted(scope.forfeited)],
    }
    findings = Findings(
        id=identity.report_id(whole.units.pairing, whole.scoring, context),
        verdict=decision.verdict,
        split=side,
        reasons=decision.explained(),
        warnings=(
            *decision.warnings(),
            *inputs.warnings,
            *selection.warnings,
            *scoring.warnings,
            *remarks(units, primary, outcomes, policy),
        ),
        primary=primary,
        outcomes=outcomes,
        strata=_strata(units, decision) if inputs.suite and side == "all" else None,
        guards=decision.guards(),
        slices=decision.slices(),
        retrieval=retrieval_means(evidence.retrieval),
        judged=scoring.judged,
        grader=scoring.grader,
        judge=decision.judge(),
        trials=units.aggregate,
        selection=selection.counts
        | {"clones": pairing.cases.height - len(units), "evaluated": len(units)},
        holdout_digest=identity.ids_digest(rows["id"]),
        policy=_stated(policy),
        evaluator=evaluator,
        changes=() if scope.sealed else listing.changes(units, rows, with_text=with_text),
    )
    _reached(4)
    return Evaluation(findings, decision, rows)


def _reached(step: int) -> None:
    progress.advance("Comparing", step, 4)


@dataclass(frozen=True)
class _Weighed:
    scoring: Scoring
    units: Units
    evidence: Evidence


def _weigh(pairing: Pairing, inputs: Inputs, policy: Policy) -> _Weighed:
    scoring = score(pairing, policy, inputs.labels)
    units = Units.of(pairing, scoring, policy)
    trusted = inputs.trusted if scoring.primary.applies is None else None
    return _Weighed(scoring, units, gather(units, scoring, policy, inputs.scope, trusted))


def _require_checkable(whole: _Weighed, applies: Bools) -> None:
    marked = whole.evidence.must_pass
    if marked is not None and (marked & ~whole.units.any(applies)).any():
        name = whole.scoring.primary.metric.name
        raise Refusal(
            f"some cases are marked must_pass, but have no ranking for {name} to score",
            f"Use --metric oracle, and guard the ranking with --guard {name}:MARGIN.",
        )


def _stated(policy: Policy) -> dict[str, object]:
    """The policy as JSON, in one spelling."""
    stated = asdict(policy)
    for name, value in stated.items():
        if isinstance(value, tuple):
            stated[name] = sorted(set(value))
        elif name in ("alpha", "min_delta", "margin", "regex_budget") and value is not None:
            stated[name] = float(value)
    return stated


def _strata(units: Units, decision: gates.Decision) -> Strata:
    """An input is held out only if none of its cases is open."""
    is_open = units.any(~units.pairing.cases[HELD_OUT].to_numpy())
    sample = decision.evidence.primary
    return Strata(
        *(
            decision.estimate(sample.take(side)) if side.any() else None
            for side in (is_open, ~is_open)
        )
    )
