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
