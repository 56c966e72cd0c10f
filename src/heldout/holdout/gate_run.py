"""A gate that runs both systems itself, so that nobody holds a held-out case or result."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import polars as pl

from heldout.core.findings import Refusal
from heldout.core.options import ROLES
from heldout.core.report import ReportData
from heldout.holdout import (
    evaluation,
    feasibility,
    gate,
    kept_results,
    masking,
    preflight,
    submission,
    unfinished,
    unsealing,
    vault,
)
from heldout.holdout.corpus import KeyFile
from heldout.holdout.filter import as_series
from heldout.holdout.gate import ExecutedRuns, GateAnswer, GateOptions, GateSession, Readiness
from heldout.holdout.kept_results import Batch, Results
from heldout.holdout.plan import flags_as_keys
from heldout.holdout.project import Project
from heldout.holdout.sides import stable_random
from heldout.holdout.state import State
from heldout.holdout.submission import Submission, differing, is_recorded, new_salt, read_runs
from heldout.holdout.system_files import SystemFiles
from heldout.readers import Data, columns
from heldout.readers.digests import json_digest
from heldout.readers.table import Record
from heldout.runner.command import Command
from heldout.runner.function import Caller, Function, Rows
from heldout.runner.joining import joined
from heldout.schema.run import Run
from heldout.schema.suite import Suite, cases_of
from heldout.storage import private

_TRIAL_BATCH = 20

# From some cases, and a way to read results, to a run of them.
RunSystem = Callable[[Suite, Callable[[Data], Run]], Run]


@contextmanager
def _temporary_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        why = error.strerror or type(error).__name__
        raise Refusal.of("cannot_write.private", error=why) from None


@dataclass(frozen=True)
class RunningGate:
    """Two systems, and the gate that will run them.

    Attributes:
        files: What makes them up. None for functions, whose state cannot be known, so that a look
            at them is never a repeat.
    """

    session: GateSession
    arms: Sequence[RunSystem]
    files: SystemFiles | None = None

    @classmethod
    def of_commands(
        cls, project: Project, key: KeyFile, options: GateOptions, reports: Sequence[str] = ()
    ) -> Self:
        """Return the gate of the registered plan's commands. `reports` are the gate's outputs."""
        session = GateSession.of(project, key, options, records=True)
        if (stated := session.state.plan.run) is None:
            raise Refusal.of("plan_has_no_commands", str(project.plan_path))
        commands = [replace(each, cwd=project.root, private=True) for each in stated.parsed()]
        for command in commands:
            command.check(session.suite.rows["id"].to_list())
        cases = unsealing.for_commands(session.state.plan, session.suite)
        arms = [partial(_run_command, each, stated.timeout, cases) for each in commands]
        words = [word for command in commands for word in command.words]
        return cls(session, arms, SystemFiles(project.root, words, reports))

    @classmethod
    def of_functions(
        cls, session: GateSession, functions: Sequence[Function], caller: Caller
    ) -> Self:
        return cls(session, [partial(_run_function, each, caller) for each in functions])

    @flags_as_keys()
    @gate.before_look()
    @_temporary_files()
    def check(self) -> Readiness:
        """Try all that comes before a look, on optimize cases alone. Nothing is recorded."""
        session = self.session
        gate.require_look(session.state)
        trial = self._trial(session.state)
        if answer := session.screen(trial.runs):
            return gate.readiness(session.state, len(trial.ids), answer.findings)
        executed = self._checked(trial)
        notes = [*session.notes, *executed.notes, *executed.scan[1]]
        return gate.readiness(session.state, len(trial.ids), notes=notes)

    @flags_as_keys()
    def answer(self) -> GateAnswer:
        """Run both systems and spend a look, unless they are screened out or a repeat."""
        session, state = self.session, self.session.state
        with gate.before_look(), _temporary_files():
            looks = gate.repeatable_looks(state) if self.files and state.phase != "void" else {}
            looks = {place: look for place, look in looks.items() if "systems" in look.inputs}
            if not looks:
                gate.require_look(state)
            trial = self._trial(
                state.before(max(state.looks)) if state.phase == "closed" else state
            )
        for place, look in reversed(looks.items()):
            same = trial.systems and is_recorded(look.inputs, "systems", trial.systems)
            if same and (look.closed or not session.options.closing):
                return GateAnswer(self._repeated(place, trial), replayed=True)
        return self._look(trial)

    def _in_state(self, state: State) -> Self:
        return replace(self, session=replace(self.session, state=state))

    def _look(self, trial: "_Trial") -> GateAnswer:
        session, state = self.session, self.session.state
        with gate.before_look(), _temporary_files():
            gate.require_look(state)
            if answer := session.screen(trial.runs):
                return answer
            executed = self._checked(trial)
            after = unfinished.give_up(session.project, state, trial.files)
        if after is not state:  # The next look has another level, so the checks are made again.
            return self._in_state(after)._look(trial)
        with gate.before_look():
            unfinished.begin(session.project, state, trial.files, executed.salt)
            with self._noting_failure(trial, executed.salt):
                given, results = self._with_held_out(trial)
                kept_results.write(state, executed.salt, results, closing=session.options.closing)
        return session.look(given, replace(executed, opened=_for_look(state, trial.runs)))

    @contextmanager
    def _noting_failure(self, trial: "_Trial", salt: str) -> Iterator[None]:
        try:
            with _temporary_files():
                yield
        except Refusal as refusal:
            if self.files is None:
                raise
            files = trial.files | {"after": self._digest(self.files.versions())}
            unfinished.note_end(self.session.project, self.session.state, files, salt)
            raise refusal.within("run_to_finish", refusal.where, tries=unfinished.TRIES) from None

    def _digest(self, value: object) -> str:
        return vault.keyed_digest(self.session.secret or "", json_digest(value))

    @_temporary_files()
    def _repeated(self, place: int, trial: "_Trial") -> ReportData:
        """Return the report of a look at these very systems.

        If it closed the cycle on another machine, they are run again, and must do as they did.
        """
        session, state = self.session, self.session.state
        look, then = gate.look_at(state, place), gate.state_of_look(state, place)
        if not look.closed or kept_results.exist(look):
            return report_of_look(session.project, state, place, session.key)
        unfinished.begin(session.project, state, {}, "")
        given, _ = self._in_state(then)._with_held_out(trial)
        if differing(look.inputs, given.digests(then, session.secret)):
            raise Refusal.of("results_not_kept", look=look.look, cycle=look.cycle)
        return gate.recompute(session.project, state, place, given, session.key)

    def _with_held_out(self, trial: "_Trial") -> tuple[Submission, Results]:
        """Run the held-out cases. Return the runs to judge, and what to keep."""
        state = self.session.state
        baseline, before = self._baseline_held_out(trial)
        candidate, after = self._candidate_held_out(trial)
        given = _for_look(state, replace(trial.runs, baseline=baseline, candidate=candidate))
        return given, Results(optimize=trial.batches, baseline=before, candidate=after)

    def _trial(self, state: State) -> "_Trial":
        """Run open cases, which shows that both systems work before they see any other."""
        session, suite = self.session, self.session.suite
        policy = state.policy(closing=session.options.closing)
        feasibility.require_feasible(state, policy, suite, None, None)
        opened = sorted(suite.side(False).rows["id"], key=lambda case: stable_random("trial", case))
        batch = opened if _needs_optimize_side(state) else opened[:_TRIAL_BATCH]
        ids = as_series(sorted({*batch, *preflight.must_pass_outside_look(state, suite)}))
        found = self.files.versions() if self.files else []
        (baseline, before), (candidate, after) = (self._try(side, ids) for side in (0, 1))
        runs = Submission.of(session.project, state, baseline, candidate)
        runs.require_training_ids(state)
        if self.files is None:
            return _Trial(ids, runs, (before, after), {}, None)
        own = self.files.without_logs(found)
        files = {"before": self._digest(found), "own": self._digest(own)}
        # The results count, since they may show a change that no file does, as of the environment.
        systems = self._digest([own, submission.of_outcomes(candidate, policy)])
        return _Trial(ids, runs, (before, after), files, systems)

    def _checked(self, trial: "_Trial") -> ExecutedRuns:
        """Refuse a look that the trial already shows could not pass."""
        session, tried = self.session, trial.runs
        state, suite, closing = session.state, session.suite, session.options.closing
        policy = state.policy(closing=closing)
        optimize, notes = preflight.check_open_side(state, suite, tried, closing=closing)
        feasibility.require_feasible(state, policy, suite, None, optimize)
        notes += unfinished.check(state, trial.files)
        scan = preflight.scan(session.project, state, suite, ())
        found = [*session.notes, *notes, *scan[1]]
        held = evaluation.HoldoutEvaluation.of_look(state, policy, suite, tried, findings=found)
        doubts = list(held.inputs.findings)
        with suppress(Refusal):  # The runs have no held-out row yet, and may be refused for that.
            doubts = held.doubts_before_scoring()
        preflight.require_no_doubt(doubts, policy)
        return ExecutedRuns(tried, [*notes, *doubts], scan, new_salt(), trial.systems)

    def _baseline_held_out(self, trial: "_Trial") -> tuple[Run, Batch]:
        state, suite = self.session.state, self.session.suite
        try:
            run, batch = self._run(0, as_series(state.judged_ids))
            run = _append(trial.runs.baseline, run)
        except Refusal as refusal:
            why = masking.without_values(refusal.finding)
            raise Refusal.of("baseline_broke_held_out", why=why) from None
        policy = state.policy(closing=self.session.options.closing)
        optimize = evaluation.optimize_side(state, policy, suite, trial.runs)
        given = replace(trial.runs, baseline=run)
        feasibility.require_feasible(state, policy, suite, given, optimize)
        return run, batch

    def _candidate_held_out(self, trial: "_Trial") -> tuple[Run, Batch | None]:
        """Return the candidate's whole run. Breaking on these cases alone is no free signal."""
        tried, judged = trial.runs.candidate, as_series(self.session.state.judged_ids)
        try:
            run, batch = self._run(1, judged)
            whole, has_holes = _append(tried, run), self._holes(run, judged).any()
        except Refusal:
            self._require_no_outage(trial)
            return _with_errors(tried, judged), None
        if has_holes:
            self._require_no_outage(trial)
        return whole, batch

    def _require_no_outage(self, trial: "_Trial") -> None:
        """Refuse if the candidate now also breaks on open cases that it has just completed."""
        completed = trial.ids.filter(~self._holes(trial.runs.candidate, trial.ids))
        ids = completed.head(_TRIAL_BATCH)
        with suppress(Refusal):
            if not self._holes(self._run(1, ids)[0], ids).all():
                return
        raise Refusal.of("outage")

    def _holes(self, run: Run, ids: pl.Series) -> pl.Series:
        policy, suite = self.session.state.policy(), self.session.suite
        return pl.Series(feasibility.unscored(run, ids, policy, suite, with_flags=True))

    def _run(self, side: int, ids: pl.Series) -> tuple[Run, Batch]:
        session, batches = self.session, []

        def read(data: Data) -> Run:
            run = _read(session.project, session.state, side, ids, data)
            batches.append(Batch.of(ids.to_list(), data))
            return run

        return self.arms[side](session.suite.only(ids), read), batches[-1]

    def _try(self, side: int, ids: pl.Series) -> tuple[Run, Batch]:
        run, batch = self._run(side, ids)
        if run.table.unlisted is None and not ids.is_in(run.rows["id"].implode()).all():
            raise Refusal.of("trial_batch_failed.absent", role=ROLES[side])
        if self._holes(run, ids).all():
            raise Refusal.of("trial_batch_failed", role=ROLES[side])
        return run, batch


