"""The two runs that are handed in for a look, and what can be said of them without any score."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from heldout.cycle.record import vault
from heldout.cycle.record.project import Project
from heldout.cycle.record.state import State
from heldout.cycle.screen import door
from heldout.cycle.screen.corpus import as_series
from heldout.cycle.screen.screen import Screen
from heldout.engine import Inputs, identity
from heldout.engine.evidence.selection import Scope
from heldout.model import phrases
from heldout.model.errors import Refusal, listed
from heldout.readers import Data, Run
from heldout.readers.tables import cells, names
from heldout.readers.tables.names import ROLES


@dataclass(frozen=True, kw_only=True)
class Submission(Inputs):
    """Both runs in full, and the files that the registered plan adds to them."""

    @property
    def runs(self) -> tuple[Run, Run]:
        return self.baseline, self.candidate

    @classmethod
    def read(cls, project: Project, state: State, baseline: Data, candidate: Data) -> Self:
        files = state.plan.files(project.base)
        entrance = door.Door([baseline, candidate], files, Screen(project, state))
        first, second = (
            _without_refs(entrance.submitted(data, role), state)
            for role, data in zip(ROLES, (baseline, candidate), strict=True)
        )
        for screen in entrance.screens:
            if screen.project != project:
                _require_apart(screen, state)
        labels, trusted = door.labels(files)
        scope = Scope(trained_on=door.trained_on(files))
        return cls(baseline=first, candidate=second, labels=labels, trusted=trusted, scope=scope)

    def only(self, ids: pl.Series) -> Self:
        trusted = self.trusted and self.trusted.only(ids)
        return replace(
            self,
            baseline=self.baseline.only(ids),
            candidate=self.candidate.only(ids),
            labels=self.labels and self.labels.only(ids),
            trusted=trusted if trusted and trusted.rows.height else None,
        )

    def digests(self, secret: str | None) -> dict[str, str]:
        """What makes two submissions the same. No held-out answer goes into it."""
        found = {role: _run_digest(run) for role, run in zip(ROLES, self.runs, strict=True)}
        labels = [each and _rows_digest(each.rows) for each in (self.labels, self.trusted)]
        found["files"] = identity.json_digest([labels, sorted(self.scope.trained_on or ())])
        return {k: vault.keyed_digest(secret, v) for k, v in found.items()} if secret else found

    def covered(self, ids: pl.Series) -> pl.Series:
        """Those of the ids that both runs have."""
        for run in self.runs:
            ids = ids.filter(~_lacking(run, ids))
        return ids

    def require_coverage(self, state: State) -> None:
        if trained_on_digest(self.scope.trained_on) != state.sealing.trained_on:
            raise Refusal(
                "the plan's trained_on file was edited after sealing, and it decides which cases "
                "count",
                "No look was spent. Restore it or, before the first look, run `heldout seal`.",
            )
        trained = self.scope.trained_on or ()
        judged = as_series([case.id for case in state.judged if case.id not in trained])
        sides = {"held-out": (judged, "`heldout unseal --inputs-only` gives their inputs.")}
        if state.plan.generalization is not None:
            opened = as_series(state.seal.ids(held_out=False))
            sides["optimize"] = (opened, "The plan's [generalization] needs both sides.")
        for side, (ids, help) in sides.items():
            for run in self.runs:
                missing = ids.filter(_lacking(run, ids))
                tolerated = state.plan.policy.trust_holes and (
                    len(missing) < len(ids) or run.table.unlisted is not None
                )
                if len(missing) and not tolerated:
                    raise Refusal(
                        f"it has no row for {len(missing):,} of the "
                        f"{phrases.count(len(ids), side + ' case')}: {listed(missing, 3)}",
                        f"No look was spent. Run those cases too. {help}",
                        run.name,
                    )


def _require_apart(other: Screen, state: State) -> None:
    """One project's look or peek must not show what another holds out."""
    if {case.id for case in state.seal.live} & set(other.held_out):
        raise Refusal(
            "this other seal applies to the runs, and holds out ids that this cycle has",
            "Gate them in that project or, if the cases are unrelated, outside its folder.",
            other.name,
        )


def _without_refs(run: Run, state: State) -> Run:
    """Only the corpus says which cases are one input. A run could merge its losses into one."""
    rows, groups = run.rows, {case.id: case.group for case in state.seal.live}
    while name := names.find(rows.columns, "input_ref", spread=names.SPREAD):
        first = dict(groups)
        for case, ref in zip(rows["id"], cells.as_ids(rows[name]), strict=True):
            if ref and case in groups and first.setdefault(ref, groups[case]) != groups[case]:
                raise Refusal(
                    "its input_ref joins cases that the sealed corpus has apart",
                    "No look was spent. Remove the field, or put it in the corpus and seal again.",
                    run.name,
                )
        rows = rows.drop(name)
    return replace(run, rows=rows)


def _lacking(run: Run, ids: pl.Series) -> pl.Series:
    """Which ids a run was not made on.

    The gaps in a list of successes are its failures, unless it names none of these cases at all.
    """
    present = run.rows["id"]
    if run.table.unlisted is not None and run.table.planned:
        present = as_series(list(run.table.planned))
    elif run.table.unlisted is not None and ids.is_in(present.implode()).any():
        present = ids
    return ~ids.is_in(present.implode())


def trained_on_digest(ids: Collection[str] | None) -> str | None:
    return None if ids is None else identity.json_digest(sorted(ids))


def _rows_digest(rows: pl.DataFrame) -> str:
    text = pl.DataFrame(
        [cells.as_text(column) for column in rows if column.name not in (names.PLACE, names.GRADER)]
    )
    return identity.frame_digest(text.sort(pl.nth(_by_name(text.columns))))


def _by_name(columns: list[str]) -> list[int]:
    return sorted(range(len(columns)), key=columns.__getitem__)


def _run_digest(run: Run) -> str:
    table = run.table
    facts = [table.aggregate, table.trials, table.default_metric, sorted(table.lower_is_better)]
    return identity.json_digest([_rows_digest(run.rows), facts, table.unlisted is None])
