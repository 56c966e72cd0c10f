"""Where the marks of an interval plot go, in percent of its width, so that it fits any screen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from heldout.core import phrases
from heldout.report.tables import Span

_MARGIN = 6.0  # Room for the outer tick labels.
_MOST_TICKS = 5
_LONG_LABEL = 6
_FARTHEST = 1e300


@dataclass(frozen=True)
class Axis:
    """A scale with round ticks that covers some spans, and zero if they are differences."""

    low: float
    high: float
    step: float
    rate: bool
    differences: bool
    upward: bool = False

    @classmethod
    def of(cls, spans: Sequence[Span], *, differences: bool, upward: bool = False) -> Self:
        ends = (end for s in spans for end in (s.value, s.lower, s.upper, s.threshold))
        known = [_clamp(end) for end in ends if end is not None]
        known += [0.0] * (differences or not known)
        low, high = min(known), max(known)
        if high - low <= max(1e-9 * abs(high), 1e-300):
            room = abs(high) / 10 if abs(high) > 1e-290 else 0.1
            low, high = low - room, high + room
        unit = 10.0 ** math.floor(math.log10((high - low) / _MOST_TICKS))
        steps = (unit * size for size in (1, 2, 5, 10, 20))
        step = next(step for step in steps if len(_multiples(step, low, high)) <= _MOST_TICKS)
        return cls(low, high, step, spans[0].rate, differences, upward)

    def at(self, value: float) -> str:
        share = (_clamp(value) - self.low) / (self.high - self.low)
        share = 1 - share if self.upward else share  # SVG counts from the top.
        return f"{_MARGIN + share * (100 - 2 * _MARGIN):.2f}%"

    @property
    def ticks(self) -> list[tuple[str, str]]:
        """Each tick's place and label."""
        labels = {n: self._label(n * self.step) for n in _multiples(self.step, self.low, self.high)}
        crowded = len(labels) > 3 and max(map(len, labels.values())) > _LONG_LABEL
        kept = (n for n in labels if n % 2 == 0 or not crowded)
        return [(self.at(n * self.step), labels[n]) for n in kept]

    def _label(self, value: float) -> str:
        figure = phrases.number(100 * value if self.rate else value, 6)
        if self.differences:
            return "+" * (value > 0) + figure
        return figure + "%" * self.rate


def _multiples(step: float, low: float, high: float) -> range:
    return range(math.ceil(low / step), math.floor(high / step) + 1)


def _clamp(value: float) -> float:
    return max(-_FARTHEST, min(value, _FARTHEST))