@dataclass(frozen=True)
class _Trial:
    """Both systems on open cases.

    Attributes:
        files: Digests of their files, with and without their logs.
        systems: A digest of all that is known of them by then. Functions have neither.
    """

    ids: pl.Series
    runs: Submission
    batches: tuple[Batch, Batch]
    files: dict[str, str]
    systems: str | None


def report_of_look(project: Project, state: State, place: int, key: KeyFile) -> ReportData:
    """Return a look's report again, from the ledger or from the results that were kept."""
    recorded = gate.recorded_answer(state, place)
    return recorded or gate.recompute(project, state, place, kept(project, state, place, key), key)


def last_report(project: Project, key: KeyFile) -> ReportData:
    state = project.sealed()
    if not state.looks:
        raise Refusal.of("no_look_yet", name=state.plan.cycle)
    return report_of_look(project, state, max(state.looks), key)


@_temporary_files()
def kept(project: Project, state: State, place: int, key: KeyFile) -> Submission:
    """Return the runs that the gate itself made for the look at this place in the ledger."""
    then = gate.state_of_look(state, place)
    results = kept_results.read(then, gate.look_at(state, place), key)

    def read(side: int, batch: Batch) -> Run:
        with masking.refusals():
            return batch.read(partial(_read, project, then, side, as_series(batch.ids)))

    baseline, candidate = (read(side, batch) for side, batch in enumerate(results.optimize))
    baseline = _append(baseline, read(0, results.baseline))
    if results.candidate is None:
        candidate = _with_errors(candidate, as_series(results.baseline.ids))
    else:
        candidate = _append(candidate, read(1, results.candidate))
    return _for_look(then, Submission.of(project, then, baseline, candidate))


