"""Measuring against a baseline that is older than the suite."""

from dataclasses import replace

import numpy as np

from heldout.baselines import anchor
from heldout.baselines.anchor import Anchor, SuiteEdited
from heldout.baselines.changes import Changes
from heldout.baselines.save import saved
from heldout.core.findings import Finding, Refusal
from heldout.core.policy import Policy
from heldout.core.report import Noise
from heldout.engine import pairing
from heldout.engine.criteria import must_pass_failure
from heldout.engine.decision import Criterion
from heldout.engine.measure import Inputs, score_runs
from heldout.engine.paired import Evidence
from heldout.engine.pairing import Measured
from heldout.engine.selection import NO_VALUE, among
from heldout.readers import columns
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import Run
from heldout.stats.base import Bools, Floats, Ints
from heldout.stats.flakiness import Flakiness


def _flaky(measured: Measured, policy: Policy) -> tuple[Bools | None, Noise | None]:
    """A crash counts as the worst score. It may be an outage, so it excuses only on trust."""
    measure, units = measured.runs[0].main, measured.units
    if measure.pooling:
        return None, None
    counted, sign = units.arms[0], measure.metric.sign
    failed = units.aligned.arms[0].failed[counted.rows]
    scores = sign * np.where(failed, measure.metric.worst, measure.values[counted.rows])
    known = ~np.isnan(scores)
    sound = known & (policy.trust_holes | ~failed)
    candidate = sign * measured.evidence.primary.candidate
    found = Flakiness.of(scores[known], counted.unit[known], len(units))
    return explained(scores[sound], counted.unit[sound], candidate), noise(found, policy.alpha)


def explained(repeats: Floats, unit: Ints, candidate: Floats) -> Bools:
    """The inputs on which the repeats disagree, and the candidate is no worse than their worst."""
    worst, best = np.full(len(candidate), np.inf), np.full(len(candidate), -np.inf)
    np.minimum.at(worst, unit, repeats)
    np.maximum.at(best, unit, repeats)
    return (worst < best) & (candidate >= worst)


def noise(flakiness: Flakiness, alpha: float) -> Noise | None:
    if not (cases := int(flakiness.repeated.sum())):
        return None
    return Noise(
        cases=cases,
        flaky=int((flakiness.chance > 0).sum()),
        differ=float(flakiness.chance.sum() / cases),
        floor=flakiness.floor(alpha if alpha < 0.5 else 0.05),
        worse=flakiness.worse,
    )


def measure(inputs: Inputs, policy: Policy) -> Measured:
    """Measure any two runs. A save in either arm, or --shared-cases, adds to the evidence."""
    runs = {role: saved(run) for role, run in inputs.by_role.items()}
    saves = {role: run.save for role, run in runs.items() if run and not run.settled}
    if policy.shared_cases and inputs.suite is None and "baseline" not in saves:
        raise Refusal.of("shared_cases_needs_suite")
    if "baseline" in saves or policy.shared_cases:
        measured = _since_save(_combined_alike(inputs), policy)
    else:
        measured = pairing.measure(inputs, policy)
    if saves:
        measured = replace(measured, report_fields={**measured.report_fields, "saves": saves})
    if "candidate" in saves:
        _require_current(inputs, measured)
    metric = measured.runs[0].main.metric
    for run in (inputs.baseline, inputs.candidate):
        require_saved_direction(run, metric.name, metric.lower_is_better)
    return measured


def require_saved_direction(run: Run, metric: str, lower_is_better: bool) -> None:
    table = saved(run)
    both = (table, saved(table.anchor) if table and table.anchor else None)
    if not lower_is_better and any(t and t.less_is_better == metric for t in both):
        raise Refusal.of("saved_direction", run.name, metric=metric)


def _combined_alike(inputs: Inputs) -> Inputs:
    """Numbered trials are combined as the save's were, unless their own log says how."""
    run, table = inputs.candidate, saved(inputs.baseline)
    if table is None or run.table.aggregate or "trial" not in run.rows.columns:
        return inputs
    alike = replace(run.table, aggregate=table.table.aggregate)
    return replace(inputs, candidate=replace(run, table=alike))


