"""What a hold-out can still show, from its size and the level of its next look."""

from dataclasses import dataclass

from heldout.cycle.record.plan import Plan
from heldout.model import phrases
from heldout.model.findings import Note
from heldout.stats.binary import Melded
from heldout.stats.power import detectable_gain, rough_gap

DISCORDANT = 0.2
RENEW = (
    "Add cases with `heldout seal --new-cases heldout`, then start a new generation on them with "
    "`heldout next NAME`."
)

_LARGE = 0.15  # Few changes gain this much.
_WORN = 1.5  # A generation is due once a look needs so many times the gain that its first did.


@dataclass(frozen=True)
class Outlook:
    """`gain` is for yes/no scores. `renew_in` counts the looks until new cases are due."""

    gain: float | None = None
    renew_in: int | None = None
    warnings: tuple[Note, ...] = ()


def of(plan: Plan, cases: int, used: int) -> Outlook:
    """For so many independent held-out cases, after `used` looks at them."""
    policy, gain, warnings = plan.look_policy(used), None, []
    if policy.rule.shows_gain and not policy.range:
        gain = detectable_gain(cases, DISCORDANT, policy.alpha, threshold=policy.threshold)
        if policy.threshold and Melded(cases, 0, cases).p(policy.threshold) >= policy.alpha:
            message = (
                f"If scores run from 0 to 1, no candidate can show a min_delta of "
                f"{policy.threshold:g} on {phrases.count(cases, 'case')}. 0.05 is five points."
            )
            warnings.append(Note("min_delta_out_of_reach", message))
        elif gain is None or gain >= _LARGE:
            size = phrases.amount(gain or DISCORDANT, True)
            message = (
                f"Power is low: if scores are yes/no, {phrases.count(cases, 'fresh held-out case')}"
                f" can show only a gain of {size if gain else 'over ' + size}. Add cases before "
                "you spend a look."
            )
            warnings.append(Note("low_power", message))
    renew_in = max(0, _good_looks(plan) - used) if plan.lasting else None
    if renew_in == 0:
        message = (
            f"New cases are due: after {phrases.count(used, 'look')}, a pass takes at least "
            f"{_WORN:g} times the gain that the first did. {RENEW}"
        )
        warnings.append(Note("renewal_due", message))
    return Outlook(gain, renew_in, tuple(warnings))


def _good_looks(plan: Plan) -> int:
    gaps = [rough_gap(1, 1, plan.look_policy(used).alpha) for used in range(plan.most_looks)]
    return sum(gap < _WORN * gaps[0] for gap in gaps)
