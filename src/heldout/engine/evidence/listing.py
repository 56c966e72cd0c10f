"""Per-case results: the table of all inputs, and the changed ones that a report lists."""

from typing import Any

import numpy as np
import polars as pl

from heldout.engine.evidence.sample import Sample
from heldout.engine.evidence.selection import CLUSTER, slice_column
from heldout.engine.evidence.units import OUTCOMES, Codes, Units
from heldout.model.findings import Change
from heldout.model.policy import Policy
from heldout.readers.tables import cells, names

MOST_LISTED = 500  # Of regressions, and of improvements.
_MOST_TEXT = 4000


def rows(units: Units, sample: Sample, outcomes: list[Codes], policy: Policy) -> pl.DataFrame:
    """One row per independent input, with the fields that the policy groups by."""
    kinds = pl.Series(OUTCOMES, dtype=pl.Enum(OUTCOMES))
    frame = pl.DataFrame(
        {
            "id": units.column("id"),
            "baseline": sample.baseline,
            "candidate": sample.candidate,
            "gain": sample.gains,
            "baseline_outcome": kinds.gather(outcomes[0]),
            "candidate_outcome": kinds.gather(outcomes[1]),
        },
        nan_to_null=True,
    )
    fields = {name: slice_column(name) for name in policy.slice_fields}
    if policy.cluster is not None:
        fields[policy.cluster] = CLUSTER
    return frame.with_columns(
        units.column(column).alias(name)
        for name, column in fields.items()
        if name not in frame.columns
    )


def changes(units: Units, table: pl.DataFrame, *, with_text: bool) -> tuple[Change, ...]:
    """The largest regressions, then the largest improvements."""
    gain = pl.col("gain")
    indexed = table.select(gain).with_row_index("\0unit")
    listed = pl.concat(
        indexed.filter(changed).bottom_k(MOST_LISTED, by=order).sort(order)["\0unit"]
        for changed, order in (
            (gain < 0, [gain, pl.col("\0unit")]),
            (gain > 0, [-gain, pl.col("\0unit")]),
        )
    )
    found = []
    for unit, row in zip(listed, table[listed].iter_rows(), strict=True):
        case, baseline, candidate, gained, before, after, *values = row
        fields = zip(table.columns[6:], values, strict=True)
        found.append(
            Change(
                case,
                "win" if gained > 0 else "loss",
                baseline,
                candidate,
                before,
                after,
                {name: value for name, value in fields if value is not None},
                **(_texts(units, int(units.first[unit])) if with_text else {}),
            )
        )
    return tuple(found)


def _texts(units: Units, case: int) -> dict[str, Any]:
    own = units.pairing.cases.row(case, named=True)
    given, outputs = own.get("input"), {}
    for arm in units.pairing.arms:
        start, stop = np.searchsorted(arm.case, (case, case + 1)).tolist()
        trials = []
        for row in range(start, stop):
            cell = arm.rows.row(row, named=True)
            given = cell.get("input") if given is None else given
            error = arm.errors[row]
            trials.append(_output(cell) if error is None else f"[error] {error}")
        shown = sorted(text for text in trials if text is not None)
        outputs[f"{arm.role}_output"] = _clipped("\n---\n".join(shown) if shown else None)
    expected = own.get("oracle") if own.get("expected") is None else own["expected"]
    return {"input": _clipped(given), "expected": _clipped(expected), **outputs}


def _output(row: dict[str, object]) -> str | None:
    given = {name: row[name] for name in names.OUTPUTS if row.get(name) is not None}
    return cells.text_of(given.get("text", given.get("items", given or None)))


def _clipped(value: object) -> str | None:
    text = cells.text_of(value)
    if text is None or len(text) <= _MOST_TEXT:
        return text
    half = _MOST_TEXT // 2
    return f"{text[:half]}\n[{len(text) - _MOST_TEXT:,} characters left out]\n{text[-half:]}"