def _run_command(
    command: Command,
    timeout: float | None,
    records: dict[str, Record],
    cases: Suite,
    read: Callable[[Data], Run],
) -> Run:
    batch = {case: records[case] for case in cases.in_file_order()["id"]}
    with private.folder() as folder:
        env = {k: v for k, v in os.environ.items() if k not in (vault.KEY, vault.KEY_FILE)}
        env |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder))
        return replace(command, env=env).results(batch, folder / "batch", read, timeout)


def _run_function(
    function: Function, caller: Caller, cases: Suite, read: Callable[[Data], Run]
) -> Run:
    rows: Rows = {}
    caller.call(function, cases_of(cases), rows, cases.table.reading.scores)
    return read([row for each in rows.values() for row in each])


def _read(project: Project, state: State, side: int, ids: pl.Series, data: Data) -> Run:
    (run,) = read_runs(project, state, **{ROLES[side]: data})
    return joined([run.only(ids)], f"the {ROLES[side]}")


def _needs_optimize_side(state: State) -> bool:
    return state.plan.lasting or state.plan.generalization is not None


def _for_look(state: State, given: Submission) -> Submission:
    """Return the runs without a mere trial batch, which is too small to give that side's lift."""
    return given if _needs_optimize_side(state) else given.only(as_series(state.judged_ids))


def _append(run: Run, more: Run) -> Run:
    return joined([run, more], run.name)


def _with_errors(run: Run, ids: pl.Series) -> Run:
    rows = ids.to_frame().with_columns(pl.lit("").alias(columns.PLACE), error=pl.lit("no results"))
    return _append(run, replace(run, rows=rows))
