"""What a report says of a saved baseline, and of the suite's edits since."""

from typing import Literal

from msgspec import Struct


class Noise(Struct, frozen=True, kw_only=True):
    """How two single runs of one system differ, from the repeats of `cases` cases.

    `differ` is the share of cases on which they do, `floor` the difference in the mean that noise
    exceeds with a chance of alpha, and `worse` how many cases get worse by noise alone.
    """

    cases: int
    flaky: int
    differ: float
    floor: float
    worse: float


class Saved(Struct, frozen=True, kw_only=True):
    """The save that @NAME stood for. It is the `step`-th, counting its `anchor` as the first."""

    name: str
    save: str
    saved_at: str
    commit: str | None
    anchor: str
    step: int


class SuiteEdits(Struct, frozen=True):
    """The ids of the cases that changed since the baseline ran. None of them is compared."""

    added: tuple[str, ...] = ()
    edited: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()


class Drift(Struct, frozen=True, kw_only=True):
    """A run against the anchor, on the cases that they share. The interval is at 1 - 2 alpha."""

    n: int
    anchor: float | None
    candidate: float | None
    delta: float | None
    lower: float | None
    upper: float | None
    alpha: float
    verdict: Literal["pass", "fail", "insufficient"]


class Point(Struct, frozen=True, kw_only=True):
    """One save of a history. `[lower, upper]` bounds its own score, at level 1 - 2 alpha.

    `drift` holds it against its anchor. Its verdict is `fail` if it has drifted, which is tested at
    a stricter level than that of its interval. It is null for an anchor, and under another ruler.
    """

    save: str
    saved_at: str
    commit: str | None
    model: str | None
    anchor: bool
    n: int
    holes: int
    score: float | None
    lower: float | None
    upper: float | None
    drift: Drift | None


class FlakyCase(Struct, frozen=True):
    """`flakiness` is the chance that two runs of the system disagree on the case."""

    id: str
    flakiness: float


class History(Struct, frozen=True, kw_only=True):
    """A baseline's saves, oldest first: heldout-history/v1.

    `drop_began` estimates the first save of a drift that still stands. `noise` and `flaky` come
    from the latest save with repeats, `noise_save`.
    """

    schema: Literal["heldout-history/v1"] = "heldout-history/v1"
    name: str
    metric: str
    rate: bool
    lower_is_better: bool
    alpha: float
    anchor: str
    drop_began: str | None
    noise: Noise | None
    noise_save: str | None
    flaky: tuple[FlakyCase, ...]
    never_passed: tuple[str, ...]
    warnings: tuple[str, ...]
    saves: tuple[Point, ...]
