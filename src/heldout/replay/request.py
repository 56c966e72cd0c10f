"""What `heldout replay` was asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from heldout.core.findings import Refusal
from heldout.core.policy import Policy


@dataclass(frozen=True, kw_only=True)
class ReplayRequest:
    """The command's flags, under their own names."""

    cases: Sequence[str]
    experiences: Sequence[str]
    baseline: str
    candidate_outputs: str
    candidate: str
    genome: str | None = None
    labels: Sequence[str] = ()
    split: Literal["holdout", "dev"] = "holdout"
    gate: str = "offline_eval"
    min_cases: int = 20
    min_delta: float = 0.0
    max_sign_p: float = 0.05
    salt_source: str | None = None
    salt_at: str | None = None
    at: str | None = None

    @property
    def paths(self) -> list[str]:
        single = [self.baseline, self.candidate_outputs, self.candidate, self.genome]
        return [*self.cases, *self.experiences, *filter(None, single), *self.labels]

    @property
    def thresholds(self) -> dict[str, float]:
        """The policy as eval-run/v1 states it."""
        return {
            "min_cases": self.min_cases,
            "min_delta": self.min_delta,
            "max_sign_p": self.max_sign_p,
        }

    def policy(self) -> Policy:
        if not 0 < self.max_sign_p <= 1:
            raise Refusal.of("bad_option.max_sign_p", max_sign_p=self.max_sign_p)
        return Policy(
            gate=self.gate,
            alpha=self.max_sign_p,
            min_delta=self.min_delta,
            min_cases=self.min_cases,
            split="heldout" if self.split == "holdout" else "optimize",
        )
