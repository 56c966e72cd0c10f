"""The eval-run/v1 record of an evaluation, with its id and its gate block."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from heldout.core.findings import Refusal
from heldout.core.options import ROLES
from heldout.core.report import Estimate, ReportData, Retrieval
from heldout.engine.describe import Evaluation
from heldout.readers.digests import json_digest
from heldout.replay.bundle import Bundle, judge_of
from heldout.replay.records import CaseRecord, canonical
from heldout.replay.request import ReplayRequest
from heldout.report.escape import inert
from heldout.stats.binary import two_sided_sign_test


@dataclass(frozen=True)
class GradedCase:
    """`passed` and `outputs` are by arm. An absent output is empty."""

    case: CaseRecord
    raw: dict[str, Any]
    passed: Mapping[str, bool]
    outputs: Mapping[str, Mapping[str, Any]]


def graded_cases(bundle: Bundle, evaluation: Evaluation) -> list[GradedCase]:
    """Return the selected cases with their grades, in id order."""
    cases = {read.record.id: read for read in bundle.cases}
    return [
        GradedCase(
            cases[row["id"]].record,
            cases[row["id"]].raw,
            {arm: row[arm] == 1 for arm in ROLES},
            {arm: bundle.outputs[arm].record.outputs.get(row["id"], {}) for arm in ROLES},
        )
        for row in evaluation.rows.iter_rows(named=True)
    ]


def _results(
    selected: Sequence[GradedCase], primary: Estimate, retrieval: Retrieval | None
) -> dict[str, Any]:
    rates = {"baseline": primary.baseline, "candidate": primary.candidate}
    return {
        **{arm: {"passed": _passes(selected, arm), "rate": rates[arm]} for arm in ROLES},
        "delta": primary.delta,
        "wins": primary.wins,
        "losses": primary.losses,
        "ties": primary.ties,
        "sign_test_p": two_sided_sign_test(primary.wins, primary.losses),
        "by_category": _breakdown(selected, "category"),
        "by_layer": _breakdown(selected, "layer"),
        "retrieval": msgspec.to_builtins(retrieval),
        "cost": {arm: _cost([each.outputs[arm] for each in selected]) for arm in ROLES},
        "procedural": _procedural([g for g in selected if g.case.oracle.kind == "procedure"]),
    }


def _passes(selected: Iterable[GradedCase], arm: str) -> int:
    return sum(each.passed[arm] for each in selected)


def _mean(values: Sequence[float]) -> float | None:
    """Return the exact mean, so that a sum of large values cannot overflow."""
    return float(statistics.mean(values)) if values else None


def _field_mean(outputs: Iterable[Mapping[str, Any]], field: str) -> float | None:
    return _mean([output[field] for output in outputs if field in output])


def _breakdown(selected: Iterable[GradedCase], field: str) -> dict[str, dict[str, float]]:
    groups = defaultdict(list)
    for each in selected:
        groups[getattr(each.case, field)].append(each)
    return {
        name: {
            "n": len(group),
            **{arm: _passes(group, arm) for arm in ROLES},
            **{f"{arm}_rate": _passes(group, arm) / len(group) for arm in ROLES},
        }
        for name, group in groups.items()
    }


def _cost(outputs: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    return {f"{field}_mean": _field_mean(outputs, field) for field in ("tokens", "seconds")}


def _procedural(procedures: Sequence[GradedCase]) -> dict[str, Any] | None:
    if not procedures:
        return None
    found: dict[str, Any] = {"n": len(procedures)}
    recoveries = [each for each in procedures if each.case.oracle.require_recovery is True]
    for arm in ROLES:
        outputs = [each.outputs[arm] for each in procedures]
        done = [output for output in outputs if output.get("completed") and "error" not in output]
        found[arm] = {
            "completion_rate": len(done) / len(outputs),
            "turns_mean": _field_mean(done, "turns"),
            "recovery_rate": _mean([g.outputs[arm].get("recovered") is True for g in recoveries]),
            **_cost(outputs),
        }
    return found


MOST_ANCHORS = 4096
_MOST_SUMMARY = 280
_GATE_SOURCE = r"[a-z][a-z0-9-]{0,40}@[0-9a-f]{40,64}"


def eval_run(
    request: ReplayRequest,
    bundle: Bundle,
    report: ReportData,
    selected: Sequence[GradedCase],
    at: str,
) -> dict[str, Any]:
    assert report.primary is not None
    tool = "heldout:replay@1"  # It enters the id, so it changes only if these records do.
    subject = {
        "candidate": bundle.candidate.record.id,
        "genome": bundle.genome.record.id if bundle.genome else None,
        **{f"{arm}_ref": read.record.variant_ref for arm, read in bundle.outputs.items()},
        "split": request.split,
        "holdout_digest": report.holdout_digest,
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
    run_id = "run_" + json_digest(subject | bound)[:16]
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
        "verdict": report.verdict,
        "training": {"experiences": len(bundle.training), "split_keys": len(bundle.training_keys)},
        "cases": {
            **report.selection,
            "distinct_inputs": len(selected),
            "unanchored": sum(each.case.experience is None for each in selected),
        },
        "anchors": sorted({each.case.experience for each in selected if each.case.experience}),
        "results": _results(selected, report.primary, report.retrieval),
    }
    due = request.split == "holdout" and report.verdict != "insufficient"
    return run | {"gate": _gate(request, run, report) if due else None}


def _gate(request: ReplayRequest, run: dict[str, Any], report: ReportData) -> dict[str, Any]:
    if len(run["anchors"]) > MOST_ANCHORS:
        raise Refusal.of("replay_too_many_anchors", anchors=len(run["anchors"]), most=MOST_ANCHORS)
    if not re.fullmatch(_GATE_SOURCE, request.salt_source or ""):
        raise Refusal.of("bad_option.salt_source", salt_source=request.salt_source)
    primary = report.primary
    assert primary is not None
    summary = f"{report.verdict} on {primary.n:,} held-out cases. {report.reasons[0].message}"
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
