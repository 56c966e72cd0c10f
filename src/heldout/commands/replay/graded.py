"""The engine's result for each selected case, beside the records that it came from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from heldout.commands.replay.bundle import Bundle
from heldout.commands.replay.records import Case
from heldout.engine import Evaluation
from heldout.readers.tables.names import ROLES


@dataclass(frozen=True)
class Graded:
    """`passed` and `outputs` are by arm. An absent output is empty."""

    case: Case
    raw: dict[str, Any]
    passed: Mapping[str, bool]
    outputs: Mapping[str, Mapping[str, Any]]


def graded(bundle: Bundle, evaluation: Evaluation) -> list[Graded]:
    """In id order."""
    cases = {read.record.id: read for read in bundle.cases}
    return [
        Graded(
            cases[row["id"]].record,
            cases[row["id"]].raw,
            {arm: row[arm] == 1 for arm in ROLES},
            {arm: bundle.outputs[arm].record.outputs.get(row["id"], {}) for arm in ROLES},
        )
        for row in evaluation.rows.iter_rows(named=True)
    ]
