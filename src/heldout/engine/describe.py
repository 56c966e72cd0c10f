"""From a decision to its report. Nothing here can change a verdict."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import polars as pl
from msgspec import UNSET

from heldout import _version
from heldout.core import progress
from heldout.core.checks import CoPrimary, Guard, Limit
from heldout.core.findings import Finding
from heldout.core.policy import Policy
from heldout.core.report import (
    Agreement,
    Estimate,
    Evaluator,
    Grader,
    GuardResult,
    Judge,
    Judged,
    LimitResult,
    Origin,
    Outcomes,
    Provenance,
    ReportData,
    SliceResult,
    Strata,
    in_words,
)
from heldout.diagnostics import comparability, preferences
from heldout.diagnostics.runs import headline
from heldout.engine import explanation, identity, pairing, resampling
from heldout.engine.assessment import Assessment
from heldout.engine.decision import Decision, decide
from heldout.engine.gates import retrieval_means
from heldout.engine.listing import Listing
from heldout.engine.measure import Inputs, Scored
from heldout.engine.other_metrics import other_metrics
from heldout.engine.paired import Paired
from heldout.engine.pairing import Measured
from heldout.engine.selection import CLUSTER, slice_column
from heldout.engine.units import OUTCOMES, Codes, Units
from heldout.readers.digests import frame_digest, ids_digest
from heldout.schema.run import Run
from heldout.schema.suite import HELD_OUT
from heldout.stats.judge import agreement
from heldout.stats.scores import mean

_LONGEST_ORIGIN = 300


def evaluator() -> Evaluator:
    return Evaluator(_version.EVALUATOR_NAME, _version.EVALUATOR_REVISION)


@dataclass(frozen=True)
class Evaluation:
    """A report, what is behind it, and one row per independent input.

    `reasons` and `warnings` are the report's, before they were put into words.
    """

    report: ReportData
    decision: Decision
    rows: pl.DataFrame
    reasons: tuple[Finding, ...]
    warnings: tuple[Finding, ...]
    listing: Listing | None = None


def evaluate(
    inputs: Inputs,
    policy: Policy,
    *,
    with_text: bool = False,
    measure: Callable[[Inputs, Policy], Measured] = pairing.measure,
) -> Evaluation:
    """Measure, decide and describe.

    Raises:
        Refusal: If the inputs cannot be trusted.
    """
    policy = replace(policy, split=policy.split or "all")
    progress.advance("Comparing", 0, 3)
    measured = measure(inputs, policy)
    progress.advance("Comparing", 1, 3)
    decision = decide(measured.evidence, policy)
    progress.advance("Comparing", 2, 3)
    evaluation = describe(inputs, measured, decision, with_text=with_text)
    progress.advance("Comparing", 3, 3)
    return evaluation


def describe(
    inputs: Inputs, measured: Measured, decision: Decision, *, with_text: bool = False
) -> Evaluation:
    """Return the report. `with_text` puts inputs and outputs into the listed changes."""
    units, evidence, policy = measured.units, measured.evidence, decision.policy
    primary, side, sealed = decision.assessed.estimate, policy.split or "all", inputs.scope.sealed
    counted = (units.outcomes(run.main, arm) for arm, run in enumerate(measured.runs))
    holes, outcomes = zip(*counted, strict=True)
    rows = _rows(units, evidence.primary, list(outcomes), policy)
    listing = None if sealed else Listing(measured, decision, rows)
    reasons = tuple(explanation.reasons(decision))
    told = [reason.params.get("cause") for reason in reasons]
    found = (*measured.findings, *_headlines(inputs, measured, primary, policy))
    warnings = (*explanation.assumptions(decision), *(each for each in found if each not in told))
    added = _added_fields(measured, decision)
    # Each side of a resampled metric would take a bootstrap of its own.
    by_side = inputs.suite and side == "all" and not evidence.resampled
    before, after = (run.judged for run in measured.runs)
    report = ReportData(
        id=_report_id(inputs, measured, policy, added),
        verdict=decision.verdict,
        split=side,
        reasons=in_words(reasons),
        warnings=in_words(warnings),
        accepted=accepted(policy, *warnings, *reasons),
        primary=primary,
        outcomes=Outcomes(*holes),
        strata=_strata(units, decision) if by_side else None,
        **_results(decision),
        resampling=resampling.summary(evidence.resampled),
        classes=resampling.classes(evidence, smallest=5 if sealed else 1),
        preference=preferences.summary(measured.aligned),
        other_metrics=other_metrics(measured, policy),
        retrieval=retrieval_means(evidence.retrieval),
        judged=Judged(before[0], after[0], before[1]) if before and after else None,
        grader=grader_of(measured),
        judge=_judge(decision),
        trials=units.aggregate,
        selection=selection_of(measured),
        holdout_digest=ids_digest(rows["id"]),
        policy=policy.stated(),
        evaluator=evaluator(),
        provenance=None
        if sealed
        else provenance(inputs.baseline, inputs.candidate, primary.metric),
        **(listing.report_fields(with_text=with_text) if listing else {}),
        **added,
    )
    return Evaluation(report, decision, rows, reasons, warnings, listing)


def accepted(policy: Policy, *findings: Finding) -> tuple[str, ...]:
    """Return the codes of the doubts that were found and that the policy accepts."""
    return tuple(sorted({finding.code for finding in findings} & set(policy.accept)))


def selection_of(scored: Scored) -> dict[str, int]:
    clones = scored.aligned.cases.height - len(scored.units)
    return scored.selection.counts | {"clones": clones, "evaluated": len(scored.units)}


def grader_of(scored: Scored) -> Grader:
    """Return who gave the scores. A judge is named even if it graded only a further metric."""
    graders = [scores.grader for run in scored.runs[::-1] for scores in run.scores]
    if graders[0].kind == "recorded":
        formats = dict.fromkeys(run.main.grader.name for run in scored.runs)
        graders[0] = Grader("recorded", ", ".join(formats))
    return next((grader for grader in graders if grader.kind == "judge"), graders[0])


def _added_fields(measured: Measured, decision: Decision) -> dict[str, Any]:
    """Return the fields that a saved baseline, or reruns of the cases that got worse, add."""
    found, evidence = dict(measured.report_fields), measured.evidence
    for result in decision.results:
        found |= result.report_fields
    if evidence.flaky is not None:
        ids, worse = measured.units.column("id"), evidence.labelled.gains < 0
        found["flaky"] = tuple(ids.filter(worse & evidence.flaky))
        found["broken"] = tuple(ids.filter(worse & ~evidence.flaky))
    return found


def _report_id(inputs: Inputs, measured: Measured, policy: Policy, added: dict[str, Any]) -> str:
    labels = None
    if trusted := measured.evidence.trusted:
        columns = {"baseline": trusted.baseline, "candidate": trusted.candidate}
        labels = frame_digest(pl.DataFrame(columns, nan_to_null=True))
    bound = msgspec.to_builtins([added.get(name) for name in ("saves", "suite_edits", "broken")])
    scope = [inputs.scope.sealed, sorted(inputs.scope.forfeited)]
    return identity.report_id(measured, policy, labels, scope, bound)


def _results(decision: Decision) -> dict[str, Any]:
    """Return the report's `guards`, `also`, `limits` and `slices`."""
    found: dict[str, list[Any]] = {"guards": [], "also": [], "limits": [], "slices": []}
    for result in decision.results:
        subject, verdict = result.subject, result.shown_verdict
        if result.assessed is None or subject is None or isinstance(subject, str):
            continue
        figures = result.assessed.fields()
        if isinstance(subject, Guard | CoPrimary):
            guard = GuardResult(**figures, guard=subject.text, verdict=verdict)
            found["guards" if isinstance(subject, Guard) else "also"].append(guard)
        elif isinstance(subject, Limit):
            own = {name: figures[name] for name in LimitResult.__struct_fields__ if name in figures}
            low, high = result.assessed.sample.metric.bounds or (-math.inf, math.inf)
            own |= {end: own[end] and min(high, max(low, own[end])) for end in ("lower", "upper")}
            limit = LimitResult(**own, kind=subject.kind, limit=subject.value, verdict=verdict)
            found["limits"].append(limit)
        elif isinstance(subject, tuple):
            field, value, required = *subject, subject in decision.policy.required_slices
            own = {"field": field, "value": value, "verdict": verdict, "required": required}
            found["slices"].append(SliceResult(**figures, **own))
    return {name: tuple(results) for name, results in found.items()}


