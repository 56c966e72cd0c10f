"""The ten oracles that agent-harness's records also have."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from heldout.oracles.base import Oracle, Output

Filled = Annotated[str, Meta(min_length=1)]
Strings = Annotated[tuple[Filled, ...], Meta(min_length=1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1)]


@dataclass(frozen=True)
class Exact(Oracle):
    kind = "exact"
    version = 1

    expected: str

    def grade(self, output: Output) -> float:
        return output.text.strip() == self.expected.strip()


@dataclass(frozen=True)
class _Contains(Oracle):
    version = 1
    expects = "needles"

    needles: Strings

    def _found(self, output: Output) -> Iterator[bool]:
        return map(output.text.casefold().__contains__, map(str.casefold, self.needles))


@dataclass(frozen=True)
class ContainsAll(_Contains):
    kind = "contains_all"

    def grade(self, output: Output) -> float:
        return all(self._found(output))


@dataclass(frozen=True)
class ContainsNone(_Contains):
    kind = "contains_none"

    def grade(self, output: Output) -> float:
        return not any(self._found(output))


@dataclass(frozen=True)
class Regex(Oracle):
    kind = "regex"
    version = 1
    expects = "pattern"

    pattern: Filled

    def grade(self, output: Output) -> float:
        raise TypeError("only the regex worker may run a user's pattern")


@dataclass(frozen=True)
class Abstain(Oracle):
    kind = "abstain"
    version = 1
    reads = ("abstained",)
    expects = "expected_abstain"

    expected_abstain: bool

    def grade(self, output: Output) -> float:
        return output.abstained == self.expected_abstain


@dataclass(frozen=True)
class Numeric(Oracle):
    kind = "numeric"
    version = 1
    reads = ("value",)

    at_least: int | float = -math.inf
    at_most: int | float = math.inf

    def __post_init__(self) -> None:
        if not (self.at_least > -math.inf or self.at_most < math.inf):
            raise ValueError("it needs at_least or at_most (to compare with expected, use number)")
        if self.at_least != self.at_least or self.at_most != self.at_most:
            raise ValueError("a bound is NaN")

    def grade(self, output: Output) -> float:
        return output.value is not None and self.at_least <= output.value <= self.at_most


@dataclass(frozen=True)
class SetMatch(Oracle):
    kind = "set_match"
    version = 1
    reads = ("items",)
    expects = "expected_items"

    expected_items: tuple[Filled, ...] = ()
    forbidden_items: tuple[Filled, ...] = ()
    min_recall: Share = 1.0
    min_precision: Share = 0.0

    def __post_init__(self) -> None:
        if not self.expected_items and not self.forbidden_items:
            raise ValueError("it needs expected_items or forbidden_items")

    def grade(self, output: Output) -> float:
        expected, returned = set(self.expected_items), set(output.items)
        hits = len(expected & returned)
        return (
            (hits / len(expected) if expected else 1) >= self.min_recall
            and (hits / len(returned) if returned else 0) >= self.min_precision
            and returned.isdisjoint(self.forbidden_items)
        )


@dataclass(frozen=True)
class RankedRecall(Oracle):
    kind = "ranked_recall"
    version = 1
    reads = ("items",)
    expects = "expected_items"

    expected_items: Strings
    k: Count
    min_recall: Share = 1.0

    def grade(self, output: Output) -> float:
        return self.recall(output.items) >= self.min_recall

    def recall(self, items: Sequence[str]) -> float:
        expected = set(self.expected_items)
        return len(expected.intersection(items[: self.k])) / len(expected)

    def reciprocal_rank(self, items: Sequence[str]) -> float:
        """Over the whole list, not only its first k."""
        expected = set(self.expected_items)
        return next((1 / rank for rank, item in enumerate(items, 1) if item in expected), 0.0)


@dataclass(frozen=True)
class Procedure(Oracle):
    kind = "procedure"
    version = 1
    reads = ("completed", "turns", "recovered")

    max_turns: Count | None = None
    require_recovery: bool = False

    def grade(self, output: Output) -> float:
        if not output.completed or (self.require_recovery and not output.recovered):
            return False
        if self.max_turns is None:
            return True
        return math.nan if output.turns is None else output.turns <= self.max_turns


@dataclass(frozen=True)
class Judge(Oracle):
    kind = "judge"
    version = 1
    reads = ()

    def grade(self, output: Output) -> float:
        raise TypeError("a judge's grades come from its labels")


RECORD_ORACLES: tuple[type[Oracle], ...] = (
    Exact,
    ContainsAll,
    ContainsNone,
    Regex,
    Abstain,
    Numeric,
    SetMatch,
    RankedRecall,
    Procedure,
    Judge,
)
