"""Saved baselines: slow slides, and runs of one flaky system."""

import json
from dataclasses import replace

import numpy as np

from benchmarks.calibration.rig import ALPHA, PUBLIC, SCORE, Row, rates
from heldout.baselines.anchor import Anchor
from heldout.baselines.noise import within_repeats
from heldout.core.policy import Policy
from heldout.core.report import Saved
from heldout.engine.decision import decide
from heldout.engine.paired import Evidence, Paired
from heldout.stats import flakiness

RATE = replace(SCORE, rate=True)
REGRESSION = Policy(gate="regression")
STEPS, SLIDE, CASES = 19, 0.11, 500


def _verdict(latest, candidate, policy, anchor=None, step=1):
    save = Saved(name="main", save="", saved_at="", commit=None, anchor="", step=step)
    criteria = ()
    if anchor is not None and step > 1:
        criteria = (Anchor(Evidence(primary=Paired.of(RATE, anchor, candidate)), save),)
    evidence = Evidence(primary=Paired.of(RATE, latest, candidate), criteria=criteria)
    return decide(evidence, policy).verdict


def _versions(rng, loss):
    """A system at 80%. Each change mends 0.4% of the cases, and breaks so many plus `loss`."""
    level = 0.8
    versions = [1.0 * (rng.random(CASES) < level)]
    for _ in range(STEPS):
        chance = np.where(versions[-1] > 0, (0.004 + loss) / level, 0.004 / (1 - level))
        versions.append(np.abs(versions[-1] - (rng.random(CASES) < chance)))
        level -= loss
    return versions


def _merged(versions, policy, anchored):
    """How many changes pass before the first that does not."""
    anchor = versions[0] if anchored else None
    for step in range(1, len(versions)):
        if _verdict(versions[step - 1], versions[step], policy, anchor, step) != "pass":
            return step - 1
    return STEPS


def slides(rng, trials):
    trials, loss = max(trials // 5, 50), SLIDE / STEPS
    name = f"11 points lost in {STEPS} steps, n = {CASES}"
    for margin in (0.03, 0.05):
        policy = Policy(gate="no_worse", margin=margin)

        def beyond(policy=policy, margin=margin):
            versions = _versions(rng, loss)
            return [_merged(versions, policy, anchored) * loss > margin for anchored in (1, 0)]

        ours, naive = rates(trials, beyond)
        scenario = f"{name}, no_worse, margin {100 * margin:g}"
        yield Row(scenario, "false pass beyond it", ours, naive, "no anchor", trials)

    def drifts(loss):
        versions = _versions(rng, loss)
        found = [False, False]
        for step, version in enumerate(versions[1:], 1):
            found[0] = (
                found[0] or _verdict(version, version, REGRESSION, versions[0], step) != "pass"
            )
            found[1] = found[1] or _verdict(versions[0], version, REGRESSION) != "pass"
            if all(found):
                break
        return found

    caught, _ = rates(trials, lambda: drifts(loss))
    yield Row(f"{name}, regression", "drift caught", caught, trials=trials)
    ours, naive = rates(trials, lambda: drifts(0.0))
    scenario = f"Nothing lost in {STEPS} steps, n = {CASES}, regression"
    yield Row(scenario, "false alarm of drift", ours, naive, "alpha at each step", trials)


def _systems(rng):
    """Each as a name, and a way to draw a table of cases by runs."""
    chance = np.where(rng.random(CASES) < 0.2, rng.random(CASES), rng.random(CASES) < 0.8)
    yield f"One case in five flaky, n = {CASES}", lambda: rng.random((CASES, 4)) < chance[:, None]
    real = {}
    for path in sorted(PUBLIC.glob("cruxeval-output-10-samples/*_output.json")):
        samples = json.loads(path.read_bytes())["raw_scored_generations"]
        real[f"CRUXEval, {path.name.partition('_')[0]}"] = np.array(list(samples.values()))
    for path in PUBLIC.glob("tau-bench-airline/gpt-4o-airline.json"):
        rows = sorted(json.loads(path.read_bytes()), key=lambda row: row["task_id"])
        real["tau-bench"] = np.array([row["reward"] for row in rows]).reshape(-1, 4)
    for name, table in real.items():
        yield f"{name} (real), n = {len(table)}", lambda table=table: rng.permuted(table, axis=1)


def flaky_systems(rng, trials):
    """Three runs are saved, and a fourth is the candidate."""
    trials = max(trials // 2, 50)
    for name, draw in _systems(rng):

        def trial(draw=draw):
            runs = 1.0 * draw()
            saved, candidate, n = runs[:, :3], runs[:, 3], len(runs)
            worse = candidate < saved.mean(axis=1)
            broken = worse & ~within_repeats(saved.ravel(), np.repeat(np.arange(n), 3), candidate)
            # Reruns cannot be had of real systems, so they are drawn at each case's own rate.
            times = flakiness.reruns_needed(int(worse.sum()), ALPHA)
            passes = rng.binomial(times, runs[worse].mean(axis=1), (2, worse.sum()))
            named = flakiness.broken([tuple(both) for both in passes.T.tolist()], times, ALPHA)
            return (
                _verdict(saved.mean(axis=1), candidate, REGRESSION) == "fail",
                candidate.mean() < saved.mean(),
                broken.mean(),
                worse.mean(),
                any(named),
                broken.any(),
            )

        alarm, lower, broken, worse, named, listed = rates(trials, trial)
        yield Row(name, "false alarm", alarm, lower, "any drop", trials)
        yield Row(name, "false naming, share of cases", broken, worse, "any loss", trials)
        yield Row(name, "false naming of any case, with reruns", named, listed, "no reruns", trials)
