"""A stored baseline, completed by its command on the cases that it lacks or that were edited."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from heldout.baselines import edits
from heldout.baselines.changes import SuiteChanges
from heldout.baselines.comparison import as_saved
from heldout.engine.measure import Loaded, score_runs
from heldout.readers import cells, columns
from heldout.runner.joining import joined
from heldout.schema.outcome import usual_scores
from heldout.schema.run import CASE, GRADED_OUTPUTS, UNSCORED, Run
from heldout.schema.suite import Suite


class Gaps(NamedTuple):
    """The cases to run the baseline on, and how often the stored ones were run."""

    ids: frozenset[str]
    repeats: int


def with_gaps(loaded: Loaded, suite: Suite) -> tuple[Loaded, Gaps]:
    """Return what was read as if the stored baseline had planned to run today's cases."""
    stored = loaded.runs["baseline"]
    changes = SuiteChanges.of(stored, None, suite)
    gaps = frozenset(changes.added | changes.edited.ids)
    stored = replace(changes, removed=set()).drop_from(stored)
    planned = sorted({*stored.table.planned, *gaps})
    stored = replace(stored, table=replace(stored.table, planned=planned))
    repeats = 1
    if saved := as_saved(stored):
        now = edits.digests(suite.only(pl.Series(list(gaps), dtype=pl.String)).rows, "cases")
        digests = {
            key: {case: each for case, each in by_id.items() if case not in gaps}
            | dict(now.get(key, {}))
            for key, by_id in saved.digests.items()
        }
        stored = replace(saved, digests=digests)
        runs = {label.partition("/")[0] for label in _trials(saved) if label.startswith("run ")}
        repeats = max(1, len(runs))
    return replace(loaded, runs={"baseline": stored}), Gaps(gaps, repeats)


def complete(loaded: Loaded, fresh: Run) -> Run:
    """Return the stored baseline with the fresh results, in the stored ones' form."""
    stored = loaded.runs["baseline"]
    rows = _with_grades(fresh, loaded) if stored.graded and not stored.has_outputs else fresh.rows
    spelled = {name: columns.find(stored.rows.columns, name) for name in rows.columns}
    usual = usual_scores(fresh), usual_scores(stored)
    if fresh.table.metrics is None and all(len(each) == 1 for each in usual):  # `passed`, `score`.
        spelled[usual[0][0]] = usual[1][0]
    rows = rows.rename({name: to for name, to in spelled.items() if to and to not in rows.columns})
    if labels := _trials(stored):
        place = pl.int_range(pl.len()).over("id")
        label = place.replace_strict(dict(enumerate(labels)), default=pl.format("new {}", place))
        rows = rows.with_columns(trial=label)
    # How trials and tasks are combined is the stored run's to say. A grader must be the same.
    table = replace(fresh.table, trials=None, aggregate=None, balance=None, default_metric=None)
    both = joined([stored, Run(table, rows)], stored.name)
    kept = {name: getattr(stored.table, name) for name in ("metrics", "planned", "sha256")}
    return replace(stored, table=replace(both.table, **kept), rows=both.rows)


def _trials(run: Run) -> Sequence[str]:
    return sorted(set(cells.as_ids(run.rows["trial"]).drop_nulls())) if run.has("trial") else ()


def _with_grades(fresh: Run, loaded: Loaded) -> pl.DataFrame:
    """Return the rows with their grades in place of their outputs, as a save keeps them."""
    graded, policy = loaded.runs["baseline"].graded, loaded.policy
    assert graded is not None
    if not fresh.has_outputs:
        return fresh.rows
    scope = replace(loaded.scope, excluded={"stored": set(loaded.runs["baseline"].rows["id"])})
    scored = score_runs({"baseline": fresh}, replace(loaded, scope=scope), policy)
    own = (scored.whole or scored).runs[0]
    added = [pl.Series(graded.column, own.main.values, nan_to_null=True)] * (not own.main.recorded)
    if own.main.applies is not None:
        added.append(pl.Series(UNSCORED, ~own.main.applies[own.run.case]))
    return own.run.rows.drop(CASE, *GRADED_OUTPUTS, strict=False).with_columns(added)
