"""A gate that runs both systems itself, so that nobody holds a held-out case or result."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from heldout.core.findings import Refusal
from heldout.core.options import ROLES
from heldout.holdout import corpus, evaluation, feasibility, masking, outcomes, preflight, vault
from heldout.holdout.corpus import KeyFile
from heldout.holdout.filter import as_series
from heldout.holdout.gate import Answer, ExecutedRuns, GateOptions, GateSession, require_look
from heldout.holdout.plan import flags_as_keys
from heldout.holdout.project import Project
from heldout.holdout.sides import chance
from heldout.holdout.state import Unsealing
from heldout.holdout.submission import Submission, read_runs
from heldout.readers import Data, columns
from heldout.runner.command import Command
from heldout.runner.function import Caller, Function, Rows
from heldout.runner.joining import joined
from heldout.schema.case import cases_of
from heldout.schema.run import Run
from heldout.schema.suite import Suite

_TRIAL_BATCH = 20

# From some cases, and a way to read results, to a run of them.
Launcher = Callable[[Suite, Callable[[Data], Run]], Run]


def with_commands(project: Project, key: KeyFile, manner: GateOptions) -> Answer:
    """Run the commands of the registered plan, from the plan's folder."""
    sitting = GateSession.of(project, key, manner, records=True)
    if (stated := sitting.state.plan.run) is None:
        raise Refusal.of("plan_has_no_commands", str(project.plan_path))
    commands = [replace(each, cwd=project.root, private=True) for each in stated.parsed()]
    for command in commands:
        command.check(sitting.suite.rows["id"].to_list())
    return _Gate(sitting, [_of_command(each, stated.timeout) for each in commands]).answer()


def with_functions(
    project: Project,
    key: KeyFile,
    manner: GateOptions,
    functions: Sequence[Function],
    caller: Caller,
) -> Answer:
    sitting = GateSession.of(project, key, manner, records=True)
    return _Gate(sitting, [_of_function(function, caller) for function in functions]).answer()


def _of_command(command: Command, timeout: float | None) -> Launcher:
    def run(cases: Suite, read: Callable[[Data], Run]) -> Run:
        batch = {record["id"]: record for record in corpus.records_of(cases)}
        with tempfile.TemporaryDirectory(prefix="heldout-") as folder:
            env = {k: v for k, v in os.environ.items() if k not in (vault.KEY, vault.KEY_FILE)}
            env |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), folder)
            return replace(command, env=env).results(batch, Path(folder, "batch"), read, timeout)

    return run


def _of_function(function: Function, caller: Caller) -> Launcher:
    def run(cases: Suite, read: Callable[[Data], Run]) -> Run:
        rows: Rows = {}
        caller.call(function, cases_of(cases), rows)
        return read([row for each in rows.values() for row in each])

    return run


@dataclass(frozen=True)
class _Gate:
    sitting: GateSession
    arms: Sequence[Launcher]

    @flags_as_keys()
    def answer(self) -> Answer:
        sitting, state = self.sitting, self.sitting.state
        suite, policy = sitting.suite, state.policy(closing=sitting.manner.closing)
        # A closed cycle can only repeat a last look of this kind, and so runs the cases of that.
        ended = state.phase == "closed"
        if ended and Unsealing(fields=()) in (then := state.before(max(state.looks))).since:
            state = then
        require_look(state)
        feasibility.require_feasible(state, policy, suite, None, None)
        whole = state.plan.lasting or state.plan.generalization is not None
        opened = sorted(suite.side(False).rows["id"], key=lambda case: chance("trial", case))
        batch = {*(opened if whole else opened[:_TRIAL_BATCH]), *preflight.unjudged(state, suite)}
        tried = Submission.of(sitting.project, state, *(self._try(n, batch) for n in (0, 1)))
        tried.require_training_ids(state)
        if answer := sitting.screen(tried):
            return answer
        tuned = evaluation.optimize_side(state, policy, suite, tried)
        preflight.require_must_pass(state, suite, tried, tuned)
        feasibility.require_feasible(state, policy, suite, None, tuned)
        notes = list(evaluation.unsealed_fields(state, suite, tried))
        scan = preflight.scan(sitting.project, state, suite, ())

        sitting.project.record(sitting.state, lambda _: Unsealing(fields=()))
        judged = as_series(state.judged_ids)
        try:
            baseline = _extended(tried.baseline, self._run(0, judged))
        except Refusal as refusal:
            raise Refusal.of(
                "baseline_broke_held_out", why=masking.without_values(refusal.finding)
            ) from None
        if not ended:
            feasibility.require_feasible(
                state, policy, suite, replace(tried, baseline=baseline), tuned
            )
        try:
            candidate = _extended(tried.candidate, self._run(1, judged))
        except Refusal:  # It has seen the cases by now, so breaking must not be a free signal.
            candidate = _extended(tried.candidate, _crashed(tried.candidate, judged))
        given = replace(tried, baseline=baseline, candidate=candidate)
        if not whole:  # A trial batch is too small to give the optimize side's lift.
            given, tried = given.only(judged), tried.only(judged)
        return sitting.look(given, ExecutedRuns(tried, notes, scan))

    def _run(self, side: int, ids: pl.Series) -> Run:
        sitting, role = self.sitting, ROLES[side]

        def read(data: Data) -> Run:
            return read_runs(sitting.project, sitting.state, **{role: data})[0].only(ids)

        return joined([self.arms[side](sitting.suite.only(ids), read)], f"the {role}")

    def _try(self, side: int, batch: set[str]) -> Run:
        """A run of open cases, to show that this system works before it sees any other."""
        ids, policy = as_series(sorted(batch)), self.sitting.state.policy()
        try:
            run = self._run(side, ids)
        except Refusal as refusal:
            raise refusal.within("no_look_spent") from None
        absent = run.table.unlisted is None and not ids.is_in(run.rows["id"].implode()).all()
        if absent or outcomes.holes(run, ids, policy, None).all():
            raise Refusal.of(
                "trial_batch_failed",
                roles=ROLES[side],
                value="no row for some" if absent else "nothing but errors or blanks",
            )
        return run


def _extended(run: Run, more: Run) -> Run:
    return joined([run, more], run.name)


def _crashed(like: Run, ids: pl.Series) -> Run:
    rows = ids.to_frame().with_columns(pl.lit("").alias(columns.PLACE), error=pl.lit("no results"))
    return replace(like, rows=rows)
