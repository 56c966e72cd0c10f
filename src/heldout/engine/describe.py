"""From a decision to its report. Nothing here can change a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from heldout import _version
from heldout.engine import identity
from heldout.engine.evidence import headline, origins, preferences
from heldout.engine.evidence.remarks import remarks
from heldout.engine.evidence.sample import Evidence
from heldout.engine.evidence.units import Units
from heldout.engine.gates import Decision
from heldout.engine.gates.signed import retrieval_means
from heldout.engine.listing import Listing, table
from heldout.engine.listing.others import other_metrics
from heldout.engine.measure import Inputs, Measured
from heldout.model.findings import Estimate, Evaluator, Findings, Note, Outcomes, Strata
from heldout.model.policy import Policy
from heldout.readers.tables.suite import HELD_OUT


@dataclass(frozen=True)
class Evaluation:
    """Findings, the decision behind them, and one row per independent input (`table.rows`)."""

    findings: Findings
    decision: Decision
    rows: pl.DataFrame
    listing: Listing | None = None


def describe(
    inputs: Inputs, measured: Measured, decision: Decision, *, with_text: bool = False
) -> Evaluation:
    """`with_text` puts inputs and outputs into the listed changes."""
    selection, scoring, units = measured.selection, measured.scoring, measured.units
    evidence, policy, side = measured.evidence, decision.policy, decision.policy.split or "all"
    primary = decision.assessed.estimate
    holes, outcome = zip(*(units.outcomes(scoring.primary, arm) for arm in (0, 1)), strict=True)
    outcomes = Outcomes(*holes)
    rows = table.rows(units, evidence.primary, list(outcome), policy)
    cases = None if inputs.scope.sealed else Listing(measured, decision, rows)
    changes, guard_cases, more = cases.listed(with_text=with_text) if cases else ((), (), ())
    runs = inputs.baseline, inputs.candidate
    # Each side of a resampled metric would take a bootstrap of its own.
    sides = inputs.suite and side == "all" and not evidence.resampled
    findings = Findings(
        **_identified(inputs, measured, decision),
        verdict=decision.verdict,
        split=side,
        reasons=decision.explained(),
        warnings=(
            *decision.warnings(),
            *inputs.warnings,
            *selection.warnings,
            *scoring.warnings,
            *_headlines(inputs, measured, primary, policy),
            *remarks(units, outcomes, policy),
        ),
        primary=primary,
        outcomes=outcomes,
        strata=_strata(units, decision) if sides else None,
        guards=decision.guards(),
        slices=decision.slices(),
        also=decision.also(),
        limits=decision.limits(),
        **_of_resampling(evidence, inputs.scope.sealed),
        preference=preferences.summary(units.pairing),
        other_metrics=other_metrics(units, scoring, policy),
        retrieval=retrieval_means(evidence.retrieval),
        judged=scoring.judged,
        grader=scoring.grader,
        judge=decision.judge(),
        trials=units.aggregate,
        selection=selection.counts
        | {"clones": selection.pairing.cases.height - len(units), "evaluated": len(units)},
        holdout_digest=identity.ids_digest(rows["id"]),
        policy=policy.stated(),
        evaluator=Evaluator(_version.EVALUATOR_NAME, _version.EVALUATOR_REVISION),
        provenance=origins.provenance(*runs, primary.metric) if cases else None,
        changes=changes,
        guard_cases=guard_cases,
        more_changes=more,
    )
    return Evaluation(findings, decision, rows, cases)


def report_id(inputs: Inputs, measured: Measured, decision: Decision) -> str:
    """The id that `describe` would give, without the rest."""
    return str(_identified(inputs, measured, decision)["id"])


def _identified(inputs: Inputs, measured: Measured, decision: Decision) -> dict[str, Any]:
    """The report's `id`, and the fields of a save or of reruns, which it binds too."""
    plain = _plain_id(inputs, measured, decision)
    if measured.evidence.past is None and measured.evidence.flaky is None:
        return {"id": plain}
    from heldout.engine.memory.reporting import remembered

    return remembered(plain, measured, decision)


def _plain_id(inputs: Inputs, measured: Measured, decision: Decision) -> str:
    """What was asked of which evidence, and of which revision of the evaluator."""
    scoring, units, policy = measured.scoring, measured.units, decision.policy
    trusted = measured.evidence.trusted
    counted: dict[str, Any] = {
        "baseline trials": units.arms[0].runs,
        "candidate trials": units.arms[1].runs,
    }
    if trusted is not None:
        counted |= {"baseline label": trusted.baseline, "candidate label": trusted.candidate}
    context = {
        "evaluator": [_version.EVALUATOR_NAME, _version.EVALUATOR_REVISION],
        "policy": policy.stated() | {"min_cases": policy.fewest_cases},
        "scoring": [scoring.recipe, units.aggregate, scoring.primary.metric.lower_is_better],
        "inputs": identity.frame_digest(pl.DataFrame(counted, nan_to_null=True)),
        "scope": [inputs.scope.sealed, sorted(inputs.scope.forfeited)],
    }
    whole = measured.whole or measured
    return identity.report_id(whole.units.pairing, whole.scoring, context)


def _of_resampling(evidence: Evidence, sealed: bool) -> dict[str, Any]:
    if not evidence.resampled:
        return {}
    from heldout.engine.gates import resampling

    classes = resampling.classes(evidence, smallest=5 if sealed else 1)
    return {"resampling": resampling.summary(evidence), "classes": classes}


def _headlines(inputs: Inputs, measured: Measured, e: Estimate, policy: Policy) -> Iterator[Note]:
    counts = measured.selection.counts
    whole = policy.trials is None and counts["total"] == e.n and inputs.trusted is None
    runs = zip(measured.units.pairing.arms, (inputs.baseline, inputs.candidate), strict=True)
    for (arm, run), ours in zip(runs, (e.baseline, e.candidate), strict=True):
        as_logged = ours if whole and not arm.unknown else None
        for each in (measured.scoring.primary, *measured.scoring.guards):
            if each.recorded:
                own = as_logged if each is measured.scoring.primary and not each.pooling else None
                yield from headline.check(run, arm.role, each.metric.name, each.metric.rate, own)
            elif each.pooling and each is measured.scoring.primary and as_logged is not None:
                yield from headline.check(run, arm.role, each.metric.name, False, as_logged)


def _strata(units: Units, decision: Decision) -> Strata:
    """An input is held out only if none of its cases is open."""
    is_open = units.any(~units.pairing.cases[HELD_OUT].to_numpy())
    sample = decision.evidence.primary
    return Strata(
        *(
            decision.estimate(sample.take(side)) if side.any() else None
            for side in (is_open, ~is_open)
        )
    )
