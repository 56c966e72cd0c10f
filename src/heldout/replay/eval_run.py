"""The eval-run/v1 record of an evaluation, with its id and its gate block."""

import re
import statistics
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from heldout.core.findings import Refusal
from heldout.core.options import ROLES
from heldout.core.report import ReportData
from heldout.readers.digests import json_digest
from heldout.replay import THRESHOLDS
from heldout.replay.bundle import Bundle
from heldout.replay.records import CaseRecord, canonical
from heldout.report.escape import inert
from heldout.stats.binary import two_sided_sign_test

Json = dict[str, Any]

MOST_ANCHORS = 4096
_MOST_SUMMARY = 280
_TOOL = "heldout:replay@1"  # It enters the id, so it changes only if these records do.


class GradedCase(NamedTuple):
    """`passed` and `outputs` are by arm. An absent output is empty."""

    case: CaseRecord
    passed: dict[str, bool]
    outputs: dict[str, Json]


def _mean(values: Sequence[float]) -> float | None:
    """Return the exact mean, so that a sum of large values cannot overflow."""
    return float(statistics.mean(values)) if values else None


def _field_means(outputs: Sequence[Json], *fields: str) -> Json:
    return {f"{f}_mean": _mean([output[f] for output in outputs if f in output]) for f in fields}


def _breakdown(selected: Iterable[GradedCase], field: str) -> Json:
    groups = defaultdict(list)
    for each in selected:
        groups[getattr(each.case, field)].append(each.passed)
    found = {}
    for name, group in groups.items():
        passes = {arm: sum(passed[arm] for passed in group) for arm in ROLES}
        rates = {f"{arm}_rate": passes[arm] / len(group) for arm in ROLES}
        found[name] = {"n": len(group), **passes, **rates}
    return found


def _procedural(procedures: Sequence[GradedCase], arm: str) -> Json:
    outputs = [each.outputs[arm] for each in procedures]
    done = [output for output in outputs if output.get("completed") and "error" not in output]
    tested = [each.outputs[arm] for each in procedures if each.case.oracle.require_recovery is True]
    return {
        "completion_rate": len(done) / len(outputs),
        "recovery_rate": _mean([output.get("recovered") is True for output in tested]),
        **_field_means(done, "turns"),
        **_field_means(outputs, "tokens", "seconds"),
    }


def _results(selected: Sequence[GradedCase], report: ReportData) -> Json:
    primary = msgspec.to_builtins(report.primary)
    procedures = [each for each in selected if each.case.oracle.kind == "procedure"]
    results = {
        **{key: primary[key] for key in ("delta", "wins", "losses", "ties")},
        "sign_test_p": two_sided_sign_test(primary["wins"], primary["losses"]),
        "by_category": _breakdown(selected, "category"),
        "by_layer": _breakdown(selected, "layer"),
        "retrieval": msgspec.to_builtins(report.retrieval),
        "cost": {},
        "procedural": {"n": len(procedures)} if procedures else None,
    }
    for arm in ROLES:
        results[arm] = {"passed": sum(each.passed[arm] for each in selected), "rate": primary[arm]}
        results["cost"][arm] = _field_means([g.outputs[arm] for g in selected], "tokens", "seconds")
        if procedures:
            results["procedural"][arm] = _procedural(procedures, arm)
    return results


def _gate(flags: Namespace, run: Json, report: ReportData) -> Json:
    if len(run["anchors"]) > MOST_ANCHORS:
        raise Refusal.of("replay_too_many_anchors", anchors=len(run["anchors"]), most=MOST_ANCHORS)
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,40}@[0-9a-f]{40,64}", flags.salt_source):
        raise Refusal.of("bad_option.salt_source", salt_source=flags.salt_source)
    primary = report.primary
    assert primary is not None
    summary = f"{report.verdict} on {primary.n:,} held-out cases. {report.reasons[0].message}"
    return {
        "gate": flags.gate,
        "result": report.verdict,
        **{key: run[key] for key in ("evaluator", "at", "holdout_digest", "anchors")},
        "ref": f"eval-run:{run['id']}",
        "summary": inert(summary)[:_MOST_SUMMARY],
        "training_excluded": True,
        "salt_draw": {"source": flags.salt_source, "at": flags.salt_at},
        "metrics": {
            **{key: run["results"][key] for key in ("delta", "wins", "losses")},
            "cases": primary.n,
            "anchored": primary.n - run["cases"]["unanchored"],
            "sign_p": primary.p,
            **run["policy"],
        },
    }


def eval_run(
    flags: Namespace, bundle: Bundle, report: ReportData, selected: Sequence[GradedCase], at: str
) -> Json:
    cases = [each.case for each in selected]
    subject = {
        "candidate": bundle.candidate.id,
        "genome": bundle.genome.id if bundle.genome else None,
        **{f"{arm}_ref": own.variant_ref for arm, own in bundle.outputs.items()},
        "split": flags.split,
        "holdout_digest": report.holdout_digest,
        "policy": {name: getattr(flags, name) for name in THRESHOLDS},
    }
    bound = {
        "tool": _TOOL,
        "salt": flags.salt_source,
        "gate": flags.gate,
        "selected_cases": [case.raw for case in cases],
        "outputs": {arm: own.raw["outputs"] for arm, own in bundle.outputs.items()},
        "labels": sorted(canonical(labels.raw) for labels in bundle.labels.values()),
    }
    run_id = "run_" + json_digest(subject | bound)[:16]
    evaluator = {"kind": "oracle", "runtime": "tool", "model": None, "session": run_id}
    if any(case.oracle.kind == "judge" for case in cases):
        evaluator = bundle.judge
    unanchored = sum(case.experience is None for case in cases)
    run = subject | {
        "schema": "eval-run/v1",
        "id": run_id,
        "at": at,
        "producer": {"lane": "agent-harness", "runtime": "tool", "model": _TOOL, "session": run_id},
        "suite": bundle.suite,
        "gate_name": flags.gate,
        "tier": evaluator["kind"],
        "evaluator": evaluator,
        "verdict": report.verdict,
        "training": {"experiences": len(bundle.training), "split_keys": len(bundle.training_keys)},
        "cases": {**report.selection, "distinct_inputs": len(cases), "unanchored": unanchored},
        "anchors": sorted({case.experience for case in cases if case.experience}),
        "results": _results(selected, report),
    }
    is_due = flags.split == "holdout" and report.verdict != "insufficient"
    return run | {"gate": _gate(flags, run, report) if is_due else None}
