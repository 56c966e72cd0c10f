"""What the ledger records. No event holds a score, a figure or a case's content."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from heldout.cycle.record.ledger import Entry
from heldout.cycle.record.plan import Plan
from heldout.model.errors import Refusal
from heldout.model.findings import Note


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


class Look(_Event, frozen=True, kw_only=True, tag="look"):
    """A look was spent.

    Attributes:
        inputs: Digests of each run, and of the files that go with them.
        notes: Warnings about the corpus and the leak scan as they were then.
        evaluator: The revision that judged it.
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


class Peek(_Event, frozen=True, kw_only=True, tag="peek"):
    """Held-out results or answers were shown: those of `cases`, or with None all of them."""

    reason: str
    cases: tuple[str, ...] | None


class Unsealing(_Event, frozen=True, kw_only=True, tag="unseal"):
    """These fields of the held-out cases were handed out, for a harness to run.

    With no fields named, the gate itself ran both systems on the whole cases.
    """

    fields: tuple[str, ...]
    reason: str | None = None


class Leak(_Event, frozen=True, kw_only=True, tag="leak"):
    """`heldout leaks` found these held-out cases in the plan's paths."""

    cases: tuple[str, ...]


Event = Sealing | Look | Peek | Unsealing | Leak


def stored(event: Event) -> tuple[str, dict[str, Any]]:
    data = msgspec.to_builtins(event)
    return data.pop("kind"), data


def of(entry: Entry) -> Event:
    try:
        event: Event = msgspec.convert(entry.data | {"kind": entry.kind}, Event)
    except msgspec.ValidationError:
        raise Refusal(
            f"the ledger's entry of {entry.at} is not one that this version knows",
            "Upgrade heldout.",
        ) from None
    return event
