"""A gate that runs both systems itself, so that nobody holds a held-out case or result.

A run on held-out cases may end without a look, as by an outage or a killed gate. That it did can
tell of those cases, and a system can choose it. So the run is recorded beforehand, and only the
same files may finish it: whoever learnt something from it cannot put that to use.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import polars as pl

from heldout.core.findings import Finding, Refusal
from heldout.core.options import ROLES
from heldout.core.report import ReportData
from heldout.engine.describe import Evaluation
from heldout.holdout import answers, gate, kept_results, last_pass, masking, preflight, vault
from heldout.holdout.corpus import KeyFile
from heldout.holdout.evaluation import PendingLook
from heldout.holdout.feasibility import unscored
from heldout.holdout.filter import as_series
from heldout.holdout.gate import GateAnswer, GateOptions, GateSession, Readiness
from heldout.holdout.kept_results import Batch, Results
from heldout.holdout.plan import flags_as_keys
from heldout.holdout.project import Project
from heldout.holdout.sides import stable_random
from heldout.holdout.state import State, Unsealing
from heldout.holdout.submission import (
    Submission,
    differing,
    is_recorded,
    new_salt,
    outcomes_digest,
    read_runs,
    salted,
)
from heldout.holdout.system_files import SystemFiles
from heldout.readers import Data, columns
from heldout.readers.digests import json_digest
from heldout.runner.command import Command
from heldout.runner.function import Caller, Function, Rows
from heldout.runner.joining import joined
from heldout.schema.run import Run
from heldout.schema.suite import Suite, cases_of
from heldout.storage import private

_REHEARSAL_CASES = 20
# The same files may act otherwise each time, so every further try could tell something more.
_TRIES = 2

Read = Callable[[Data], Run]


@contextmanager
def _temporary_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        why = error.strerror or type(error).__name__
        raise Refusal.of("cannot_write.private", error=why) from None


class Commands:
    """The two commands of the registered plan."""

    def __init__(self, session: GateSession) -> None:
        plan, root = session.state.plan, session.project.root
        if plan.run is None:
            raise Refusal.of("plan_has_no_commands", str(session.project.plan_path))
        parsed = (Command.parse(getattr(plan.run, role), role) for role in ROLES)
        self._commands = [replace(each, cwd=root, private=True) for each in parsed]
        for command in self._commands:
            command.check(session.suite.rows["id"].to_list())
        self._timeout, self._records = plan.run.timeout, answers.for_commands(plan, session.suite)
        words = [word for command in self._commands for word in command.words]
        self.files = SystemFiles(root, words, session.options.reports)

    def run(self, arm: int, cases: Suite, read: Read, *, once: bool) -> Run:
        """Return the results. Unless `once`, a command that leaves none is started again."""
        batch = {case: self._records[case] for case in cases.in_file_order()["id"]}
        with private.folder() as folder:
            env = {k: v for k, v in os.environ.items() if k not in (vault.KEY, vault.KEY_FILE)}
            env |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder))
            command = replace(self._commands[arm], env=env)
            if not once:
                with suppress(Refusal):
                    return command.results(batch, folder / "first", read, self._timeout)
            return command.results(batch, folder / "last", read, self._timeout)


class Functions:
    """Two Python functions. Their state cannot be known, so a look at them is never a repeat."""

    files = None

    def __init__(self, functions: Sequence[Function], caller: Caller) -> None:
        self._functions, self._caller = functions, caller

    def run(self, arm: int, cases: Suite, read: Read, *, once: bool) -> Run:
        rows: Rows = {}
        self._caller.call(self._functions[arm], cases_of(cases), rows, cases.table.reading.scores)
        return read([row for each in rows.values() for row in each])


class RunningGate:
    """A gate that runs two functions, or else the plan's commands, first in a rehearsal."""

    def __init__(self, project: Project, options: GateOptions, functions: Functions | None = None):
        self._session = GateSession(project, options, records=True)
        self._systems = functions or Commands(self._session)
        self._files = self._systems.files
        self._rehearsal_ids = as_series([])
        self._rehearsal: list[Batch] = []

    @flags_as_keys()
    def check(self) -> Readiness:
        """Try all that comes before a look, on optimize cases alone. Nothing is recorded."""
        with self._running():
            gate.require_look(self._session.state)
            look = self._rehearse(self._session.state)
            if not (screened_out := self._session.screen(look.given)):
                self._require_ready(look)
            return gate.readiness(look, screened_out)

    @flags_as_keys()
    def answer(self) -> GateAnswer:
        """Run both systems and spend a look, unless they are screened out or a repeat.

        What makes a repeat is known before any held-out case is run, or it would tell of those.
        """
        session, state, salt = self._session, self._session.state, new_salt()
        with self._running():
            if not self._files or session.find_repeat(state, lambda e: "systems" in e) is None:
                gate.require_look(state)
            is_closed = state.phase == "closed"
            look = self._rehearse(state.before(max(state.looks)) if is_closed else state)
            systems = self._identify(look)
            repeat = session.find_repeat(state, lambda e: is_recorded(e, "systems", systems or ""))
            if systems and repeat is not None:
                return GateAnswer(self._repeat(repeat, look), replayed=True)
            gate.require_look(state)
            if screened_out := session.screen(look.given):
                return screened_out
            self._require_ready(look)
            self._record_start(salt)
            given, results = self._run_held_out(look)
            kept_results.write(state, salt, results, closing=look.closing)

        def evaluate(now: State) -> tuple[PendingLook, Evaluation | None]:
            final = replace(look, state=now, given=given, rehearsed=_for_look(now, look.given))
            final.findings = [*look.findings, *last_pass.check(final)]  # A rival may have passed.
            return final, final.held_out().run_unless_refused()

        digests = given.digests(state, session.secret) | ({"systems": systems} if systems else {})
        return session.spend(given, digests, salt, evaluate)

    @contextmanager
    def _running(self) -> Iterator[None]:
        with gate.before_look(), _temporary_files():
            preflight.require_accepted(self._unfinished(self._session.state), self._session.state)
            try:
                yield
            finally:
                if self._files:
                    self._files.note_as_left()

    def _digest(self, value: object) -> str:
        return vault.keyed_digest(self._session.secret, json_digest(value))

    def _files_digest(self) -> str | None:
        return self._digest(sorted(self._files.original.items())) if self._files else None

    def _identify(self, look: PendingLook) -> str | None:
        """Return a digest of the systems. Results may show a change that no file does."""
        if self._files is None:
            return None
        results = outcomes_digest(look.given.candidate, look.policy)
        return self._digest([sorted(self._files.after_rehearsal().items()), results])

    def _unfinished(self, state: State) -> Iterator[Finding]:
        """Yield a doubt if a run has ended without a look, and these systems cannot finish it."""
        if tries := state.unfinished:
            same = is_recorded(tries[-1].inputs, "before", self._files_digest() or "")
            if not same or len(tries) >= _TRIES:
                yield Finding("unfinished_run")

    def _record_start(self, salt: str | None) -> None:
        """Record that the held-out cases are about to be run, for the look with this salt."""
        session, files = self._session, self._files_digest()

        def step(now: State) -> Unsealing:
            preflight.require_accepted(self._unfinished(now), now)
            inputs = salted({"before": files}, salt) if files and salt else {}
            return Unsealing(fields=(), inputs=inputs)

        session.project.record(session.state, step, session.began)

    def _rehearse(self, state: State) -> PendingLook:
        """Run open cases, which shows that both systems work before they see any other."""
        suite, runs = self._session.suite, []
        opened = sorted(suite.side(False).rows["id"], key=partial(stable_random, "trial"))
        chosen = opened if _needs_optimize_side(state) else opened[:_REHEARSAL_CASES]
        marked = preflight.must_pass_outside_look(state, suite)
        ids = self._rehearsal_ids = as_series(sorted({*chosen, *marked}))
        for arm, role in enumerate(ROLES):
            run, batch = self._run(arm, ids)
            is_whole = run.table.unlisted is not None or set(ids) <= set(run.rows["id"])
            if not is_whole or self._holes(run, ids).all():
                raise Refusal.of("rehearsal_failed", role=role)
            runs.append(run)
            self._rehearsal.append(batch)
        given = Submission.of(self._session.project, state, *runs)
        given.require_training_ids(state)
        return self._session.pending(given, state)

    def _require_ready(self, look: PendingLook) -> None:
        """Refuse a look that the rehearsal already shows could not pass."""
        preflight.check_open_side(look)
        preflight.require_feasible(look, None)
        preflight.scan_for_leaks(self._session.project, look)
        look.findings += self._unfinished(look.state)
        preflight.require_no_doubt(look, has_held_out=False)

    def _repeat(self, place: int, rehearsed: PendingLook) -> ReportData:
        """Return the report of a look at these very systems.

        If it closed the cycle on another machine, they are run again, and must do as they did.
        """
        session, state, key = self._session, self._session.state, self._session.options.key
        look, then = state.all_looks[place], gate.state_of_look(state, place)
        if not look.closed or kept_results.exist(look):
            return _report_of_look(session.project, state, place, key)
        self._record_start(None)
        given, _ = self._run_held_out(replace(rehearsed, state=then))
        if differing(look.inputs, given.digests(then, session.secret)):
            raise Refusal.of("results_not_kept", look=look.look, cycle=look.cycle)
        return gate.recompute(session.project, state, place, given, key)

    def _run_held_out(self, look: PendingLook) -> tuple[Submission, Results]:
        """Return the runs to judge, and what to keep of them."""
        judged, rehearsed = look.state.judged_ids, look.given
        try:
            run, before = self._run(0, judged)
            baseline = _append(rehearsed.baseline, run)
        except Refusal as refusal:
            why = masking.without_values(refusal.finding)
            raise Refusal.of("baseline_broke_held_out", why=why) from None
        preflight.require_feasible(look, baseline)
        # Breaking on these cases alone is no free signal, and a second start no second chance.
        candidate, after, broke = _with_errors(rehearsed.candidate, judged), None, True
        with suppress(Refusal):
            run, batch = self._run(1, judged, once="second_try" not in look.policy.accept)
            broke = self._holes(run, judged).any()
            candidate, after = _append(rehearsed.candidate, run), batch
        if broke:
            self._require_no_outage(rehearsed.candidate)
        given = _for_look(look.state, replace(rehearsed, baseline=baseline, candidate=candidate))
        return given, Results(optimize=self._rehearsal, baseline=before, candidate=after)

    def _require_no_outage(self, rehearsed: Run) -> None:
        """Refuse if the candidate now also breaks on open cases that it has just completed."""
        completed = self._rehearsal_ids.filter(~self._holes(rehearsed, self._rehearsal_ids))
        ids = completed.head(_REHEARSAL_CASES)
        with suppress(Refusal):
            if not self._holes(self._run(1, ids)[0], ids).all():
                return
        raise Refusal.of("outage")

    def _holes(self, run: Run, ids: pl.Series) -> pl.Series:
        policy, suite = self._session.state.policy(), self._session.suite
        return pl.Series(unscored(run, ids, policy, suite, with_flags=True))

    def _run(self, arm: int, ids: pl.Series, *, once: bool = False) -> tuple[Run, Batch]:
        session, batches = self._session, []

        def read(data: Data) -> Run:
            run = _read(session.project, session.state, arm, ids, data)
            batches.append(Batch.of(ids.to_list(), data))
            return run

        return self._systems.run(arm, session.suite.only(ids), read, once=once), batches[-1]


