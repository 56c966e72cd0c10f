"""Batches and looks in turn, until the engine or a budget ends the run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from heldout.baselines.comparison import measure
from heldout.core import options, phrases, progress
from heldout.core.findings import Refusal
from heldout.core.options import RunInfo, RunOptions, Stopped
from heldout.core.wording import quoted
from heldout.engine.decision import Decision
from heldout.engine.measure import Inputs
from heldout.engine.paired import Evidence, Paired
from heldout.engine.pairing import Measured
from heldout.readers import cells, columns
from heldout.runner import arms as arming
from heldout.runner.arms import SystemRun
from heldout.runner.function import Caller
from heldout.runner.looks import Looks, unfinished
from heldout.runner.order import Material, Order
from heldout.schema.run import Run
from heldout.stats import flakiness as exact
from heldout.stats.base import Bools, Ints
from heldout.stats.flakiness import reruns_needed

FIRST = ("1",)


@dataclass(frozen=True)
class Stage:
    """A first run or its top-up. Each of `rounds` runs every case once."""

    order: Order
    looks: Looks
    rounds: Sequence[str] = FIRST

    def ids(self, batch: int) -> list[str]:
        return self.order.first(self.looks.sizes[batch])


@dataclass(frozen=True)
class Reached:
    """Where a stage stands after one of its batches."""

    stage: Stage
    batch: int
    inputs: Inputs
    measured: Measured
    decision: Decision
    stopped: Stopped | None


@dataclass
class Session:
    """The arms of a run, and how far they may go.

    Attributes:
        caller: None if nothing may be run, so that only kept batches are read.
        until: What a report says of its run, to go no further than it did.
        looking: A look has begun and not ended.
    """

    material: Material
    arms: list[SystemRun]
    how: RunOptions
    caller: Caller | None
    until: RunInfo | None = None
    looked: bool = False
    looking: bool = False

    def play(self, stage: Stage) -> Reached:
        reached, sizes = None, stage.looks.sizes
        for batch in range(len(sizes)):
            ids = stage.ids(batch)
            if (self.until and len(ids) > self.until.cases_run) or not self.fill(stage.rounds, ids):
                break
            if self.how.max_cost is not None and self.cost() is None:
                raise Refusal.of("cost_not_reported")
            if not stage.looks.whole or batch in (0, len(sizes) - 1):
                reached = self.look(stage, batch)
                stage, self.looked = reached.stage, True
            assert reached is not None
            if reached.stopped == "futile":
                reached = replace(reached, decision=unfinished(reached.decision, "futile"))
            if reached.stopped:
                return reached
            progress.say(partial(self._standing, stage, ids, reached.decision))
        if reached is None:
            if self.caller is None:
                raise Refusal.of("run_unfinished", cases=len(ids))
            raise Refusal.of("budget_too_small", cases=len(ids))
        if reached.batch != batch - 1:
            reached = self.look(stage, batch - 1)
        return replace(reached, decision=unfinished(reached.decision, "budget"), stopped="budget")

    def look(self, stage: Stage, batch: int, flaky: Bools | None = None) -> Reached:
        """`flaky` marks the inputs whose loss did not recur when they were run again."""
        ids, last = stage.ids(batch), batch == len(stage.looks.sizes) - 1
        self.looking = True
        inputs = self.inputs(stage.rounds, ids)
        if inputs.trusted is not None and not last:  # These cases may have no label yet.
            stage = replace(stage, looks=replace(stage.looks, whole="--trusted"))
            inputs = replace(inputs, trusted=None)
        if batch == 0:
            self.material.require_fields(inputs, holes=False)
        measured = measure(inputs, self.material.policy)
        if flaky is not None:
            measured = replace(measured, evidence=replace(measured.evidence, flaky=flaky))
        if batch == 0:
            looks = stage.looks.fitted(measured.evidence)
            if self.material.loaded.runs and not (looks.whole or last):
                looks = looks.fitted(self._with_all_stored(inputs))
            stage = replace(stage, looks=looks)
        look = stage.looks.at(batch, measured.evidence, go_on=last or self._goes_on(stage, batch))
        if look.stopped and look.decision.verdict == "pass":
            self.material.require_fields(inputs, holes=True)
        self.looking = False
        return Reached(stage, batch, inputs, measured, look.decision, look.stopped)

    def _with_all_stored(self, inputs: Inputs) -> Evidence:
        """A stored baseline shows now what its scores are like on the cases still to come."""
        policy = self.material.policy
        policy = replace(policy, allow_difference=(*policy.allow_difference, "scale"))
        return measure(replace(inputs, scope=self.material.loaded.scope), policy).evidence

    def _goes_on(self, stage: Stage, batch: int) -> bool:
        """A run that once went on does not give up at the same look when it is resumed."""
        if self.until is not None:
            return self.until.stopped != "futile" or len(stage.ids(batch)) < self.until.cases_run
        return self.how.go_on or not self._owed(stage.rounds, stage.ids(batch + 1))

    def inputs(self, rounds: Sequence[str], ids: Sequence[str]) -> Inputs:
        """These cases alone. The others are left out, and are no holes."""
        loaded, every = self.material.loaded, self.material.cases["id"]
        runs = {**loaded.runs, **{arm.role: arm.results(rounds, ids) for arm in self.arms}}
        unrun = every.filter(~every.is_in(pl.Series(ids, dtype=pl.String).implode()))
        scope = loaded.scope
        if len(unrun):
            scope = replace(scope, excluded={**scope.excluded, "not_run": unrun.to_list()})
        return replace(loaded, runs=_comparable(runs), scope=scope).pair(*options.ROLES)

    def fill(self, rounds: Sequence[str], ids: Sequence[str]) -> bool:
        """Whether the arms have run these cases, after running what the budgets allow."""
        if not (owed := self._owed(rounds, ids)):
            return True
        if self.caller is None or len(ids) > (self.how.max_cases or len(ids)):
            return False
        if self.how.max_cost is not None and (spent := self.cost()) is not None:
            paid = sum(len(done.ids) for done in arming.batches(self.arms))
            if spent * (1 + owed / paid) > self.how.max_cost * (1 + 1e-9):
                return False
        sound = [arm for arm in self.arms if not arming.first_error(arm)]
        for round in rounds:
            arming.fill(self.arms, round, ids, self.material, self.caller, self.how.timeout)
        for arm in sound:
            if error := arming.first_error(arm):
                line = f"The {arm.role}'s first error, which is a hole: {quoted(error, 300)}"
                progress.say(partial(str, line), lasting=True)
        return True

    def _owed(self, rounds: Sequence[str], ids: Sequence[str]) -> int:
        return sum(len(arm.missing(round, ids)) for arm in self.arms for round in rounds)

    def cost(self) -> float | None:
        return arming.cost([part for arm in self.arms for part in arm.parts])

    def _standing(self, stage: Stage, ids: Sequence[str], decision: Decision) -> str:
        line = f"{len(ids):,} of {len(stage.order.ids):,} cases"
        if not stage.looks.whole:
            e = decision.assessed.estimate
            ends = (phrases.signed(end, e.rate) for end in (e.lower, e.upper))
            line += f": {phrases.change(e.delta, e.rate)} ({' to '.join(ends)})"
        spent = arming.cost([part for arm in self.arms for part in arm.within(stage.rounds, ids)])
        return line if spent is None else f"{line}, cost {phrases.number(spent)}"


def _comparable(runs: dict[str, Run]) -> dict[str, Run]:
    """An arm that has only crashed so far has shown no fields, so it is lent the other's."""
    bare = {columns.PLACE, "id", "trial"}
    crashed = [role for role, run in runs.items() if set(run.rows.columns) - bare == {"error"}]
    if len(crashed) == len(runs):
        error = cells.as_text(runs["candidate"].rows["error"])[0]
        raise Refusal.of("both_arms_crashed", error=error)
    for role in crashed:
        (other,) = (run.rows for name, run in runs.items() if name != role)
        lent = {name: None for name in other.columns if name not in runs[role].rows.columns}
        runs[role] = replace(runs[role], rows=runs[role].rows.with_columns(**lent))
    return runs


