"""`@NAME` and `@NAME:SAVE`, where a run is taken."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from heldout.baselines.save import SCORING, Save, SavedRun, as_saved
from heldout.baselines.store import Baseline, commits_behind
from heldout.core.findings import Finding, Refusal
from heldout.core.options import Files, Reading
from heldout.core.policy import Measurement, Policy
from heldout.core.report import Saved
from heldout.readers import Data, columns
from heldout.readers.source import is_saved
from heldout.readers.table import Table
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


def _find(data: Data) -> tuple[Baseline, int]:
    """Return the baseline that is named, and the index of the save."""
    text = os.fspath(data)
    name, _, chosen = text[1:].partition(":")
    try:
        baseline = Baseline.existing(name)
    except Refusal as refusal:
        if refusal.where:
            raise
        raise refusal.within("not_a_file_either", text) from None
    chosen = data.save.save if isinstance(data, Pinned) else chosen
    return baseline, baseline.place(chosen) if chosen or ":" in text else len(baseline.entries) - 1


def with_saved_options(files: Files, policy: Policy, runs: Iterable[Data]) -> tuple[Files, Policy]:
    """Return the options, with those left unstated as the first save among the runs was made."""
    if (named := next(filter(is_saved, runs), None)) is None:
        return files, policy
    baseline, place = _find(named)
    save, _ = baseline.entries[place].read()
    reading = Reading.of({k: v for k, v in save.options.items() if k not in SCORING})
    roles = (f"{k}={v}" for k, v in reading.roles.items() if k not in files.roles)
    files = replace(
        files,
        id_field=files.id_field or reading.id_field,
        field=(*files.field, *roles),
        score_of=files.score_of or reading.score_of,
    )
    saved = Measurement.of({k: v for k, v in save.options.items() if k in SCORING})
    metric = saved.metric or (save.graded and save.graded.asked)
    if policy.metric in (None, metric) and policy.oracle in (None, saved.oracle):
        unstated = {k: getattr(saved, k) for k in SCORING if not getattr(policy, k)}
        if policy.lower_is_better or policy.higher_is_better:
            unstated = {k: v for k, v in unstated.items() if not k.endswith("_is_better")}
        policy = replace(policy, **unstated)
    return files, policy


def read(take: Callable[[Table], Run], data: Data, policy: Policy) -> Run:
    """Return the save with its anchors. `take` shows each to the seals; `screened` filters them."""
    text, (baseline, place) = os.fspath(data), _find(data)
    save, sha256 = baseline.entries[place].read()
    at = baseline.anchor_of(place, save)
    step = place - at + 1
    if isinstance(data, Pinned):  # A merge may have put other saves between the two.
        at, step = baseline.place(data.save.anchor), max(1, data.save.step)
    first, digest = (save, sha256) if at == place else baseline.entries[at].read()
    if isinstance(data, Pinned) and first.anchor and at:
        raise Refusal.of("never_the_anchor", text, anchor=data.save.anchor)
    used = Saved(
        name=baseline.name,
        save=baseline.entries[place].id,
        saved_at=save.saved_at,
        commit=save.commit,
        anchor=baseline.entries[at].id,
        step=step,
    )

    def run_of(kept: Save, sha256: str, role: Saved, name: str = "") -> SavedRun:
        table = kept.table(name or f"@{role.name}:{role.anchor}", sha256)
        return kept.as_run(_without_case_fields(take(table), policy, kept.fields), role)

    anchors = [] if at == place else [run_of(first, digest, used)]
    for id, steps in (save if save.anchor == used.anchor else first).other_anchors.items():
        other = baseline.entries[baseline.anchor_place(id)].read()
        anchors.append(run_of(*other, structs.replace(used, anchor=id, step=steps)))
    run = run_of(save, sha256, used, text)
    behind = commits_behind(save)
    old = (Finding("save_behind", name=text, commits=behind),) * (behind >= _MANY_COMMITS)
    return replace(run, table=replace(run.table, findings=old), anchors=tuple(anchors))


def _without_case_fields(run: Run, policy: Policy, fields: Iterable[str]) -> Run:
    """Drop any field that groups the cases but was saved as a score: its 1 is now 1.0."""
    scores = [column for column in run.rows.columns if column not in (*fields, "id")]
    named = (columns.find(scores, name) for name in policy.case_fields)
    return replace(run, rows=run.rows.drop(c for c in named if c and c not in policy.metrics))


def screened(run: Run, screen: Callable[[Any], Any]) -> Run:
    """Return the run, and any anchors that it brings, as a seal lets them be seen."""
    kept: Run = screen(run)
    saved = as_saved(kept)
    return replace(saved, anchors=tuple(map(screen, saved.anchors))) if saved else kept
