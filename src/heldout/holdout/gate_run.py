"""A gate that runs both systems itself, so that nobody holds a held-out case or result."""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from heldout.core.findings import Refusal
from heldout.core.options import ROLES
from heldout.holdout import corpus, evaluation, feasibility, masking, preflight, vault
from heldout.holdout.corpus import KeyFile
from heldout.holdout.filter import as_series
from heldout.holdout.gate import (
    Answer,
    ExecutedRuns,
    GateOptions,
    GateSession,
    before_look,
    require_look,
)
from heldout.holdout.plan import flags_as_keys
from heldout.holdout.project import Project
from heldout.holdout.sides import stable_random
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
RunSystem = Callable[[Suite, Callable[[Data], Run]], Run]


def with_commands(project: Project, key: KeyFile, options: GateOptions) -> Answer:
    """Run the commands of the registered plan, from the plan's folder."""
    session = GateSession.of(project, key, options, records=True)
    if (stated := session.state.plan.run) is None:
        raise Refusal.of("plan_has_no_commands", str(project.plan_path))
    commands = [replace(each, cwd=project.root, private=True) for each in stated.parsed()]
    for command in commands:
        command.check(session.suite.rows["id"].to_list())
    return _RunningGate(session, [_of_command(each, stated.timeout) for each in commands]).answer()


def with_functions(
    project: Project,
    key: KeyFile,
    options: GateOptions,
    functions: Sequence[Function],
    caller: Caller,
) -> Answer:
    session = GateSession.of(project, key, options, records=True)
    return _RunningGate(
        session, [_of_function(function, caller) for function in functions]
    ).answer()


def _of_command(command: Command, timeout: float | None) -> RunSystem:
    def run(cases: Suite, read: Callable[[Data], Run]) -> Run:
        batch = {record["id"]: record for record in corpus.records_of(cases)}
        with tempfile.TemporaryDirectory(prefix="heldout-") as folder:
            env = {k: v for k, v in os.environ.items() if k not in (vault.KEY, vault.KEY_FILE)}
            env |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), folder)
            return replace(command, env=env).results(batch, Path(folder, "batch"), read, timeout)

    return run


def _of_function(function: Function, caller: Caller) -> RunSystem:
    def run(cases: Suite, read: Callable[[Data], Run]) -> Run:
        rows: Rows = {}
        caller.call(function, cases_of(cases), rows)
        return read([row for each in rows.values() for row in each])

    return run


@dataclass(frozen=True)
class _RunningGate:
    session: GateSession
    arms: Sequence[RunSystem]

    @flags_as_keys()
    def answer(self) -> Answer:
        prepared = self._prepare()
        if isinstance(prepared, Answer):
            return prepared
        judged, baseline, trial = prepared
        tried = trial.opened
        try:
            held_out = self._run(1, judged)
        except Refusal:  # It has seen the cases by now, so breaking must not be a free signal.
            held_out = _crashed(tried.candidate, judged)
        given = replace(tried, baseline=baseline, candidate=_append(tried.candidate, held_out))
        if not self._needs_optimize_side:  # A trial batch is too small to give that side's lift.
            given, trial = given.only(judged), replace(trial, opened=tried.only(judged))
        return self.session.look(given, trial)

    @property
    def _needs_optimize_side(self) -> bool:
        plan = self.session.state.plan
        return plan.lasting or plan.generalization is not None

    @before_look()
    def _prepare(self) -> Answer | tuple[pl.Series, Run, ExecutedRuns]:
        """Do all that comes before the candidate sees a held-out case.

        Returns:
            The screen's answer; or else the ids to judge, the baseline's run and the trial runs.
        """
        session, state = self.session, self.session.state
        suite, policy = session.suite, state.policy(closing=session.options.closing)
        # A closed cycle can only repeat a last look of this kind, and so runs the cases of that.
        ended = state.phase == "closed"
        if ended and Unsealing(fields=()) in (then := state.before(max(state.looks))).since:
            state = then
        require_look(state)
        feasibility.require_feasible(state, policy, suite, None, None)
        opened = sorted(suite.side(False).rows["id"], key=lambda case: stable_random("trial", case))
        batch = set(opened if self._needs_optimize_side else opened[:_TRIAL_BATCH])
        batch.update(preflight.must_pass_outside_look(state, suite))
        tried = Submission.of(session.project, state, *(self._try(n, batch) for n in (0, 1)))
        tried.require_training_ids(state)
        if answer := session.screen(tried):
            return answer
        optimize = evaluation.optimize_side(state, policy, suite, tried)
        preflight.require_open_cases_pass(state, suite, tried, optimize)
        feasibility.require_feasible(state, policy, suite, None, optimize)
        notes = list(preflight.inspect_runs(state, suite, tried))
        scan = preflight.scan(session.project, state, suite, ())
        found = [*session.notes, *notes, *scan[1]]
        held = evaluation.HoldoutEvaluation.of_look(state, policy, suite, tried, findings=found)
        doubts = list(held.inputs.findings)
        with suppress(Refusal):  # The runs have no held-out row yet, and may be refused for that.
            doubts = held.doubts_before_scoring()
        preflight.require_no_doubt(() if ended else doubts, policy)

        session.project.record(session.state, lambda _: Unsealing(fields=()))
        judged = as_series(state.judged_ids)
        try:
            baseline = _append(tried.baseline, self._run(0, judged))
        except Refusal as refusal:
            why = masking.without_values(refusal.finding)
            raise Refusal.of("baseline_broke_held_out", why=why) from None
        if not ended:
            given = replace(tried, baseline=baseline)
            feasibility.require_feasible(state, policy, suite, given, optimize)
        return judged, baseline, ExecutedRuns(tried, [*notes, *doubts], scan)

    def _run(self, side: int, ids: pl.Series) -> Run:
        session, role = self.session, ROLES[side]

        def read(data: Data) -> Run:
            return read_runs(session.project, session.state, **{role: data})[0].only(ids)

        return joined([self.arms[side](session.suite.only(ids), read)], f"the {role}")

    def _try(self, side: int, batch: set[str]) -> Run:
        """Return a run of open cases, which shows that a system works before it sees any other."""
        ids, policy = as_series(sorted(batch)), self.session.state.policy()
        run = self._run(side, ids)
        if run.table.unlisted is None and not ids.is_in(run.rows["id"].implode()).all():
            raise Refusal.of("trial_batch_failed.absent", role=ROLES[side])
        if feasibility.unscored(run, ids, policy, self.session.suite, with_flags=True).all():
            raise Refusal.of("trial_batch_failed", role=ROLES[side])
        return run


def _append(run: Run, more: Run) -> Run:
    return joined([run, more], run.name)


def _crashed(like: Run, ids: pl.Series) -> Run:
    rows = ids.to_frame().with_columns(pl.lit("").alias(columns.PLACE), error=pl.lit("no results"))
    return replace(like, rows=rows)
