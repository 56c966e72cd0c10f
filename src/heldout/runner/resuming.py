"""Checking that a resumed run has the same policy, seed and inputs, so it spends alpha once."""

import json
import secrets
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from pathlib import Path

from msgspec import structs

from heldout.core import progress, wording
from heldout.core.findings import Refusal
from heldout.core.options import Reading, RunOptions
from heldout.core.policy import Policy
from heldout.runner.looks import MOST_GROWTH
from heldout.runner.session import Session
from heldout.runner.work import LookOptions, Manifest, Work
from heldout.runner.workload import Schedule, Workload
from heldout.storage import repository

# What the remedy for a batch that cannot be read or compared may ask for.
_REMEDIES = ("score_of", "field", "allow_difference")


def choose_seed(how: RunOptions, found: Manifest | None) -> int:
    if how.order_seed is not None:
        return how.order_seed
    return found.seed if found else secrets.randbelow(10**9)


def top_up_options(how: RunOptions, found: Manifest | None) -> RunOptions:
    """Return a top-up's options with the first run's, which it need not repeat."""
    if found is None or not found.fixed.reserve:
        raise Refusal.of("top_up_not_reserved", how.work)
    first = replace(how, **structs.asdict(found.fixed))
    return first if how.reserve_trials == 1 else replace(first, reserve_trials=how.reserve_trials)


def admit(
    work: Work,
    found: Manifest | None,
    workload: Workload,
    arms: dict[str, str],
    names: dict[str, str],
    how: RunOptions,
) -> Manifest:
    """Return the manifest of this run. Refuse a folder that was made for another."""
    ids = found.ids if found and how.top_up else workload.ids
    if lost := set(ids).difference(workload.ids):
        raise Refusal.of("top_up_lost_case", case=min(lost))
    ours = Manifest(
        seed=choose_seed(how, found),
        policy=json.loads(json.dumps(workload.policy.stated())),
        fixed=LookOptions(how.batches, how.no_early_stop, how.reserve, how.reserve_trials),
        arms=arms,
        digests=workload.digests(ids),
        ids=ids,
        names=names,
        commit=(found and found.commit) or repository.commit(Path.cwd()),
    )
    if found and (how.top_up or not found.unjudged):
        # Accepting a doubt changes no level, so it gives no second chance.
        free = ("accept", *(_REMEDIES if found.unread and not how.top_up else ()))
        require_same(_question(found), _question(ours), how.work, free)
        if how.top_up:
            return found
        if found.top_up is not None:
            raise Refusal.of("top_up_final", how.work)
    for role, system in found.arms.items() if found else ():
        if found and (system != arms.get(role) or found.digests["cases"] != ours.digests["cases"]):
            work.forget(role)
    work.record(ours)
    return ours


def begin_top_up(work: Work, manifest: Manifest, session: Session) -> None:
    """Record the one top-up before any of it is run, if the first run was insufficient."""
    workload, how = session.workload, replace(session.how, top_up=False)
    if manifest.top_up is None:
        schedule = Schedule.of(workload, manifest.seed, how, ["candidate"], manifest.ids)
        with progress.hearing(None):
            first = Session(workload, session.arms, how, None).run_batches(schedule)
        if (verdict := first.decision.verdict) != "insufficient":
            raise Refusal.of("top_up_after_verdict", how.work, verdict=verdict)
    digests, most = workload.digests(workload.ids), MOST_GROWTH * len(manifest.ids)
    if manifest.top_up not in (None, digests):
        raise Refusal.of("top_up_final", how.work)
    can_rerun = not workload.loaded.runs and workload.policy.trials == "mean"
    if len(workload.ids) == len(manifest.ids) and not can_rerun:
        raise Refusal.of("top_up_adds_nothing")
    if len(workload.ids) > most:
        raise Refusal.of("top_up_too_large", times=MOST_GROWTH, cases=most)
    work.record(structs.replace(manifest, top_up=digests, unjudged=False))


def require_same(
    before: Mapping[str, object],
    now: Mapping[str, object],
    folder: str | None,
    free: Collection[str] = (),
) -> None:
    """Refuse options, systems and files that differ, and name them as the caller would."""
    options = {each.name for kind in (Reading, Policy, RunOptions) for each in fields(kind)}
    changed = (k for k in {**before, **now} if before.get(k) != now.get(k) and k not in free)
    spell = wording.current_spelling()
    if named := [spell(name, None) if name in options else f"the {name}" for name in changed]:
        raise Refusal.of("work_folder_other_run", folder, changed=", ".join(named))


def _question(manifest: Manifest) -> dict[str, object]:
    policy = Policy.of(manifest.policy).stated()  # It may lack options that came later.
    options = policy | structs.asdict(manifest.fixed) | {"order_seed": manifest.seed}
    return manifest.arms | options | manifest.digests
