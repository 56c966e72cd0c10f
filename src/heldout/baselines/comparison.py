"""Measuring against a baseline that is older than the suite."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from heldout.baselines import anchor
from heldout.baselines.anchor import Past
from heldout.baselines.changes import Changes
from heldout.baselines.save import saved
from heldout.core.findings import Refusal, quoted
from heldout.core.policy import Policy
from heldout.core.report import Noise, Note
from heldout.engine import identity
from heldout.engine.decision import Decision
from heldout.engine.measure import Inputs, Measured, must_pass
from heldout.engine.measure import measure as as_given
from heldout.engine.paired import Evidence, Scale
from heldout.engine.selection import NO_VALUE, among
from heldout.readers import columns
from heldout.schema.cases import Pairing
from heldout.schema.run import Run
from heldout.stats.base import Bools, Floats, Ints
from heldout.stats.flakiness import Flakiness


def of(measured: Measured, policy: Policy) -> tuple[Bools | None, Noise | None]:
    """A crash counts as the worst score. It may be an outage, so it excuses only on trust."""
    measure, units = measured.scoring.primary, measured.units
    if measure.pooling:
        return None, None
    counted, sign = units.arms[0], measure.metric.sign
    failed = units.pairing.arms[0].failed[counted.rows]
    scores = sign * np.where(failed, measure.metric.worst, measure.scores[0][counted.rows])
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


def remembered(report_id: str, measured: Measured, decision: Decision) -> dict[str, Any]:
    """The fields that memory adds, and the `id` that binds them. A save's id covers all of it."""
    evidence, found = measured.evidence, dict[str, Any]()
    if past := evidence.past:
        found |= {"saves": past.saves, "suite_edits": past.edits, "noise": past.noise}
    if decision.anchored:
        found["drift"] = anchor.drift(decision.anchored)
    if evidence.flaky is not None:
        ids, worse = measured.units.column("id"), evidence.labelled.gains < 0
        found["flaky"] = tuple(ids.filter(worse & evidence.flaky))
        found["broken"] = tuple(ids.filter(worse & ~evidence.flaky))
    bound = [report_id, *(found.get(name) for name in ("saves", "suite_edits", "broken"))]
    return found | {"id": identity.json_digest(msgspec.to_builtins(bound))}


def measure(inputs: Inputs, policy: Policy) -> Measured:
    """With a save in either arm, or with --shared-cases."""
    tables = {"baseline": saved(inputs.baseline), "candidate": saved(inputs.candidate)}
    saves = {role: table.save for role, table in tables.items() if table and not table.settled}
    if policy.shared_cases and inputs.suite is None and "baseline" not in saves:
        raise Refusal("--shared-cases needs the suite as it is now", "Give it with --cases.")
    past = Past(saves=saves)
    if "baseline" in saves or policy.shared_cases:
        measured = _since(_combined_alike(inputs), policy, past)
    else:
        measured = as_given(inputs, policy)
        measured = _with(measured, past=past) if saves else measured
    if "candidate" in saves:
        _require_current(inputs, measured)
    for run in (inputs.baseline, inputs.candidate):
        _require_saved_direction(run, measured.scoring.primary.metric)
    return measured


def _require_saved_direction(run: Run, metric: Scale) -> None:
    table = saved(run)
    both = (table, table and table.anchor and saved(table.anchor))
    if not metric.lower_is_better and any(t and t.less_is_better == metric.name for t in both):
        problem = f"{metric.name} was saved with --lower-is-better"
        raise Refusal(problem, "Add that flag here too, or save anew with --anchor.", run.name)


def _combined_alike(inputs: Inputs) -> Inputs:
    """Numbered trials are combined as the save's were, unless their own log says how."""
    run, table = inputs.candidate, saved(inputs.baseline)
    if table is None or run.table.aggregate or "trial" not in run.rows.columns:
        return inputs
    alike = replace(run.table, aggregate=table.aggregate)
    return replace(inputs, candidate=replace(run, table=alike))


def _with(measured: Measured, *notes: Note, **evidence: Any) -> Measured:
    selection = replace(measured.selection, warnings=[*notes, *measured.selection.warnings])
    return replace(measured, selection=selection, evidence=replace(measured.evidence, **evidence))


