"""Where a cycle stands, and what to do next."""

import math
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from heldout.core import phrases
from heldout.core.findings import Finding, Refusal
from heldout.core.report import Note, in_words
from heldout.core.wording import quoted
from heldout.holdout import corpus
from heldout.holdout import state as events
from heldout.holdout.corpus import Corpus
from heldout.holdout.project import Project
from heldout.holdout.state import LeakFound, Look, Peek, Sealing, State, Unsealing


class HistoryEntry(Struct, frozen=True):
    at: str
    kind: str
    summary: str


class Status(Struct, frozen=True, kw_only=True):
    """Where a cycle stands.

    Attributes:
        looks_left: The looks that these cases still afford in this cycle. A lasting hold-out
            needs new cases long before these run out.
        level: The alpha of the next look.
        detectable_gain: The least gain that it shows four times in five, for yes/no scores on
            which the arms differ one time in five.
        renew_in: For a lasting hold-out, the looks until new cases are due.
        judged: The held-out cases that a look would cover.
        needed: How many more of them it takes before any candidate can pass.
        verdict: That of the cycle's latest look.
        next: What to do.
    """

    cycle: str
    state: Literal["unsealed", "open", "closed", "void"]
    looks: int
    looks_left: int = 0
    lasting: bool = False
    looks_spent: int = 0
    level: float | None = None
    detectable_gain: float | None = None
    renew_in: int | None = None
    optimize: int = 0
    held_out: int = 0
    exposed: int = 0
    judged: int = 0
    needed: int = 0
    verdict: str | None = None
    vault: bool = False
    warnings: list[Note] = []
    history: list[HistoryEntry] = []
    next: str


def of(project: Project) -> Status:
    state = project.current()
    if state is None:
        plan = project.read_plan()
        step = Finding("step.preview").message
        return Status(
            cycle=plan.cycle,
            state="unsealed",
            looks=plan.budget.looks,
            lasting=plan.lasting,
            next=step,
        )
    held_out = [case for case in state.seal.live if case.held_out]
    warnings, step = [], next_step(state).message
    try:
        project.require_registered_plan(state)
        if state.seal.vault is None:
            warnings += Corpus.read(project, state, None).checked(state)[1]
        elif corpus.has_plain(project, state.plan):
            warnings.append(Finding("clear_original", cases=state.plan.cases))
    except Refusal as refusal:
        key = "changed.in_file" if refusal.where else "changed"
        warnings.append(Finding(key, where=refusal.where, problem=refusal.finding))
        step = refusal.remedy if state.phase == "open" else step
    outlook = state.outlook
    return Status(
        cycle=state.plan.cycle,
        state=state.phase,
        looks=state.plan.budget.looks,
        looks_left=state.looks_left,
        lasting=state.plan.lasting,
        looks_spent=max(state.used, len(state.looks)),
        level=state.policy().alpha if state.looks_left else None,
        detectable_gain=outlook.gain,
        renew_in=outlook.renew_in,
        optimize=len(state.seal.live) - len(held_out),
        held_out=len(held_out),
        exposed=sum(case.exposed for case in held_out),
        judged=len(state.judged),
        needed=state.shortfall,
        verdict=next((look.verdict for look in reversed(state.looks.values())), None),
        vault=state.seal.vault is not None,
        warnings=[*in_words([*warnings, *outlook.warnings])],
        history=list(_history(state)),
        next=step,
    )


def next_step(state: State) -> Finding:
    plan = state.plan
    if not state.looks_left and plan.lasting:
        return Finding("step.renew")
    if not state.looks_left:
        return Finding("step.grow" if state.shortfall else "step.next", cases=plan.cases)
    if not state.shortfall:
        return Finding("step.gate", runs="--run" if plan.run else "BASELINE CANDIDATE")
    has_exposed = len(state.judged) < len(state.seal.ids(held_out=True))
    return Finding(
        "step.add_cases",
        needed=state.shortfall,
        total=math.ceil(state.shortfall / plan.split.fraction),
        cases=plan.cases,
        reuse=Finding("step.reuse") if has_exposed else None,
    )


def _history(state: State) -> Iterator[HistoryEntry]:
    before = None
    for entry in state.entries:
        if isinstance(event := events.of(entry), Sealing):
            yield HistoryEntry(entry.at, entry.kind, _sealed(event, before or event))
            before = event
        else:
            yield HistoryEntry(entry.at, entry.kind, _summary(event))


def _sealed(event: Sealing, before: Sealing) -> str:
    same = event.plan.cycle == before.plan.cycle
    remarks = {
        "with an edited plan": same and event.plan != before.plan,
        "into a vault": event.vaulted and not before.vaulted,
        "with results already seen": event.seen,
        f"drawn again: {quoted(event.redraw)}": event.redraw,
    }
    return ", ".join([f"cycle {quoted(event.plan.cycle)}", *filter(remarks.get, remarks)])


def _summary(event: Look | LeakFound | Peek | Unsealing) -> str:
    if isinstance(event, Look):
        return f"look {event.look} of {quoted(event.cycle)}: {event.verdict.replace('_', ' ')}"
    if isinstance(event, LeakFound):
        return phrases.count(len(event.cases), "held-out case")
    if isinstance(event, Peek):
        cases = "every case" if event.cases is None else phrases.count(len(event.cases), "case")
        return f"{cases}: {quoted(event.reason)}"
    if event.fields:
        return f"the fields {', '.join(event.fields)}"
    return ": ".join(filter(None, ["for the gate's own run", event.reason]))
