"""Warnings about the runs themselves."""

from collections.abc import Iterator

import polars as pl

from heldout.engine.evidence.units import Units
from heldout.model import phrases
from heldout.model.findings import Note, Outcomes
from heldout.model.policy import Policy
from heldout.readers.tables import cells


def remarks(units: Units, outcomes: Outcomes, policy: Policy) -> Iterator[Note]:
    pairing = units.pairing
    for arm, holes in zip(pairing.arms, (outcomes.baseline, outcomes.candidate), strict=True):
        for note in arm.run.table.notes:
            yield Note("run_note", f"In the {arm.role}, {note}")
        if holes.unknown:
            yield Note(
                "unknown_ids",
                f"The {arm.role} has {phrases.count(holes.unknown, 'row')} for ids outside the "
                "suite. They are not scored.",
            )
    if any(arm.run.table.positional for arm in pairing.arms):
        yield Note(
            "positional_ids",
            "The ids are only positions, so the pairs are right only if both runs took the same "
            "cases in the same order.",
        )
    if policy.cluster is None and (copies := _copies(units)):
        yield Note(
            "repeated_inputs",
            f"{phrases.count(copies, 'case has', 'cases have')} the same input text as another, "
            "yet each counts as independent. Give copies one input_ref, or use --cluster input.",
        )


def _copies(units: Units) -> int:
    baseline = units.pairing.arms[0]
    if "input" in units.pairing.cases.columns:
        inputs = units.column("input")
    elif "input" in baseline.rows.columns:
        counted = units.arms[0]
        text = cells.as_text(baseline.rows["input"].gather(counted.rows))
        inputs = pl.DataFrame({"unit": counted.unit, "input": text}).group_by("unit").min()["input"]
    else:
        return 0
    inputs = cells.as_text(inputs).drop_nulls()
    return len(inputs) - inputs.n_unique()
