"""A run's report: the engine's, with why the run stopped and what that saved."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from heldout.core import phrases
from heldout.core.findings import Finding
from heldout.core.options import RunInfo
from heldout.core.report import Entrant, Provenance, in_words
from heldout.engine.describe import describe
from heldout.engine.race import with_race
from heldout.readers.digests import json_digest
from heldout.report.objects import Report, report_of
from heldout.runner import arms
from heldout.runner.session import Checkpoint, Session


def entrants(
    session: Session, last: Checkpoint, gave_way: Sequence[str], names: Mapping[str, str]
) -> list[Entrant]:
    """Return how far each of the named candidates came."""
    return [
        Entrant(
            name=name,
            cases_run=session.standings[role][0],
            mean=session.standings[role][1],
            dropped=None
            if role in last.schedule.candidates and (role == last.leader or role not in gave_way)
            else ("check" if role in gave_way else "behind"),
        )
        for role, name in names.items()
    ]


def make_report(
    session: Session,
    checkpoint: Checkpoint,
    seed: int,
    reruns: Sequence[str] | None,
    named: dict[str, Any],
    names: Mapping[str, str],
    entrants: Sequence[Entrant],
    with_text: bool,
) -> Report:
    schedule, ids = checkpoint.schedule, checkpoint.schedule.ids(checkpoint.batch)
    furthest = schedule.order.ids[: max(cases for cases, _ in session.standings.values())]
    rounds = [*schedule.rounds, *(reruns or ())]
    parts = {arm.role: arm.within(rounds, furthest) for arm in session.arms}
    info = RunInfo(
        cases_run=len(ids),
        cases_total=len(schedule.order.ids),
        looks=schedule.looks.taken(checkpoint.batch + 1),
        order_seed=seed,
        stopped=checkpoint.stopped or "budget",
        cost=arms.total_cost([part for own in parts.values() for part in own]),
        topped_up=session.how.top_up,
        reruns=None if reruns is None else len(reruns),
    )
    measured = replace(
        checkpoint.measured, findings=(*checkpoint.measured.findings, *_unasked(parts))
    )
    evaluation = describe(checkpoint.inputs, measured, checkpoint.decision, with_text=with_text)
    found = evaluation.report
    assert found.provenance is not None
    baseline, candidate = (
        msgspec.structs.replace(origin, name=names.get(role, origin.name))
        for role, origin in (
            ("baseline", found.provenance.baseline),
            (checkpoint.leader, found.provenance.candidate),
        )
    )
    if session.workload.gaps:  # A receipt holds the stored run's name beside its digest.
        baseline = found.provenance.baseline
    if entrants:
        found = with_race(found, names[checkpoint.leader], entrants)
    return report_of(
        found,
        evaluation.rows,
        id=json_digest(
            [found.id, msgspec.to_builtins(info), schedule.looks.sizes, schedule.looks.alpha]
        ),
        reasons=(
            *found.reasons,
            *in_words([Finding("stopped", why=tuple(_why_stopped(session, checkpoint, info)))]),
        ),
        warnings=(*found.warnings, *in_words(_limits(session, checkpoint, info))),
        run=info,
        inputs=named,
        provenance=Provenance(baseline, candidate),
    )


def _why_stopped(session: Session, checkpoint: Checkpoint, info: RunInfo) -> Iterator[Finding]:
    looks, total = checkpoint.schedule.looks, info.cases_total
    if looks.candidates > 1 and not looks.one_look:
        share = sum(cases for cases, _ in session.standings.values()) / (looks.candidates * total)
        yield Finding("ran.race", cases=info.cases_run, total=total, share=share)
    elif left := total - info.cases_run:
        cost = phrases.number((info.cost or 0) * left / info.cases_run, 3)
        key = "ran.some_at_cost" if info.cost else "ran.some"
        yield Finding(key, cases=info.cases_run, total=total, saved=left / total, cost=cost)
        if info.stopped == "decided":
            yield Finding("ran.enough")
    elif looks.one_look:
        yield Finding("ran.all_for_one_look", total=total, why=looks.one_look)
    else:
        yield Finding("ran.all", total=total)
        if looks.for_must_pass > looks.sizes[0]:
            yield Finding("waited.must_pass")
        elif looks.for_slices > looks.sizes[0]:
            yield Finding("waited.slices")
    found = checkpoint.decision.assessed.estimate
    if (
        info.looks
        and found.p is not None
        and found.alpha <= found.p < looks.policy.alpha / looks.candidates
    ):
        yield Finding("level_of_look", level=f"{found.alpha:.3g}")
    can_top_up = looks.policy.rule.test == "interval" and looks.candidates == 1
    if info.stopped in ("futile", "budget"):
        yield Finding(f"to_continue.{info.stopped}")
    elif info.topped_up:
        yield Finding("to_continue.final")
    elif checkpoint.decision.verdict == "insufficient" and can_top_up:
        yield Finding("to_continue.top_up" if session.how.reserve else "to_continue.unreserved")


def _limits(session: Session, checkpoint: Checkpoint, info: RunInfo) -> Iterator[Finding]:
    policy = checkpoint.decision.policy
    if info.stopped == "decided" and checkpoint.decision.verdict == "pass" and policy.slice:
        yield Finding("slices_unfinished")
    gaps, ids = session.workload.gaps, checkpoint.schedule.ids(checkpoint.batch)
    if gaps and (cases := len(gaps.ids.intersection(ids))):
        yield Finding("baseline_completed", cases=cases)
    if info.reruns is not None and len(session.arms) == 1:
        yield Finding("baseline_not_rerun")


def _unasked(parts: dict[str, list[arms.BatchResult]]) -> Iterator[Finding]:
    for role, own in parts.items():
        if any(part.unasked for part in own):  # No count: a seal may hold those cases out.
            yield Finding("not_asked", role=role)
