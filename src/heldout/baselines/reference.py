"""`@NAME` and `@NAME:SAVE`, where a run is taken."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace

from msgspec import structs

from heldout.baselines.comparison import SavedRun
from heldout.baselines.save import SCORING
from heldout.baselines.store import Baseline, SaveFile, commits_behind
from heldout.core.findings import Finding, Refusal
from heldout.core.options import NO_COLUMN, Files, Reading
from heldout.core.policy import Measurement, Policy, UndirectedPolicy
from heldout.core.report import Saved
from heldout.readers import Data, Table, columns
from heldout.readers.source import is_saved
from heldout.schema.run import Run

_MANY_COMMITS = 10  # A pull request's own few commits are no news.


@dataclass(frozen=True)
class Pinned(os.PathLike[str]):
    """`text` as it was when a report was made, whatever has been saved or merged since."""

    text: str
    save: Saved

    def __fspath__(self) -> str:
        return self.text


def pinned(text: str, save: Saved | None) -> Data:
    """Return a run that was named to verify a report, pinned to the save that the report used."""
    name, _, chosen = text[1:].partition(":")
    same = save and is_saved(text) and name == save.name and save.save.startswith(chosen)
    return Pinned(text, save) if save and same else text


def with_saved_options(files: Files, policy: Policy, named: Data) -> tuple[Files, Policy]:
    """Return the options, with those that were left unstated as this save was made."""
    save = _find(named)[1].save
    reading = Reading.of({k: v for k, v in save.options.items() if k not in SCORING})
    roles = (f"{k}={v}" for k, v in reading.roles.items() if k not in files.roles)
    files = replace(
        files,
        id_field=files.id_field or reading.id_field,
        field=(*files.field, *roles),
        score_of=files.score_of or reading.score_of,
    )
    scoring = Measurement.of({k: v for k, v in save.options.items() if k in SCORING})
    metric = scoring.metric or (save.graded and save.graded.asked)
    if policy.metric in (None, metric) and policy.oracle in (None, scoring.oracle):
        unstated = {k: getattr(scoring, k) for k in SCORING if not getattr(policy, k)}
        if policy.lower_is_better or policy.higher_is_better:
            unstated = {k: v for k, v in unstated.items() if not k.endswith("_is_better")}
        policy = replace(policy, **unstated)
    # Clusters and weights hold for any metric, unless a report or an earlier release fixed them.
    is_fixed = isinstance(named, Pinned) or isinstance(policy, UndirectedPolicy)
    if policy.cluster == NO_COLUMN:
        policy = replace(policy, cluster=None)
    elif not is_fixed:
        policy = replace(policy, cluster=policy.cluster or save.scoring.cluster)
    if not (is_fixed or policy.weight or policy.balance):
        policy = replace(policy, weight=save.scoring.weight, balance=save.scoring.balance)
    return files, policy


def read(take: Callable[[Table], Run], named: Data, policy: Policy) -> Run:
    """Return the save with its anchors. `take` makes a run of each table, and tells the seals."""
    text, (baseline, entry) = os.fspath(named), _find(named)
    anchor, step = baseline.anchor_of(entry)
    if isinstance(named, Pinned):  # A merge may have put other saves between the two.
        anchor, step = baseline.find(named.save.anchor), max(1, named.save.step)
        if anchor.save.anchor and anchor != baseline.entries[0]:
            raise Refusal.of("never_the_anchor", text, anchor=anchor.id)
    used = Saved(
        name=baseline.name,
        save=entry.id,
        saved_at=entry.save.saved_at,
        commit=entry.save.commit,
        anchor=anchor.id,
        step=step,
    )

    def as_run(file: SaveFile, name: str, use: Saved) -> SavedRun:
        save, sha256 = file.content
        run = take(save.table(name, sha256))
        # A field that groups the cases may have been saved as a score, in which its 1 became 1.0.
        scores = [column for column in run.rows.columns if column not in (*save.fields, "id")]
        grouping = (columns.find(scores, field) for field in policy.case_fields)
        return SavedRun(
            run.table,
            run.rows.drop(column for column in grouping if column and column not in policy.metrics),
            is_saved=True,
            graded=save.graded,
            content=save,
            save=use,
            digests=save.digests_by_id(),
        )

    older = [(anchor, step)] * (anchor != entry) + baseline.other_anchors(entry, anchor)
    anchors = tuple(
        as_run(file, f"@{used.name}:{file.id}", structs.replace(used, anchor=file.id, step=steps))
        for file, steps in older
    )
    run, behind = as_run(entry, text, used), commits_behind(entry.save)
    notes = (Finding("save_behind", name=text, commits=behind),) * (behind >= _MANY_COMMITS)
    return replace(run, table=replace(run.table, findings=notes), anchors=anchors)


def _find(named: Data) -> tuple[Baseline, SaveFile]:
    text = os.fspath(named)
    name, colon, chosen = text[1:].partition(":")
    try:
        baseline = Baseline.existing(name)
    except Refusal as refusal:
        if refusal.where:
            raise
        raise refusal.within("not_a_file_either", text) from None
    if isinstance(named, Pinned):
        return baseline, baseline.find(named.save.save)
    return baseline, baseline.find(chosen) if colon else baseline.entries[-1]
