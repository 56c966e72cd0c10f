"""The one door through which commands and the Python API read users' cases and results.

Seals are looked for upwards from the working directory and from each file given. Held-out cases
are then gone before anything is computed from them, counted or refused.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from heldout import readers
from heldout.cycle.record.project import Project
from heldout.cycle.screen import corpus, masking
from heldout.cycle.screen.corpus import Corpus, KeyFile, as_series
from heldout.cycle.screen.screen import Screen, Sighting
from heldout.cycle.screen.withheld import Withheld
from heldout.engine import Inputs
from heldout.engine.evidence.selection import Scope
from heldout.model.errors import Refusal
from heldout.model.files import Files
from heldout.model.findings import Note
from heldout.model.policy import Policy, Side
from heldout.readers import Data, Run, Suite, reading
from heldout.readers.labels import Labels
from heldout.readers.tables.table import Table


@dataclass(frozen=True, kw_only=True)
class Loaded:
    """Runs and what goes with them. `policy` has its side settled."""

    runs: Mapping[str, Run]
    suite: Suite | None
    labels: Labels | None
    trusted: Labels | None
    scope: Scope
    policy: Policy
    warnings: tuple[Note, ...] = ()

    def pair(self, baseline: str, candidate: str) -> Inputs:
        return Inputs(
            baseline=self.runs[baseline],
            candidate=self.runs[candidate],
            suite=self.suite,
            labels=self.labels,
            trusted=self.trusted,
            scope=self.scope,
            warnings=self.warnings,
        )


@dataclass(frozen=True)
class Protected:
    """Both sides of a corpus, for code that prints no held-out text.

    Attributes:
        project: The one whose seal gave the sides, if any did.
        field: The field that the seal's plan has scanned for leaks, if it names one.
        own_files: The files that rightly hold the sealed cases.
    """

    suite: Suite
    project: Project | None = None
    field: str | None = None
    own_files: tuple[str, ...] = ()

    @property
    def sealed(self) -> bool:
        return self.project is not None


class _Door:
    """Reads one command's files, and notes what each seal recognises in them."""

    def __init__(self, inputs: Sequence[Data], id_field: str | None) -> None:
        self.screens = Screen.around(inputs)
        self._inputs = inputs
        self._id_field = id_field
        self._sightings: list[list[Sighting]] = []

    def owner(self, cases: Data) -> Screen | None:
        return next((screen for screen in self.screens if screen.is_corpus(cases)), None)

    def _sight(self, table: Table, id_field: str | None) -> str | None:
        """Note what the seals find in a table, and give the id field to read it with."""
        for screen in self.screens:
            if id_field == screen.state.plan.id_field:
                id_field = screen.id_field_of(table)
        self._sightings.append([screen.sight(table, id_field) for screen in self.screens])
        return id_field

    def suite(self, cases: Data, *, metric: str | None = None, keep_records: bool = False) -> Suite:
        id_field = self._id_field
        if owner := self.owner(cases):
            id_field = id_field or owner.state.plan.id_field
            if owner.state.seal.vault and not os.path.exists(cases):
                cases = owner.project.store.optimize
        table = reading.suite_table(cases, id_field, metric, keep_records=keep_records)
        id_field = self._sight(table, id_field)
        try:
            return Suite.of(table, id_field)
        except Refusal as refusal:
            if not self.withheld():
                raise
            problem = masking.without_quotes(refusal.problem)  # Any field can be made the id.
            raise type(refusal)(problem, refusal.remedy, refusal.where) from None

    def run(self, data: Data, label: str, policy: Policy, *, keep_text: bool) -> Run:
        table = reading.run_table(
            data, label, self._id_field, policy, keep_text=keep_text, screened=bool(self.screens)
        )
        return Run.of(table, self._sight(table, self._id_field))

    def withheld(self) -> Withheld:
        return Withheld.of(self.screens, self._sightings)

    def unsealed_plans(self) -> Iterator[Note]:
        """Before the first seal, or in a clone that lacks it, nothing is withheld."""
        sealed = [screen.project for screen in self.screens]
        if any(project not in sealed for project in Project.around(self._inputs)):
            yield Note(
                "plan_unsealed",
                "There is a plan but no seal here, so this may cover cases that it holds out. "
                "Pull .heldout/ if it is sealed elsewhere. If you tune on this, seal with --seen.",
            )


def load(
    results: Mapping[str, Data],
    files: Files,
    policy: Policy,
    *,
    with_text: bool = False,
    within: Path | None = None,
) -> Loaded:
    """Read any number of runs, each under a label, and the files that go with them.

    A seal at or above the folder `within` applies too.
    """
    inputs = [*results.values(), files.cases, files.trusted, files.trained_on, *files.labels]
    door = _Door([within, *inputs], files.id_field)
    suite = None if files.cases is None else door.suite(files.cases, metric=policy.metric)
    # Without --cases a seal's own corpus may serve, and its cases may have oracles.
    keep_text = with_text or reading.grades(policy, suite) or (bool(door.screens) and not suite)
    runs = {
        label: door.run(data, label, policy, keep_text=keep_text) for label, data in results.items()
    }
    reading.require_id_field(files.id_field, [*runs.values(), *([suite] if suite else [])])
    withheld = door.withheld()
    withheld.require_open(policy.split)
    notes = withheld.notes(list(runs.values()), suite) if runs or suite else ()
    loaded = Loaded(
        runs=runs,
        suite=suite,
        labels=reading.labels(files),
        trusted=reading.trusted(files),
        scope=Scope(trained_on=reading.trained_on(files)),
        policy=policy,
        warnings=(*notes, *(door.unsealed_plans() if runs and not withheld else ())),
    )
    return _optimize_side(loaded, withheld) if withheld else loaded


