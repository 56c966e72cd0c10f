"""Warnings about the runs themselves."""

from collections.abc import Iterator

import polars as pl

from heldout.engine.evidence.units import Units
from heldout.model import phrases
from heldout.model.findings import Estimate, Note, Outcomes
from heldout.model.policy import Policy
from heldout.readers.tables import cells


def remarks(units: Units, primary: Estimate, outcomes: Outcomes, policy: Policy) -> Iterator[Note]:
    pairing = units.pairing
    arms = zip(
        pairing.arms,
        (outcomes.baseline, outcomes.candidate),
        (primary.baseline, primary.candidate),
        strict=True,
    )
    whole = policy.split == "all" and policy.trials is None
    for arm, holes, ours in arms:
        table = arm.run.table
        for note in table.notes:
            yield Note("run_note", f"In the {arm.role}, {note}")
        if holes.unknown:
            yield Note(
                "unknown_ids",
                f"The {arm.role} has {phrases.count(holes.unknown, 'row')} for ids outside the "
                "suite. They are not scored.",
            )
        theirs = table.headline.get(primary.metric)
        differs = ours is not None and theirs is not None and abs(ours - theirs) > 1e-9
        if whole and holes.total and differs:
            yield Note(
                "headline_differs",
                f"{table.format} reports {phrases.level(theirs, primary.rate)} for the {arm.role} "
                f"because it leaves out trials with no score. Here they count as failures, which "
                f"gives {phrases.level(ours, primary.rate)}.",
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
