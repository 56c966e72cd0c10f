"""What a baseline's memory adds to a report, and to its id."""

from typing import Any

import msgspec

from heldout.engine import identity
from heldout.engine.gates import Decision, anchor
from heldout.engine.measure import Measured


def remembered(report_id: str, measured: Measured, decision: Decision) -> dict[str, Any]:
    """The fields that memory adds, and the `id` that binds them. A save's id covers all of it."""
    evidence, found = measured.evidence, dict[str, Any]()
    if past := evidence.past:
        found |= {"saves": past.saves, "suite_edits": past.edits, "noise": past.noise}
    if decision.anchored:
        found["drift"] = anchor.drift(decision.anchored)
    if evidence.flaky is not None:
        ids, worse = measured.units.column("id"), evidence.labelled.gains < 0
        found["flaky"] = tuple(ids.filter(worse & evidence.flaky))
        found["broken"] = tuple(ids.filter(worse & ~evidence.flaky))
    bound = [report_id, *(found.get(name) for name in ("saves", "suite_edits", "broken"))]
    return found | {"id": identity.json_digest(msgspec.to_builtins(bound))}
