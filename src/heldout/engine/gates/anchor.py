"""The verdict against a saved baseline: small losses must not add up, nor hide in suite edits."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from heldout.engine.evidence.past import Past
from heldout.engine.evidence.sample import Evidence
from heldout.engine.gates import decision, guards
from heldout.engine.gates.assessment import Ruling
from heldout.engine.gates.decision import Decision
from heldout.model import phrases
from heldout.model.baselines import Drift
from heldout.model.policy import Policy
from heldout.stats.flakiness import drift_level

_WORST_FIRST = ("fail", "insufficient", "pass")
_LEAST_ALPHA = 2e-12
_DENSE = 10  # With fewer changed cases, the gate's own method is not t.


def decide(evidence: Evidence, policy: Policy, *, sealed: bool = False) -> Decision:
    """The verdict. What a baseline remembers can only take a pass away."""
    past = evidence.past
    plain = past is None or "baseline" not in past.saves
    made = (decision.decide if plain else against_save)(evidence, policy, sealed=sealed)
    if past is None:
        return made
    if past.anchor is not None:
        question = of_anchor(policy, past.saves["baseline"].step)
        sample = replace(past.anchor.primary, largest=evidence.primary.largest)
        anchored = against_save(replace(past.anchor, primary=sample), question, sealed=sealed)
        made = replace(made, anchored=anchored)
    for ruling in _objections(made, past, sealed):
        if _WORST_FIRST.index(ruling.verdict) < _WORST_FIRST.index(made.verdict):
            earlier = () if made.verdict == "pass" else made.reasons
            made = replace(made, verdict=ruling.verdict, reasons=(*ruling.reasons, *earlier))
        else:
            made = replace(made, reasons=(*made.reasons, *ruling.reasons))
    return made


def against_save(evidence: Evidence, policy: Policy, *, sealed: bool = False) -> Decision:
    """One run less the mean of a few is skewed, and there t raises too many false alarms."""
    sample = evidence.primary
    averaged = sample.metric.rate and not sample.tallies and not sample.binary
    skewed = (
        averaged and policy.rule.test == "tripwire" and np.count_nonzero(sample.gains) >= _DENSE
    )
    return decision.decide(evidence, policy, sealed=sealed, default="bounded" if skewed else None)


def watches(policy: Policy) -> bool:
    """Whether this gate lets a loss pass, so that losses could add up."""
    return policy.margin is not None or policy.rule.test == "tripwire"


def of_anchor(policy: Policy, step: int = 1) -> Policy:
    """What is asked of the anchor: the gate's own question, about its own metrics."""
    policy = replace(policy, guard=(), floor=(), ceiling=(), slice=(), require_slice=())
    if policy.rule.test != "tripwire":
        return policy
    alpha = max(drift_level(policy.alpha, step), _LEAST_ALPHA)
    return replace(policy, max_broken=None, alpha=alpha)


def drift(anchored: Decision) -> Drift:
    e = anchored.assessed.estimate
    return Drift(
        n=e.n,
        anchor=e.baseline,
        candidate=e.candidate,
        delta=e.delta,
        lower=e.lower,
        upper=e.upper,
        alpha=e.alpha,
        verdict=anchored.verdict,
    )


def _objections(made: Decision, past: Past, sealed: bool) -> Iterator[Ruling]:
    if past.required is not None and (failed := guards.check_must_pass(past.required)):
        note = failed.reasons[0]
        yield Ruling.of("fail", note.code, f"Among the cases left out: {note.message}")
    if made.anchored is not None:
        yield from _from_anchor(made.anchored, past)
    lost = len(past.edits.edited) + len(past.edits.removed) if past.edits else 0
    if 2 * lost > past.known and made.policy.min_cases is None:
        yield Ruling.of(
            "insufficient",
            "too_few_remain",
            f"Too few cases remain: {past.known - lost:,} of the baseline's {past.known:,} are "
            "still in the suite as they were. Run the baseline's system on the suite as it is now.",
        )
    if (
        made.verdict == "pass"
        and past.unvouched is not None
        and decide(past.unvouched, made.policy, sealed=sealed).verdict != "pass"
    ):
        yield Ruling.of(
            "insufficient",
            "rests_on_edits",
            "The candidate passes only without the cases whose input its own file shows as "
            "edited, and the change itself may have rewritten those. Give the suite with "
            "--cases, both when you save and when you compare.",
        )


def _from_anchor(anchored: Decision, past: Past) -> Iterator[Ruling]:
    save, why = past.saves["baseline"], anchored.reasons[0].message
    since = f"Against the anchor (save {save.anchor}, {phrases.count(save.step, 'change')} ago)"
    accept = f"`heldout baseline save {save.name} RUN --anchor`"
    if anchored.verdict == "fail":
        message = (
            f"{since}, losses have added up. {why} To accept them, a maintainer runs {accept}."
        )
        yield Ruling.of("fail", "drift", message)
    elif anchored.verdict != "pass" and (
        anchored.policy.margin is not None or anchored.reasons[0].code == "rests_on_holes"
    ):
        yield Ruling.of("insufficient", "drift_inconclusive", f"{since}, it does not pass. {why}")
