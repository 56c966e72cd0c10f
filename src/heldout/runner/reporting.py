"""A run to its end, and its report: the engine's, with why the run stopped and what that saved."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from msgspec import structs, to_builtins

from heldout.core import phrases
from heldout.core.findings import Finding
from heldout.core.options import RunInfo
from heldout.core.report import Entrant, Provenance, in_words
from heldout.engine import race
from heldout.engine.describe import describe
from heldout.readers.digests import json_digest
from heldout.report.objects import Report, report_of
from heldout.runner import systems
from heldout.runner.arms import total_cost
from heldout.runner.confirm import confirm_broken
from heldout.runner.session import Checkpoint, Session
from heldout.runner.workload import Schedule


def conclude(
    session: Session,
    schedule: Schedule,
    entrants: Mapping[str, str],
    inputs: dict[str, Any],
    *,
    with_text: bool,
) -> Report:
    """Run what a verdict takes, and return the report. `entrants` name a race's candidates."""
    outcome = race.run_heats(
        schedule.candidates, lambda each: session.run_batches(replace(schedule, candidates=each))
    )
    last, looks, reruns = outcome.heat, outcome.heat.schedule.looks, None
    if session.how.confirm_broken and last.stopped != "budget":
        last, reruns = confirm_broken(session, last)
    if looks.candidates > 1:
        last = replace(last, decision=race.without_fail(last.decision))
    furthest = schedule.order[: max(cases for cases, _ in session.standings.values())]
    rounds = [*schedule.rounds, *(reruns or ())]
    batches = {arm.role: arm.within(rounds, furthest) for arm in session.arms}
    info = RunInfo(
        cases_run=schedule.ends[last.batch],
        cases_total=len(schedule.order),
        looks=int(last.stopped == "complete") if looks.one_look else last.batch + 1,
        order_seed=schedule.seed,
        stopped=last.stopped or "budget",
        cost=total_cost(batch for own in batches.values() for batch in own),
        topped_up=session.how.top_up,
        reruns=None if reruns is None else len(reruns),
    )
    strays = (role for role, own in batches.items() if any(batch.has_strays for batch in own))
    findings = (*last.measured.findings, *(Finding("not_asked", role=role) for role in strays))
    measured = replace(last.measured, findings=findings)
    evaluation = describe(last.inputs, measured, last.decision, with_text=with_text)
    found = evaluation.report
    assert found.provenance is not None
    names = systems.names({arm.role: arm.system for arm in session.arms}) | dict(entrants)
    if session.workload.gaps:  # A receipt holds the stored run's name beside its digest.
        names.pop("baseline", None)
    origins = {"baseline": found.provenance.baseline, last.leader: found.provenance.candidate}
    named = (structs.replace(old, name=names.get(role, old.name)) for role, old in origins.items())
    if entrants:
        field = [_entrant(session, outcome, *each) for each in entrants.items()]
        found = race.with_race(found, names[last.leader], field)
    why = Finding("stopped", why=tuple(_why_stopped(session, last, info)))
    return report_of(
        found,
        evaluation.rows,
        id=json_digest([found.id, to_builtins(info), looks.sizes, looks.alpha]),
        reasons=(*found.reasons, *in_words([why])),
        warnings=(*found.warnings, *in_words(_limits(session, last, info))),
        run=info,
        inputs=inputs,
        provenance=Provenance(*named),
    )


def _entrant(
    session: Session, result: race.RaceResult[Checkpoint], role: str, name: str
) -> Entrant:
    (cases, mean), last = session.standings[role], result.heat
    if role in result.gave_way and role != last.leader:
        return Entrant(name=name, cases_run=cases, mean=mean, dropped="check")
    is_in = role in last.schedule.candidates
    return Entrant(name=name, cases_run=cases, mean=mean, dropped=None if is_in else "behind")


def _why_stopped(session: Session, last: Checkpoint, info: RunInfo) -> Iterator[Finding]:
    looks, total = last.schedule.looks, info.cases_total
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
        waited = max(looks.for_must_pass, looks.for_slices) > looks.sizes[0]
        yield Finding("ran.all_after_waiting" if waited else "ran.all", total=total)
    found, whole_alpha = last.decision.assessed.estimate, looks.policy.alpha / looks.candidates
    if info.looks and found.p is not None and found.alpha <= found.p < whole_alpha:
        yield Finding("level_of_look", level=f"{found.alpha:.3g}")
    can_top_up = looks.policy.rule.test == "interval" and looks.candidates == 1
    if info.stopped in ("futile", "budget"):
        yield Finding(f"to_continue.{info.stopped}")
    elif info.topped_up:
        yield Finding("to_continue.final")
    elif last.decision.verdict == "insufficient" and can_top_up:
        yield Finding("to_continue.top_up" if session.how.reserve else "to_continue.unreserved")


def _limits(session: Session, last: Checkpoint, info: RunInfo) -> Iterator[Finding]:
    if info.stopped == "decided" and last.decision.verdict == "pass" and last.decision.policy.slice:
        yield Finding("slices_unfinished")
    gaps = session.workload.gaps
    if gaps and (cases := len(gaps.ids.intersection(last.schedule.ids(last.batch)))):
        yield Finding("baseline_completed", cases=cases)
    if info.reruns is not None and len(session.arms) == 1:
        yield Finding("baseline_not_rerun")
