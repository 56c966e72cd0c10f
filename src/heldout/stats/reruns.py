"""Which cases really broke: Fisher's exact test on fresh reruns, with Holm's correction."""

from collections.abc import Sequence
from math import comb

from heldout.stats.multiple import holm

_USUAL = 10


def reruns_needed(suspects: int, alpha: float) -> int:
    """Ten, or as many more as it takes for an always-to-never break to be named."""
    reruns = _USUAL
    while comb(2 * reruns, reruns) * alpha < suspects:
        reruns += 1
    return reruns


def fisher(baseline: int, candidate: int, reruns: int) -> float:
    """The chance that the baseline has so many of the passes, if the arms are alike."""
    passes = baseline + candidate
    most = min(reruns, passes)
    ways = sum(comb(reruns, i) * comb(reruns, passes - i) for i in range(baseline, most + 1))
    return ways / comb(2 * reruns, passes)


def broken(passes: Sequence[tuple[int, int]], reruns: int, alpha: float) -> list[bool]:
    """From each suspect's passes in both arms. Any is wrongly named with a chance under alpha."""
    return [p <= alpha for p in holm([fisher(*both, reruns) for both in passes])]
