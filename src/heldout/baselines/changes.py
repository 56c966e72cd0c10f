"""What has been added to, edited in and removed from the suite since a baseline ran."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from heldout.baselines import edits
from heldout.baselines.save import as_saved
from heldout.core.findings import Finding, Refusal
from heldout.core.report import SuiteEdits
from heldout.engine.measure import Inputs
from heldout.engine.selection import Scope
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import Run
from heldout.schema.suite import Suite


def digests_of(run: Run) -> edits.Digests:
    return saved.digests if (saved := as_saved(run)) else edits.digests(run.rows, "run")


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
            raise Refusal.of(
                "runs_on_other_versions", run=run.name, other=other.name, case=min(edited.stale)
            )
        gone = known - current
        removed, unrun = (set[str](), gone) if suite is None else (gone, set[str]())
        return cls(known, current - known, edited, removed, unrun)

    def confirmed_only(self) -> Self:
        """Return the changes, less the edits that only the other run's own file shows."""
        return replace(self, edited=edits.Edited(self.edited.ids - self.edited.unconfirmed))

    def drop_from(self, run: Run) -> Run:
        """Return the run without its results of edited and removed cases."""
        if not (gone := self.edited.ids | self.removed):
            return run
        kept = run.only(pl.Series(list(set(run.ids) - gone), dtype=pl.String))
        return replace(kept, table=replace(kept.table, sha256=run.table.sha256))

    def apply(self, inputs: Inputs) -> Inputs:
        """Return the inputs with these changes to the baseline's cases left out, and counted."""
        baseline, scope = self.drop_from(inputs.baseline), self.narrow(inputs.scope)
        return replace(inputs, baseline=baseline, scope=scope)

    def narrow(self, scope: Scope) -> Scope:
        kinds = {"added": self.added, "edited": self.edited.ids}
        own = {kind: {*ids, *scope.excluded.get(kind, ())} for kind, ids in kinds.items() if ids}
        return replace(scope, excluded=own | dict(scope.excluded) | own)

    @property
    def listed(self) -> SuiteEdits:
        kinds = (self.added, self.edited.ids, self.removed)
        return SuiteEdits(*(tuple(sorted(ids)) for ids in kinds))

    def findings(self, name: str) -> Iterator[Finding]:
        kinds = {"added": self.added, "edited": self.edited.ids, "removed": self.removed}
        parts = tuple(
            Finding(f"suite_edit.{kind}", count=len(ids), ids=sorted(ids))
            for kind, ids in kinds.items()
            if ids
        )
        if parts:
            left = len(self.known) - len(self.edited.ids) - len(self.removed)
            few = left < len(self.added) + len(self.edited.ids)
            key = "suite_edited.few" if few else "suite_edited"
            yield Finding(key, name=name, parts=parts, cases=left)
        if self.edited.rewritten:
            yield Finding("inputs_differ.save", name=name)
        if self.unrun:
            yield Finding("saved_cases_unrun", unrun=len(self.unrun), name=name)


def worth_running(baseline: Run, suite: Suite, scope: Scope) -> Scope:
    """Return the scope less the added and edited cases, except those that must pass."""
    changes, cases = SuiteChanges.of(baseline, None, suite), suite.rows
    marked = set(cases["id"].filter(AlignedRuns.of({}, suite).must_pass))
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
        if saved := as_saved(current[name]):
            current[name] = replace(saved, edits_applied=True)
    return current, scope
