"""One arm's results so far, and getting it to give more."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Any

import msgspec
import polars as pl

from heldout.core.findings import Refusal
from heldout.readers import Data, cells
from heldout.runner.command import OUT, Command
from heldout.runner.function import Caller, Rows
from heldout.runner.joining import joined, placed, repeated
from heldout.runner.order import Material
from heldout.runner.systems import System, steady, used
from heldout.runner.work import Done, Work
from heldout.schema.case import cases_of
from heldout.schema.run import Run


@dataclass(frozen=True)
class Part:
    """What one start of an arm gave. `strays` counts its rows for cases that were not asked for."""

    done: Done
    run: Run | None
    strays: int = 0


@dataclass
class SystemRun:
    """`read` turns a folder or rows into a run. Without a `system`, there is only what is kept."""

    role: str
    system: System | None
    read: Callable[[Data, str], Run]
    work: Work | None
    parts: list[Part] = field(default_factory=list)

    def restore(self) -> None:
        for folder, done in self.work.finished(self.role) if self.work else ():
            self.parts.append(self._part(folder / OUT, done) if done.has_rows else Part(done, None))

    def used(self) -> dict[str, str]:
        return used(self.system, self.role) if self.work else {}

    def missing(self, round: str, ids: Sequence[str]) -> list[str]:
        settled = {case for p in self.parts if p.done.round == round for case in p.done.ids}
        return [case for case in ids if case not in settled]

    def within(self, rounds: Sequence[str], ids: Sequence[str]) -> list[Part]:
        wanted = set(ids)
        return [p for p in self.parts if p.done.round in rounds and wanted.intersection(p.done.ids)]

    def results(self, rounds: Sequence[str], ids: Sequence[str]) -> Run:
        runs = ([p.run for p in self.within([round], ids) if p.run] for round in rounds)
        return repeated([joined(batches, f"the {self.role}") for batches in runs])

    def _part(self, results: Data, done: Done) -> Part:
        whole = self.read(results, self.role)
        run = whole.only(pl.Series(done.ids, dtype=pl.String))
        strays = whole.rows.height - run.rows.height
        renumbered = whole.table.positional and strays and run.rows["id"].n_unique() < len(done.ids)
        if renumbered or (run.rows.is_empty() and run.table.unlisted is None):
            raise Refusal.of(
                "batch_other_ids", whole.name, case=whole.rows["id"][0], ids=done.ids[0]
            )
        if strays:  # Its notes cover the other cases too, and a seal may hold those out.
            run = replace(run, table=replace(run.table, notes=(), findings=()))
        return Part(done, placed(run), strays)

    def launch(
        self, round: str, ids: list[str], material: Material, timeout: float | None, stop: Event
    ) -> None:
        """If the command breaks off, what it finished is kept and the rest is tried once more."""
        command, work, had_rows = self.system, self.work, False
        assert isinstance(command, Command) and work is not None
        for second in (False, True):
            batch = {case: material.records[case] for case in ids}
            before = self.used()
            ended = command.run(batch, work.new_folder(self.role), timeout, stop)
            part, why = Part(Done(round, ids, has_rows=False), None), None
            try:
                if ended.out.is_dir() and not any(ended.out.iterdir()):
                    raise Refusal.of("batch_empty")
                part = self._part(ended.out, Done(round, ids))
            except Refusal as refusal:
                why = None if ended.cut else refusal
            if ended.cut or (ended.code and not second) or (why and not (second and had_rows)):
                part = _as_far_as_it_got(part, cut=ended.cut)
            if part.done.ids:
                part = replace(
                    part,
                    done=Done(
                        round, part.done.ids, part.done.has_rows, steady(before, self.used())
                    ),
                )
                work.finish(ended.folder, part.done)
                self.parts.append(part)
                had_rows = not ended.cut
            if not (ids := self.missing(round, ids)):
                return
        raise command.failure(ended, why)

    def call(self, round: str, cases: Sequence[Any], caller: Caller) -> None:
        """Whatever interrupts it, the cases that were finished are kept."""
        assert callable(self.system)
        rows: Rows = {}
        before = self.used()
        try:
            caller.call(self.system, cases, rows)
        finally:
            if ids := [case.id for case in cases if case.id in rows]:
                done = Done(round, ids, used=steady(before, self.used()))
                self._keep([row for case in ids for row in rows[case]], done)

    def _keep(self, rows: list[dict[str, Any]], done: Done) -> None:
        if self.work is None:
            self.parts.append(self._part(rows, done))
            return
        folder = self.work.new_folder(self.role)
        (folder / OUT).mkdir(parents=True)
        line = json.JSONEncoder(default=_plain, skipkeys=True).encode  # It keeps an infinity.
        (folder / OUT / "results.jsonl").write_text("".join(f"{line(row)}\n" for row in rows))
        part = self._part(folder / OUT, done)
        self.work.finish(folder, done)
        self.parts.append(part)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else msgspec.to_builtins(value, enc_hook=str)


def _as_far_as_it_got(part: Part, *, cut: bool) -> Part:
    """Only the cases that have a row. A cut may have fallen between the trials of one."""
    run, ids = part.run, []
    if run is not None and run.table.unlisted is not None:
        ids = [] if cut else part.done.ids
    elif run is not None:
        counts = dict(run.rows["id"].value_counts().iter_rows())
        least = max(run.table.trials or 1, *counts.values()) if cut else 1
        ids = [case for case in part.done.ids if counts.get(case, 0) >= least]
        run = run.only(pl.Series(ids, dtype=pl.String))
    return Part(Done(part.done.round, ids), run, part.strays)


def batches(arms: Sequence[SystemRun]) -> list[Done]:
    return [part.done for arm in arms for part in arm.parts]


def first_error(arm: SystemRun) -> str | None:
    columns = (p.run.rows["error"] for p in arm.parts if p.run and "error" in p.run.rows.columns)
    return next((text for each in columns for text in cells.as_errors(each).drop_nulls()), None)


def cost(parts: Sequence[Part]) -> float | None:
    """The sum of the costs that these parts report, if any does."""
    columns = (p.run.rows["cost"] for p in parts if p.run and "cost" in p.run.rows.columns)
    known = [costs for column in columns if len(costs := cells.as_numbers(column)[0].drop_nulls())]
    return float(f"{sum(float(costs.sum()) for costs in known):.12g}") if known else None


def fill(
    arms: Sequence[SystemRun],
    round: str,
    ids: Sequence[str],
    material: Material,
    caller: Caller,
    timeout: float | None,
) -> None:
    """Have each arm run what it lacks of these cases: commands side by side, functions in turn."""
    owing = [(arm, missing) for arm in arms if (missing := arm.missing(round, ids))]
    if all(isinstance(arm.system, Command) for arm, _ in owing):
        stop = Event()
        with ThreadPoolExecutor(len(arms)) as threads, ExitStack() as ending:
            ending.callback(stop.set)
            started = [
                threads.submit(a.launch, round, m, material, timeout, stop) for a, m in owing
            ]
            # One arm's failure does not end the other, whose batch is being paid for.
            for error in list(filter(None, (each.exception() for each in started))):
                raise error
        return
    wanted = pl.Series([case for _, missing in owing for case in missing], dtype=pl.String)
    cases = {case.id: case for case in cases_of(material.suite.only(wanted))}
    for arm, missing in owing:
        arm.call(round, [cases[case] for case in missing], caller)
