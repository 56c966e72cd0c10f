"""From what was read to the evidence that a verdict rests on."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from heldout.core import phrases
from heldout.core.checks import CoPrimary, Guard, Limit
from heldout.core.findings import Refusal, quoted
from heldout.core.options import ROLES
from heldout.core.policy import Policy
from heldout.core.report import Holes, Note
from heldout.diagnostics import ambiguity, comparability, preferences, scales
from heldout.engine import repeats
from heldout.engine.paired import Evidence, Grouping, Paired
from heldout.engine.selection import (
    CLUSTER,
    NO_VALUE,
    Scope,
    Selection,
    among,
    select,
    slice_column,
)
from heldout.engine.units import OUTCOMES, Units
from heldout.metrics import score
from heldout.metrics.base import Scoring
from heldout.readers import cells
from heldout.schema.cases import Pairing
from heldout.schema.labels import Labels
from heldout.schema.run import Run
from heldout.schema.suite import Suite
from heldout.stats.base import Bools

_NO_OUTPUT = (OUTCOMES.index("error"), OUTCOMES.index("absent"))


def gather(
    units: Units, scoring: Scoring, policy: Policy, scope: Scope, trusted: Labels | None
) -> Evidence:
    cases = units.pairing.cases
    clusters = None
    if policy.cluster is not None:
        alone = "\0" + units.column("id") if units.column(CLUSTER).has_nulls() else None
        values = units.column(CLUSTER)
        clusters = _grouping(values if alone is None else values.fill_null(alone))
    codes = clusters.codes if clusters else None
    forfeited = units.any(among(cases["id"], scope.forfeited))
    primary = units.sample(scoring.primary, codes, forfeited)
    retrieval = [units.sample(measure, None, forfeited) for measure in scoring.retrieval or ()]
    slices = {
        name: units.shared(cases[slice_column(name)].fill_null(NO_VALUE), f"values of {name}")
        for name in policy.slice_fields
    }
    holes = units.outcomes(scoring.primary, 0)[0] if primary.hopeful is not None else Holes()
    others: dict[type, list[Paired]] = {Guard: [], CoPrimary: [], Limit: []}
    for asked, measure in zip(policy.others, scoring.guards, strict=True):
        # "Any trial passes" would let one safe trial hide four unsafe ones from a guard.
        is_main = isinstance(asked, CoPrimary) or (
            isinstance(asked, Limit) and measure.metric == scoring.primary.metric
        )
        folding = units if is_main and measure.metric.rate else units.averaging()
        others[type(asked)].append(folding.sample(measure, codes, forfeited))
    counts_crashes = policy.rule.test == "tripwire" or any(
        each.metric.usage and not each.tallies for each in (primary, *others[CoPrimary])
    )
    return Evidence(
        primary=primary,
        guards=others[Guard],
        also=others[CoPrimary],
        limits=others[Limit],
        slices={name: _grouping(values) for name, values in slices.items()},
        cluster_names=clusters.values if clusters else (),
        must_pass=units.any(must_pass(cases)) if "must_pass" in cases.columns else None,
        retrieval=(retrieval[0], retrieval[1]) if retrieval else None,
        trusted=_trusted(units, scoring, primary, trusted.rows, forfeited) if trusted else None,
        unrun=_unrun(units) if holes.absent and scoring.primary.applies is None else None,
        only_crashes=not holes.absent + holes.ungraded,
        crashed=_crashed(units, scoring) if counts_crashes else (0, 0),
        graded=scoring.grader.kind == "oracle" and not primary.tallies,
    )


def _crashed(units: Units, scoring: Scoring) -> tuple[int, int]:
    """Cases that the baseline never ran must not offset the candidate's crashes."""
    outcomes = [units.outcomes(scoring.primary, arm)[1] for arm in (0, 1)]
    before, after = (np.isin(each, _NO_OUTPUT) for each in outcomes)
    errors = outcomes[0] == OUTCOMES.index("error")
    return int((errors & ~after).sum()), int((after & ~before).sum())


def _unrun(units: Units) -> Bools | None:
    pairing = units.pairing
    if pairing.suite is not None:
        return None
    planned = units.any(among(pairing.cases["id"], pairing.arms[0].run.table.planned))
    unrun = (np.bincount(units.arms[0].unit, minlength=len(units)) == 0) & ~planned
    return unrun if unrun.any() else None


def _grouping(values: pl.Series) -> Grouping:
    # Related cases tend to have neighbouring ids, so each run of one value is looked up once.
    lengths, values = values.rle().struct.unnest()
    names = values.unique().sort()
    codes = values.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64)
    return Grouping(names.to_list(), np.repeat(codes, lengths.to_numpy()))


