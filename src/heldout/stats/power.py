"""How many cases a question needs."""

import math

from scipy.special import ndtri


def rough_cases(
    gap: float, sd: float, alpha: float, power: float = 0.8, padding: float = 0.0
) -> int:
    """The normal approximation to the cases that show a mean `gap` above its threshold.

    `padding` is what the method gives away per case count: about twice the score range for the
    sign test, three times for the bounded method, and nothing for the paired t.
    """
    z = float(ndtri(power) - ndtri(alpha))
    return math.ceil(min(1e15, (z * min(sd / gap, 1e9)) ** 2 + padding / gap))
