"""Batches and looks in turn, until the engine or a budget ends the run."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import polars as pl

from heldout.baselines.comparison import measure
from heldout.core import phrases, progress
from heldout.core.findings import Finding, Refusal
from heldout.core.options import RunInfo, RunOptions, Stopped
from heldout.engine import race
from heldout.engine.decision import Decision
from heldout.engine.measure import Inputs
from heldout.engine.paired import Evidence, Paired
from heldout.engine.pairing import Measured
from heldout.readers import cells, columns
from heldout.runner.arms import (
    FIRST,
    SECOND_TRY,
    SystemRun,
    batches,
    first_error,
    run_missing,
    total_cost,
)
from heldout.runner.function import Caller
from heldout.runner.looks import Looks, unfinished
from heldout.runner.order import Order, Workload
from heldout.runner.stored import completed
from heldout.runner.systems import versions
from heldout.schema import weights
from heldout.schema.run import Run
from heldout.stats.base import Bools


@dataclass(frozen=True)
class Schedule:
    """A first run or its top-up. Each of `rounds` runs every case once.

    `candidates` has the roles of those that are still in the race.
    """

    order: Order
    looks: Looks
    rounds: Sequence[str] = FIRST
    candidates: Sequence[str] = ("candidate",)

    def ids(self, batch: int) -> list[str]:
        return self.order.first(self.looks.sizes[batch])

    def with_one_look(self, why: Finding) -> Self:
        return replace(self, looks=replace(self.looks, one_look=self.looks.one_look or why))


@dataclass(frozen=True)
class Checkpoint:
    """The measurement and the decision after one batch. They are about the `leader`."""

    schedule: Schedule
    batch: int
    leader: str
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
        reach: For a race, the cases that this report says each candidate ran.
        standings: The most cases that each candidate was measured on, and its mean on those.
        looking: A look has begun and not ended.
    """

    workload: Workload
    arms: list[SystemRun]
    how: RunOptions
    caller: Caller | None
    until: RunInfo | None = None
    reach: Mapping[str, int] = field(default_factory=dict)
    standings: dict[str, tuple[int, float | None]] = field(default_factory=dict)
    looked: bool = False
    looking: bool = False

    def run_race(self, schedule: Schedule) -> race.RaceResult[Checkpoint]:
        """Run until the end. When a leader gives way, those that it had outrun are back in."""
        return race.run_heats(
            schedule.candidates, lambda each: self.run_batches(replace(schedule, candidates=each))
        )

    def run_batches(self, schedule: Schedule) -> Checkpoint:
        checkpoint, sizes = None, schedule.looks.sizes
        for batch in range(len(sizes)):
            ids = schedule.ids(batch)
            if self.until and len(ids) > self._reported(schedule.candidates):
                break
            if not self.fill(schedule.rounds, ids, schedule.candidates):
                break
            if self.how.max_cost is not None and self.cost() is None:
                raise Refusal.of("cost_not_reported")
            if not schedule.looks.one_look or batch in (0, len(sizes) - 1):
                checkpoint = self.look(schedule, batch)
                schedule, self.looked = checkpoint.schedule, True
            assert checkpoint is not None
            if checkpoint.stopped == "futile":
                checkpoint = replace(checkpoint, decision=unfinished(checkpoint.decision, "futile"))
            if checkpoint.stopped:
                return checkpoint
            progress.say(partial(self._progress_line, schedule, ids, checkpoint.decision))
        if checkpoint is None:
            if self.caller is None:
                raise Refusal.of("run_unfinished", cases=len(ids))
            raise Refusal.of("budget_too_small", cases=len(ids))
        if checkpoint.batch != batch - 1:
            checkpoint = self.look(schedule, batch - 1)
        return replace(
            checkpoint, decision=unfinished(checkpoint.decision, "budget"), stopped="budget"
        )

    def look(
        self,
        schedule: Schedule,
        batch: int,
        flaky: Bools | None = None,
        reruns: Sequence[str] = (),
        doubts: Sequence[Finding] = (),
    ) -> Checkpoint:
        """Decide after a batch. `flaky` marks the inputs whose loss did not recur in `reruns`."""
        ids, last = schedule.ids(batch), batch == len(schedule.looks.sizes) - 1
        policy, self.looking = self.workload.policy, True
        samples = self._samples(schedule, ids)
        leader = race.leader_of(samples) if samples else schedule.candidates[0]
        inputs = self.inputs(schedule.rounds, ids, leader)
        if inputs.trusted is not None and not last:  # These cases may have no label yet.
            schedule = schedule.with_one_look(Finding("one_look.option", option="trusted"))
            inputs = replace(inputs, trusted=None)
        if batch == 0:
            self.workload.require_fields(inputs, holes=False)
        mixed = self._mixed_versions(ids, [*schedule.rounds, *reruns], leader)
        measured = self._with_doubts(measure(inputs, policy), [*mixed, *doubts])
        if flaky is not None:
            measured = replace(measured, evidence=replace(measured.evidence, flaky=flaky))
        if by := weights.balanced_by(measured.aligned, policy):
            schedule = schedule.with_one_look(Finding("one_look.balance", field=by))
        if batch == 0:
            looks = schedule.looks.limited_by(measured.evidence)
            if self.workload.loaded.runs and not (looks.one_look or last):
                looks = looks.limited_by(self._on_all_cases(inputs))
            schedule = replace(schedule, looks=looks)
        for role, sample in (samples or {leader: measured.evidence.primary}).items():
            if len(ids) > self.standings.get(role, (0, None))[0]:
                self.standings[role] = len(ids), race.mean_of(sample)
        rivals = schedule.looks.rivals(batch, samples, leader)
        living = [role for role in schedule.candidates if role == leader or role in rivals]
        schedule = replace(schedule, candidates=living)
        go_on = last or self._goes_on(schedule, batch)
        decide = partial(schedule.looks.at, batch, go_on=go_on, rivals=rivals.values())
        look = decide(measured.evidence)
        if look.stopped == "decided" and look.decision.verdict == "pass":
            # The cases so far may not show a doubt that all of them do, such as copied inputs.
            with suppress(Refusal):  # The cases that are not yet run lack something.
                measured = self._with_doubts(measured, self._on_all_cases(inputs).run_doubts)
            if measured.evidence.run_doubts:
                look = decide(measured.evidence)
        if look.stopped and look.decision.verdict == "pass":
            self.workload.require_fields(inputs, holes=True)
        self.looking = False
        return Checkpoint(schedule, batch, leader, inputs, measured, look.decision, look.stopped)

    def _samples(self, schedule: Schedule, ids: Sequence[str]) -> dict[str, Paired]:
        """Return each candidate's scores beside the baseline's, if there are several to rank."""
        several = schedule.candidates if len(schedule.candidates) > 1 else ()
        inputs = {role: self.inputs(schedule.rounds, ids, role) for role in several}
        return {
            r: measure(each, self.workload.policy).evidence.primary for r, each in inputs.items()
        }

    def _with_baseline(self, candidates: Sequence[str]) -> list[SystemRun]:
        return [arm for arm in self.arms if arm.role in ("baseline", *candidates)]

    def _mixed_versions(
        self, ids: Sequence[str], rounds: Sequence[str], leader: str
    ) -> list[Finding]:
        """Return a doubt if these cases were run with several versions of a file or variable."""
        arms = self._with_baseline([leader])
        records = [[each.done for each in arm.within(rounds, ids)] for arm in arms]
        changed = sorted(name for name, seen in versions(records).items() if len(seen) > 1)
        return [Finding("edited_between_batches", changed=changed)] if changed else []

    def _with_doubts(self, measured: Measured, doubts: Iterable[Finding]) -> Measured:
        """Return the measurement with further doubts about a whole run."""
        known = {doubt.code for doubt in measured.evidence.run_doubts}
        new = [doubt for doubt in doubts if doubt.code not in known]
        standing = (doubt for doubt in new if doubt.code not in self.workload.policy.accept)
        evidence = replace(measured.evidence, run_doubts=(*measured.evidence.run_doubts, *standing))
        return replace(measured, findings=(*measured.findings, *new), evidence=evidence)

    def _on_all_cases(self, inputs: Inputs) -> Evidence:
        """Return the evidence with the cases still to come, which a stored baseline has run."""
        policy = self.workload.policy
        policy = replace(policy, allow_difference=(*policy.allow_difference, "scale"))
        return measure(replace(inputs, scope=self.workload.loaded.scope), policy).evidence

    def _goes_on(self, schedule: Schedule, batch: int) -> bool:
        """A run that once went on does not give up at the same look when it is resumed."""
        living = schedule.candidates
        if self.until is not None:
            is_further = len(schedule.ids(batch)) < self._reported(living)
            return is_further or self.until.stopped == "budget"
        missing = self._count_missing(schedule.rounds, schedule.ids(batch + 1), living)
        return self.how.go_on or not missing

    def _reported(self, candidates: Sequence[str]) -> int:
        assert self.until is not None
        return min(self.reach.get(role, self.until.cases_run) for role in candidates)

    def inputs(
        self, rounds: Sequence[str], ids: Sequence[str], candidate: str = "candidate"
    ) -> Inputs:
        """Return the inputs for these cases alone. The others are left out, and are no holes."""
        loaded, every = self.workload.loaded, self.workload.cases["id"]
        runs = dict(loaded.runs)
        for arm in self._with_baseline([candidate]):
            if not arm.fills_gaps(rounds):
                runs[arm.role] = arm.as_run(rounds, ids)
            elif arm.within(rounds, ids):
                runs[arm.role] = completed(loaded, arm.as_run(rounds, ids))
        unrun = every.filter(~every.is_in(pl.Series(ids, dtype=pl.String).implode()))
        scope = loaded.scope
        if len(unrun):
            scope = replace(scope, excluded={**scope.excluded, "not_run": unrun.to_list()})
        return replace(loaded, runs=_with_shared_fields(runs), scope=scope).pair(
            "baseline", candidate
        )

    def fill(self, rounds: Sequence[str], ids: Sequence[str], candidates: Sequence[str]) -> bool:
        """Run what is missing of these cases, and return whether the budgets allowed it."""
        if not (missing := self._count_missing(rounds, ids, candidates)):
            return True
        if self.caller is None or len(ids) > (self.how.max_cases or len(ids)):
            return False
        if self.how.max_cost is not None and (spent := self.cost()) is not None:
            paid = sum(len(done.ids) for own in batches(self.arms) for done in own)
            if spent * (1 + missing / paid) > self.how.max_cost * (1 + 1e-9):
                return False
        sound = [arm for arm in self.arms if not first_error(arm)]
        arms = self._with_baseline(candidates)
        run_missing(arms, rounds, ids, self.workload, self.caller, self.how.timeout)
        for arm in sound:
            if error := first_error(arm):
                line = Finding("first_error", role=arm.role, error=error).message
                progress.say(partial(str, line), lasting=True)
        return True

    def _count_missing(
        self, rounds: Sequence[str], ids: Sequence[str], candidates: Sequence[str]
    ) -> int:
        arms = self._with_baseline(candidates)
        return sum(len(missing) for arm in arms for _, missing in arm.owed(rounds, ids))

    def cost(self) -> float | None:
        return total_cost([part for arm in self.arms for part in arm.results])

    def _progress_line(self, schedule: Schedule, ids: Sequence[str], decision: Decision) -> str:
        line = f"{len(ids):,} of {len(schedule.order.ids):,} cases"
        if schedule.looks.candidates > 1:
            line += f", {len(schedule.candidates)} of {schedule.looks.candidates} candidates left"
        if not schedule.looks.one_look:
            e = decision.assessed.estimate
            ends = (phrases.signed(end, e.rate) for end in (e.lower, e.upper))
            line += f": {phrases.change(e.delta, e.rate)} ({' to '.join(ends)})"
        spent = total_cost([part for arm in self.arms for part in arm.within(schedule.rounds, ids)])
        return line if spent is None else f"{line}, cost {phrases.number(spent)}"


def _with_shared_fields(runs: dict[str, Run]) -> dict[str, Run]:
    """Give an arm that has only crashed so far the other's fields, with no values."""
    bare = {columns.PLACE, "id", "trial", SECOND_TRY}
    crashed = [role for role, run in runs.items() if set(run.rows.columns) - bare == {"error"}]
    if len(crashed) == len(runs):
        error = cells.as_text(runs[crashed[-1]].rows["error"])[0]
        raise Refusal.of("both_arms_crashed", error=error)
    for role in crashed:
        (other,) = (run.rows for name, run in runs.items() if name != role)
        lent = {name: None for name in other.columns if name not in runs[role].rows.columns}
        runs[role] = replace(runs[role], rows=runs[role].rows.with_columns(**lent))
    return runs
