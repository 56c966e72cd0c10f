"""The part of each output that was graded."""

from collections.abc import Sequence

from heldout.engine.evidence.pairing import Pairing
from heldout.engine.scoring.assignment import Assignment
from heldout.model.policy import Policy
from heldout.oracles import Output
from heldout.oracles.fields import Fields
from heldout.oracles.number import Number
from heldout.oracles.regex_pool import RegexPool


def extracted(
    pairing: Pairing, policy: Policy, outputs: Sequence[tuple[int, str]]
) -> list[str | None]:
    """For each case and its text, the answer: "" if it has none, None if it is graded whole."""
    cases = sorted({case for case, _ in outputs})
    assigned = Assignment(pairing, pairing.cases[cases], Assignment.of(pairing, policy).default)
    oracles = dict(zip(cases, assigned.oracles, strict=True))
    texts: Sequence[str | None] = [text for _, text in outputs]
    if policy.extract is not None:
        with RegexPool(policy.regex_budget) as workers:
            whole = [text for _, text in outputs]
            texts = workers.first.extract(policy.extract, whole, lambda _: ("--extract", None))
    found: list[str | None] = []
    for (case, _), text in zip(outputs, texts, strict=True):
        oracle = oracles[case]
        if policy.extract is not None and "text" in oracle.reads:
            found.append(text or "")
        elif isinstance(oracle, Number | Fields):
            found.append(oracle.found(Output(text or "")) or "")
        else:
            found.append(None)
    return found
