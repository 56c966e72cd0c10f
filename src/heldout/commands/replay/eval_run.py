"""The eval-run/v1 record of an evaluation, with its id and its gate block."""

import re
from collections.abc import Sequence
from typing import Any

from heldout.commands.replay.bundle import Bundle
from heldout.commands.replay.files import canonical
from heldout.commands.replay.graded import Graded
from heldout.commands.replay.judging import judge_of
from heldout.commands.replay.request import Request
from heldout.commands.replay.results import results
from heldout.engine import identity
from heldout.model.errors import Refusal, quoted
from heldout.model.findings import Findings
from heldout.render.escape import inert

MOST_ANCHORS = 4096
_MOST_SUMMARY = 280
_GATE_SOURCE = r"[a-z][a-z0-9-]{0,40}@[0-9a-f]{40,64}"


def eval_run(
    request: Request, bundle: Bundle, findings: Findings, selected: Sequence[Graded], at: str
) -> dict[str, Any]:
    assert findings.primary is not None
    tool = "heldout:replay@1"  # It enters the id, so it changes only if these records do.
    subject = {
        "candidate": bundle.candidate.record.id,
        "genome": bundle.genome.record.id if bundle.genome else None,
        **{f"{arm}_ref": read.record.variant_ref for arm, read in bundle.outputs.items()},
        "split": request.split,
        "holdout_digest": findings.holdout_digest,
        "policy": request.thresholds,
    }
    bound = {
        "tool": tool,
        "salt": request.salt_source,
        "gate": request.gate,
        "selected_cases": [each.raw for each in selected],
        "outputs": {arm: read.raw["outputs"] for arm, read in bundle.outputs.items()},
        "labels": sorted(canonical(read.raw) for read in bundle.labels.values()),
    }
    run_id = "run_" + identity.json_digest(subject | bound)[:16]
    evaluator = {"kind": "oracle", "runtime": "tool", "model": None, "session": run_id}
    if any(each.case.oracle.kind == "judge" for each in selected):
        evaluator = judge_of(bundle)
    run = subject | {
        "schema": "eval-run/v1",
        "id": run_id,
        "at": at,
        "producer": {"lane": "agent-harness", "runtime": "tool", "model": tool, "session": run_id},
        "suite": bundle.suite,
        "gate_name": request.gate,
        "tier": evaluator["kind"],
        "evaluator": evaluator,
        "verdict": findings.verdict,
        "training": {"experiences": len(bundle.training), "split_keys": len(bundle.training_keys)},
        "cases": {
            **findings.selection,
            "distinct_inputs": len(selected),
            "unanchored": sum(each.case.experience is None for each in selected),
        },
        "anchors": sorted({each.case.experience for each in selected if each.case.experience}),
        "results": results(selected, findings.primary, findings.retrieval),
    }
    due = request.split == "holdout" and findings.verdict != "insufficient"
    return run | {"gate": _gate(request, run, findings) if due else None}


def _gate(request: Request, run: dict[str, Any], findings: Findings) -> dict[str, Any]:
    if len(run["anchors"]) > MOST_ANCHORS:
        raise Refusal(
            f"the selected cases have {len(run['anchors']):,} anchors, and a gate block holds at "
            f"most {MOST_ANCHORS:,}",
            "Divide the suite, or use `heldout compare`, which has no such limit.",
        )
    if not re.fullmatch(_GATE_SOURCE, request.salt_source or ""):
        raise Refusal(
            f"a gate block cannot name the --salt-source {quoted(request.salt_source)}",
            "Write NAME@COMMIT: a lower-case name, and 40 to 64 lower-case hex digits.",
        )
    primary = findings.primary
    assert primary is not None
    summary = f"{findings.verdict} on {primary.n:,} held-out cases. {findings.reasons[0].message}"
    return {
        "gate": run["gate_name"],
        "result": run["verdict"],
        **{key: run[key] for key in ("evaluator", "at", "holdout_digest", "anchors")},
        "ref": f"eval-run:{run['id']}",
        "summary": inert(summary)[:_MOST_SUMMARY],
        "training_excluded": True,
        "salt_draw": {"source": request.salt_source, "at": request.salt_at},
        "metrics": {
            "delta": primary.delta,
            "wins": primary.wins,
            "losses": primary.losses,
            "cases": primary.n,
            "anchored": primary.n - run["cases"]["unanchored"],
            "sign_p": primary.p,
            **request.thresholds,
        },
    }
