"""What the cycle's commands print for people."""

import json
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from heldout.cli import output
from heldout.model import phrases
from heldout.render import PlainFormat

if TYPE_CHECKING:
    from heldout.cycle.look.status import Status
    from heldout.cycle.sealing.balance import Balance
    from heldout.cycle.sealing.sealing import Summary

_FEW = 10  # Cases to a value.
_MOST = 2  # Fields to a table, besides those asked for.


def _can_show(gain: float | None) -> list[tuple[str, str]]:
    if gain is None:
        return []
    size = phrases.amount(gain, True)
    return [("can show", f"a gain of {size}, if yes/no scores differ on 20% of cases")]


def _balance(result: "Summary", by: Collection[tuple[str, ...]]) -> Iterator[list[str]]:
    """What is worth changing about the split, and what was asked about it."""
    cases = result.optimize + result.held_out
    drawn = result.recorded or result.added < cases
    redraw = " That now takes `heldout seal --redraw`." * drawn
    asked = [each for each in result.balance if set(each.fields) in map(set, by)]
    others = [each for each in result.balance if each not in asked]
    # A value that few cases have marks near copies, and one that many have is a kind of case.
    alike = [each for each in others if each.values * _FEW >= cases and each.twins]
    kinds = [each for each in others if each.values * _FEW < cases and len(each.fields) == 1]
    missed = [each for each in kinds if each.untested]

    if shown := [*asked, *sorted(alike, key=lambda each: -each.values)[:_MOST]]:
        rows = [(f"same {_named(e)}", f"{e.twins:,} of {result.held_out:,}") for e in shown]
        lines = ["Held-out cases that match an optimize case:", *output.table(rows)]
        if first := next((each for each in shown if each.twins), None):
            lines.append(
                "If learning one such case gives away the other, keep them on one side: set "
                f"group = {json.dumps(first.fields, ensure_ascii=False)} under [split].{redraw}"
            )
        yield lines
    if shown := [*asked, *missed[:_MOST]]:
        rows = [(_named(each), f"{each.untested:,} of {each.values:,} values") for each in shown]
        lines = ["Never tested, because no held-out case has them:", *output.table(rows)]
        if first := next((each for each in shown if each.untested), None):
            lines.append(
                "To test each value that several cases have, set "
                f"stratify = {json.dumps(first.fields, ensure_ascii=False)} under [split].{redraw}"
            )
        yield lines


def _named(balance: "Balance") -> str:
    return " and ".join(balance.fields)


def summary(
    result: "Summary", format: PlainFormat, headline: str, by: Collection[tuple[str, ...]] = ()
) -> None:
    fresh = f", of which {result.judged:,} are fresh" if result.judged != result.held_out else ""
    rows = [
        ("optimize", phrases.count(result.optimize, "case")),
        ("held out", phrases.count(result.held_out, "case") + fresh),
    ]
    if 0 < result.added < result.optimize + result.held_out:
        rows.append(("new", phrases.count(result.added, "case")))
    looks = "lasting: each at half the level of the last" if result.lasting else f"{result.looks:,}"
    rows.append(("looks", looks if result.state == "open" else "none left"))
    rows += _can_show(result.detectable_gain)
    if result.vault:
        rows.append(("vault", result.vault))
    blocks = output.table(rows), *_balance(result, by), output.warnings(result.warnings)
    output.show(result, format, [headline], *blocks, [f"Next: {result.next}"])


def status(result: "Status", format: PlainFormat) -> None:
    verdict = (result.verdict or "").replace("_", " ")
    looks = phrases.count(result.looks, "look")
    left = f"with {result.looks_left:,} of {looks} left"
    if result.lasting:
        left = f"and lasting, with {phrases.count(result.looks_spent, 'look')} spent"
    headline = {
        "unsealed": "is not sealed yet",
        "open": f"is open{' ' if result.lasting else ', '}{left}",
        "closed": f"is closed: {verdict}",
        "void": "is invalid, because held-out cases were peeked at",
    }[result.state]
    exposed = f", {result.exposed:,} of them exposed" if result.exposed else ""
    vault = ", in a vault" if result.vault else ""
    rows = [
        ("optimize", phrases.count(result.optimize, "case")),
        ("held out", phrases.count(result.held_out, "case") + exposed + vault),
    ]
    if result.lasting and result.level is not None:
        rows.append(("next look", f"at alpha {result.level:.3g}"))
    rows += _can_show(result.detectable_gain)
    if result.renew_in:
        rows.append(("new cases", f"due after {phrases.count(result.renew_in, 'more look')}"))
    output.show(
        result,
        format,
        [f"The cycle {result.cycle} {headline}."],
        output.table(rows if result.history else []),
        output.table([(event.at, event.kind, event.summary) for event in result.history[-10:]]),
        output.warnings(result.warnings),
        [f"Next: {result.next}"],
    )
