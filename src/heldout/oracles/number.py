"""The answer as a number, compared exactly."""

import re
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import Annotated

from msgspec import Meta

from heldout.oracles.base import Oracle, Output

_SEPARATOR = r"(?:,|\{,\}|\\,|[\u00a0\u2009\u202f])"
_NUMBER = re.compile(
    rf"""
    (?P<minus> (?<![0-9A-Za-z)\]%-]) [-\u2212\u2013]   # Not the dash of 10-12.
        (?: \\?[$€£¥₹] | \*\* | \\boxed\{{ )* )?
    (?P<digits>
        (?: [1-9][0-9]{{0,2}} (?:{_SEPARATOR}[0-9]{{3}}(?![0-9]))+ | [0-9]+ ) (?:\.[0-9]+)?
        | (?<![0-9A-Za-z.)]) \.[0-9]+
    )
    (?P<exponent> [eE][-+]?[0-9]{{1,3}} (?![0-9]) )?
    (?: / (?P<over> [1-9][0-9]* (?:\.[0-9]+)? ) )?
    """,
    re.VERBOSE,
)
_FRACTION = re.compile(r"\\[dt]?frac\{(-?[0-9.]+)\}\{([1-9][0-9.]*)\}")
# What makes a number only a part of an expression: x^2, \sqrt{2}, \frac{x}{2}, 3\pi, 2^n.
_PART_BEFORE = re.compile(r"(?:\^[{(]?|(?:sqrt|√)[{(]?|frac\{?|\}\{)$")
_PART_AFTER = re.compile(r" ?(?:\\pi|π|\\sqrt|√)|\^(?!\{?\\circ)")
_BEFORE_ANSWER = re.compile(r"\n|: |####|answer is", re.IGNORECASE)
_LONGEST = 2000  # Arithmetic on a runaway string of digits takes quadratic time.


def _value(match: re.Match[str]) -> Fraction | None:
    text, (start, end) = match.string, match.span()
    is_part = _PART_BEFORE.search(text, max(0, start - 6), start) or _PART_AFTER.match(text, end)
    if is_part or len(match[0]) > _LONGEST:
        return None
    digits = re.sub(_SEPARATOR, "", match["digits"]) + (match["exponent"] or "")
    value = Fraction(Decimal(digits)) / Fraction(Decimal(match["over"] or 1))
    return -value if match["minus"] else value


def _numbers(text: str) -> list[re.Match[str]]:
    return list(_NUMBER.finditer(_FRACTION.sub(r"\1/\2", text)))


def _last(text: str) -> Fraction | None:
    for line in reversed(text.splitlines()):
        if found := _numbers(line):
            return _value(found[-1])
    return None


def _only(text: str) -> Fraction | None:
    found = _numbers(text)
    return _value(found[0]) if len(found) == 1 else None


def _answer(output: Output) -> Fraction | None:
    return _only(output.text) if output.extracted else _last(output.text)


@dataclass(frozen=True)
class Number(Oracle):
    """`expected` is a number, or a worked solution that ends by stating one."""

    kind = "number"
    version = 1

    expected: str | int | float
    tolerance: Annotated[float, Meta(ge=0, le=1e300)] = 0.0

    def __post_init__(self) -> None:
        _ = self._target

    @cached_property
    def _target(self) -> Fraction:
        text = str(self.expected).strip()
        for part in (text, _BEFORE_ANSWER.split(text)[-1]):
            if (target := _only(part)) is not None:
                return target
        raise ValueError("expected is not one number, nor a solution that ends with one")

    def found(self, output: Output) -> str | None:
        """The number that is graded."""
        answer = _answer(output)
        return None if answer is None else str(Decimal(answer.numerator) / answer.denominator)

    def grade(self, output: Output) -> float:
        answer = _answer(output)
        if answer is None or not self.tolerance:
            return answer == self._target
        return abs(answer - self._target) <= Fraction(str(self.tolerance))
