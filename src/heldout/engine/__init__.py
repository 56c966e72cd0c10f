"""The one way from two runs to findings: measure, decide, describe."""

from dataclasses import replace

from heldout.engine import memory
from heldout.engine.describe import Evaluation
from heldout.engine.describe import describe as _describe
from heldout.engine.describe import report_id as _report_id
from heldout.engine.gates import Decision
from heldout.engine.gates.anchor import decide
from heldout.engine.measure import Inputs, Measured
from heldout.engine.memory import measure
from heldout.engine.memory.reporting import remembered
from heldout.model import progress
from heldout.model.policy import Policy

__all__ = ["Evaluation", "Inputs", "decide", "describe", "evaluate", "measure", "report_id"]


def describe(
    inputs: Inputs, measured: Measured, decision: Decision, *, with_text: bool = False
) -> Evaluation:
    """`with_text` puts inputs and outputs into the listed changes."""
    made = _describe(inputs, measured, decision, with_text=with_text)
    return replace(made, findings=memory.recalled(made.findings, measured, decision))


def report_id(inputs: Inputs, measured: Measured, decision: Decision) -> str:
    """The id that `describe` would give, without the rest."""
    return str(remembered(_report_id(inputs, measured, decision), measured, decision)["id"])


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
