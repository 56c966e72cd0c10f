"""The folder with the plan and `.heldout/`: finding it, and reading and writing its ledger."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from heldout.core.findings import Refusal
from heldout.holdout import plan, roots
from heldout.holdout import state as events
from heldout.holdout.ledger import Ledger, Remote
from heldout.holdout.ledger_files import LedgerEntry
from heldout.holdout.plan import Plan
from heldout.holdout.seal import Store
from heldout.holdout.state import Event, State
from heldout.readers import Data


@dataclass(frozen=True)
class Project:
    root: Path

    @classmethod
    def above(cls, paths: Iterable[Path]) -> list[Self]:
        return list(map(cls, roots.above(paths)))

    @classmethod
    def find(cls, inputs: Iterable[Data] = ()) -> Self:
        for project in cls.above(roots.starts(inputs)):
            return project
        raise Refusal.of("no_plan", plan=roots.PLAN)

    @property
    def base(self) -> Path:
        """The root as messages should name it."""
        return Path() if Path(os.path.realpath(".")) == self.root else self.root

    @property
    def store(self) -> Store:
        return Store(self.base / roots.FOLDER)

    @property
    def plan_path(self) -> Path:
        return self.base / roots.PLAN

    def read_plan(self) -> Plan:
        return plan.read(self.plan_path)

    def last_seen(self) -> State | None:
        """Return the state without asking any remote. None if nothing was ever sealed."""
        return State.of(self.store, Ledger(self.store.folder).read())

    def current(self) -> State | None:
        """Return the state, from the remote if the ledger is shared."""
        seen = self.last_seen()
        remote = self._remote(seen)
        return State.of(self.store, Ledger(self.store.folder, remote).read()) if remote else seen

    def sealed(self) -> State:
        return _required(self.current())

    def _remote(self, known: State | None) -> Remote | None:
        # Once a ledger is shared, the registered plan says where, so no edit can swap it.
        sharing = (known.plan if known else self.read_plan()).ledger
        if known and sharing is None:
            with suppress(Refusal):
                sharing = self.read_plan().ledger
        return Remote(sharing.remote, sharing.branch) if sharing else None

    def record(self, known: State, step: Callable[[State], Event | None]) -> State:
        """Append what `step` makes of the latest state, under the lock. Gives the new state."""
        return self._transact(known, lambda entries: step(_required(State.of(self.store, entries))))

    def record_after(self, known: State | None, event: Event) -> State:
        """Append an event that holds only if nothing else was recorded since `known`."""

        def step(entries: Sequence[LedgerEntry]) -> Event:
            if len(entries) != (len(known.entries) if known else 0):
                raise Refusal.of("cycle_changed_meanwhile")
            return event

        return self._transact(known, step)

    def _transact(
        self, known: State | None, step: Callable[[Sequence[LedgerEntry]], Event | None]
    ) -> State:
        entries = Ledger(self.store.folder, self._remote(known)).transact(
            lambda entries: events.stored(event) if (event := step(entries)) else None
        )
        return _required(State.of(self.store, entries))

    def require_registered_plan(self, state: State) -> None:
        local = self.read_plan()
        if changed := plan.changes(state.plan, local):
            self.require_latest_plan(state, local)
            fixed = state.phase != "open" or (state.looks and not state.plan.may_become(local))
            key = "plan_edited.fixed" if fixed else "plan_edited"
            raise Refusal.of(key, str(self.plan_path), changed="; ".join(changed))

    def require_latest_plan(self, state: State, local: Plan) -> None:
        """For a plan that is not the registered one: a clone that is behind has edited nothing."""
        earlier = (e.plan for e in map(events.of, state.entries) if isinstance(e, events.Sealing))
        if state.plan.ledger is not None and local in earlier:
            raise Refusal.of("plan_outdated", str(self.plan_path), cycle=state.plan.cycle)


def _required(state: State | None) -> State:
    if state is None:
        raise Refusal.of("not_sealed")
    return state
