"""The verdict against a saved baseline: small losses must not add up, nor hide in suite edits."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from heldout.core import phrases
from heldout.core.policy import Policy
from heldout.core.report import Drift, Noise, Saved, SuiteEdits
from heldout.engine import criteria, decision
from heldout.engine.assessment import WORST_FIRST, Ruling
from heldout.engine.decision import Decision
from heldout.engine.paired import Evidence
from heldout.stats.flakiness import drift_level


@dataclass(frozen=True, kw_only=True)
class Past:
    """The saves behind a comparison, and what else a pass must stand up to.

    Attributes:
        saves: The save that each arm is, by role.
        known: How many cases the baseline had, before any was edited or removed.
        anchor: The candidate against the anchor, where that is an earlier save.
        unvouched: The comparison with the cases that only the candidate's file calls edited.
        required: The candidate alone, on the must_pass cases that were left out.
        unplaced: A slice field that nothing gives for some of the candidate's holes.
    """

    saves: dict[str, Saved] = field(default_factory=dict)
    edits: SuiteEdits | None = None
    known: int = 0
    noise: Noise | None = None
    anchor: Evidence | None = None
    unvouched: Evidence | None = None
    required: Evidence | None = None
    unplaced: str | None = None


_LEAST_ALPHA = 2e-12
_PLAIN = ("rests_on_holes", "large_drop")  # These stop `regression`, though no drop is shown.


def decide(evidence: Evidence, policy: Policy, *, sealed: bool = False) -> Decision:
    """The verdict. What a baseline remembers can only take a pass away."""
    past = evidence.past
    made = decision.decide(evidence, policy, sealed=sealed)
    if past is None:
        return made
    if past.anchor is not None and _lets_slide(policy):
        sample = replace(past.anchor.primary, unseen=evidence.primary.unseen)
        main = replace(past.anchor, primary=sample, guards=())
        question = _answerable(of_anchor(policy, past.saves["baseline"].step), main)
        made = replace(made, anchored=decision.decide(main, question, sealed=sealed))
    for ruling in _objections(made, past, sealed):
        if WORST_FIRST.index(ruling.verdict) < WORST_FIRST.index(made.verdict):
            earlier = () if made.verdict == "pass" else made.reasons
            made = replace(made, verdict=ruling.verdict, reasons=(*ruling.reasons, *earlier))
        else:
            made = replace(made, reasons=(*made.reasons, *ruling.reasons))
    return made


def _lets_slide(policy: Policy) -> bool:
    return policy.margin is not None or policy.rule.test == "tripwire"


def watches(policy: Policy) -> bool:
    """Whether this gate or a guard lets a loss pass, so that losses could add up."""
    return _lets_slide(policy) or bool(policy.guard)


def of_anchor(policy: Policy, step: int = 1) -> Policy:
    """What is asked of the anchor: the gate's own question, and whatever else has a margin."""
    policy = replace(policy, floor=(), ceiling=())
    if policy.margin is None:
        policy = replace(policy, slice=(), require_slice=())
    if policy.rule.test != "tripwire":
        return policy
    alpha = max(drift_level(policy.alpha, step), _LEAST_ALPHA)
    return replace(policy, max_broken=None, alpha=alpha)


def _answerable(question: Policy, anchor: Evidence) -> Policy:
    """Without the guards, which are asked apart, and any slice that is newer than the anchor."""
    known = {f"{name}={value}" for name, by in anchor.slices.items() for value in by.values}
    required = tuple(text for text in question.require_slice if text in known)
    return replace(question, guard=(), require_slice=required)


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
    if past.required is not None and (failed := criteria.check_must_pass(past.required)):
        note = failed.reasons[0]
        yield Ruling.of("fail", note.code, f"Among the cases left out: {note.message}")
    for ruling in _of_anchor(made, past):
        yield _drifted(ruling, past.saves["baseline"])
    if made.verdict == "pass" and past.unplaced:
        yield Ruling.of(
            "insufficient",
            "rests_on_holes",
            f"The candidate has holes in cases whose {past.unplaced} is unknown, so they count in "
            "no slice. Run those cases again, or give the suite with --cases.",
        )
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


def _of_anchor(made: Decision, past: Past) -> Iterator[Ruling]:
    """What does not pass against the anchor. A guard's margin takes the gate's own alpha."""
    if (main := made.anchored) and main.verdict != "pass":
        unshown = main.verdict == "insufficient" and main.reasons[0].code not in _PLAIN
        if main.policy.margin is not None or not unshown:
            yield Ruling(main.verdict, main.reasons)
    policy, samples = made.policy, past.anchor.guards if past.anchor else ()
    for guard, sample, latest in zip(policy.guards, samples, made.guard_checks, strict=False):
        asked = (policy, made.assessed.alpha, len(samples))
        sample = replace(sample, unseen=made.evidence.primary.unseen)
        check = criteria.check_guard(guard, sample, *asked)
        if check.ruling and check.verdict != "pass":
            if check.verdict != latest.verdict:
                yield check.ruling
        elif (
            not policy.trust_holes
            and criteria.check_guard(guard, sample.with_hope(), *asked).verdict != "pass"
        ):
            message = f"The guard on {sample.metric.name} rests on the anchor's holes."
            yield Ruling.of("insufficient", "rests_on_holes", message)


def _drifted(ruling: Ruling, save: Saved) -> Ruling:
    since = f"Against the anchor (save {save.anchor}, {phrases.count(save.step, 'change')} ago)"
    why, accept = ruling.reasons[0].message, f"`heldout baseline save {save.name} RUN --anchor`"
    if ruling.verdict != "fail":
        return Ruling.of("insufficient", "drift_inconclusive", f"{since}, it does not pass. {why}")
    message = f"{since}, losses have added up. {why} To accept them, a maintainer runs {accept}."
    return Ruling.of("fail", "drift", message)
