"""The command that sizes a suite."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from heldout.cli import flags, output
from heldout.core import phrases
from heldout.core.options import Files, Reading
from heldout.core.policy import Measurement, PowerOptions

if TYPE_CHECKING:
    from heldout.api.sizing import Power


def power(
    *pilots: str,
    margin: float | None = None,
    min_delta: float = 0.0,
    cases: str | None = None,
    reading: flags.ReadingFlags = Reading(),
    rates: Annotated[PowerOptions, Parameter(name="*", group="Rates")] = PowerOptions(),
    measurement: flags.MeasurementFlags = Measurement(),
    format: flags.FormatFlag = "text",
) -> None:
    """Say how many cases a question needs, and how small a gain a suite can detect.

    Example: `heldout power --gain 0.05 --discordant 0.2`

    Args:
        pilots: A baseline and a candidate run, to measure the noise on. Or state it instead.
        margin: Ask about the no_worse gate with this margin. The gain then defaults to 0.
        min_delta: The gain that the better gate must show.
        cases: A suite, to learn what it and its held-out side can detect.
    """
    from heldout.api.sizing import size_up

    policy = measurement.asking(margin=margin, min_delta=min_delta)
    found = size_up(pilots, reading.into(Files, cases=cases), policy, rates)
    output.show(found, format, _describe_answers(found), _describe_assumptions(found))


def _describe_answers(found: "Power") -> Iterator[str]:
    rate = found.discordant is not None
    bar = phrases.amount(found.threshold, rate)
    goal = f"a loss under {bar}" if found.threshold < 0 else f"a gain above {bar}"
    goal = goal if found.threshold else "a gain"
    if found.cases is not None:
        yield (
            f"It takes {found.cases:,} cases to show {goal} if the true difference is "
            f"{phrases.change(found.gain, rate)}. A corpus of {found.corpus:,} holds out enough."
        )
    for name, reach in (("The whole suite", found.suite), ("Its held-out side", found.held_out)):
        if reach is not None:
            can = f"cannot reliably show {goal}"
            if reach.gain is not None:
                least = phrases.change(reach.gain, rate)
                can = f"can show {goal} if the true difference is {least} or better"
            yield f"{name} ({phrases.count(reach.cases, 'case')}) {can}."
    if found.run is not None:
        yield (
            f"At a true difference of {phrases.change(found.run.gain, rate)}, heldout run stops on "
            f"average after about {found.run.cases_run:,} of {found.run.cases_total:,} cases."
        )


def _describe_assumptions(found: "Power") -> Iterator[str]:
    noise = f"differences with a standard deviation of {phrases.number(found.sd or 0)}"
    if found.discordant is not None:
        noise = f"the arms differing on {found.discordant:.1%} of cases"
    recipe = [f"{100 * found.power:g}% power", f"one-sided alpha {found.alpha:g}"]
    if found.looks > 1:
        recipe.append(f"shared by {found.looks:,} looks")
    recipe.append(f"{noise} ({found.source})")
    if found.design_effect > 1:
        recipe.append(f"design effect {found.design_effect:.2f}")
    yield f"{'Exact' if found.exact else 'Approximate'}, for {', '.join(recipe)}."
    if found.range_assumed:
        width = phrases.number(found.range or 0)
        yield f"The scores are assumed to span {width}. If they have a range, give --range."
    if found.source == "assumed":
        yield "Give two pilot runs to measure that share, or state it with --discordant."