def settled(
    suspects: Paired, reruns: Sequence[Paired], alpha: float, stored: Ints | None = None
) -> Bools:
    """A rerun passes if it is nearer to the baseline's first score than to the candidate's.

    No hole clears a suspect. A baseline that cannot be rerun has so many `stored` repeats of each
    suspect. It is taken to pass always or, on a yes/no score, as often as it did in those. Fewer
    repeats than reruns cannot show that it was steadier than a candidate that passes over a fifth.
    """
    metric, count = suspects.metric, len(reruns)
    bar = metric.sign * (suspects.baseline + suspects.candidate) / 2
    before = np.sum(
        [~(metric.sign * r.with_baseline_holes_at_best().baseline < bar) for r in reruns], axis=0
    )
    after = np.sum([metric.sign * r.candidate > bar for r in reruns], axis=0)
    if stored is not None and metric.rate:
        before = np.ceil(
            count * np.abs(suspects.with_baseline_holes_at_best().baseline - metric.worst) - 1e-9
        )
    passes = list(zip(before.astype(int).tolist(), after.tolist(), strict=True))
    named = np.array(exact.broken(passes, count, alpha), dtype=bool)
    return named if stored is None else named & ((5 * after <= count) | (stored >= count))


def confirmed(session: Session, reached: Reached) -> tuple[Reached, list[str]]:
    """The last look again, knowing which cases broke, and the rounds that showed it."""
    units, sample = reached.measured.units, reached.measured.evidence.primary
    worse = sample.gains < 0
    ids = units.aligned.cases["id"].filter(worse[units.of_case]).to_list()
    policy = session.material.policy
    rounds = [f"rerun {n + 1}" for n in range(reruns_needed(int(worse.sum()), policy.alpha))]
    if not session.fill(rounds, ids):
        raise Refusal.of("budget_too_small.reruns", rounds=len(rounds), cases=len(ids))
    flaky = worse.copy()  # Only a case that is run again can be cleared.
    if ids:
        reruns = []
        for round in rounds:
            inputs = replace(session.inputs([round], ids), trusted=None)
            inputs = replace(inputs, scope=replace(inputs.scope, may_be_disjoint=True))
            reruns.append(measure(inputs, policy).evidence.primary)
        stored = units.arms[0].runs[worse] if len(session.arms) == 1 else None
        flaky[worse] = ~settled(sample.take(worse), reruns, policy.alpha, stored)
    again = session.look(reached.stage, reached.batch, flaky)
    if reached.stopped == "futile":
        again = replace(again, decision=unfinished(again.decision, "futile"))
    return replace(again, stopped=reached.stopped), rounds