def must_pass(cases: pl.DataFrame) -> Bools:
    marks, bad = cells.as_numbers(cases["must_pass"])
    for case in (bad | ~marks.is_in([0.0, 1.0]).fill_null(True)).arg_true().head(1):
        raise Refusal(
            f"must_pass of case {quoted(cases['id'][case])} is {quoted(cases['must_pass'][case])}",
            "Write true or false.",
        )
    return (marks == 1).fill_null(False).to_numpy()


def _trusted(
    units: Units, scoring: Scoring, judged: Paired, labels: pl.DataFrame, forfeited: Bools
) -> Paired:
    """Trusted labels (`id`, `baseline`, `candidate`) by input. A crash stays a hole under them."""
    metric = judged.metric
    if judged.tallies is not None:
        raise Refusal(
            f"--trusted corrects a mean of scores, which {metric.name} is not", "Leave it out."
        )
    if metric.bounds != (0, 1) or judged.clusters is not None:
        raise Refusal(
            "--trusted corrects independent scores between 0 and 1",
            "Leave out --cluster, and use a metric in that range.",
        )
    aligned = units.pairing.cases.select("id").join(labels, "id", "left", maintain_order="left")
    baseline, candidate = (
        units.shared(aligned[role].cast(pl.Float64), "trusted labels").to_numpy().copy()
        for role in ROLES
    )
    known = ~np.isnan(baseline + candidate)
    if not known.any():
        raise Refusal(
            "no selected case has a trusted label for both arms",
            "Label a random subset of the selected cases, with the ids that the runs use.",
        )
    holes = [known & np.isin(units.outcomes(scoring.primary, arm)[1], _NO_OUTPUT) for arm in (0, 1)]
    candidate[holes[1] | (known & forfeited)] = metric.worst
    hopeful = np.where(holes[0], metric.best, baseline)
    return Paired(metric, baseline, candidate, hopeful if holes[0].any() else None)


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
class Measured:
    """The selected cases, scored and folded. `whole` has all of them, where a metric has fewer."""

    selection: Selection
    scoring: Scoring
    units: Units
    evidence: Evidence
    whole: "Measured | None" = None


def measure(inputs: Inputs, policy: Policy) -> Measured:
    """Pair, select, score and fold. Raises `Refusal` if the inputs cannot be trusted."""
    baseline, candidate = preferences.matched([inputs.baseline, inputs.candidate])
    pairing = Pairing.of(baseline, candidate, inputs.suite)
    whole = _measure(select(pairing, policy, inputs.scope), inputs, policy)
    if (applies := whole.scoring.primary.applies) is None:
        return whole
    # A rank measure in a mixed suite has its own n. The guards keep every case.
    marked = whole.evidence.must_pass
    if marked is not None and (marked & ~whole.units.any(applies)).any():
        name = whole.scoring.primary.metric.name
        raise Refusal(
            f"some cases are marked must_pass, but have no ranking for {name} to score",
            f"Use --metric oracle, and guard the ranking with --guard {name}:MARGIN.",
        )
    part = _measure(whole.selection.only(applies, "not_retrieval"), inputs, policy)
    every = whole.evidence
    evidence = replace(part.evidence, guards=every.guards, also=every.also, limits=every.limits)
    return replace(part, evidence=evidence, whole=whole)


def _measure(selection: Selection, inputs: Inputs, policy: Policy) -> Measured:
    ambiguity.require_settled(selection.pairing)
    scoring = score(selection.pairing, policy, inputs.labels)
    if policy.trials == "last":
        policy = replace(policy, trials=None)
        return _measure(repeats.settled(selection, scoring.primary), inputs, policy)
    notes = [*scoring.warnings, *comparability.require_one(selection.pairing, scoring, policy)]
    notes += preferences.cautions(selection.pairing)
    notes += ambiguity.notes(selection.pairing, scoring, policy)
    units = Units.of(selection.pairing, scoring, policy)
    trusted = inputs.trusted if scoring.primary.applies is None else None
    evidence = gather(units, scoring, policy, inputs.scope, trusted)
    if "scale" not in policy.allow_difference and not evidence.primary.tallies:
        primary, ties = scales.without_rounding(evidence.primary, scoring.primary)
        if ties:
            evidence = replace(evidence, primary=primary)
            message = (
                f"On {phrases.count(ties, 'case')} the scores differ only by rounding, as one run "
                "stores them with less precision. Those count as ties."
            )
            notes.append(Note("rounding", message))
    return Measured(selection, replace(scoring, warnings=notes), units, evidence)
