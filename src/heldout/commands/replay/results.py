"""The `results` of eval-run/v1: the engine's figures, and tallies that decide nothing."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from heldout.commands.replay.graded import Graded
from heldout.model.findings import Estimate, Retrieval
from heldout.readers.tables.names import ROLES
from heldout.stats.binary import two_sided_sign_test


def results(
    selected: Sequence[Graded], primary: Estimate, retrieval: Retrieval | None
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


def _passes(selected: Iterable[Graded], arm: str) -> int:
    return sum(each.passed[arm] for each in selected)


def _mean(values: Sequence[float]) -> float | None:
    """Exact, so that a sum of large values cannot overflow."""
    return float(statistics.mean(values)) if values else None


def _field_mean(outputs: Iterable[Mapping[str, Any]], field: str) -> float | None:
    return _mean([output[field] for output in outputs if field in output])


def _breakdown(selected: Iterable[Graded], field: str) -> dict[str, dict[str, float]]:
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


def _procedural(procedures: Sequence[Graded]) -> dict[str, Any] | None:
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
