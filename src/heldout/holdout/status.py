"""Where a cycle stands, and what to do next."""

import math
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from heldout.core.findings import Finding, Refusal
from heldout.core.report import Note, in_words
from heldout.core.wording import count, quoted
from heldout.holdout import corpus
from heldout.holdout.corpus import Corpus
from heldout.holdout.project import Project
from heldout.holdout.state import LeakFound, Look, Peek, Sealing, State


class HistoryEntry(Struct, frozen=True):
    at: str
    kind: str
    summary: str


class Status(Struct, frozen=True, kw_only=True):
    """Where a cycle stands.

    `detectable_gain` is the least gain that the next look shows four times in five, for yes/no
    scores on which the systems differ one time in five.
    """

    cycle: str
    state: Literal["unsealed", "open", "closed", "void"]
    looks: int  # Those that the plan affords in all.
    looks_left: int = 0  # A lasting hold-out needs new cases long before these run out.
    lasting: bool = False
    looks_spent: int = 0
    level: float | None = None  # The alpha of the next look.
    detectable_gain: float | None = None
    renew_in: int | None = None  # For a lasting hold-out, the looks until new cases are due.
    optimize: int = 0
    held_out: int = 0
    exposed: int = 0
    judged: int = 0  # The held-out cases that a look would cover.
    needed: int = 0  # How many more of them it takes before any candidate can pass.
    verdict: str | None = None  # That of the cycle's latest look.
    vault: bool = False
    warnings: list[Note] = []
    history: list[HistoryEntry] = []
    next: str


def of(project: Project) -> Status:
    state = project.current()
    plan = state.plan if state else project.read_plan()
    if state is None:
        looks, lasting, step = plan.budget.looks, plan.lasting, Finding("step.seal").message
        return Status(cycle=plan.cycle, state="unsealed", looks=looks, lasting=lasting, next=step)
    warnings, step = [], next_step(state).message
    try:
        project.require_registered_plan(state)
        if state.seal.vault is None:
            warnings += Corpus.read(project, state, None).checked(state)[1]
        elif corpus.has_plain(project, plan):
            warnings.append(Finding("clear_original", cases=plan.cases))
    except Refusal as refusal:
        where = f"{refusal.where}: " if refusal.where else None
        warnings.append(Finding("changed", where=where, problem=refusal.finding))
        step = refusal.remedy if state.phase == "open" else step
    return Status(
        cycle=plan.cycle,
        state=state.phase,
        looks=plan.budget.looks,
        looks_left=state.looks_left,
        lasting=plan.lasting,
        looks_spent=max(state.used, len(state.looks)),
        level=state.policy().alpha if state.looks_left else None,
        detectable_gain=state.outlook.gain,
        renew_in=state.outlook.renew_in,
        optimize=len(state.seal.ids(held_out=False)),
        held_out=len(state.seal.ids(held_out=True)),
        exposed=sum(case.held_out and case.exposed for case in state.seal.live),
        judged=len(state.judged),
        needed=state.shortfall,
        verdict=state.looks[max(state.looks)].verdict if state.looks else None,
        vault=state.seal.vault is not None,
        warnings=[*in_words([*warnings, *state.outlook.warnings])],
        history=list(_history(state)),
        next=step,
    )


def next_step(state: State) -> Finding:
    plan = state.plan
    if not state.looks_left:
        return Finding("step.renew" if plan.lasting else "step.next", cases=plan.cases)
    if not state.shortfall:
        return Finding("step.gate", runs="--run" if plan.run else "BASELINE CANDIDATE")
    has_exposed = len(state.judged) < len(state.seal.ids(held_out=True))
    needed, total = state.shortfall, math.ceil(state.shortfall / plan.split.fraction)
    reuse = Finding("step.reuse") if has_exposed else None
    return Finding("step.add_cases", needed=needed, total=total, cases=plan.cases, reuse=reuse)


def _history(state: State) -> Iterator[HistoryEntry]:
    before = state.sealings[0]
    for entry, event in zip(state.entries, state.history, strict=True):
        if isinstance(event, Sealing):
            summary, before = _describe_sealing(event, before), event
        elif isinstance(event, Look):
            verdict = event.verdict.replace("_", " ")
            summary = f"look {event.look} of {quoted(event.cycle)}: {verdict}"
        elif isinstance(event, LeakFound):
            summary = count(len(event.cases), "held-out case")
        elif isinstance(event, Peek):
            cases = "every case" if event.cases is None else count(len(event.cases), "case")
            summary = f"{cases}: {quoted(event.reason)}"
        else:
            fields = ", ".join(event.fields)
            summary = f"the fields {fields}" if fields else event.reason or "for the gate's own run"
        yield HistoryEntry(entry.at, entry.kind, summary)


def _describe_sealing(event: Sealing, before: Sealing) -> str:
    remarks = {
        "with an edited plan": event.plan.cycle == before.plan.cycle and event.plan != before.plan,
        "into a vault": event.vaulted and not before.vaulted,
        "with results already seen": event.seen,
        f"drawn again: {quoted(event.redraw)}": event.redraw,
    }
    return ", ".join([f"cycle {quoted(event.plan.cycle)}", *filter(remarks.get, remarks)])