def _since(inputs: Inputs, policy: Policy, past: Past, *, doubting: bool = False) -> Measured:
    """`doubting` counts the cases that only the candidate's own file calls edited."""
    baseline, table = inputs.baseline, saved(inputs.baseline)
    changes = Changes.of(baseline, inputs.candidate, inputs.suite)
    doubts = bool(changes.edited.unvouched)
    changes = changes.vouched() if doubting else changes
    if changes.added and not changes.known - changes.removed - changes.unrun:
        raise Refusal(
            f"none of its cases, such as {quoted(min(changes.known))}, is among those compared, "
            f"such as {quoted(min(changes.added))}",
            "Check that both were made on this suite, or name the id with --id-field.",
            baseline.name,
        )
    current = changes.applied(inputs)
    measured = as_given(current, policy)
    notes = list(changes.notes(baseline.name))
    past = replace(past, edits=changes.listed, known=len(changes.known))
    past = replace(past, required=_required(inputs, policy, changes))
    if table and table.anchor and anchor.watches(policy):
        older = Changes.of(table.anchor, inputs.candidate, inputs.suite)
        doubts |= bool(older.edited.unvouched)
        older = older.vouched() if doubting else older
        # The candidate owes the anchor no case that the latest save has dropped.
        older = replace(older, removed=older.removed | (older.unrun - changes.known))
        past = replace(past, anchor=_anchor(replace(inputs, baseline=table.anchor), policy, older))
        notes += _thin(past.anchor, measured)
    if doubts and not doubting:
        past = replace(past, unvouched=_since(inputs, policy, past, doubting=True).evidence)
    if table is None:
        return _with(measured, *notes, past=past)
    excused, noise = of(measured, policy)
    past = replace(past, noise=noise, unplaced=_unplaced(inputs, measured.evidence))
    return _with(measured, *notes, past=past, flaky=excused)


def _unplaced(inputs: Inputs, evidence: Evidence) -> str | None:
    """A save has no slices, so a case that the candidate leaves out would leave its slice too."""
    sample, stated = evidence.primary, inputs.suite.rows.columns if inputs.suite else ()
    for name, grouping in evidence.slices.items():
        members = dict(zip(grouping.values, grouping.members(), strict=True)).get(NO_VALUE)
        if members is None or sample.generous is None or columns.find(stated, name):
            continue
        if (sample.generous != sample.candidate)[members].any():
            return name
    return None


def _anchor(inputs: Inputs, policy: Policy, changes: Changes) -> Evidence:
    current = changes.applied(replace(inputs, trusted=None))
    try:
        evidence = as_given(current, anchor.of_anchor(policy)).evidence
    except Refusal as refusal:
        raise Refusal(
            f"the anchor cannot be compared: {refusal.problem}",
            "If the latest save is as good as it should be, save it again with --anchor.",
            inputs.baseline.name,
        ) from None
    return replace(evidence, must_pass=None)


def _thin(anchored: Evidence | None, measured: Measured) -> list[Note]:
    shared = len(anchored.primary.baseline) if anchored else 0
    if 2 * shared >= len(measured.units):
        return []
    message = (
        f"The anchor has only {shared:,} of these cases as they are now, so a slow slide could "
        "go unseen. Save a run of a system that you trust with --anchor."
    )
    return [Note("anchor_outgrown", message)]


def _required(inputs: Inputs, policy: Policy, changes: Changes) -> Evidence | None:
    """A must_pass case needs no baseline, so being new or edited does not excuse it."""
    if not (left_out := changes.added | changes.edited.ids):
        return None
    cases = Pairing.of(inputs.candidate, inputs.candidate, inputs.suite).cases
    if "must_pass" not in cases.columns:
        return None
    if not np.any(must_pass(cases) & among(cases["id"], left_out)):
        return None
    scope = replace(inputs.scope, may_be_disjoint=True)
    alone = replace(inputs, baseline=inputs.candidate, trusted=None, scope=scope)
    question = replace(anchor.of_anchor(policy), guard=(), slice=(), require_slice=())
    measured = as_given(alone, question)
    new = measured.units.any(among(measured.units.pairing.cases["id"], left_out))
    marked = measured.evidence.must_pass
    return None if marked is None else replace(measured.evidence, must_pass=marked & new)


def _require_current(inputs: Inputs, measured: Measured) -> None:
    """A save that stands for the candidate must have been made on the cases that are compared."""
    edited = Changes.of(inputs.candidate, inputs.baseline, inputs.suite).edited
    if stale := (edited.ids - edited.unvouched) & set(measured.units.pairing.cases["id"]):
        raise Refusal(
            f"it was made on another version of case {quoted(min(stale))}",
            "Run both systems on the same version of the same cases.",
            inputs.candidate.name,
        )
