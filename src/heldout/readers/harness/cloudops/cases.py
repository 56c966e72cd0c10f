"""What every Cloud-OpsBench file says about a case, and the benchmark's metrics."""

from typing import Any

from msgspec import Struct, structs

from heldout.readers.harness import support
from heldout.readers.source import Source
from heldout.readers.table import Record, Table

NAME = "Cloud-OpsBench"
SYSTEMS = ("boutique", "trainticket")

_LOWER_IS_BETTER = frozenset(
    {"steps", "iac", "rar", "ztdr", "mtti", "translation_loss", "RAR", "invalid_actions"}
)


class Triple(Struct):
    fault_taxonomy: str | None = None
    fault_object: str | None = None
    root_cause: str | None = None


def case(case_id: str, truth: Triple | None) -> Record:
    """The row of the case SYSTEM/CATEGORY/N."""
    parts = dict(zip(("system", "fault_category", "case_name"), case_id.split("/"), strict=False))
    triple = structs.asdict(truth) if truth and any(structs.astuple(truth)) else {}
    return {"id": case_id, "expected": triple or None, "metadata": parts | triple}


def run_table(source: Source, format: str, rows: list[support.Placed], **facts: Any) -> Table:
    scored = {name for _, row in rows for name in row.get("scores", ())}
    if source.options.role == "suite":
        facts["partial"] = "a run may cover only part of the benchmark (its checkout is the suite)"
    return support.build(
        source,
        format,
        rows,
        default_metric=next((name for name in ("a1", "JRA") if name in scored), None),
        lower_is_better=_LOWER_IS_BETTER,
        **facts,
    )
