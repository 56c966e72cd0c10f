"""--confirm-broken: running the cases that got worse again, to tell broken from flaky."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from heldout.baselines.comparison import measure
from heldout.core.findings import Finding, Refusal
from heldout.engine.paired import Paired
from heldout.runner.looks import as_unfinished
from heldout.runner.session import Checkpoint, Session
from heldout.stats import flakiness
from heldout.stats.base import Bools, Ints


def find_broken(
    suspects: Paired, reruns: Sequence[Paired], alpha: float, stored: Ints | None = None
) -> tuple[Bools, Bools]:
    """Return the suspects that the reruns show to be broken, and those that they leave unclear.

    A rerun passes if it is nearer to the baseline's first score than to the candidate's. No hole
    or doubtful row clears a suspect.

    A baseline that cannot be rerun has so many `stored` repeats of each suspect. It is taken to
    pass always or, on a yes/no score, as often as it did in those. Fewer repeats than reruns cannot
    show that it was steadier than a candidate that passes over a fifth, so such a case is unclear.
    """
    metric, count = suspects.metric, len(reruns)
    bar = metric.sign * (suspects.baseline + suspects.candidate) / 2
    worst = [rerun.with_doubts_at_worst().with_baseline_holes_at_best() for rerun in reruns]
    before = np.sum([~(metric.sign * rerun.baseline < bar) for rerun in worst], axis=0)
    after = np.sum([metric.sign * rerun.candidate > bar for rerun in worst], axis=0)
    if stored is not None and metric.rate:
        share = np.abs(suspects.with_baseline_holes_at_best().baseline - metric.worst)
        before = np.ceil(count * share - 1e-9)
    passes = list(zip(before.astype(int).tolist(), after.tolist(), strict=True))
    shown = np.array(flakiness.broken(passes, count, alpha), dtype=bool)
    unclear = shown & (5 * after > count) & (stored is not None and stored < count)
    return shown & ~unclear, unclear


def confirm_broken(session: Session, last: Checkpoint) -> tuple[Checkpoint, list[str]]:
    """Return the last look again, knowing which cases broke, and the rounds that showed it."""
    units, sample = last.measured.units, last.measured.evidence.primary
    policy, worse = session.workload.policy, sample.gains < 0
    ids = units.aligned.cases["id"].filter(worse[units.of_case]).to_list()
    needed = flakiness.reruns_needed(int(worse.sum()), policy.alpha)
    rounds = [f"rerun {n + 1}" for n in range(needed)]
    if not session.fill(rounds, ids, [last.leader]):
        raise Refusal.of("budget_too_small.reruns", rounds=needed, cases=len(ids))
    broken, unclear = np.zeros((2, len(worse)), dtype=bool)
    if ids:
        reruns = []
        for round in rounds:
            inputs = session.inputs([round], ids, last.leader)
            scope = replace(inputs.scope, may_be_disjoint=True)
            measured = measure(replace(inputs, trusted=None, scope=scope), policy)
            reruns.append(measured.evidence.primary)
        stored = units.arms[0].runs[worse] if len(session.arms) == 1 else None
        suspects = sample.take(worse)
        broken[worse], unclear[worse] = find_broken(suspects, reruns, policy.alpha, stored)
    every = [*last.schedule.rounds, *rounds]
    mixed = session.mixed_versions(every, last.schedule.ids(last.batch), last.leader)

    def decide(flaky: Bools, *doubts: Finding) -> Checkpoint:
        measured = session.with_doubts(last.measured, [*mixed, *doubts])
        evidence = replace(measured.evidence, flaky=flaky)
        decision = last.schedule.looks.at(last.batch, evidence).decision
        decision = as_unfinished(decision, "futile") if last.stopped == "futile" else decision
        return replace(last, measured=replace(measured, evidence=evidence), decision=decision)

    flaky = worse & ~broken
    if (again := decide(flaky)).decision.verdict == "pass":
        session.workload.require_fields([last.inputs.candidate, last.inputs.baseline], holes=True)
        if decide(flaky & ~unclear).decision.verdict != "pass":
            again = decide(flaky, Finding("flaky_unconfirmed", cases=int(unclear.sum())))
    return again, rounds
