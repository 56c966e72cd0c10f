"""One arm's batches so far, and running further ones."""

import json
from collections.abc import Callable, Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from threading import Event
from typing import Any

import msgspec
import polars as pl
from msgspec import structs

from heldout.core import progress
from heldout.core.findings import Finding, Refusal
from heldout.readers import Data, cells, columns
from heldout.runner.command import OUT, Command
from heldout.runner.function import Caller, Rows
from heldout.runner.joining import join_rounds, joined, with_places
from heldout.runner.order import Workload
from heldout.runner.stored import Gaps
from heldout.runner.systems import Checkout, System, mark_written, used
from heldout.runner.work import BatchRecord, Work
from heldout.schema.run import Run
from heldout.schema.suite import cases_of

FIRST = ("1",)
SECOND_TRY = columns.DOUBT + "second_try"


@dataclass(frozen=True)
class BatchResult:
    """What one start of an arm gave. `unasked` counts its rows for other cases."""

    done: BatchRecord
    run: Run | None
    unasked: int = 0


@dataclass
class SystemRun:
    """One system and its batches.

    Attributes:
        system: None if there is only what is kept.
        read: Turns a folder or rows into a run.
        gaps: For a baseline that is also stored, all that its first round has to run.
    """

    role: str
    system: System | None
    read: Callable[[Data, str], Run]
    work: Work | None
    checkout: Checkout | None = None
    gaps: Gaps | None = None
    results: list[BatchResult] = field(default_factory=list)

    def restore(self) -> None:
        for folder, done in self.work.finished(self.role) if self.work else ():
            self.results.append(
                self._read_batch(folder / OUT, done) if done.has_rows else BatchResult(done, None)
            )

    def used(self) -> dict[str, str]:
        return used(self.system, self.role) if self.work else {}

    def tracked(self) -> dict[str, str]:
        return self.checkout.changed() if self.checkout else {}

    def _watch(self) -> Callable[[BatchRecord], BatchRecord]:
        """Return a function that gives a batch, begun now, the versions that it was run with."""
        used, tracked = self.used(), self.tracked()
        return lambda done: structs.replace(
            done,
            used=mark_written(used, self.used()),
            tracked=mark_written(tracked, self.tracked()) if self.checkout else None,
        )

    def missing(self, round: str, ids: Sequence[str]) -> list[str]:
        finished = {case for p in self.results if p.done.round == round for case in p.done.ids}
        return [case for case in ids if case not in finished]

    def fills_gaps(self, rounds: Sequence[str]) -> bool:
        return self.gaps is not None and FIRST[0] in rounds

    def _own(
        self, rounds: Sequence[str], ids: Sequence[str]
    ) -> tuple[Sequence[str], Sequence[str]]:
        """Return the rounds and the cases that this arm runs, when these are asked for."""
        if self.gaps is None or not self.fills_gaps(rounds):
            return rounds, ids
        repeats = (f"repeat {n + 1}" for n in range(1, self.gaps.repeats))
        return [*rounds, *repeats], [case for case in ids if case in self.gaps.ids]

    def owed(self, rounds: Sequence[str], ids: Sequence[str]) -> list[tuple[str, list[str]]]:
        """Return each round that is unfinished, with its missing cases."""
        rounds, ids = self._own(rounds, ids)
        return [(round, missing) for round in rounds if (missing := self.missing(round, ids))]

    def within(self, rounds: Sequence[str], ids: Sequence[str]) -> list[BatchResult]:
        rounds, wanted = self._own(rounds, ids)[0], set(ids)
        return [
            p for p in self.results if p.done.round in rounds and wanted.intersection(p.done.ids)
        ]

    def as_run(self, rounds: Sequence[str], ids: Sequence[str]) -> Run:
        parts = self.within(rounds, ids)
        runs = (
            [p.run for p in parts if p.run and p.done.round == round]
            for round in self._own(rounds, ids)[0]
        )
        return join_rounds([joined(batches, f"the {self.role}") for batches in runs])

    def _read_batch(self, results: Data, done: BatchRecord) -> BatchResult:
        whole = self.read(results, self.role)
        run = whole.only(pl.Series(done.ids, dtype=pl.String))
        unasked = whole.rows.height - run.rows.height - whole.rows["id"].is_in(done.left).sum()
        renumbered = (
            whole.table.positional and unasked and run.rows["id"].n_unique() < len(done.ids)
        )
        if renumbered or (run.rows.is_empty() and run.table.unlisted is None):
            raise Refusal.of(
                "batch_other_ids", whole.name, found=whole.rows["id"][0], asked=done.ids[0]
            )
        if unasked:  # Its notes cover the other cases too, and a seal may hold those out.
            doubts = (f for f in run.table.findings if f.kind == "doubt")
            run = replace(run, table=replace(run.table, notes=(), findings=tuple(doubts)))
        # A start that broke off may have left just the cases that were going badly.
        earlier = (c for p in self.results if p.done.round == done.round for c in p.done.left)
        if left := done.ids if done.again else list(earlier):
            run = replace(
                run, rows=run.rows.with_columns(pl.col("id").is_in(left).alias(SECOND_TRY))
            )
        return BatchResult(done, with_places(run), int(unasked))

    def launch(
        self, round: str, ids: list[str], workload: Workload, timeout: float | None, stop: Event
    ) -> None:
        """Run the command. If it breaks off, keep what it finished and try the rest once more."""
        command, work, had_rows = self.system, self.work, False
        assert isinstance(command, Command) and work is not None
        for second in (False, True):
            batch = {case: workload.records[case] for case in ids}
            with_versions = self._watch()
            ended = command.run(batch, work.new_folder(self.role), timeout, stop)
            part, why = BatchResult(BatchRecord(round, ids, has_rows=False), None), None
            try:
                if ended.out.is_dir() and not any(ended.out.iterdir()):
                    raise Refusal.of("batch_empty")
                again = second and self.role != "baseline"
                part = self._read_batch(ended.out, BatchRecord(round, ids, again=again))
            except Refusal as refusal:
                why = None if ended.cut else refusal
            if ended.cut or (ended.code and not second) or (why and not (second and had_rows)):
                part = _finished_cases(part, cut=ended.cut)
            if part.done.ids:
                part = replace(part, done=with_versions(part.done))
                work.finish(ended.folder, part.done)
                self.results.append(part)
                had_rows = not ended.cut
            if not (ids := self.missing(round, ids)):
                return
            if not second:
                line = Finding("started_again", role=self.role, how=ended.how, cases=len(ids))
                progress.say(partial(str, line.message), lasting=True)
        raise command.failure(ended, why)

    def call(
        self, round: str, cases: Sequence[Any], caller: Caller, labels: Container[object]
    ) -> None:
        """Call the function. Whatever interrupts it, the cases that were finished are kept."""
        assert callable(self.system)
        rows: Rows = {}
        with_versions = self._watch()
        try:
            caller.call(self.system, cases, rows, labels)
        finally:
            if ids := [case.id for case in cases if case.id in rows]:
                done = with_versions(BatchRecord(round, ids))
                self._keep([row for case in ids for row in rows[case]], done)

    def _keep(self, rows: list[dict[str, Any]], done: BatchRecord) -> None:
        if self.work is None:
            self.results.append(self._read_batch(rows, done))
            return
        folder = self.work.new_folder(self.role)
        (folder / OUT).mkdir(parents=True)
        line = json.JSONEncoder(default=_plain, skipkeys=True).encode  # It keeps an infinity.
        (folder / OUT / "results.jsonl").write_text("".join(f"{line(row)}\n" for row in rows))
        part = self._read_batch(folder / OUT, done)
        self.work.finish(folder, done)
        self.results.append(part)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else msgspec.to_builtins(value, enc_hook=str)


