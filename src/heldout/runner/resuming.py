"""Checking that a resumed run has the same policy, seed and inputs, so it spends alpha once."""

import json
import secrets
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from pathlib import Path

from msgspec import structs

from heldout.core import wording
from heldout.core.findings import Refusal
from heldout.core.options import Reading, RunOptions
from heldout.core.policy import Policy
from heldout.runner.looks import MOST_GROWTH
from heldout.runner.order import Workload
from heldout.runner.work import LookOptions, Manifest, Work
from heldout.storage import repository

# What the remedy for a batch that cannot be read or compared may ask for.
_REMEDIES = ("score_of", "field", "allow_difference")


def draw_seed(how: RunOptions) -> int:
    return secrets.randbelow(10**9) if how.order_seed is None else how.order_seed


def admit(
    work: Work,
    found: Manifest | None,
    workload: Workload,
    arms: Mapping[str, str],
    names: Mapping[str, str],
    how: RunOptions,
) -> Manifest:
    """Return the manifest of this run. Refuse a folder that was made for another."""
    if how.top_up and (found is None or not found.fixed.reserve):
        raise Refusal.of("top_up_not_reserved", str(work.path))
    ids = found.ids if found and how.top_up else workload.cases["id"].to_list()
    if how.top_up:
        _require_kept(workload, ids)
    ours = Manifest(
        seed=found.seed if found and how.order_seed is None else draw_seed(how),
        policy=json.loads(json.dumps(workload.policy.stated())),
        fixed=LookOptions(how.batches, how.no_early_stop, how.reserve, how.reserve_trials),
        arms=dict(arms),
        digests=workload.digests(ids),
        ids=ids,
        names=dict(names),
        commit=(found and found.commit) or repository.commit(Path.cwd()),
    )
    if found is not None and (how.top_up or not found.unjudged):
        free = _REMEDIES if found.unread and not how.top_up else ()
        _require_same(found, _with_first_options(ours, found) if how.top_up else ours, work, free)
        if found.top_up is not None and not how.top_up:
            raise Refusal.of("top_up_final", str(work.path))
        if how.top_up:
            return found
    for role, system in found.arms.items() if found else ():
        if found and (system != arms.get(role) or found.digests["cases"] != ours.digests["cases"]):
            work.forget(role)
    work.record(ours)
    return ours


def _with_first_options(ours: Manifest, found: Manifest) -> Manifest:
    """A top-up need not repeat the first run's options, but may not change its trials."""
    trials = found.fixed.reserve_trials if ours.fixed.reserve_trials == 1 else None
    fixed = structs.replace(found.fixed, reserve_trials=trials or ours.fixed.reserve_trials)
    return structs.replace(ours, fixed=fixed)


def first_options(how: RunOptions, manifest: Manifest) -> RunOptions:
    """Return the options of the run that a top-up extends."""
    return replace(how, top_up=False, **structs.asdict(manifest.fixed))


def begin_top_up(work: Work, manifest: Manifest, workload: Workload) -> None:
    """Record the one top-up before any of it is run."""
    ids = workload.cases["id"].to_list()
    digests = workload.digests(ids)
    if manifest.top_up not in (None, digests):
        raise Refusal.of("top_up_final.other_cases", str(work.path))
    can_rerun = not workload.loaded.runs and workload.policy.trials == "mean"
    if len(ids) == len(manifest.ids) and not can_rerun:
        raise Refusal.of("top_up_adds_nothing")
    if len(ids) > MOST_GROWTH * len(manifest.ids):
        most = MOST_GROWTH * len(manifest.ids)
        raise Refusal.of("top_up_too_large", times=MOST_GROWTH, cases=most)
    work.record(structs.replace(manifest, top_up=digests, unjudged=False))


def require_same_files(manifest: Manifest, workload: Workload, how: RunOptions) -> None:
    """Refuse files that are not those which the folder's run was given."""
    before = (manifest.top_up if how.top_up else None) or manifest.digests
    now = workload.digests(workload.cases["id"].to_list())
    if changed := _name_changes(before, now):
        raise Refusal.of("work_folder_other_run.files", how.work, changed=changed)


def _require_kept(workload: Workload, ids: list[str]) -> None:
    for case in sorted(set(ids).difference(workload.cases["id"]))[:1]:
        raise Refusal.of("top_up_lost_case", case=case)


def _require_same(found: Manifest, ours: Manifest, work: Work, free: Collection[str]) -> None:
    def facts(manifest: Manifest) -> dict[str, object]:
        policy = Policy.of(manifest.policy).stated()  # It may lack options that came later.
        options = policy | structs.asdict(manifest.fixed) | {"order_seed": manifest.seed}
        return manifest.arms | options | manifest.digests

    # Accepting a doubt changes no level, so it gives no second chance.
    if changed := _name_changes(facts(found), facts(ours), (*free, "accept")):
        raise Refusal.of("work_folder_other_run", str(work.path), changed=changed)


def _name_changes(
    before: Mapping[str, object], now: Mapping[str, object], free: Collection[str] = ()
) -> str:
    """Return the options, systems and files that differ, as the caller would name them."""
    options = {each.name for kind in (Reading, Policy, RunOptions) for each in fields(kind)}
    changed = (k for k in {**before, **now} if before.get(k) != now.get(k) and k not in free)
    spell = wording.current_spelling()
    return ", ".join(spell(name, None) if name in options else f"the {name}" for name in changed)
