"""The one table of checks on the data. Each yields findings, or raises a refusal."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from heldout.core.findings import Finding
from heldout.core.options import ROLES
from heldout.core.policy import Policy
from heldout.diagnostics import comparability, copies, flags, preferences, reading, runs, scales
from heldout.diagnostics.base import Found, Inspection
from heldout.metrics.base import ScoredRun
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import Run


@dataclass(frozen=True)
class Diagnostic:
    """One check.

    Attributes:
        reads_scores: If false it runs before scoring, and a sealed look may run it for free.
        of_pair: Whether it compares two runs. Any other is given all of them, however many.
    """

    check: Callable[[Inspection], Iterable[Found] | None]
    reads_scores: bool = True
    of_pair: bool = False


DIAGNOSTICS = (
    Diagnostic(comparability.same_cases, reads_scores=False, of_pair=True),
    Diagnostic(comparability.all_cases_named, reads_scores=False, of_pair=True),
    Diagnostic(comparability.same_task, reads_scores=False, of_pair=True),
    Diagnostic(runs.own_notes, reads_scores=False),
    Diagnostic(comparability.same_grader, of_pair=True),
    Diagnostic(scales.no_markers),
    Diagnostic(scales.same_scale, of_pair=True),
    Diagnostic(reading.outputs_in_form, of_pair=True),
    Diagnostic(reading.oracle_fits),
    Diagnostic(reading.misread_outputs),
    Diagnostic(reading.nothing_passed),
    Diagnostic(reading.judged_alike, of_pair=True),
    Diagnostic(reading.own_columns),
    Diagnostic(preferences.both_orders, of_pair=True),
    Diagnostic(runs.marked_rows),
    Diagnostic(runs.unmeasured_usage, of_pair=True),
    Diagnostic(flags.holes_by_flag),
    Diagnostic(flags.possible_failures),
    Diagnostic(flags.odd_grades),
    Diagnostic(flags.zeros_among_marks, of_pair=True),
    Diagnostic(reading.shared_repeats, of_pair=True),
    Diagnostic(reading.unused_columns),
    Diagnostic(reading.chosen_metric),
    Diagnostic(copies.repeated_inputs, of_pair=True),
    Diagnostic(copies.identical_outputs, of_pair=True),
    Diagnostic(copies.answers_in_prompts),
)


def before_scoring(aligned: AlignedRuns, policy: Policy) -> list[Found]:
    return list(_run(Inspection(aligned, policy), reads_scores=False))


def after_scoring(aligned: AlignedRuns, scored: Sequence[ScoredRun], policy: Policy) -> list[Found]:
    return list(_run(Inspection(aligned, policy, scored), reads_scores=True))


def _run(inspection: Inspection, *, reads_scores: bool) -> Iterator[Found]:
    arms = inspection.aligned.arms
    for diagnostic in (each for each in DIAGNOSTICS if each.reads_scores == reads_scores):
        if not diagnostic.of_pair or tuple(arm.role for arm in arms) == ROLES:
            yield from diagnostic.check(inspection) or ()
            continue
        said: set[object] = set()  # Among many runs, one pair is enough to show each kind.
        for first, second in _pairs(arms):
            names = {"first": arms[first].name, "second": arms[second].name}
            for found in diagnostic.check(inspection.of_pair(first, second)) or ():
                is_whole = isinstance(found, Finding)
                kind = (
                    found.code if isinstance(found, Finding) else (found.role, found.finding.code)
                )
                if kind not in said:
                    said.add(kind)
                    yield Finding("in_pair", cause=found, **names) if is_whole else found


def _pairs(runs: Sequence[Run]) -> list[tuple[int, int]]:
    """Return enough pairs to show any mismatch, since a run that states no grader fits any other.

    Runs that state the same things form a ring, and one of each such kind meets every other kind.
    """
    kinds: dict[object, list[int]] = {}
    for place, run in enumerate(runs):
        stated = run.rows.columns, run.table.graders, run.table.tasks
        kinds.setdefault(tuple(map(frozenset, stated)), []).append(place)
    rings = (itertools.pairwise([*each, each[0]]) for each in kinds.values() if len(each) > 1)
    leaders = [each[0] for each in kinds.values()]
    return [*itertools.chain(*rings), *itertools.permutations(leaders, 2)]
