"""From what was read to the evidence that a verdict rests on."""

from dataclasses import dataclass, replace

from heldout.engine.evidence import preferences, retries, rulers, scales
from heldout.engine.evidence.gather import gather
from heldout.engine.evidence.measures import Scoring
from heldout.engine.evidence.pairing import Pairing
from heldout.engine.evidence.sample import Evidence
from heldout.engine.evidence.selection import Scope, Selection, select
from heldout.engine.evidence.units import Units
from heldout.engine.scoring import choices, score
from heldout.model import phrases
from heldout.model.errors import Refusal
from heldout.model.findings import Note
from heldout.model.policy import Policy
from heldout.readers import Run, Suite
from heldout.readers.labels import Labels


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
    choices.require_settled(selection.pairing)
    scoring = score(selection.pairing, policy, inputs.labels)
    if policy.trials == "last":
        policy = replace(policy, trials=None)
        return _measure(retries.settled(selection, scoring.primary), inputs, policy)
    notes = [*scoring.warnings, *rulers.require_one(selection.pairing, scoring, policy)]
    notes += preferences.cautions(selection.pairing)
    notes += choices.notes(selection.pairing, scoring, policy)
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
