"""Findings without what they tell of held-out cases. Parameters are hidden by their type."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from heldout.core.findings import Finding, Refusal
from heldout.core.wording import CASE_DATA, FIGURES, Mask


def without_case_data(finding: Finding, but: Collection[str] = ()) -> Finding:
    return finding.hiding(Mask(CASE_DATA, but))


def without_values(finding: Finding) -> Finding:
    """Return the finding with no case's content, and no figure computed from the cases."""
    return finding.hiding(Mask(CASE_DATA | FIGURES))


@contextmanager
def refusals(context: str | None = None, *, with_place: bool = False) -> Iterator[None]:
    """Hide the values in any refusal, and drop its choices, which have values and figures too.

    `context` says which cases were being read. A place in a file shows which case is at fault.
    """
    try:
        yield
    except Refusal as refusal:
        cause = without_values(refusal.finding)
        # A fix whose values are hidden cannot be typed, so say who can find them.
        hidden = Finding("hidden_values") if cause.fix != refusal.finding.fix else None
        where, context = refusal.where if with_place else None, context and f"{context}, "
        raise Refusal.of("masked", where, cause=cause, context=context, hidden=hidden) from None
