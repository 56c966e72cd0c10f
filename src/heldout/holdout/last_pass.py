"""Gains add up only if each is over what last passed, so a pass keeps its optimize-side scores."""

import zlib
from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np

from heldout.core import phrases
from heldout.core.findings import Finding
from heldout.engine.assessment import Assessment
from heldout.engine.describe import Evaluation
from heldout.engine.paired import Arm, Paired
from heldout.holdout import state as events
from heldout.holdout.state import Look, OptimizeScores, State
from heldout.holdout.submission import Submission, differing
from heldout.storage import versions

# What passed was lucky on the optimize side, or the screen would not have picked it. So an honest
# rerun tends to score a little less there.
LEVEL = 0.001


def scores_of(optimize: Evaluation) -> OptimizeScores:
    scores = dict(optimize.rows.select("id", "candidate").drop_nulls().iter_rows())
    return OptimizeScores(
        format=events.SCORES_FORMAT,
        metric=optimize.decision.evidence.primary.metric.name,
        scores=zlib.compress(msgspec.json.encode(scores)),
    )


def find(state: State) -> Look | None:
    """Return the latest look that passed, in any generation of a lasting hold-out."""
    history = map(events.of, reversed(state.entries)) if state.plan.lasting else ()
    return next((e for e in history if isinstance(e, Look) and e.verdict == "pass"), None)


def shown_drop(sample: Paired) -> float | None:
    """Return the gain, which is negative, if the second arm is shown to be the worse."""
    assessed = Assessment.of(sample, 0.0, LEVEL).watching_for_drops()
    return assessed.gain if assessed.n and assessed.below() else None


def check(state: State, optimize: Evaluation | None, *, closing: bool) -> Iterator[Finding]:
    """Yield a doubt if the baseline is shown to be worse than what last passed.

    A closing look may measure the whole gain over an older baseline, so there the candidate must
    not be worse. Only the optimize side is read.
    """
    if (look := find(state)) is None:
        return
    which = {"look": look.look, "cycle": look.cycle}
    if (kept := look.optimize) is None:
        yield from () if look.closed else [Finding("other_baseline", **which)]
        return
    versions.require_known(kept.format, events.SCORES_FORMAT, str(state.store.folder))
    by_id = msgspec.json.decode(zlib.decompress(kept.scores), type=dict[str, float])
    still_open = by_id.keys() & set(state.seal.ids(held_out=False))
    if not still_open or (
        optimize and optimize.decision.evidence.primary.metric.name != kept.metric
    ):
        yield Finding("other_baseline", **which)
        return
    if optimize is None or 2 * len(still_open & set(optimize.rows["id"])) < len(still_open):
        yield Finding("worse_than_last_pass.not_run", **which)
        return
    sample = optimize.decision.evidence.primary
    passed = np.array([by_id.get(case, np.nan) for case in optimize.rows["id"]])
    role, arm = ("candidate", sample.after) if closing else ("baseline", sample.before)
    # A hole in the baseline cannot make a pass, unless the plan trusts holes.
    arm = arm if state.plan.policy.trust_holes else arm.best_case or arm
    pair = replace(sample, before=Arm(passed), after=Arm(arm.scores)).take(~np.isnan(passed))
    if (drop := shown_drop(pair)) is not None:
        size = phrases.amount(drop, sample.metric.rate)
        yield Finding("worse_than_last_pass", role=role, size=size, **which)


def check_replaced(state: State, given: Submission, secret: str | None) -> Iterator[Finding]:
    """Yield a doubt if a pass left no scores, and the baseline is the very run that it beat.

    This reads held-out rows, so it is only for result files.
    """
    if (look := find(state)) is None or look.optimize or look.closed:
        return
    if "baseline" not in differing(look.inputs, given.digests(state, secret)):
        yield Finding("worse_than_last_pass.replaced", look=look.look, cycle=look.cycle)
