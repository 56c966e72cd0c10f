"""The two runs that are handed in for a look, and what can be said of them without any score."""

import secrets
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from heldout.core.findings import Refusal
from heldout.core.options import ROLES
from heldout.engine.measure import Inputs
from heldout.engine.selection import Scope
from heldout.holdout import digests, input_loader, masking, vault
from heldout.holdout.filter import as_series
from heldout.holdout.matcher import HoldoutMatcher
from heldout.holdout.project import Project
from heldout.holdout.state import Look, State
from heldout.readers import Data, cells, columns
from heldout.readers.digests import json_digest
from heldout.schema.run import Run
from heldout.schema.suite import Suite

# The parts of a submission, each with the name of its digest.
_PARTS = {"baseline": "baseline values", "candidate": "candidate values", "files": "files"}


@dataclass(frozen=True, kw_only=True)
class Submission(Inputs):
    """Both runs in full, and the files that the registered plan adds to them."""

    @property
    def runs(self) -> tuple[Run, Run]:
        return self.baseline, self.candidate

    @classmethod
    def read(
        cls, project: Project, state: State, baseline: Data, candidate: Data, *, whole: bool = True
    ) -> Self:
        """Unless `whole`, long text that nothing grades is set aside."""
        runs = read_runs(project, state, whole=whole, baseline=baseline, candidate=candidate)
        return cls.of(project, state, *runs)

    @classmethod
    def of(cls, project: Project, state: State, first: Run, second: Run) -> Self:
        files = state.plan.files(project.base)
        with masking.refusals(with_place=True):
            labels, trusted = input_loader.labels(files)
        scope = Scope(trained_on=input_loader.trained_on(files))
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

    def alone(self, suite: Suite, ids: pl.Series) -> Self:
        """For the engine: these cases, as if there were no others."""
        scope = Scope(sealed=True, own_split=True)
        return replace(self.only(ids), suite=suite.only(ids), scope=scope)

    def digests(self, state: State, secret: str | None) -> dict[str, str]:
        """Return what makes two submissions the same. The ledger gets these only `salted`."""
        found = {}
        for role, run in zip(ROLES, self.runs, strict=True):
            found[f"{role} values"] = digests.of_values(run, state.plan.policy)
        labels = [each and digests.of_rows(each.rows) for each in (self.labels, self.trusted)]
        found["files"] = json_digest([labels, sorted(self.scope.trained_on or ())])
        # Unsalted looks show their own digests, so a salted one must not follow from those.
        for part, name in _PARTS.items():
            found[f"salted {part}"] = json_digest([part, found[name]])
        return {name: _keyed(digest, secret) for name, digest in found.items()}

    def spelt_digests(self, looks: Iterable[Look], secret: str | None) -> dict[str, str]:
        """Return digests of the cells as spelt, if any of these looks recorded no others."""
        if all(role not in look.inputs for look in looks for role in ROLES):
            return {}
        return {
            role: _keyed(digests.of_spelling(run), secret)
            for role, run in zip(ROLES, self.runs, strict=True)
        }

    def optimize_digest(self, state: State) -> str:
        opened = self.only(as_series(state.seal.ids(held_out=False)))
        return json_digest([digests.of_outcomes(r, state.plan.policy) for r in opened.runs])

    def covered(self, ids: pl.Series) -> pl.Series:
        """Return those of the ids that both runs have."""
        for run in self.runs:
            ids = ids.filter(~_lacking(run, ids))
        return ids

    def require_training_ids(self, state: State) -> None:
        if trained_on_digest(self.scope.trained_on) != state.sealing.trained_on:
            raise Refusal.of("trained_on_edited")

    def require_coverage(self, state: State) -> None:
        self.require_training_ids(state)
        trained = self.scope.trained_on or ()
        judged = as_series([case.id for case in state.judged if case.id not in trained])
        sides = {"cases_not_run": judged}
        if state.plan.generalization is not None:
            sides["cases_not_run.optimize"] = as_series(state.seal.ids(held_out=False))
        for key, ids in sides.items():
            for run in self.runs:
                missing = ids.filter(_lacking(run, ids))
                tolerated = state.plan.policy.trust_holes and (
                    len(missing) < len(ids) or run.table.unlisted is not None
                )
                if len(missing) and not tolerated:
                    raise Refusal.of(
                        key, run.name, missing=len(missing), cases=len(ids), ids=missing
                    )


def read_runs(project: Project, state: State, *, whole: bool = True, **given: Data) -> list[Run]:
    """Runs in full, by their roles."""
    for data in given.values():
        input_loader.refuse_saved(data)
    loader = input_loader.InputLoader(
        given.values(), state.plan.files(project.base), HoldoutMatcher(project, state)
    )
    with masking.refusals(with_place=True):
        read = loader.runs(given, state.plan.policy, keep_text=whole, submitted=True)
    runs = [_without_refs(run, state) for run in read.values()]
    for matcher in loader.screens:
        if matcher.project != project:
            _require_apart(matcher, state)
    return runs


def _require_apart(other: HoldoutMatcher, state: State) -> None:
    """One project's look or peek must not show what another holds out."""
    if {case.id for case in state.seal.live} & set(other.held_out):
        raise Refusal.of("other_seal_applies", other.name)


def _without_refs(run: Run, state: State) -> Run:
    """Only the corpus says which cases are one input. A run could merge its losses into one."""
    rows, groups = run.rows, {case.id: case.group for case in state.seal.live}
    while name := columns.find(rows.columns, "input_ref", spread=columns.SPREAD):
        first = dict(groups)
        for case, ref in zip(rows["id"], cells.as_ids(rows[name]), strict=True):
            if ref and case in groups and first.setdefault(ref, groups[case]) != groups[case]:
                raise Refusal.of("input_ref_joins_cases", run.name)
        rows = rows.drop(name)
    return replace(run, rows=rows)


def _lacking(run: Run, ids: pl.Series) -> pl.Series:
    """Return which ids a run was not made on.

    The gaps in a list of successes are its failures, unless it names none of these cases at all.
    """
    present = run.rows["id"]
    if run.table.unlisted is not None and run.table.planned:
        present = as_series(list(run.table.planned))
    elif run.table.unlisted is not None and ids.is_in(present.implode()).any():
        present = ids
    return ~ids.is_in(present.implode())


def trained_on_digest(ids: Collection[str] | None) -> str | None:
    return None if ids is None else json_digest(sorted(ids))


def new_salt() -> str:
    return secrets.token_hex(16)


def salted(submitted: Mapping[str, str], salt: str) -> dict[str, str]:
    """Return digests for the ledger. They do not show which arms or looks had equal results."""
    names = submitted.keys() - _PARTS.values()
    return {"salt": salt} | {name: json_digest([salt, submitted[name]]) for name in names}


def is_recorded(recorded: Mapping[str, str], name: str, digest: str) -> bool:
    """Return whether a look's inputs have this digest. The oldest looks have no salt."""
    salt = recorded.get("salt")
    return recorded.get(name) == (json_digest([salt, digest]) if salt else digest)


def differing(recorded: Mapping[str, str], submitted: Mapping[str, str]) -> list[str]:
    """Return the parts of a submission that are not those of a recorded look."""
    found = {name for name, digest in submitted.items() if is_recorded(recorded, name, digest)}
    return [
        part for part, name in _PARTS.items() if found.isdisjoint((part, name, f"salted {part}"))
    ]


def _keyed(digest: str, secret: str | None) -> str:
    return vault.keyed_digest(secret, digest) if secret else digest