def last_report(project: Project, key: KeyFile) -> ReportData:
    state = project.sealed()
    if not state.looks:
        raise Refusal.of("no_look_yet", name=state.plan.cycle)
    return _report_of_look(project, state, max(state.looks), key)


def _report_of_look(project: Project, state: State, place: int, key: KeyFile) -> ReportData:
    """Return a look's report again, from the ledger or from the results that were kept."""
    recorded = gate.recorded_answer(state, place)
    return recorded or gate.recompute(project, state, place, kept(project, state, place, key), key)


@_temporary_files()
def kept(project: Project, state: State, place: int, key: KeyFile) -> Submission:
    """Return the runs that the gate itself made for the look at this place in the ledger."""
    then = gate.state_of_look(state, place)
    results = kept_results.read(then, state.all_looks[place], key)

    def read(arm: int, batch: Batch) -> Run:
        with masking.refusals():
            return batch.read(partial(_read, project, then, arm, as_series(batch.ids)))

    baseline, candidate = (read(arm, batch) for arm, batch in enumerate(results.optimize))
    baseline = _append(baseline, read(0, results.baseline))
    if results.candidate is None:
        candidate = _with_errors(candidate, as_series(results.baseline.ids))
    else:
        candidate = _append(candidate, read(1, results.candidate))
    return _for_look(then, Submission.of(project, then, baseline, candidate))


def _read(project: Project, state: State, arm: int, ids: pl.Series, data: Data) -> Run:
    (run,) = read_runs(project, state, **{ROLES[arm]: data})
    return joined([run.only(ids)], f"the {ROLES[arm]}")


def _needs_optimize_side(state: State) -> bool:
    return state.plan.lasting or state.plan.generalization is not None


def _for_look(state: State, given: Submission) -> Submission:
    """Return the runs without a short rehearsal, which is too small to give that side's lift."""
    return given if _needs_optimize_side(state) else given.only(state.judged_ids)


def _append(run: Run, more: Run) -> Run:
    return joined([run, more], run.name)


def _with_errors(run: Run, ids: pl.Series) -> Run:
    rows = ids.to_frame().with_columns(pl.lit("").alias(columns.PLACE), error=pl.lit("no results"))
    return _append(run, replace(run, rows=rows))