def _since_save(inputs: Inputs, policy: Policy, *, doubting: bool = False) -> Measured:
    """Measure the cases that are as they were when the baseline ran.

    `doubting` also counts those that only the candidate's own file calls edited.
    """
    baseline, save = inputs.baseline, saved(inputs.baseline)
    changes = Changes.of(baseline, inputs.candidate, inputs.suite)
    doubts = bool(changes.edited.unvouched)
    changes = changes.vouched() if doubting else changes
    if changes.added and not changes.known - changes.removed - changes.unrun:
        raise Refusal.of(
            "save_shares_no_case", baseline.name, known=min(changes.known), added=min(changes.added)
        )
    measured = pairing.measure(changes.applied(inputs), policy)
    findings, criteria = list(changes.notes(baseline.name)), list[Criterion]()
    if save and save.anchor and anchor.watches(policy):
        older = Changes.of(save.anchor, inputs.candidate, inputs.suite)
        doubts |= bool(older.edited.unvouched)
        older = older.vouched() if doubting else older
        # The candidate owes the anchor no case that the latest save has dropped.
        older = replace(older, removed=older.removed | (older.unrun - changes.known))
        anchored = _anchor(replace(inputs, baseline=save.anchor), policy, older)
        criteria.append(Anchor(anchored, save.save))
        if 2 * (shared := len(anchored.primary.baseline)) < len(measured.units):
            findings.append(Finding("anchor_outgrown", shared=shared))
    edited = SuiteEdited(
        known=len(changes.known),
        lost=len(changes.edited.ids) + len(changes.removed),
        unvouched=_since_save(inputs, policy, doubting=True).evidence
        if doubts > doubting
        else None,
        must_pass=_must_pass_failure(inputs, policy, changes),
        unplaced=_unplaced(inputs, measured.evidence) if save else None,
    )
    flaky, noise = _flaky(measured, policy) if save else (None, None)
    return replace(
        measured,
        findings=(*findings, *measured.findings),
        evidence=replace(measured.evidence, criteria=(*criteria, edited), flaky=flaky),
        report_fields={"suite_edits": changes.listed, "noise": noise},
    )


def _unplaced(inputs: Inputs, evidence: Evidence) -> str | None:
    """A save has no slices, so a case that the candidate leaves out would leave its slice too."""
    sample, stated = evidence.primary, inputs.suite.rows.columns if inputs.suite else ()
    for name, grouping in evidence.slices.items():
        members = dict(zip(grouping.values, grouping.members(), strict=True)).get(NO_VALUE)
        if members is None or sample.after.best_case is None or columns.find(stated, name):
            continue
        if (sample.after.best_case.scores != sample.candidate)[members].any():
            return name
    return None


def _anchor(inputs: Inputs, policy: Policy, changes: Changes) -> Evidence:
    current = changes.applied(replace(inputs, trusted=None))
    try:
        evidence = pairing.measure(current, anchor.of_anchor(policy)).evidence
    except Refusal as refusal:
        raise Refusal.of("anchor_incomparable", inputs.baseline.name, why=refusal.finding) from None
    return replace(evidence, must_pass=None)


def _must_pass_failure(inputs: Inputs, policy: Policy, changes: Changes) -> Finding | None:
    """A must_pass case needs no baseline, so being new or edited does not excuse it."""
    if not (left_out := changes.added | changes.edited.ids):
        return None
    alone = {"candidate": inputs.candidate}
    aligned = AlignedRuns.of(alone, inputs.suite)
    if not (aligned.must_pass & among(aligned.cases["id"], left_out)).any():
        return None
    question = replace(anchor.of_anchor(policy), guard=(), slice=(), require_slice=())
    scored = score_runs(alone, inputs, question)
    main, aligned = scored.runs[0].main, scored.aligned
    marked = scored.units.any(aligned.must_pass & among(aligned.cases["id"], left_out))
    return must_pass_failure(main.compared, scored.units.fold(main, 0).scores, marked)


def _require_current(inputs: Inputs, measured: Measured) -> None:
    """A save that stands for the candidate must have been made on the cases that are compared."""
    edited = Changes.of(inputs.candidate, inputs.baseline, inputs.suite).edited
    if stale := (edited.ids - edited.unvouched) & set(measured.units.aligned.cases["id"]):
        raise Refusal.of("save_outdated", inputs.candidate.name, stale=min(stale))
