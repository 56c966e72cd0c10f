"""The one way from two runs to findings: measure, decide, describe.

What a saved baseline adds to each step is imported only by a comparison that has one.
"""

from dataclasses import replace

from heldout.baselines.save import saved
from heldout.core import progress
from heldout.core.policy import Policy
from heldout.engine import decision as gates
from heldout.engine.describe import Evaluation, describe, report_id
from heldout.engine.measure import Inputs, Measured
from heldout.engine.measure import measure as _as_given
from heldout.engine.paired import Evidence

__all__ = ["Evaluation", "Inputs", "decide", "describe", "evaluate", "measure", "report_id"]


def measure(inputs: Inputs, policy: Policy) -> Measured:
    """Pair, select, score and fold. Raises `Refusal` if the inputs cannot be trusted."""
    if not (saved(inputs.baseline) or saved(inputs.candidate) or policy.shared_cases):
        return _as_given(inputs, policy)
    from heldout.baselines import comparison

    return comparison.measure(inputs, policy)


def decide(evidence: Evidence, policy: Policy, *, sealed: bool = False) -> gates.Decision:
    if evidence.past is None:
        return gates.decide(evidence, policy, sealed=sealed)
    from heldout.baselines import anchor

    return anchor.decide(evidence, policy, sealed=sealed)


def evaluate(inputs: Inputs, policy: Policy, *, with_text: bool = False) -> Evaluation:
    """All three steps. Raises `Refusal` if the inputs cannot be trusted."""
    policy = replace(policy, split=policy.split or "all")
    progress.advance("Comparing", 0, 3)
    measured = measure(inputs, policy)
    progress.advance("Comparing", 1, 3)
    decision = decide(measured.evidence, policy, sealed=inputs.scope.sealed)
    progress.advance("Comparing", 2, 3)
    evaluation = describe(inputs, measured, decision, with_text=with_text)
    progress.advance("Comparing", 3, 3)
    return evaluation
