"""From a decision to its report. Nothing here can change a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl
from msgspec import UNSET

from heldout import _version
from heldout.core.policy import Policy
from heldout.core.report import (
    Estimate,
    Evaluator,
    Note,
    Origin,
    Outcomes,
    Provenance,
    ReportData,
    Strata,
)
from heldout.diagnostics import comparability, preferences
from heldout.diagnostics import runs as headline
from heldout.diagnostics.runs import remarks
from heldout.engine import identity
from heldout.engine.decision import Decision
from heldout.engine.gates import retrieval_means
from heldout.engine.listing import Listing
from heldout.engine.measure import Inputs, Measured
from heldout.engine.other_metrics import other_metrics
from heldout.engine.paired import Evidence, Paired
from heldout.engine.selection import CLUSTER, slice_column
from heldout.engine.units import OUTCOMES, Codes, Units
from heldout.schema.run import Run
from heldout.schema.suite import HELD_OUT


def _rows(units: Units, sample: Paired, outcomes: list[Codes], policy: Policy) -> pl.DataFrame:
    """One row per independent input, with the fields that the policy groups by."""
    kinds = pl.Series(OUTCOMES, dtype=pl.Enum(OUTCOMES))
    frame = pl.DataFrame(
        {
            "id": units.column("id"),
            "baseline": sample.baseline,
            "candidate": sample.candidate,
            "gain": sample.gains,
            "baseline_outcome": kinds.gather(outcomes[0]),
            "candidate_outcome": kinds.gather(outcomes[1]),
        },
        nan_to_null=True,
    )
    fields = {name: slice_column(name) for name in policy.slice_fields}
    if policy.cluster is not None:
        fields[policy.cluster] = CLUSTER
    return frame.with_columns(
        units.column(column).alias(name)
        for name, column in fields.items()
        if name not in frame.columns
    )


_LONGEST = 300


def provenance(
    baseline: Run, candidate: Run, metric: str = "", *, hidden: bool = False
) -> Provenance:
    """`hidden` leaves out what could confirm a guess at a held-out value: digests and graders."""
    return Provenance(*(_origin(run, metric, hidden) for run in (baseline, candidate)))


def _origin(run: Run, metric: str, hidden: bool) -> Origin:
    table = run.table
    return Origin(
        table.name,
        None if hidden else table.sha256,
        table.format,
        _brief(table.model),
        None if hidden else _brief(comparability.stated(run, metric)[0]),
        dict(table.roles) or UNSET,
    )


def _brief(text: str | None) -> str | None:
    if not text or "\0" in text:  # Long text, of which only a digest was kept.
        return None
    return text if len(text) <= _LONGEST else text[: _LONGEST - 3] + "..."


@dataclass(frozen=True)
class Evaluation:
    """Findings, the decision behind them, and one row per independent input (`table.rows`)."""

    findings: ReportData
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
    rows = _rows(units, evidence.primary, list(outcome), policy)
    cases = None if inputs.scope.sealed else Listing(measured, decision, rows)
    changes, guard_cases, more = cases.listed(with_text=with_text) if cases else ((), (), ())
    runs = inputs.baseline, inputs.candidate
    # Each side of a resampled metric would take a bootstrap of its own.
    sides = inputs.suite and side == "all" and not evidence.resampled
    findings = ReportData(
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
        provenance=provenance(*runs, primary.metric) if cases else None,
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
    from heldout.baselines.comparison import remembered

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
    from heldout.engine import resampling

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
