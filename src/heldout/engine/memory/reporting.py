"""What a baseline's memory adds to a report, and to its id."""

from typing import Any

import msgspec

from heldout.engine import identity
from heldout.engine.gates import Decision, anchor
from heldout.engine.measure import Measured
from heldout.model.findings import Findings


def recalled(findings: Findings, measured: Measured, decision: Decision) -> Findings:
    """Findings of plain files stay as they are. A save's own id covers all that it holds."""
    return msgspec.structs.replace(findings, **remembered(findings.id, measured, decision))


def remembered(report_id: str, measured: Measured, decision: Decision) -> dict[str, Any]:
    """The fields that memory adds, and the `id` that binds them too."""
    evidence, found = measured.evidence, dict[str, Any]()
    if past := evidence.past:
        found |= {"saves": past.saves, "suite_edits": past.edits, "noise": past.noise}
    if decision.anchored:
        found["drift"] = anchor.drift(decision.anchored)
    if evidence.flaky is not None:
        ids, worse = measured.units.column("id"), evidence.labelled.gains < 0
        found["flaky"] = tuple(ids.filter(worse & evidence.flaky))
        found["broken"] = tuple(ids.filter(worse & ~evidence.flaky))
    if not found:
        return {"id": report_id}
    bound = [report_id, *(found.get(name) for name in ("saves", "suite_edits", "broken"))]
    return found | {"id": identity.json_digest(msgspec.to_builtins(bound))}
