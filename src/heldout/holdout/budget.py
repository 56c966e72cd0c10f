"""How a hold-out's alpha is shared among its looks, and what those looks can show."""

from dataclasses import dataclass, replace
from typing import ClassVar

from msgspec import Struct

from heldout.core import phrases
from heldout.core.findings import Finding
from heldout.core.policy import Policy
from heldout.core.report import Lasting
from heldout.holdout import lasting
from heldout.stats.binary import Melded
from heldout.stats.power import detectable_gain, fewest_to_pass, rough_gap

_DISCORDANT = 0.2  # The share of cases on which the arms are assumed to differ.
_LARGE_GAIN = 0.15  # Few changes gain this much.
_RENEWAL_FACTOR = 1.5  # New cases are due once a look needs so many times the first one's gain.


class Releases(Struct, frozen=True, kw_only=True):
    """How many looks a year of weekly changes may be expected to pass, on yes/no scores.

    Attributes:
        half_held_out: With half of all cases held out. None if that is no better.
        doubled: With twice as many held-out cases.
    """

    expected: float
    half_held_out: float | None
    doubled: float


@dataclass(frozen=True)
class Outlook:
    """`gain` is for yes/no scores. `renew_in` counts the looks until new cases are due."""

    gain: float | None = None
    renew_in: int | None = None
    warnings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Budget:
    """So many looks, each at an equal share of alpha. A pass closes the cycle.

    Attributes:
        one_bit: Whether nothing but a look's pass or not passed may depend on held-out scores.
            Then no refusal that a score causes is free, or even shown.
    """

    policy: Policy
    looks: int
    one_bit: ClassVar[bool] = False

    def next_policy(self, used: int = 0, *, closing: bool = False) -> Policy:
        """Return the policy of the look after `used` others."""
        # The regression gate passes unless a drop is shown, so a smaller alpha would loosen it.
        shares = 1 if self.policy.rule.test == "tripwire" else self.looks
        return replace(self.policy, alpha=self.policy.alpha / shares, split="heldout")

    def closes(self, look: int, *, passed: bool, asked: bool) -> bool:
        """Return whether this look closes the cycle, and so shows its figures."""
        return passed or look >= self.looks

    def answer(self, look: int, *, passed: bool) -> Finding:
        """Return the reason in the report of a look that leaves the cycle open."""
        return Finding("not_passed", left=self.looks - look)

    def report_field(self, spent: int, *, screened_out: bool = False) -> Lasting | None:
        return None

    def releases(self, held_out: int, total: int, used: int = 0) -> Releases | None:
        """Return what a year affords with so many independent cases, if the hold-out lasts."""
        return None

    def fewest_cases(self, used: int = 0) -> int:
        """Return how many independent held-out cases it takes before any candidate can pass."""
        policy = self.next_policy(used)
        if policy.rule.test == "tripwire" and policy.max_broken is not None:
            return policy.fewest_cases
        return max(policy.fewest_cases, fewest_to_pass(policy.alpha))

    def outlook(self, cases: int, used: int) -> Outlook:
        """Return what so many independent held-out cases can show, after `used` looks."""
        policy = self.next_policy(used)
        if not policy.rule.shows_gain or policy.range:
            return Outlook()
        threshold, warning = policy.threshold, None
        gain = detectable_gain(cases, _DISCORDANT, policy.alpha, threshold=threshold)
        if threshold and Melded(cases, 0, cases).p(threshold) >= policy.alpha:
            warning = Finding("min_delta_out_of_reach", threshold=threshold, cases=cases)
        elif gain is None or gain >= _LARGE_GAIN:
            size = phrases.amount(gain or _DISCORDANT, True)
            warning = Finding("low_power" if gain else "low_power.over", cases=cases, gain=size)
        return Outlook(gain, warnings=(warning,) if warning else ())


class LastingBudget(Budget):
    """Each look at half the level of the last. The cycle stays open until it is asked to close."""

    one_bit = True

    def next_policy(self, used: int = 0, *, closing: bool = False) -> Policy:
        return replace(lasting.policy_of(self.policy, used + 1, closing=closing), split="heldout")

    def closes(self, look: int, *, passed: bool, asked: bool) -> bool:
        return asked

    def answer(self, look: int, *, passed: bool) -> Finding:
        return Finding("passed" if passed else "not_passed.lasting")

    def report_field(self, spent: int, *, screened_out: bool = False) -> Lasting:
        return Lasting(screened_out=screened_out, looks_spent=spent)

    def releases(self, held_out: int, total: int, used: int = 0) -> Releases | None:
        if not held_out or not self.policy.rule.shows_gain:
            return None
        expected, half, doubled = (
            round(lasting.releases_a_year(cases, self.policy.alpha, used), 1)
            for cases in (held_out, total // 2, 2 * held_out)
        )
        return Releases(
            expected=expected, half_held_out=half if half > expected else None, doubled=doubled
        )

    def outlook(self, cases: int, used: int) -> Outlook:
        outlook = super().outlook(cases, used)
        gaps = [rough_gap(1, 1, self.next_policy(n).alpha) for n in range(self.looks)]
        renew_in = max(0, sum(gap < _RENEWAL_FACTOR * gaps[0] for gap in gaps) - used)
        due = Finding("renewal_due", looks=used, factor=_RENEWAL_FACTOR, step=Finding("step.renew"))
        warnings = outlook.warnings if renew_in else (*outlook.warnings, due)
        return Outlook(outlook.gain, renew_in, warnings)
