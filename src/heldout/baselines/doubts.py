"""The doubts of a run, kept with its save.

A save drops the outputs and flags that most doubts are found in, so it stores what was found.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from heldout import diagnostics
from heldout.baselines.save import SavedDoubt, as_saved
from heldout.core.catalogue import Kind
from heldout.core.findings import Finding
from heldout.core.policy import Policy
from heldout.diagnostics.base import DoubtfulRows, Found
from heldout.engine.measure import Scored
from heldout.readers.digests import json_digest
from heldout.schema import failures
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import Run
from heldout.stats.base import Bools


class _RecalledDoubt(Finding):
    """It has the code of the original doubt, so that the same --accept settles both."""

    @property
    def code(self) -> str:
        return str(self.params["code"])

    @property
    def kind(self) -> Kind:
        return "doubt"


def lasting(scored: Scored, policy: Policy) -> Scored:
    """Return scored repeats with only the doubts that hold against any candidate as findings.

    Most doubts about a pair of repeats are about their difference. Each comparison finds its own.
    """
    rows, of_rows = list(scored.doubtful), [each.finding for each in scored.doubtful]
    if len(scored.runs) > 1:
        alone = ((replace(scored.aligned, arms=(each.run,)), [each]) for each in scored.runs)
        found = chain.from_iterable(diagnostics.after_scoring(*each, policy) for each in alone)
        rows = [each for each in found if isinstance(each, DoubtfulRows)]
    whole = (each for each in scored.findings if each.kind == "doubt" and each not in of_rows)
    kept = (each for each in whole if each.key != "in_pair" or each.code == "ruler_unclear")
    return replace(scored, findings=(*kept, *(each.finding for each in rows)), doubtful=(*rows,))


def collect(scored: Scored) -> Iterator[tuple[SavedDoubt, Run | None, Bools | None]]:
    """Yield each `lasting` doubt and, unless it is about a whole run, its run and rows."""
    runs = {run.role: run for run in scored.aligned.arms}
    for each in scored.doubtful:
        run, code = runs[each.role], each.finding.code
        key = code if code == failures.CACHED else each.finding.key
        if key not in failures.marked(run.table, run.rows):  # Those marks are saved as they are.
            metrics = None if each.metrics is None else tuple(sorted(each.metrics))
            # With the code in its name, the column could be taken for a flag of the run.
            column = f"\0saved {json_digest([code, metrics])[:12]}"
            yield SavedDoubt(code, column, metrics), run, each.rows
    of_rows = [each.finding for each in scored.doubtful]
    for finding in scored.findings:
        if finding not in of_rows:
            yield SavedDoubt(finding.code), None, None


def recall(aligned: AlignedRuns) -> Iterator[Found]:
    """Yield the stored doubts of the saves among these runs, on the cases that are selected."""
    for run in filter(None, map(as_saved, aligned.arms)):
        for doubt in run.doubts:
            if doubt.column is None:
                yield _RecalledDoubt("saved_doubt", name=run.name, code=doubt.code)
            elif (rows := run.rows[doubt.column].fill_null(False).to_numpy()).any():
                finding = _RecalledDoubt(
                    "saved_doubt.rows", name=run.name, code=doubt.code, rows=int(rows.sum())
                )
                metrics = None if doubt.metrics is None else frozenset(doubt.metrics)
                yield DoubtfulRows(finding, run.role, rows, metrics)
