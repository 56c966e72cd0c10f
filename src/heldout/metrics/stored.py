"""Scores that heldout gave when a baseline was saved, in place of the outputs that it lacks."""

import json
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from heldout.baselines.save import UNSCORED, Graded, saved
from heldout.core.findings import Refusal, quoted
from heldout.core.policy import Policy
from heldout.core.report import Note
from heldout.engine.paired import Scale
from heldout.metrics.base import Measure, Scoring
from heldout.schema.cases import Arm, Pairing

OUTPUTS = ("text", "items", "value")

_Compute = Callable[[Pairing, str], Scoring | None]


def versions(scoring: Scoring) -> dict[str, str]:
    """The version of all that gave these scores, by name."""
    found = {key: scoring.recipe[key] for key in scoring.recipe.keys() & {"rank measures"}}
    if isinstance(oracles := scoring.recipe.get("oracles"), dict):
        found |= oracles
    if isinstance(labels := scoring.recipe.get("labels"), list) and labels[0]:
        found["judge's name"] = labels[0]
    return {name: json.dumps(version) for name, version in sorted(found.items())}


def scored(pairing: Pairing, name: str, policy: Policy, compute: _Compute) -> Scoring | None:
    """What `compute` gives, with a save's own scores for each arm that cannot be graded again."""
    kept = [_graded(arm, name) for arm in pairing.arms]
    if not any(kept):
        return _explained(pairing, name, compute)
    live = [arm for arm, graded in zip(pairing.arms, kept, strict=True) if graded is None]
    if live:
        arms = tuple(replace(live[0], role=arm.role) for arm in pairing.arms)
        if (scoring := _explained(replace(pairing, arms=arms), name, compute)) is None:
            return None
        now = (policy.oracle, policy.extract, versions(scoring))
    else:
        last = next(filter(None, reversed(kept)))
        scoring, now = _both_saved(pairing, last), (last.oracle, last.extract, last.versions)
    # These compare two arms' outputs, or miss labels that a save has no need of.
    moot = ("judged_differs", "nothing_passed", "labels_unmatched")
    notes = [note for note in scoring.warnings if note.code not in moot]
    scores = list(scoring.primary.scores)
    for side, (arm, graded) in enumerate(zip(pairing.arms, kept, strict=True)):
        if graded:
            notes += _same_ruler(arm, graded, policy, *now)
            scores[side] = arm.rows[graded.column].to_numpy()
    both, metric = np.concatenate(scores), scoring.primary.metric
    if metric.rate and not (np.isnan(both) | (both == 0) | (both == 1)).all():
        metric = replace(metric, rate=False, name=metric.name.replace("pass rate", "grade"))
    primary = replace(scoring.primary, metric=metric, scores=(scores[0], scores[1]))
    return replace(scoring, primary=primary, retrieval=None, judged=None, warnings=notes)


def _has_outputs(arm: Arm) -> bool:
    return any(name in arm.rows.columns for name in OUTPUTS)


def _graded(arm: Arm, name: str) -> Graded | None:
    graded = table.graded if (table := saved(arm.run)) else None
    if graded is None or name.casefold() not in (graded.asked.casefold(), graded.name.casefold()):
        return None
    return graded if graded.grader.kind == "judge" or not _has_outputs(arm) else None


def _explained(pairing: Pairing, name: str, compute: _Compute) -> Scoring | None:
    bare = [arm.run.name for arm in pairing.arms if saved(arm.run) and not _has_outputs(arm)]
    try:
        if (scoring := compute(pairing, name)) is None or not bare:
            return scoring
    except Refusal as refusal:
        if refusal.where not in bare:
            raise
    raise Refusal(
        "this save holds neither outputs nor scores that were given in this way",
        "Save the baseline with this comparison's --metric or --oracle and its --cases, or with "
        "--include-text.",
        bare[0],
    )


def _both_saved(pairing: Pairing, graded: Graded) -> Scoring:
    applies = np.ones(pairing.cases.height, dtype=bool)
    for arm in (arm for arm in pairing.arms if UNSCORED in arm.rows.columns):
        applies[arm.case[arm.rows[UNSCORED].to_numpy()]] = False
    rate = graded.name.startswith(("pass rate", "Success"))
    metric, none = Scale(name=graded.name, bounds=(0.0, 1.0), rate=rate), np.zeros(0)
    primary = Measure(metric, (none, none), None if applies.all() else applies)
    return Scoring(primary=primary, grader=graded.grader, recipe={"saved": graded.versions})


def _same_ruler(
    arm: Arm,
    then: Graded,
    policy: Policy,
    oracle: str | None,
    extract: str | None,
    now: dict[str, str],
) -> list[Note]:
    ways = {"--oracle": (then.oracle, oracle), "--extract": (then.extract, extract)}
    ways |= {name: (then.versions[name], now[name]) for name in then.versions if name in now}
    for name, (before, after) in ways.items():
        if before == after:
            continue
        before, after = (quoted(way) if way else "none" for way in (before, after))
        problem = f"{arm.run.name} was graded in another way: {name} was {before}, and is {after}"
        if "grader" not in policy.allow_difference:
            raise Refusal(problem, "Grade as it was graded, or save the baseline again.")
        return [Note("grader_differs", f"Compared although {problem}.")]
    return []
