"""Whether a work folder may serve a command. No way back into one is a second chance."""

import json
import secrets
from collections.abc import Collection, Mapping
from dataclasses import replace

from msgspec import structs

from heldout.commands.run.order import Material
from heldout.commands.run.work import Fixed, Manifest, Work
from heldout.engine.gates.looks import MOST_GROWTH
from heldout.model.errors import Refusal, quoted
from heldout.model.files import Reading
from heldout.model.options import flag
from heldout.model.policy import Policy
from heldout.model.runs import Running

_NEW = "Repeat the first command, or give --work a new folder."
# What the remedy for a batch that cannot be read or compared may ask for.
_REMEDIES = ("--score-of", "--field", "--allow-difference")


def draw_seed(how: Running) -> int:
    return secrets.randbelow(10**9) if how.order_seed is None else how.order_seed


def admitted(
    work: Work, found: Manifest | None, material: Material, arms: Mapping[str, str], how: Running
) -> Manifest:
    """What the folder was made for, which a new one is made for now."""
    if how.top_up and (found is None or not found.fixed.reserve):
        raise Refusal(
            "there is no run here that was begun with --reserve, so no alpha is left for a top-up",
            "Only a new run, with --reserve from the start, can be extended.",
            str(work.path),
        )
    ids = found.ids if found and how.top_up else material.cases["id"].to_list()
    if how.top_up:
        _require_kept(material, ids)
    ours = Manifest(
        seed=found.seed if found and how.order_seed is None else draw_seed(how),
        policy=json.loads(json.dumps(material.policy.stated())),
        fixed=Fixed(how.batches, how.no_early_stop, how.reserve, how.reserve_trials),
        arms=dict(arms),
        digests=material.digests(ids),
        ids=ids,
    )
    if found is not None and (how.top_up or not found.unjudged):
        free = _REMEDIES if found.unread and not how.top_up else ()
        _require_same(found, _inheriting(ours, found) if how.top_up else ours, work, free)
        if found.top_up is not None and not how.top_up:
            remedy = "Repeat the command that had --top-up to see it."
            raise Refusal("this run was topped up, which is final", remedy, str(work.path))
        if how.top_up:
            return found
    for role, system in found.arms.items() if found else ():
        if found and (system != arms.get(role) or found.digests["cases"] != ours.digests["cases"]):
            work.forget(role)
    work.record(ours)
    return ours


def _inheriting(ours: Manifest, found: Manifest) -> Manifest:
    """A top-up need not repeat the first run's options, but may not change its trials."""
    trials = found.fixed.reserve_trials if ours.fixed.reserve_trials == 1 else None
    fixed = structs.replace(found.fixed, reserve_trials=trials or ours.fixed.reserve_trials)
    return structs.replace(ours, fixed=fixed)


def as_begun(how: Running, manifest: Manifest) -> Running:
    """The options of the run that a top-up extends."""
    return replace(how, top_up=False, **structs.asdict(manifest.fixed))


def begin_top_up(work: Work, manifest: Manifest, material: Material) -> None:
    """Record the one top-up before any of it is run."""
    ids = material.cases["id"].to_list()
    digests = material.digests(ids)
    if manifest.top_up not in (None, digests):
        problem = "this run has had its one top-up, with other cases"
        raise Refusal(problem, "Repeat that command to finish or see it.", str(work.path))
    can_rerun = "baseline" in manifest.arms and material.policy.trials == "mean"
    if len(ids) == len(manifest.ids) and not can_rerun:
        raise Refusal(
            "this top-up adds no case",
            "Add new cases to --cases. To add trials instead, a run must have had --trials mean "
            "and a --baseline from the start.",
        )
    if len(ids) > MOST_GROWTH * len(manifest.ids):
        problem = f"a top-up may have at most {MOST_GROWTH} times the cases of the first run"
        raise Refusal(problem, f"Give at most {MOST_GROWTH * len(manifest.ids):,}.")
    work.record(structs.replace(manifest, top_up=digests, unjudged=False))


def require_material(manifest: Manifest, material: Material, how: Running) -> None:
    """For reading a folder again: the files must be those that its run was given."""
    before = (manifest.top_up if how.top_up else None) or manifest.digests
    now = material.digests(material.cases["id"].to_list())
    _refuse_changes(_named(before), _named(now), "Give the files that the run was given.", how.work)


def _require_kept(material: Material, ids: list[str]) -> None:
    for case in sorted(set(ids).difference(material.cases["id"]))[:1]:
        raise Refusal(
            f"a top-up tests the old cases with the new, but {quoted(case)} is no longer selected",
            "Give --cases that have every case of the first run, unchanged.",
        )


def _require_same(found: Manifest, ours: Manifest, work: Work, free: Collection[str]) -> None:
    def facts(manifest: Manifest) -> dict[str, object]:
        policy = Policy.of(manifest.policy).stated()  # It may lack options that came later.
        options = policy | structs.asdict(manifest.fixed) | {"order_seed": manifest.seed}
        arms = {f"the {role}": system for role, system in manifest.arms.items()}
        return arms | {flag(k): value for k, value in options.items()} | _named(manifest.digests)

    _refuse_changes(facts(found), facts(ours), _NEW, str(work.path), free)


def _named(digests: Mapping[str, str]) -> dict[str, object]:
    ways = Reading.__dataclass_fields__
    return {flag(name) if name in ways else f"the {name}": each for name, each in digests.items()}


def _refuse_changes(
    before: dict[str, object],
    now: dict[str, object],
    remedy: str,
    where: str | None,
    free: Collection[str] = (),
) -> None:
    if changed := [k for k in before | now if before.get(k) != now.get(k) and k not in free]:
        problem = f"this folder was made for another run, which differs in {', '.join(changed)}"
        raise Refusal(problem, remedy, where)
