"""A gate that runs both systems itself, so that nobody holds a held-out case or result."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from heldout.commands.cases import cases_of
from heldout.cycle.look import leaked, must_pass, outcomes, reach, trial
from heldout.cycle.look.gate import Answer, Made, Manner, Sitting, require_look
from heldout.cycle.look.submission import Submission, read_runs
from heldout.cycle.record import vault
from heldout.cycle.record.events import Unsealing
from heldout.cycle.record.plan import flags_as_keys
from heldout.cycle.record.project import Project
from heldout.cycle.screen import corpus, masking
from heldout.cycle.screen.corpus import KeyFile
from heldout.cycle.screen.ids import as_series
from heldout.cycle.sealing.sides import chance
from heldout.model.errors import Refusal
from heldout.readers import Data, Run, Suite
from heldout.readers.launch import Caller, Command, joined
from heldout.readers.launch.function import Function, Rows
from heldout.readers.tables import names
from heldout.readers.tables.names import ROLES

_TRIAL_BATCH = 20

# From some cases, and a way to read results, to a run of them.
Arm = Callable[[Suite, Callable[[Data], Run]], Run]


def with_commands(project: Project, key: KeyFile, manner: Manner) -> Answer:
    """Run the commands of the registered plan, from the plan's folder."""
    sitting = Sitting.of(project, key, manner, records=True)
    if (stated := sitting.state.plan.run) is None:
        raise Refusal(
            "the plan has no commands to run",
            "Add baseline and candidate under [run], and run `heldout seal`.",
            str(project.plan_path),
        )
    commands = [replace(each, cwd=project.root, private=True) for each in stated.parsed()]
    for command in commands:
        command.check(sitting.suite.rows["id"].to_list())
    return _Gate(sitting, [_of_command(each, stated.timeout) for each in commands]).answer()


def with_functions(
    project: Project, key: KeyFile, manner: Manner, functions: Sequence[Function], caller: Caller
) -> Answer:
    sitting = Sitting.of(project, key, manner, records=True)
    return _Gate(sitting, [_of_function(function, caller) for function in functions]).answer()


def _of_command(command: Command, timeout: float | None) -> Arm:
    def run(cases: Suite, read: Callable[[Data], Run]) -> Run:
        batch = {record["id"]: record for record in corpus.records_of(cases)}
        with tempfile.TemporaryDirectory(prefix="heldout-") as folder:
            env = {k: v for k, v in os.environ.items() if k not in (vault.KEY, vault.KEY_FILE)}
            env |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), folder)
            return replace(command, env=env).results(batch, Path(folder, "batch"), read, timeout)

    return run


def _of_function(function: Function, caller: Caller) -> Arm:
    def run(cases: Suite, read: Callable[[Data], Run]) -> Run:
        rows: Rows = {}
        caller.call(function, cases_of(cases), rows)
        return read([row for each in rows.values() for row in each])

    return run


@dataclass(frozen=True)
class _Gate:
    sitting: Sitting
    arms: Sequence[Arm]

    @flags_as_keys()
    def answer(self) -> Answer:
        sitting, state = self.sitting, self.sitting.state
        suite, policy = sitting.suite, state.policy(closing=sitting.manner.closing)
        # A closed cycle can only repeat a last look of this kind, and so runs the cases of that.
        ended = state.phase == "closed"
        if ended and Unsealing(fields=()) in (then := state.before(max(state.looks))).since:
            state = then
        require_look(state)
        reach.require(state, policy, suite, None, None)
        whole = state.plan.lasting or state.plan.generalization is not None
        opened = sorted(suite.side(False).rows["id"], key=lambda case: chance("trial", case))
        batch = {*(opened if whole else opened[:_TRIAL_BATCH]), *must_pass.unjudged(state, suite)}
        tried = Submission.of(sitting.project, state, *(self._try(n, batch) for n in (0, 1)))
        tried.require_training_ids(state)
        if answer := sitting.screen(tried):
            return answer
        tuned = trial.optimize_side(state, policy, suite, tried)
        must_pass.require(state, suite, tried, tuned)
        reach.require(state, policy, suite, None, tuned)
        notes = list(trial.unsealed_fields(state, suite, tried))
        scan = leaked.scan(sitting.project, state, suite, ())

        sitting.project.record(sitting.state, lambda _: Unsealing(fields=()))
        judged = as_series(state.judged_ids)
        try:
            baseline = _extended(tried.baseline, self._run(0, judged))
        except Refusal as refusal:
            problem = f"on the held-out side, {masking.without_values(refusal.problem)}"
            raise Refusal(
                problem, "No look was spent. Check the baseline, and try again."
            ) from None
        if not ended:
            reach.require(state, policy, suite, replace(tried, baseline=baseline), tuned)
        try:
            candidate = _extended(tried.candidate, self._run(1, judged))
        except Refusal:  # It has seen the cases by now, so breaking must not be a free signal.
            candidate = _extended(tried.candidate, _crashed(tried.candidate, judged))
        given = replace(tried, baseline=baseline, candidate=candidate)
        if not whole:  # A trial batch is too small to give the optimize side's lift.
            given, tried = given.only(judged), tried.only(judged)
        return sitting.look(given, Made(tried, notes, scan))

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
            raise Refusal(refusal.problem, f"No look was spent. {refusal.remedy}") from None
        absent = run.table.unlisted is None and not ids.is_in(run.rows["id"].implode()).all()
        if absent or outcomes.holes(run, ids, policy, None).all():
            raise Refusal(
                f"on a batch of optimize cases, the {ROLES[side]} gave "
                f"{'no row for some' if absent else 'nothing but errors or blanks'}",
                "No look was spent. Try it on that side with `heldout run`.",
            )
        return run


def _extended(run: Run, more: Run) -> Run:
    return joined([run, more], run.name)


def _crashed(like: Run, ids: pl.Series) -> Run:
    rows = ids.to_frame().with_columns(pl.lit("").alias(names.PLACE), error=pl.lit("no results"))
    return replace(like, rows=rows)
