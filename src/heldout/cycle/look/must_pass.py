"""Cases marked must_pass that a look does not judge: the open ones, and the spent ones."""

from dataclasses import replace

import polars as pl

from heldout import engine
from heldout.cycle.look.submission import Submission
from heldout.cycle.record.state import State
from heldout.cycle.screen import masking
from heldout.engine import Evaluation
from heldout.engine.gates.guards import check_must_pass
from heldout.model import phrases
from heldout.model.errors import Refusal, listed
from heldout.readers import Run, Suite
from heldout.readers.tables import cells, columns


def marked(source: Suite | Run) -> pl.Series:
    ids, marks = source.rows["id"], columns.lookup(source.rows, "must_pass")
    return ids.clear() if marks is None else ids.filter(cells.as_numbers(marks)[0] == 1)


def unjudged(state: State, suite: Suite, runs: tuple[Run, ...] = ()) -> list[str]:
    ids = set(pl.concat([marked(suite), *map(marked, runs)])) & set(suite.rows["id"])
    return sorted(ids - set(state.judged_ids))


def require_rows(state: State, suite: Suite, given: Submission) -> None:
    ids = pl.Series(unjudged(state, suite, given.runs), dtype=pl.String)
    if missing := sorted(set(ids) - set(given.covered(ids))):
        raise Refusal(
            f"the runs lack {phrases.count(len(missing), 'case')} marked must_pass: "
            f"{listed(missing, 3)}",
            "No look was spent. Run both systems on those too, whatever their side.",
        )


def require(state: State, suite: Suite, given: Submission, tuned: Evaluation | None) -> None:
    require_rows(state, suite, given)
    if tuned and (ruling := check_must_pass(tuned.decision.evidence)):
        raise Refusal(
            f"on the optimize side, {_clause(ruling.reasons[0].message)}, so it cannot ship",
            "No look was spent. `heldout compare` shows the cases that it lost.",
        )
    opened = set(state.seal.ids(held_out=False))
    if not (spent := set(unjudged(state, suite, given.runs)) - opened):
        return
    inputs = given.alone(suite, given.covered(pl.Series(sorted(spent | opened))))
    try:
        ruling = check_must_pass(
            engine.measure(inputs, replace(state.policy(), split="all")).evidence
        )
    except Refusal as refusal:
        raise masking.refusal(refusal, "among the spent cases") from None
    if ruling:
        raise Refusal(
            f"among the spent cases, {_clause(ruling.reasons[0].message)}, so it cannot ship",
            "No look was spent. Mend the candidate.",
        )


def _clause(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:].rstrip(".")
