"""Measuring against a baseline that is older than the suite."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from heldout.baselines import anchor, doubts, noise
from heldout.baselines.anchor import Anchor, SuiteEdited
from heldout.baselines.changes import SuiteChanges
from heldout.baselines.edits import Edited
from heldout.baselines.save import as_saved
from heldout.core.findings import Finding, Refusal
from heldout.core.policy import Policy
from heldout.core.report import Noise
from heldout.diagnostics.base import DoubtfulRows, Found
from heldout.engine import pairing
from heldout.engine.criteria import must_pass_failure
from heldout.engine.decision import Criterion
from heldout.engine.measure import Inputs, score_runs
from heldout.engine.paired import Evidence
from heldout.engine.pairing import Measured
from heldout.engine.selection import NO_VALUE, among
from heldout.readers import cells, columns
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import Run, by_id
from heldout.schema.suite import HELD_OUT, Suite
from heldout.stats.base import Bools


def measure_at_worst(
    inputs: Inputs, policy: Policy, changes: SuiteChanges, lost: set[str], without: Measured
) -> Measured:
    """Return the measurement with the `lost` cases put back. `without` is the one that lacks them.

    The candidate keeps any result that it has on a case that was removed, or only reworded.
    """
    edited, removed = changes.edited.ids & lost, changes.removed & lost
    if not edited and not removed:
        return without
    # The answers that the baseline was graded against are gone, so it may be graded too low now.
    regraded = (each for each in without.runs[0].scores if not each.recorded and not each.stored)
    metrics = frozenset(each.metric.name for each in regraded)
    doubt = Finding("rests_on_edits")

    def recall(aligned: AlignedRuns) -> Iterator[Found]:
        yield from doubts.recall(aligned)
        rows = among(aligned.arms[0].rows["id"], lost)
        yield DoubtfulRows(doubt, "baseline", rows, metrics)

    old, scope = inputs.baseline, inputs.scope
    answers = pl.when(~pl.col("id").is_in(edited)).then(pl.col("^(expected|oracle)$")).name.keep()
    kept = (removed | changes.edited.reworded).intersection(inputs.candidate.rows["id"])
    forfeited = {*scope.forfeited, *(edited | removed) - kept}
    excluded = {**scope.excluded, "edited": set(scope.excluded.get("edited", ())) - edited}
    restored = replace(
        inputs,
        baseline=replace(old, rows=old.rows.with_columns(answers)),
        suite=inputs.suite and _with_removed(inputs.suite, old, removed, policy),
        scope=replace(scope, forfeited=forfeited, excluded=excluded),
        recall=recall,
    )
    rest = Edited(changes.edited.ids - lost)
    others = replace(changes, edited=rest, removed=changes.removed - lost)
    try:
        found = pairing.measure(others.apply(restored), policy)
    except Refusal:  # Then nothing shows that a pass holds.
        return replace(without, evidence=replace(without.evidence, run_doubts=(doubt,)))
    return replace(found, evidence=replace(found.evidence, crashed=without.evidence.crashed))


def _with_removed(suite: Suite, save: Run, removed: set[str], policy: Policy) -> Suite:
    """Return the suite with a row for each removed case, grouped and weighed as in the save.

    Any answer will do for such a case, so it takes that of the first.
    """
    rows, known = suite.rows, suite.rows.columns
    back = pl.DataFrame([pl.Series("id", sorted(removed), pl.String)])
    for name in policy.case_fields:
        column, saved = columns.find(known, name), columns.find(save.rows.columns, name)
        if column and saved and column != "id":
            rows = rows.with_columns(cells.as_ids(rows[column]))
            values = pl.DataFrame({"id": save.rows["id"], column: cells.as_ids(save.rows[saved])})
            back = back.join(values.unique("id"), "id", "left")
    first = rows.head(1).select(name for name in ("expected", "oracle") if name in known)
    back = back.join(first, how="cross") if first.width else back
    if HELD_OUT in known:
        back = back.with_columns(pl.lit(policy.split == "heldout").alias(HELD_OUT))
    return replace(suite, rows=by_id(pl.concat([rows, back], how="diagonal")))


def measure(inputs: Inputs, policy: Policy) -> Measured:
    """Measure any two runs. A save in either arm, or --shared-cases, adds to the evidence."""
    runs = {role: as_saved(run) for role, run in inputs.by_role.items()}
    saves = {role: run.save for role, run in runs.items() if run and not run.edits_applied}
    inputs = replace(inputs, recall=doubts.recall)
    if policy.shared_cases and inputs.suite is None and "baseline" not in saves:
        raise Refusal.of("shared_cases_needs_suite")
    if "baseline" in saves or policy.shared_cases:
        measured = _measure_unchanged(_with_saved_aggregate(inputs), policy)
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
    saved = as_saved(run)
    every = (saved, *saved.anchors) if saved else ()
    if not lower_is_better and any(each.less_is_better == metric for each in every):
        raise Refusal.of("saved_direction", run.name, metric=metric)


def _with_saved_aggregate(inputs: Inputs) -> Inputs:
    """Combine the candidate's numbered trials as the save's were, unless its log says how."""
    run, saved = inputs.candidate, as_saved(inputs.baseline)
    if saved is None or run.table.aggregate or "trial" not in run.rows.columns:
        return inputs
    alike = replace(run.table, aggregate=saved.table.aggregate)
    return replace(inputs, candidate=replace(run, table=alike))


def _measure_unchanged(inputs: Inputs, policy: Policy) -> Measured:
    """Measure the cases that are as they were when the baseline ran."""
    baseline, save = inputs.baseline, as_saved(inputs.baseline)
    changes = SuiteChanges.of(baseline, inputs.candidate, inputs.suite)
    if changes.added and not changes.known - changes.removed - changes.unrun:
        raise Refusal.of(
            "save_shares_no_case", baseline.name, known=min(changes.known), added=min(changes.added)
        )
    inputs = replace(inputs, findings=(*changes.findings(baseline.name), *inputs.findings))
    measured = pairing.measure(changes.apply(inputs), policy)
    # --shared-cases asks to leave out what the suite itself shows as changed.
    lost = changes.lost if save else changes.edited.unconfirmed
    anchors, at_worst = list[Criterion](), list[Criterion]()
    for older in save.anchors if save and anchor.losses_can_add_up(policy) else ():
        against = replace(inputs, baseline=older, trusted=None, findings=())
        plain, worst = _measure_anchor(against, policy, changes)
        is_main = save is not None and older.save == save.save
        anchors.append(Anchor(plain, older.save, is_main))
        at_worst.append(Anchor(worst, older.save, is_main))
    doubted = None
    if lost:
        whole = measure_at_worst(inputs, policy, changes, lost, measured)
        flaky = _find_flaky(whole, policy)[0] if save else None
        doubted = replace(whole.evidence, criteria=tuple(at_worst), flaky=flaky)
    edited = SuiteEdited(
        known=len(changes.known),
        lost=len(changes.lost),
        with_lost_cases=doubted,
        must_pass=_must_pass_failure(inputs, policy, changes),
        unknown_slice=_unknown_slice(inputs, measured.evidence) if save else None,
    )
    flaky, summary = _find_flaky(measured, policy) if save else (None, None)
    return replace(
        measured,
        findings=(*measured.findings, *[Finding("rests_on_edits")] * bool(lost)),
        evidence=replace(measured.evidence, criteria=(*anchors, edited), flaky=flaky),
        report_fields={"suite_edits": changes.listed, "noise": summary},
    )


def _find_flaky(measured: Measured, policy: Policy) -> tuple[Bools | None, Noise | None]:
    """Return the inputs whose losses the baseline's repeats explain, and its noise.

    A crash of the baseline may be an outage, so it explains a loss only under --trust-holes.
    """
    main, units = measured.runs[0].main, measured.units
    if main.pooling:
        return None, None
    repeats = noise.trial_scores(units, main, with_crashes=policy.trust_holes)
    flaky = noise.within_repeats(*repeats, main.metric.sign * measured.evidence.primary.candidate)
    return flaky, noise.summarise(noise.measure_flakiness(units, main), policy.alpha)


def _unknown_slice(inputs: Inputs, evidence: Evidence) -> str | None:
    """Return a slice field that is unknown for some of the candidate's holes.

    A save has no slices, so a case that the candidate leaves out would leave its slice too.
    """
    sample, stated = evidence.primary, inputs.suite.rows.columns if inputs.suite else ()
    for name, grouping in evidence.slices.items():
        members = dict(zip(grouping.values, grouping.members(), strict=True)).get(NO_VALUE)
        if members is None or sample.after.best_case is None or columns.find(stated, name):
            continue
        if (sample.after.best_case.scores != sample.candidate)[members].any():
            return name
    return None


def _measure_anchor(inputs: Inputs, policy: Policy, latest: SuiteChanges) -> list[Evidence]:
    """Return the evidence against an anchor, without and with the cases lost since `latest`."""
    changes = SuiteChanges.of(inputs.baseline, inputs.candidate, inputs.suite)
    # The candidate owes the anchor no case that the latest save has dropped.
    changes = replace(changes, removed=changes.removed | (changes.unrun - latest.known))
    current, policy = changes.apply(inputs), anchor.anchor_policy(policy)
    try:
        measured = pairing.measure(current, policy)
    except Refusal as refusal:
        # An anchor is not asked about a metric that is newer than it. A later one is.
        if (fewer := _without_missing_metrics(current, policy)) != policy:
            return _measure_anchor(inputs, fewer, latest)
        raise Refusal.of("anchor_incomparable", inputs.baseline.name, why=refusal.finding) from None
    worst = measure_at_worst(inputs, policy, changes, latest.lost, measured)
    return [replace(each.evidence, must_pass=None) for each in (measured, worst)]


def _without_missing_metrics(inputs: Inputs, policy: Policy) -> Policy:
    def is_saved(**check: Any) -> bool:
        try:
            score_runs(inputs.by_role, inputs, replace(replace(policy, guard=(), also=()), **check))
        except Refusal as refusal:
            return refusal.code not in ("no_such_metric", "save_lacks_metric")
        return True

    guard = tuple(text for text in policy.guard if is_saved(guard=(text,)))
    return replace(policy, guard=guard, also=tuple(t for t in policy.also if is_saved(also=(t,))))


def _must_pass_failure(inputs: Inputs, policy: Policy, changes: SuiteChanges) -> Finding | None:
    """Return the failure on added or edited must_pass cases, which need no baseline."""
    if not (left_out := changes.added | changes.edited.ids):
        return None
    alone = {"candidate": inputs.candidate}
    aligned = AlignedRuns.of(alone, inputs.suite)
    if not (aligned.must_pass & among(aligned.cases["id"], left_out)).any():
        return None
    question = replace(anchor.anchor_policy(policy), guard=(), slice=(), require_slice=())
    scored = score_runs(alone, inputs, question)
    main, aligned = scored.runs[0].main, scored.aligned
    marked = scored.units.any(aligned.must_pass & among(aligned.cases["id"], left_out))
    return must_pass_failure(main.compared, scored.units.fold(main, 0).scores, marked)


def _require_current(inputs: Inputs, measured: Measured) -> None:
    """Refuse a save as the candidate if it was made on other versions of the cases."""
    edited = SuiteChanges.of(inputs.candidate, inputs.baseline, inputs.suite).edited
    if stale := (edited.ids - edited.unconfirmed) & set(measured.units.aligned.cases["id"]):
        raise Refusal.of("save_outdated", inputs.candidate.name, case=min(stale))
