"""What a saved baseline adds to the evidence."""

from dataclasses import dataclass, field

from heldout.engine.evidence.sample import Evidence
from heldout.model.baselines import Noise, Saved, SuiteEdits


@dataclass(frozen=True, kw_only=True)
class Past:
    """The saves behind a comparison, and what else a pass must stand up to.

    Attributes:
        saves: The save that each arm is, by role.
        known: How many cases the baseline had, before any was edited or removed.
        anchor: The candidate against the anchor, where that is an earlier save.
        unvouched: The comparison with the cases that only the candidate's file calls edited.
        required: The candidate alone, on the must_pass cases that were left out.
        unplaced: A slice field that nothing gives for some of the candidate's holes.
    """

    saves: dict[str, Saved] = field(default_factory=dict)
    edits: SuiteEdits | None = None
    known: int = 0
    noise: Noise | None = None
    anchor: Evidence | None = None
    unvouched: Evidence | None = None
    required: Evidence | None = None
    unplaced: str | None = None
