"""`@NAME` and `@NAME:SAVE`, where a run is taken."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from heldout.baselines.save import Save, SavedRun, as_saved
from heldout.baselines.store import Baseline
from heldout.core.findings import Refusal
from heldout.core.policy import Policy
from heldout.core.report import Saved
from heldout.readers import Data, columns
from heldout.readers.source import is_saved
from heldout.readers.table import Table
from heldout.schema.run import Run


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


def read(take: Callable[[Table], Run], data: Data, policy: Policy) -> Run:
    """Return the save with its anchor. `take` shows each to the seals; `screened` filters them."""
    text = os.fspath(data)
    name, _, chosen = text[1:].partition(":")
    try:
        baseline = Baseline.existing(name)
    except Refusal as refusal:
        if refusal.where:
            raise
        raise refusal.within("not_a_file_either", text) from None
    chosen = data.save.save if isinstance(data, Pinned) else chosen
    place = baseline.place(chosen) if chosen or ":" in text else len(baseline.entries) - 1
    save, sha256 = baseline.entries[place].read()
    at = baseline.anchor_of(place, save)
    step = place - at + 1
    if isinstance(data, Pinned):  # A merge may have put other saves between the two.
        at, step = baseline.place(data.save.anchor), max(1, data.save.step)
    first, digest = (save, sha256) if at == place else baseline.entries[at].read()
    if isinstance(data, Pinned) and first.anchor and at:
        raise Refusal.of("never_the_anchor", text, anchor=data.save.anchor)
    used = Saved(
        name=name,
        save=baseline.entries[place].id,
        saved_at=save.saved_at,
        commit=save.commit,
        anchor=baseline.entries[at].id,
        step=step,
    )

    def run_of(kept: Save, name: str, sha256: str) -> SavedRun:
        return kept.as_run(
            _without_case_fields(take(kept.table(name, sha256)), policy, kept.fields), used
        )

    anchor = run_of(first, f"@{name}:{used.anchor}", digest) if at != place else None
    return replace(run_of(save, text, sha256), anchor=anchor)


def _without_case_fields(run: Run, policy: Policy, fields: Iterable[str]) -> Run:
    """Drop any field that groups the cases but was saved as a score: its 1 is now 1.0."""
    scores = [column for column in run.rows.columns if column not in (*fields, "id")]
    named = (columns.find(scores, name) for name in policy.case_fields)
    return replace(run, rows=run.rows.drop(c for c in named if c and c not in policy.metrics))


def screened(run: Run, screen: Callable[[Run], Run]) -> Run:
    """Return the run, and any anchor that it brings, as a seal lets them be seen."""
    kept = screen(run)
    if (saved := as_saved(kept)) and saved.anchor:
        return replace(saved, anchor=screen(saved.anchor))
    return kept
