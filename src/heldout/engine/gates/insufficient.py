"""What an insufficient result does show, what it leaves open, and what would settle it.

None of it may suggest an easier question, since the result is known by now.
"""

import math
from collections.abc import Iterator

import numpy as np

from heldout.engine.gates.assessment import Assessment
from heldout.model import phrases
from heldout.model.findings import Note
from heldout.stats import clusters
from heldout.stats.binary import sign_test
from heldout.stats.paired import SPARSE
from heldout.stats.power import rough_cases
from heldout.stats.scores import tally


def explain(assessed: Assessment, fewest: int, subject: str | None = None) -> Iterator[Note]:
    """Yield the notes that follow an open question. `subject` names any but the main one."""
    if not assessed.n or assessed.blocked:
        return
    if subject is None and (shown := _shown(assessed)):
        yield Note("shown", shown)
    yield from still_possible(assessed, subject)
    if needed := _needed(assessed, fewest):
        yield _note("cases_needed", needed, subject)
    if subject is None and assessed.is_clustered:
        message = (
            "With --cluster the claim is about new clusters, so it takes more clusters, and not "
            "more cases in these."
        )
        yield Note("new_clusters", message)


def still_possible(assessed: Assessment, subject: str | None = None) -> Iterator[Note]:
    """Yield the interval in words, if there is one."""
    if assessed.n and not assessed.blocked and (possible := _possible(assessed)):
        yield _note("still_possible", possible, subject)


def _note(code: str, text: str, subject: str | None) -> Note:
    return Note(code, f"For {subject}, {text}" if subject else text[0].upper() + text[1:])


def _shown(assessed: Assessment) -> str | None:
    """The wins and losses, and whether the sign test puts them beyond chance."""
    sample = assessed.sample
    if sample.tallies or assessed.is_corrected:
        return None
    gains, unit = sample.gains, "case"
    if sample.clusters is not None and assessed.is_clustered:
        gains, unit = clusters.totals(gains, sample.clusters)[1].round(12), "cluster"
    wins, losses = tally(gains)
    if not wins + losses:
        return f"No {unit} got better or worse."
    record = f"It won {phrases.count(wins, unit)} and lost {losses:,}"
    if sign_test(max(wins, losses), min(wins, losses)) >= assessed.alpha:
        return f"{record}, which chance alone could explain."
    ahead, gap = wins > losses, assessed.gain - assessed.threshold
    outright = sample.binary and unit == "case"  # Then no loss is larger than those seen.
    if outright or not assessed.inference.padding or ahead != (gap > 0):
        return f"{record}, which is no accident."
    return (
        f"{record}, which is no accident, but {phrases.count(len(gains), unit)} cannot rule out a "
        f"rare large {'loss' if ahead else 'gain'}."
    )


def _possible(assessed: Assessment) -> str | None:
    lower, upper = assessed.interval
    metric = assessed.sample.metric
    if not math.isfinite(lower + upper):
        return None
    if assessed.own_figure:
        low, high = (phrases.level(x, metric.rate) for x in sorted(assessed.in_units))
        return f"the true figure could be anywhere from {low} to {high}."
    low, high = (
        f"{assessed.size(end)} {'better' if end > 0 else 'worse'}" if end else "equal"
        for end in (lower, upper)
    )
    return f"the candidate could still be anywhere from {low} to {high}."


def _needed(assessed: Assessment, fewest: int) -> str | None:
    """The sample size that settles the question four times in five, on whichever side it leans."""
    inference, sample, threshold = assessed.inference, assessed.sample, assessed.threshold
    if inference.limit or (sample.tallies and inference.se is None):
        return None
    gap = assessed.gain - threshold
    if assessed.watching and gap >= 0:  # Such a check needs no proof to pass.
        return None
    premise = f"the true {'figure' if assessed.own_figure else 'difference'} is what was seen here"
    outcome = "show a pass" if gap > 0 else "show a fail"
    if abs(gap) <= 1e-9 * (inference.span[1] - inference.span[0] or abs(threshold)):
        # At the threshold itself no sample decides, so take the most that is still possible.
        gap, outcome = assessed.interval[1] - threshold, "show a pass"
        premise = "the truth is at the better end of that"
    if not gap or not math.isfinite(gap):
        return None
    units = inference.clusters or assessed.n
    sd = float(sample.gains.std()) if inference.se is None else inference.se * math.sqrt(units)
    room = abs(inference.span[gap < 0] - threshold)
    by_t = assessed.watching and not sample.binary
    needed = rough_cases(
        abs(gap), sd, assessed.alpha, reach=0 if by_t else room * inference.padding
    )
    if by_t:  # The signs must agree, which takes some changed cases to spare.
        needed = max(
            needed, math.ceil(SPARSE * units / max(1, int(np.count_nonzero(sample.gains))))
        )
    growth = max(needed / units, fewest / assessed.n, 1.1)
    size = f"{math.ceil(_rounded_up(growth * assessed.n)):,} cases"
    if assessed.is_clustered:
        size = f"{math.ceil(_rounded_up(growth * units)):,} clusters like these"
    elif assessed.is_corrected:
        size = f"{_rounded_up(growth):,.10g} times the cases and trusted labels"
    return f"if {premise}, about {size} would {outcome} four times in five."


def _rounded_up(value: float) -> float:
    """To two significant digits."""
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(value / step - 1e-9) * step:.2g}")
