"""How `run` spends its cases, and what its report says of that."""

import math
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from heldout.model.errors import Refusal
from heldout.model.options import Options, flag

Stopped = Literal["decided", "futile", "budget", "complete"]


class RunInfo(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How far a run went.

    `cost` is the sum of the `cost` that the arms reported, and `reruns` how often the cases that
    got worse were run again.
    """

    cases_run: int
    cases_total: int
    looks: int
    order_seed: int
    stopped: Stopped
    cost: float | None = None
    topped_up: bool = False
    reruns: int | None = None


@dataclass(frozen=True, kw_only=True)
class Running(Options):
    """How the cases are run.

    Attributes:
        work: A folder that keeps finished batches. The same command resumes from it.
        order_seed: Repeat an order of the cases. Default: a new one for each new run.
        batches: The most batches to run, for a harness that is slow to start. Default: up to 19.
        max_cases: Start no batch that would take the run past so many cases.
        max_cost: Start no batch that is likely to take the reported cost past this.
        timeout: The seconds that a command may take on one batch.
        no_early_stop: Run every case, and look once.
        go_on: Continue although a pass has become unlikely.
        reserve: Keep a tenth of alpha for one later --top-up.
        reserve_trials: How often a top-up that adds no cases runs every case again.
        top_up: Extend an insufficient --reserve run, once, with more cases or trials.
        confirm_broken: Rerun the cases that got worse ten times, to tell broken from flaky.
    """

    work: str | None = None
    order_seed: int | None = None
    batches: int | None = None
    max_cases: int | None = None
    max_cost: float | None = None
    timeout: float | None = None
    no_early_stop: bool = False
    go_on: bool = False
    reserve: bool = False
    reserve_trials: int = 1
    top_up: bool = False
    confirm_broken: bool = False

    def __post_init__(self) -> None:
        for name in ("batches", "max_cases", "max_cost", "timeout", "reserve_trials"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise Refusal(f"{flag(name)} is {value}", "It must be above 0.")
        if self.order_seed is not None and not 0 <= self.order_seed < 2**63:
            raise Refusal(f"--order-seed is {self.order_seed}", "It must be from 0 to 2^63 - 1.")
        if self.reserve_trials != 1 and not (self.reserve or self.top_up):
            raise Refusal("--reserve-trials is for a later top-up", "Add --reserve.")
        if self.top_up and self.work is None:
            raise Refusal("--top-up extends an earlier run", "Give that run's folder with --work.")
