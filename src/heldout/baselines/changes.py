"""What has been added to, edited in and removed from the suite since a baseline ran."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from heldout.baselines import edits
from heldout.baselines.comparison import as_saved
from heldout.core.findings import Finding, Refusal
from heldout.engine.measure import Inputs
from heldout.engine.selection import Scope
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import Run
from heldout.schema.suite import Suite


@dataclass(frozen=True)
class SuiteChanges:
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
        edited = edits.find_edited(digests_of(run), now, known & current)
        if other and edited.stale:
            runs = {"run": run.name, "other": other.name}
            raise Refusal.of("runs_on_other_versions", case=min(edited.stale), **runs)
        gone = known - current
        removed, unrun = (set[str](), gone) if suite is None else (gone, set[str]())
        # A case that an anchor has is not new. The save lacks it, as one of a cut-off run would.
        older = (each.ids for each in saved.anchors) if (saved := as_saved(run)) else ()
        return cls(known, current.difference(known, *older), edited, removed, unrun)

    @property
    def lost(self) -> set[str]:
        """The cases whose results no longer count."""
        return self.edited.ids | self.removed

    @property
    def by_kind(self) -> dict[str, tuple[str, ...]]:
        kinds = {"added": self.added, "edited": self.edited.ids, "removed": self.removed}
        return {kind: tuple(sorted(ids)) for kind, ids in kinds.items() if ids}

    def drop_from(self, run: Run) -> Run:
        """Return the run without its results of edited and removed cases."""
        if not self.lost:
            return run
        kept = run.only(pl.Series(list(set(run.ids) - self.lost), dtype=pl.String))
        return replace(kept, table=replace(kept.table, sha256=run.table.sha256))

    def narrow(self, scope: Scope) -> Scope:
        """Return the scope with the added and the edited cases left out, and counted."""
        kinds = {"added": self.added, "edited": self.edited.ids}
        own = {kind: {*ids, *scope.excluded.get(kind, ())} for kind, ids in kinds.items() if ids}
        return replace(scope, excluded=own | dict(scope.excluded) | own)

    def apply(self, inputs: Inputs) -> Inputs:
        baseline, scope = self.drop_from(inputs.baseline), self.narrow(inputs.scope)
        return replace(inputs, baseline=baseline, scope=scope)

    def findings(self, name: str) -> Iterator[Finding]:
        kinds, left = self.by_kind.items(), len(self.known - self.lost)
        if parts := [Finding("suite_edit", count=len(v), how=k, ids=list(v)) for k, v in kinds]:
            yield Finding("suite_edited", name=name, parts=tuple(parts), cases=left)
        if left < len(self.added):
            yield Finding("baseline_outgrown", name=name, left=left, added=len(self.added))
        if self.edited.rewritten:
            yield Finding("inputs_differ.save", name=name)
        if self.unrun:
            yield Finding("saved_cases_unrun", unrun=len(self.unrun), name=name)


def digests_of(run: Run) -> edits.Digests:
    return saved.digests if (saved := as_saved(run)) else edits.digests(run.rows, "run")


def worth_running(baseline: Run, suite: Suite, scope: Scope) -> Scope:
    """Return the scope less the added and edited cases, except those that must pass."""
    changes = SuiteChanges.of(baseline, None, suite)
    marked = set(suite.rows["id"].filter(AlignedRuns.of({}, suite).must_pass))
    edited = edits.Edited(changes.edited.ids - marked)
    return replace(changes, added=changes.added - marked, edited=edited).narrow(scope)


def on_shared_cases(
    runs: Mapping[str, Run], suite: Suite | None, scope: Scope
) -> tuple[dict[str, Run], Scope]:
    """Return many runs and their scope, less what changed since any save among them."""
    current = dict(runs)
    for name, run in runs.items():
        for other in runs.values() if as_saved(run) else ():
            changes = SuiteChanges.of(run, other, suite)
            current[name], scope = changes.drop_from(current[name]), changes.narrow(scope)
    return current, scope
