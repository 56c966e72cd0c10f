"""--confirm-broken: fresh reruns of the cases that got worse."""

from dataclasses import replace

from heldout import engine
from heldout.commands.run.session import Reached, Session
from heldout.engine.gates.looks import unfinished
from heldout.engine.gates.suspects import settled
from heldout.model import phrases
from heldout.model.errors import Refusal
from heldout.stats.reruns import reruns_needed


def confirmed(session: Session, reached: Reached) -> tuple[Reached, list[str]]:
    """The last look again, knowing which cases broke, and the rounds that showed it."""
    units, sample = reached.measured.units, reached.measured.evidence.primary
    worse = sample.gains < 0
    ids = units.pairing.cases["id"].filter(worse[units.of_case]).to_list()
    policy = session.material.policy
    rounds = [f"rerun {n + 1}" for n in range(reruns_needed(int(worse.sum()), policy.alpha))]
    if not session.fill(rounds, ids):
        raise Refusal(
            f"the budget does not cover {len(rounds)} reruns of {phrases.count(len(ids), 'case')}",
            "Raise it, or leave out --confirm-broken. With the same --work, nothing is run twice.",
        )
    flaky = worse.copy()  # Only a case that is run again can be cleared.
    if ids:
        reruns = []
        for round in rounds:
            inputs = replace(session.inputs([round], ids), trusted=None)
            inputs = replace(inputs, scope=replace(inputs.scope, may_be_disjoint=True))
            reruns.append(engine.measure(inputs, policy).evidence.primary)
        stored = units.arms[0].runs[worse] if len(session.arms) == 1 else None
        flaky[worse] = ~settled(sample.take(worse), reruns, policy.alpha, stored)
    again = session.look(reached.stage, reached.batch, flaky)
    if reached.stopped == "futile":
        again = replace(again, decision=unfinished(again.decision, "futile"))
    return replace(again, stopped=reached.stopped), rounds
