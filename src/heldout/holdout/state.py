"""Where a cycle stands. It is never stored: it follows from the ledger's entries."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from heldout.core.findings import Refusal
from heldout.core.policy import Policy, UndirectedPolicy
from heldout.core.report import Note
from heldout.holdout.budget import Outlook
from heldout.holdout.ledger_files import LedgerEntry
from heldout.holdout.plan import Plan
from heldout.holdout.seal import Seal, SealedCase, Store


class _Event(Struct, frozen=True, kw_only=True, tag_field="kind", forbid_unknown_fields=True):
    pass


class Sealing(_Event, frozen=True, kw_only=True, tag="seal"):
    """A plan and a split were registered. A new cycle name in the plan opens that cycle.

    Attributes:
        altered: How many held-out cases were edited or removed since the seal before.
        redraw: The reason, if the sides were drawn again.
        trained_on: A digest of the ids in the plan's trained_on file.
    """

    plan: Plan
    plan_digest: str
    seal: str
    commit: str | None
    seen: bool = False
    altered: int = 0
    redraw: str | None = None
    trained_on: str | None = None
    vaulted: bool = False


SCORES_FORMAT: Final = "heldout-scores/v1"


class OptimizeScores(Struct, frozen=True, kw_only=True):
    """A candidate's main metric on the optimize side. `scores` is JSON by id, through zlib."""

    format: str
    metric: str
    scores: bytes


class Look(_Event, frozen=True, kw_only=True, tag="look"):
    """A look was spent.

    Attributes:
        inputs: Digests of each run, and of the files that go with them, and their `salt`.
        notes: Warnings about the corpus and the leak scan as they were then.
        evaluator: The revision that judged it.
        optimize: For a pass of a lasting hold-out, what later baselines are held against.
    """

    cycle: str
    look: int
    inputs: dict[str, str]
    report: str | None
    verdict: Literal["pass", "fail", "insufficient", "not_passed", "refused"]
    closed: bool
    leaked: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()
    evaluator: int = 1
    optimize: OptimizeScores | None = None


class Peek(_Event, frozen=True, kw_only=True, tag="peek"):
    """Held-out results or answers were shown: those of `cases`, or with None all of them."""

    reason: str
    cases: tuple[str, ...] | None


class Unsealing(_Event, frozen=True, kw_only=True, tag="unseal"):
    """These fields of the held-out cases were handed out, for a harness to run.

    With no fields named, the gate itself ran both systems on the whole cases. `inputs` then has
    digests of their files, and the `salt` of the look that the run is for.
    """

    fields: tuple[str, ...]
    reason: str | None = None
    inputs: dict[str, str] = {}


class LeakFound(_Event, frozen=True, kw_only=True, tag="leak"):
    """`heldout leaks` found these held-out cases in the plan's paths."""

    cases: tuple[str, ...]


Event = Sealing | Look | Peek | Unsealing | LeakFound


def stored(event: Event) -> tuple[str, dict[str, Any]]:
    data = msgspec.to_builtins(event)
    return data.pop("kind"), data


def of(entry: LedgerEntry) -> Event:
    try:
        event: Event = msgspec.convert(entry.data | {"kind": entry.kind}, Event)
    except msgspec.ValidationError:
        raise Refusal.of("ledger_entry_unknown", at=entry.at) from None
    return event


Phase = Literal["open", "closed", "void"]