def _judge(decision: Decision) -> Judge | None:
    trusted, judged = decision.evidence.trusted, decision.evidence.primary
    if trusted is None:
        return None
    known, middle = ~np.isnan(trusted.gains), sum(judged.range) / 2
    baseline, candidate = (
        Agreement(*agreement(a[known] >= middle, b[known] >= middle, decision.assessed.alpha))
        for a, b in ((trusted.baseline, judged.baseline), (trusted.candidate, judged.candidate))
    )
    return Judge(int(known.sum()), baseline, candidate, judged.metric.sign * mean(judged.gains))


def _headlines(
    inputs: Inputs, measured: Measured, e: Estimate, policy: Policy
) -> Iterator[Finding]:
    whole = policy.trials is None and measured.selection.counts["total"] == e.n
    logged = inputs.by_role
    for scored, ours in zip(measured.runs, (e.baseline, e.candidate), strict=True):
        run = replace(logged[scored.run.role], role=scored.run.role)
        as_logged = ours if whole and inputs.trusted is None and not scored.run.unknown else None
        for each in scored.scores:
            if each.recorded:
                own = as_logged if each is scored.main and not each.pooling else None
                yield from headline(run, each.metric.name, each.metric.rate, own)
            elif each.pooling and each is scored.main and as_logged is not None:
                yield from headline(run, each.metric.name, False, as_logged)


