"""A baseline held against the suite as it is now."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from heldout.baselines import edits
from heldout.baselines.save import saved
from heldout.core.findings import Finding, Refusal
from heldout.core.report import SuiteEdits
from heldout.core.wording import listed
from heldout.engine.measure import Inputs
from heldout.engine.selection import Scope
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import Run
from heldout.schema.suite import Suite


def digests_of(run: Run) -> edits.Digests:
    return table.digests if (table := saved(run)) else edits.digests(run.rows, "run")


@dataclass(frozen=True)
class Changes:
    """What became of the `known` cases of a run. Only a suite can say that one was removed.

    `unrun` are those that the other run lacks, where there is no suite to say why.
    """

    known: set[str]
    added: set[str]
    edited: edits.Edited
    removed: set[str]
    unrun: set[str]

    @classmethod
    def of(cls, run: Run, other: Run | None, suite: Suite | None) -> Self:
        now = dict(digests_of(other)) if other else {}
        current = set(suite.rows["id"] if suite else (other or run).ids)
        if suite is not None:
            now |= edits.digests(suite.rows, "cases")
        known = set(run.ids) if run.table.unlisted is None else current
        edited = edits.edited(digests_of(run), now, known & current)
        if other and edited.stale:
            raise Refusal.of(
                "runs_on_other_versions", run=run.name, other=other.name, stale=min(edited.stale)
            )
        gone = known - current
        removed, unrun = (set[str](), gone) if suite is None else (gone, set[str]())
        return cls(known, current - known, edited, removed, unrun)

    def vouched(self) -> Self:
        """As if no case were edited on the other run's word alone."""
        return replace(self, edited=edits.Edited(self.edited.ids - self.edited.unvouched))

    def without(self, run: Run) -> Run:
        """The run with no result of a case that is no longer what it was."""
        if not (gone := self.edited.ids | self.removed):
            return run
        kept = run.only(pl.Series(list(set(run.ids) - gone), dtype=pl.String))
        return replace(kept, table=replace(kept.table, sha256=run.table.sha256))

    def applied(self, inputs: Inputs) -> Inputs:
        """The inputs with these changes to the baseline's cases left out, and counted."""
        baseline, scope = self.without(inputs.baseline), self.narrowed(inputs.scope)
        return replace(inputs, baseline=baseline, scope=scope)

    def narrowed(self, scope: Scope) -> Scope:
        kinds = {"added": self.added, "edited": self.edited.ids}
        own = {kind: {*ids, *scope.excluded.get(kind, ())} for kind, ids in kinds.items() if ids}
        return replace(scope, excluded=own | dict(scope.excluded) | own)

    @property
    def listed(self) -> SuiteEdits:
        kinds = (self.added, self.edited.ids, self.removed)
        return SuiteEdits(*(tuple(sorted(ids)) for ids in kinds))

    def notes(self, name: str) -> Iterator[Finding]:
        kinds = {"added": self.added, "edited": self.edited.ids, "removed": self.removed}
        parts = [
            f"{len(ids):,} {kind} ({listed(sorted(ids), 3)})" for kind, ids in kinds.items() if ids
        ]
        if parts:
            left = len(self.known) - len(self.edited.ids) - len(self.removed)
            few = 2 * left < left + len(self.added) + len(self.edited.ids)
            yield Finding(
                "suite_edited",
                name=name,
                parts="; ".join(parts),
                cases=left,
                value=", too few to speak for the whole suite." if few else ".",
            )
        if self.edited.rewritten:
            yield Finding("inputs_differ.notes", name=name)
        if self.unrun:
            yield Finding("saved_cases_unrun", unrun=len(self.unrun), name=name)


def worth_running(baseline: Run, suite: Suite, scope: Scope) -> Scope:
    """Without the cases that could not be compared. One that must pass is run all the same."""
    changes, cases = Changes.of(baseline, None, suite), suite.rows
    marked = set(cases["id"].filter(AlignedRuns.of({}, suite).must_pass))
    edited = edits.Edited(changes.edited.ids - marked)
    return replace(changes, added=changes.added - marked, edited=edited).narrowed(scope)


def on_shared_cases(
    runs: Mapping[str, Run], suite: Suite | None, scope: Scope
) -> tuple[dict[str, Run], Scope]:
    """Many runs, with what changed since any save among them left out for all."""
    settled = dict(runs)
    for name, run in runs.items():
        for other in runs.values() if saved(run) else ():
            changes = Changes.of(run, other, suite)
            settled[name], scope = changes.without(settled[name]), changes.narrowed(scope)
        if table := saved(settled[name]):
            settled[name] = replace(table, settled=True)
    return settled, scope