def _optimize_side(loaded: Loaded, withheld: Withheld) -> Loaded:
    runs = {label: withheld.run(run) for label, run in loaded.runs.items()}
    return replace(
        loaded,
        runs=runs,
        suite=withheld.suite(loaded.suite)
        if loaded.suite
        else withheld.suite_for(list(runs.values())),
        labels=withheld.labels(loaded.labels),
        trusted=withheld.labels(loaded.trusted),
        policy=replace(loaded.policy, split="optimize"),
    )


def load_suite(
    cases: Data,
    *,
    id_field: str | None = None,
    keep_records: bool = False,
    side: Side | None = None,
) -> Suite:
    """A suite. Under a seal it has only the optimize cases, and any other `side` is refused.

    What the user should be told is in the table's `notes`.
    """
    door = _Door([cases], id_field)
    suite = door.suite(cases, keep_records=keep_records)
    reading.require_id_field(id_field, [suite])
    withheld = door.withheld()
    withheld.require_open(side)
    return _noted(withheld.suite(suite) if withheld else suite, withheld.notes(suite=suite))


def load_sides(cases: Data, *, id_field: str | None = None) -> Suite:
    """A suite with both of its sides, as any seal stores them, for listing ids."""
    door = _Door([cases], id_field)
    suite = _sided(door, cases, id_field)
    if (owner := door.owner(cases)) and owner.state.seal.vault:
        held_out = as_series(owner.state.seal.ids(held_out=True))
        absent = held_out.filter(~held_out.is_in(suite.rows["id"].implode())).to_frame()
        rows = pl.concat([suite.rows, absent], how="diagonal").sort("id")
        if absent.height:
            note = "The held-out cases are in a vault, so they have an id and no other field."
            suite = replace(suite, table=replace(suite.table, notes=(*suite.table.notes, note)))
        return replace(suite, rows=rows).with_sides(held_out)
    return suite


def _sided(door: _Door, cases: Data, id_field: str | None) -> Suite:
    suite = door.suite(cases)
    reading.require_id_field(id_field, [suite])
    withheld = door.withheld()
    notes = [note for note in withheld.notes(suite=suite) if note.code != "held_out_cases"]
    if withheld:
        withheld.require_own_ids(id_field, suite.name)
        ids = suite.rows["id"]
        sealed = ids.filter(~ids.is_in(withheld.unsealed.implode()))
        suite = corpus.only(suite, sealed).with_sides(withheld.held_out)
    return _noted(suite, notes)


def _noted(suite: Suite, notes: Iterable[Note]) -> Suite:
    return replace(suite, table=replace(suite.table, notes=tuple(n.message for n in notes)))


def load_protected(cases: Data, *, id_field: str | None = None, key: KeyFile = None) -> Protected:
    """Both sides in full. A vault is decrypted in memory, with the key file or the environment."""
    door = _Door([cases], id_field)
    screen = door.owner(cases)
    if screen and screen.state.seal.vault:
        suite = Corpus.read(screen.project, screen.state, key).suite
    else:
        corpus.require_no_key(key)
        suite = _sided(door, cases, id_field)
        screen = next(iter(door.withheld().screens), None)
    if screen is None:
        return Protected(suite)
    plan = screen.state.plan
    return Protected(
        suite, screen.project, plan.leaks.field, (str(screen.project.base / plan.cases),)
    )


def sealed_count(paths: Sequence[Data]) -> int | None:
    """How many cases the next look would judge, under the nearest seal. None without one."""
    return next((len(screen.state.judged) for screen in Screen.around(paths)), None)


def refuse_if_sealed(paths: Sequence[Data], ids: Iterable[str]) -> None:
    """For code that reads records of its own: refuse them if a seal holds out any of their ids."""
    screens = Screen.around(paths)
    given = as_series(list(ids) if screens else [])
    for screen in screens:
        if given.is_in(screen.held_out.implode()).any():
            raise Refusal(
                "these records have cases that this seal holds out",
                "Leave them out, or let `heldout gate` judge them.",
                screen.name,
            )


def named(baseline: Data, candidate: Data, files: Files) -> dict[str, Any]:
    """The files of a comparison as the user named them. Rows in memory have no name."""

    def name(data: Data) -> str | None:
        return os.fspath(data) if readers.is_path(data) else None

    return {
        "baseline": name(baseline),
        "candidate": name(candidate),
        "cases": name(files.cases),
        "id_field": files.id_field,
        "labels": [name(labels) for labels in files.labels],
        "trusted": name(files.trusted),
        "trained_on": name(files.trained_on),
    }