@dataclass
class State:
    """What the ledger's `entries` add up to.

    Attributes:
        sealing: The latest seal's event.
        since: The events after it.
        names: Every cycle so far.
        looks: This cycle's looks, by their place in `entries`.
        used: The looks spent on the cases that are still fresh, whatever the cycle was called.
        earlier_looks: The looks of earlier cycles.
        altered: The held-out cases edited or removed since the draw.
        unfinished: The gate's latest run on held-out cases, if it has led to no look.
        tries: How many runs in a row have led to none.
        undirected: Whether 0.2 or earlier spent a look of this cycle, and so fixed its plan.
    """

    store: Store
    entries: Sequence[LedgerEntry]
    sealing: Sealing
    since: list[Event] = field(default_factory=list)
    phase: Phase = "open"
    names: list[str] = field(default_factory=list)
    looks: dict[int, Look] = field(default_factory=dict)
    used: int = 0
    earlier_looks: int = 0
    altered: int = 0
    redraws: int = 0
    unfinished: Unsealing | None = None
    tries: int = 0
    undirected: bool = False

    @classmethod
    def of(cls, store: Store, entries: Sequence[LedgerEntry]) -> "State | None":
        state = None
        for place, event in enumerate(map(of, entries)):
            if state is None and isinstance(event, Sealing):
                state = cls(store, entries, event)
            if state is not None:
                state._apply(place, event)
        return state

    def before(self, place: int) -> "State":
        """Return the state in which the entry at this place was written."""
        state = State.of(self.store, self.entries[:place])
        assert state is not None
        state.undirected |= any(map(_is_undirected, map(of, self.entries[place : place + 1])))
        return state

    def _apply(self, place: int, event: Event) -> None:
        self.since.append(event)
        if isinstance(event, Sealing):
            was_lasting = self.plan.lasting
            self.sealing, self.since = event, []
            self.altered += event.altered
            self.redraws += event.redraw is not None
            if event.plan.cycle not in self.names:
                self.used = 0 if was_lasting else self.used
                self.names.append(event.plan.cycle)
                self.earlier_looks += len(self.looks)
                self.phase, self.looks, self.undirected = "open", {}, False
        elif isinstance(event, Look):
            self.looks[place] = event
            self.undirected |= _is_undirected(event)
            self.used = 0 if event.closed else self.used + 1
            self.phase = "closed" if event.closed else self.phase
            salt = self.unfinished and self.unfinished.inputs["salt"]
            if event.closed or event.inputs.get("salt") == salt:
                self.unfinished, self.tries = None, 0
        elif isinstance(event, Unsealing) and "salt" in event.inputs:
            self.unfinished = event
            self.tries += event.reason is None  # With a reason, it is the end of the same run.
        elif isinstance(event, Peek) and self.phase == "open":
            self.phase = "void"

    @property
    def plan(self) -> Plan:
        """The plan as registered, whatever heldout.toml says now."""
        return self.sealing.plan

    @cached_property
    def seal(self) -> Seal:
        """The stored seal, with what looks and peeks have done to its cases since."""
        stored = self.store.read_seal(self.sealing.seal)
        cases = stored.cases
        for event in self.since:
            if isinstance(event, Look | LeakFound) and (
                found := set(event.leaked if isinstance(event, Look) else event.cases)
            ):
                cases = [replace(c, leaked=True) if c.id in found else c for c in cases]
            if isinstance(event, Look) and self.plan.lasting:
                cases = [
                    replace(c, used=True) if not c.used and _is_judged(c, self.plan) else c
                    for c in cases
                ]
            if isinstance(event, Look) and event.closed:
                cases = [replace(c, exposed=True) if c.held_out else c for c in cases]
            elif isinstance(event, Peek):
                cases = _opened(cases, event.cases)
        return replace(stored, cases=cases)

    @cached_property
    def judged(self) -> list[SealedCase]:
        return judged(self.seal, self.plan)

    @property
    def judged_ids(self) -> list[str]:
        return [case.id for case in self.judged]

    @property
    def independent(self) -> int:
        return independent(self.judged)

    @property
    def shortfall(self) -> int:
        return shortfall(self.judged, self.plan, self.used)

    @property
    def looks_left(self) -> int:
        return self.plan.budget.looks - self.used if self.phase == "open" else 0

    def policy(self, *, closing: bool = False) -> Policy:
        """Return the policy of the next look."""
        policy = self.plan.budget.next_policy(self.used, closing=closing)
        return UndirectedPolicy.like(policy) if self.undirected else policy

    @property
    def outlook(self) -> Outlook:
        if not self.looks_left or self.shortfall:
            return Outlook()
        return self.plan.budget.outlook(self.independent, self.used)

    def renews(self, plan: Plan) -> bool:
        """Return whether sealing this plan would start a new generation of a lasting hold-out."""
        return self.plan.lasting and plan.cycle != self.plan.cycle


def _is_undirected(event: Event) -> bool:
    return isinstance(event, Look) and event.evaluator < 3


def judged(seal: Seal, plan: Plan) -> list[SealedCase]:
    """Return the cases that a look under this plan would cover."""
    return [case for case in seal.cases if _is_judged(case, plan)]


def _is_judged(case: SealedCase, plan: Plan) -> bool:
    return case.held_out and not case.retired and (plan.reuse_exposed or not case.exposed)


def next_generation(seal: Seal) -> Seal:
    """Return the seal with every case that a look used, and its group, on the optimize side."""
    cases = _opened(seal.cases, tuple(case.id for case in seal.live if case.used))
    opened = [replace(c, held_out=False, exposed=False, used=False) if c.used else c for c in cases]
    return replace(seal, cases=opened)


def independent(cases: list[SealedCase]) -> int:
    return sum(not case.clone for case in cases)


def shortfall(judged: list[SealedCase], plan: Plan, used: int) -> int:
    return max(0, plan.budget.fewest_cases(used) - independent(judged))


def _opened(cases: list[SealedCase], ids: tuple[str, ...] | None) -> list[SealedCase]:
    seen = set(ids or ())
    groups = {c.group for c in cases if not c.retired and (ids is None or c.id in seen)}
    return [
        replace(c, held_out=False, exposed=False) if c.group in groups and not c.retired else c
        for c in cases
    ]
