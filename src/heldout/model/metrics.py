"""What a report says of metrics beyond the one mean that it tests."""

from typing import Literal

from msgspec import Struct


class LimitResult(Struct, frozen=True, kw_only=True):
    """A floor or a ceiling. `[lower, upper]` bounds the candidate's own figure, at 1 - 2 alpha."""

    metric: str
    kind: Literal["floor", "ceiling"]
    limit: float
    n: int
    candidate: float | None
    lower: float | None
    upper: float | None
    p: float
    clusters: int | None
    method: str
    alpha: float
    rate: bool
    left_out: int
    assumed_range: tuple[float, float] | None = None
    verdict: Literal["pass", "fail", "insufficient"]


class ClassChange(Struct, frozen=True):
    """A class whose own F1 moved. `n` cases expect it. The change is not tested."""

    label: str
    n: int
    baseline: float
    candidate: float
    delta: float


class Resampling(Struct, frozen=True):
    """How the bootstrap drew. `signatures` has sacreBLEU's settings, by metric."""

    seed: int
    resamples: int
    signatures: dict[str, str]


class Preference(Struct, frozen=True, kw_only=True):
    """Pairwise judgments: of the arms against each other, or else of each `against` a third.

    `position_bias` runs from -1 (the judge always picks the second answer) to 1 (always the
    first). It is null if the order is unknown or never varies.
    """

    against: str | None
    pairs: int
    both_orders: int
    position_bias: float | None


class OtherMetric(Struct, frozen=True, kw_only=True):
    """A metric that both runs hold and nothing tested, on the `n` cases that have it in both.

    `lower_is_better` is null where neither the log nor the name settles it.
    """

    metric: str
    n: int
    baseline: float
    candidate: float
    delta: float
    rate: bool
    lower_is_better: bool | None
    tested: bool = False
