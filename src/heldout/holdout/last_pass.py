"""Gains add up only if each is over what last passed, so a pass keeps its optimize-side scores."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

import msgspec
import numpy as np

from heldout.core import phrases
from heldout.core.findings import Finding
from heldout.engine.assessment import Assessment
from heldout.engine.describe import Evaluation
from heldout.engine.paired import Arm, Paired
from heldout.holdout.evaluation import PendingLook
from heldout.holdout.state import Look, OptimizeScores, State
from heldout.holdout.submission import differing
from heldout.storage import versions

FORMAT = "heldout-scores/v1"
# What passed was lucky on the optimize side, or the screen would not have picked it. So an honest
# rerun tends to score a little less there.
LEVEL = 0.001


def scores_of(optimize: Evaluation) -> OptimizeScores:
    scores = dict(optimize.rows.select("id", "candidate").drop_nulls().iter_rows())
    packed = zlib.compress(msgspec.json.encode(scores))
    metric = optimize.decision.evidence.primary.metric
    return OptimizeScores(format=FORMAT, metric=metric.name, scores=packed)


def _find(state: State) -> Look | None:
    """Return the latest look that passed, in any generation of a lasting hold-out."""
    passes = [look for look in state.all_looks.values() if look.verdict == "pass"]
    return passes[-1] if passes and state.plan.lasting else None


def shown_drop(sample: Paired) -> float | None:
    """Return the gain, which is negative, if the second arm is shown to be the worse."""
    assessed = Assessment.of(sample, 0.0, LEVEL).watching_for_drops()
    return assessed.gain if assessed.n and assessed.below() else None


def check(look: PendingLook) -> Iterator[Finding]:
    """Yield a doubt if the baseline is shown to be worse than what last passed.

    A closing look may measure the whole gain over an older baseline, so there the candidate must
    not be worse. Only the optimize side is read.
    """
    state, optimize, last = look.state, look.optimize, _find(look.state)
    if last is None or (last.closed and not last.optimize):
        return
    which, by_id = {"look": last.look, "cycle": last.cycle}, {}
    if kept := last.optimize:
        versions.require_known(kept.format, FORMAT, str(state.store.folder))
        if not optimize or optimize.decision.evidence.primary.metric.name == kept.metric:
            by_id = msgspec.json.decode(zlib.decompress(kept.scores), type=dict[str, float])
    if not (still_open := by_id.keys() & set(state.seal.ids(held_out=False))):
        yield Finding("other_baseline", **which)
        return
    if optimize is None or 2 * len(still_open & set(optimize.rows["id"])) < len(still_open):
        yield Finding("worse_than_last_pass.not_run", **which)
        return
    sample = optimize.decision.evidence.primary
    passed = np.array([by_id.get(case, np.nan) for case in optimize.rows["id"]])
    role, arm = ("candidate", sample.after) if look.closing else ("baseline", sample.before)
    # A hole in the baseline cannot make a pass, unless the plan trusts holes.
    arm = arm if look.policy.trust_holes else arm.best_case or arm
    pair = replace(sample, before=Arm(passed), after=Arm(arm.scores)).take(~np.isnan(passed))
    if (drop := shown_drop(pair)) is not None:
        size = phrases.amount(drop, sample.metric.rate)
        yield Finding("worse_than_last_pass", role=role, size=size, **which)


def check_replaced(look: PendingLook, digests: Mapping[str, str]) -> Iterator[Finding]:
    """Yield a doubt if a pass left no scores, and the baseline is the very run that it beat.

    The `digests` cover held-out rows, so this is only for result files.
    """
    if look.closing or (last := _find(look.state)) is None or last.optimize or last.closed:
        return
    if "baseline" not in differing(last.inputs, digests):
        yield Finding("worse_than_last_pass.replaced", look=last.look, cycle=last.cycle)
