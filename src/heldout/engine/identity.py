"""A report's id. It shows consistency, and not who made the data."""

from collections.abc import Mapping, Sequence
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
from heldout.schema.run import CASE
from heldout.schema.suite import ROW

_FEW = 2000  # Cases, for which starting threads costs more than it saves.


def report_id(scored: Scored, policy: Policy, *more: Any) -> str:
    """Return a digest of the cases, each role's outputs, the question and the evaluator.

    `more` is JSON that it binds too.
    """
    whole, units = scored.whole or scored, scored.units
    with ThreadPoolExecutor(2) as threads:  # Polars and hashlib both release the interpreter.
        each = threads.map if whole.aligned.cases.height > _FEW else map
        outputs = each(_outputs_digest, whole.runs)
        cases = _cases_digest(whole.aligned.cases)
        runs: Mapping[str, Sequence[Any]] = {
            run.run.role: [digest, run.recipe, frame_digest(pl.DataFrame({"trials": counted.runs}))]
            for run, digest, counted in zip(whole.runs, outputs, units.arms, strict=True)
        }
    asked = policy.stated() | {"min_cases": policy.fewest_cases}
    folding = [units.aggregate, scored.runs[0].main.metric.lower_is_better]
    evaluator = [_version.EVALUATOR_NAME, _version.EVALUATOR_REVISION]
    return json_digest([cases, runs, asked, folding, evaluator, *more])


def _cases_digest(cases: pl.DataFrame) -> str:
    content = (column for column in cases if column.name not in (columns.PLACE, ROW))
    return frame_digest(
        pl.DataFrame([c if c.dtype == pl.List else cells.comparable(c) for c in content])
    )


def _outputs_digest(scored: ScoredRun) -> str:
    run = scored.run
    outputs = scored.outputs().hstack([run.rows[CASE]])
    if run.failed.any():
        outputs = outputs.with_columns(error=run.errors)
    for name in run.rows.columns:
        if name in USAGE:
            outputs = outputs.with_columns(cells.as_numbers(run.rows[name])[0])
        elif name == "input":
            outputs = outputs.with_columns(cells.shortened(run.rows[name]))
    if (run.case[1:] == run.case[:-1]).any():
        outputs = outputs.sort(CASE, *sorted(set(outputs.columns) - {CASE}))
    return frame_digest(outputs)