def _strata(units: Units, decision: Decision) -> Strata:
    """An input is held out only if none of its cases is open."""
    is_open = units.any(~units.aligned.cases[HELD_OUT].to_numpy())
    sample, whole = decision.evidence.primary, decision.assessed
    asked = whole.threshold, whole.alpha, decision.policy.method
    return Strata(
        *(
            Assessment.of(sample.take(side), *asked).estimate if side.any() else None
            for side in (is_open, ~is_open)
        )
    )


def _rows(units: Units, sample: Paired, outcomes: list[Codes], policy: Policy) -> pl.DataFrame:
    """Return one row per independent input, with the fields that the policy groups by."""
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
    if sample.weighting:
        frame = frame.with_columns(weight=sample.weighting.values)
    fields = {name: slice_column(name) for name in policy.slice_fields}
    if policy.cluster is not None:
        fields[policy.cluster] = CLUSTER
    return frame.with_columns(
        units.column(column).alias(name)
        for name, column in fields.items()
        if name not in frame.columns
    )


def provenance(
    baseline: Run, candidate: Run, metric: str = "", *, hidden: bool = False
) -> Provenance:
    """`hidden` leaves out what could confirm a guess at a held-out value: digests and graders."""

    def origin(run: Run) -> Origin:
        table = run.table
        return Origin(
            table.name,
            None if hidden else table.sha256,
            table.format,
            _brief(table.model),
            None if hidden else _brief(comparability.stated(run, metric)[0]),
            dict(table.roles) or UNSET,
        )

    return Provenance(origin(baseline), origin(candidate))


def _brief(text: str | None) -> str | None:
    if not text or "\0" in text:  # Long text, of which only a digest was kept.
        return None
    return text if len(text) <= _LONGEST_ORIGIN else text[: _LONGEST_ORIGIN - 3] + "..."
