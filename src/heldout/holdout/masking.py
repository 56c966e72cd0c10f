"""Findings without what they tell of held-out cases. Parameters are hidden by their type."""

from collections.abc import Collection

from heldout.core.findings import Finding, Refusal
from heldout.core.wording import CASE_DATA, FIGURES, Mask


def without_case_data(finding: Finding, but: Collection[str] = ()) -> Finding:
    return finding.hiding(Mask(CASE_DATA, but))


def without_values(finding: Finding) -> Finding:
    """Return the finding with no case's content, and no figure computed from the cases."""
    return finding.hiding(Mask(CASE_DATA | FIGURES))


def refusal(raised: Refusal, side: str, where: str | None = None) -> Refusal:
    """A remedy whose values are hidden cannot be typed, so say who can find them."""
    cause = without_values(raised.finding)
    hidden = Finding("hidden_values") if cause.fix != raised.finding.fix else None
    return Refusal.of("masked", where, cause=cause, side=side, hidden=hidden)
