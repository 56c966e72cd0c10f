"""A report's id. It shows consistency, and not who made the data."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import polars as pl

from heldout import _version
from heldout.core.options import USAGE
from heldout.core.policy import Policy
from heldout.engine.measure import Scored
from heldout.metrics.base import ScoredRun
from heldout.readers import cells, columns
from heldout.readers.digests import frame_digest, json_digest
from heldout.schema.run import CASE, has_repeats
from heldout.schema.suite import ROW

_FEW = 2000  # Cases, for which starting threads costs more than it saves.


def report_id(scored: Scored, policy: Policy, *more: Any) -> str:
    """Return a digest of the cases, each role's outputs, the question, the evaluator and `more`."""
    whole, units = scored.whole or scored, scored.units
    content = (each for each in whole.aligned.cases if each.name not in (columns.PLACE, ROW))
    with ThreadPoolExecutor(2) as threads:  # Polars and hashlib both release the interpreter.
        outputs = (threads.map if len(units) > _FEW else map)(_digest_outputs, whole.runs)
        comparable = [each if each.dtype == pl.List else cells.comparable(each) for each in content]
        cases = frame_digest(pl.DataFrame(comparable))
        plans = {id(trials): trials.runs for trials in units.arms}  # Most runs share one.
        planned = {key: frame_digest(pl.DataFrame({"trials": runs})) for key, runs in plans.items()}
        runs = {
            run.run.role: [digest, run.recipe, planned[id(trials)]]
            for run, digest, trials in zip(whole.runs, outputs, units.arms, strict=True)
        }
    asked = policy.stated() | {"min_cases": policy.fewest_cases}
    folding = [units.aggregate, scored.runs[0].main.metric.lower_is_better]
    evaluator = [_version.EVALUATOR_NAME, _version.EVALUATOR_REVISION]
    return json_digest([cases, runs, asked, folding, evaluator, *more])


def _digest_outputs(scored: ScoredRun) -> str:
    run = scored.run
    outputs = scored.outputs().hstack([run.rows[CASE]])
    if run.failed.any():
        outputs = outputs.with_columns(error=run.errors)
    for name in run.rows.columns:
        if name in USAGE:
            outputs = outputs.with_columns(cells.as_numbers(run.rows[name])[0])
        elif name == "input":
            outputs = outputs.with_columns(cells.shortened(run.rows[name]))
    if has_repeats(run.case):
        outputs = outputs.sort(CASE, *sorted(set(outputs.columns) - {CASE}))
    return frame_digest(outputs)
