"""What an insufficient result does show, what it leaves open, and what would settle it.

None of it may suggest an easier question, since the result is known by now.
"""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from heldout.core import phrases
from heldout.core.checks import quantile
from heldout.core.findings import quoted
from heldout.core.policy import Policy
from heldout.core.report import Note
from heldout.engine.assessment import Assessment
from heldout.engine.paired import Evidence
from heldout.schema.directions import sounds_costly
from heldout.stats import clusters
from heldout.stats.base import Floats, Ints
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


_GRADE = re.compile("score|reward|rating|grade|quality|acc|correct|pass|bleu|rouge|chrf|f1")


def cautions(
    assessed: Assessment, others: Sequence[Assessment], evidence: Evidence, policy: Policy
) -> Iterator[Note]:
    """`others` are the guards, further metrics, floors and ceilings."""
    metric = assessed.sample.metric
    if any(not each.inference.padding for each in (assessed, *others)):
        message = (
            "As --method t asks, this makes the usual assumptions: it does not allow for a rare "
            "large loss that these cases happen to lack."
        )
        yield Note("usual_assumptions", message)
    ranges = {
        each.sample.metric.name: " to ".join(map(phrases.number, each.assumed_range))
        for each in (assessed, *others)
        if each.assumed_range
    }
    if ranges:
        spans = ", and ".join(f"{name} runs from {span}" for name, span in ranges.items())
        message = f"The test assumes that {spans}, going by the values seen."
        yield Note("assumed_range", message)
    open_ended = metric.bounds is None and not _GRADE.search(metric.name.casefold())
    assumed = not metric.lower_is_better and not policy.higher_is_better
    if assumed and (open_ended or sounds_costly(quantile(metric.name)[0])):
        message = f"More {metric.name} counts as better. If less is, add --lower-is-better."
        yield Note("direction", message)
    unmeasured = {
        each.sample.metric.name: each
        for each in (assessed, *others)
        if each.left_out and each.sample.metric.usage and not each.own_figure
    }
    for name, each in unmeasured.items():
        yield Note(
            "left_out",
            f"{name} is compared on the {each.n:,} cases measured in both arms; "
            f"{each.left_out:,} are left out.",
        )
    if evidence.primary.tallies is not None:  # Its gain is no sum of the cases' gains.
        return
    gains = np.nan_to_num(evidence.primary.gains)
    if evidence.primary.clusters is not None:
        yield from _concentration(
            gains, evidence.primary.clusters, evidence.cluster_names, "cluster"
        )
    for name, grouping in evidence.slices.items():
        yield from _concentration(gains, grouping.codes, grouping.values, f"slice {name} =")


def _concentration(gains: Floats, codes: Ints, values: Sequence[str], kind: str) -> Iterator[Note]:
    """Most of the gain comes from one group, and far more than its size explains."""
    if not len(values) or np.count_nonzero(gains) < 2 or gains.sum() <= 1e-9:
        return
    sums = np.maximum(0, np.bincount(codes, weights=gains))
    top = int(sums.argmax())
    share, size = float(sums[top] / sums.sum()), float((codes == top).mean())
    if share > max(0.5, min(1.5 * size, (1 + size) / 2)) and size < 1:
        part = "All" if share > 0.999 else f"{share:.0%}"
        yield Note(
            "concentrated_gain",
            f"{part} of the gain comes from the {kind} {quoted(values[top])}, "
            f"which has {size:.0%} of the cases.",
        )