def _finished_cases(part: BatchResult, *, cut: bool) -> BatchResult:
    """Return only the cases that have a row. A kill may have fallen between the trials of one."""
    run, ids = part.run, []
    if run is not None and run.table.unlisted is not None:
        ids = [] if cut else part.done.ids
    elif run is not None:
        counts = dict(run.rows["id"].value_counts().iter_rows())
        least = max(run.table.trials or 1, *counts.values()) if cut else 1
        ids = [case for case in part.done.ids if counts.get(case, 0) >= least]
        run = run.only(pl.Series(ids, dtype=pl.String))
    left = sorted(set(part.done.ids) - set(ids))
    return BatchResult(structs.replace(part.done, ids=ids, left=left), run, part.unasked)


def batches(arms: Sequence[SystemRun]) -> list[list[BatchRecord]]:
    return [[part.done for part in arm.results] for arm in arms if arm.results]


def first_error(arm: SystemRun) -> str | None:
    found = (p.run.rows["error"] for p in arm.results if p.run and "error" in p.run.rows.columns)
    return next((text for each in found for text in cells.as_errors(each).drop_nulls()), None)


def total_cost(parts: Sequence[BatchResult]) -> float | None:
    """Return the sum of the costs that these batches report, if any does."""
    found = (p.run.rows["cost"] for p in parts if p.run and "cost" in p.run.rows.columns)
    known = [costs for column in found if len(costs := cells.as_numbers(column)[0].drop_nulls())]
    return float(f"{sum(float(costs.sum()) for costs in known):.12g}") if known else None


def run_missing(
    arms: Sequence[SystemRun],
    rounds: Sequence[str],
    ids: Sequence[str],
    workload: Workload,
    caller: Caller,
    timeout: float | None,
) -> None:
    """Have each arm run what it lacks of these cases: commands side by side, functions in turn."""
    for step in zip_longest(*(arm.owed(rounds, ids) for arm in arms)):
        pending = [(arm, owed[0], owed[1]) for arm, owed in zip(arms, step, strict=True) if owed]
        if all(isinstance(arm.system, Command) for arm, _, _ in pending):
            _launch_all(pending, workload, caller.commands, timeout)
            continue
        wanted = pl.Series([case for _, _, own in pending for case in own], dtype=pl.String)
        cases = {case.id: case for case in cases_of(workload.suite.only(wanted))}
        for arm, round, own in pending:
            arm.call(round, [cases[case] for case in own], caller, workload.reading.scores)


def _launch_all(
    pending: Sequence[tuple[SystemRun, str, list[str]]],
    workload: Workload,
    at_once: int,
    timeout: float | None,
) -> None:
    stop = Event()
    with ThreadPoolExecutor(at_once) as threads, ExitStack() as ending:
        ending.callback(stop.set)
        started = [
            threads.submit(copy_context().run, arm.launch, round, own, workload, timeout, stop)
            for arm, round, own in pending
        ]
        # One arm's failure does not end the others, whose batches are being paid for.
        for error in list(filter(None, (each.exception() for each in started))):
            raise error
