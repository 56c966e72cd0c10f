"""All that can be said of a look without reading a held-out score. None of it costs one."""

from collections.abc import Iterator

import polars as pl

from heldout.cycle.look import must_pass, outcomes, reach, trial
from heldout.cycle.look.submission import Submission
from heldout.cycle.record.events import Unsealing
from heldout.cycle.record.state import State
from heldout.cycle.screen import door
from heldout.cycle.screen.ids import as_series
from heldout.engine import Evaluation
from heldout.engine.gates.lasting import Prospect
from heldout.model import phrases
from heldout.model.errors import Refusal
from heldout.model.findings import Note
from heldout.model.policy import Policy
from heldout.readers import Run, Suite
from heldout.readers.tables import cells
from heldout.readers.tables.names import ROLES

_GRADE = (
    "Set oracle under [gate], so that the gate grades the outputs, or let `heldout gate --run` "
    "run your scorer on the whole cases."
)


def require(
    state: State, policy: Policy, suite: Suite, given: Submission, tuned: Evaluation | None
) -> None:
    must_pass.require(state, suite, given, tuned)
    judged = as_series(state.judged_ids)
    for role, run in zip(ROLES, given.runs, strict=True):
        if not policy.trust_holes and outcomes.unscored(run, judged, policy, tuned).all():
            raise Refusal(
                f"the {role} has no complete score for any held-out case",
                "No look was spent. Check that the run finished and was graded.",
            )
        if run.table.metrics is not None and _lacks_targets(state, suite, run, surely=True):
            raise Refusal(
                "its held-out cases were scored without their expected answers",
                f"No look was spent. {_GRADE}",
                run.name,
            )
        if state.plan.lasting:
            _require_single_rows(run.only(judged), policy)
    reach.require(state, policy, suite, given, tuned)


def warnings(
    state: State, policy: Policy, suite: Suite, given: Submission, tuned: Evaluation | None
) -> Iterator[Note]:
    yield from trial.unsealed_fields(state, suite, given)
    if given.runs[0].name == given.runs[1].name:
        yield Note("same_run", "The baseline and the candidate are the same file.")
    if any(_lacks_targets(state, suite, run, surely=False) for run in given.runs):
        message = f"The held-out rows have no expected answers. If their scorer had none: {_GRADE}"
        yield Note("no_targets", message)
    holes = outcomes.holes(given.baseline, as_series(state.judged_ids), policy, tuned)
    if holes.any() and not policy.trust_holes:
        message = "The baseline has holes on the held-out side. No pass rests on them: rerun those."
        yield Note("baseline_holes", message)
    if tuned and policy.rule.test == "interval":
        cases = state.independent
        prospect = Prospect.of(tuned.decision, cases)
        if prospect and prospect.chance < 0.5:
            gain = phrases.change(prospect.gain, tuned.decision.assessed.sample.metric.rate)
            yield Note(
                "unlikely_to_pass",
                f"Power is low: even if the optimize side's {gain} carries over, "
                f"{phrases.count(cases, 'held-out case')} will probably not pass it.",
            )


def _has_targets(rows: pl.DataFrame) -> bool:
    return "expected" in rows.columns and cells.as_ids(rows["expected"]).is_not_null().any()


def _lacks_targets(state: State, suite: Suite, run: Run, *, surely: bool) -> bool:
    """Whether the run's own scorer seems to have had only what `unseal --inputs-only` gives."""
    opened, held = suite.side(False), as_series(state.judged_ids)
    if door.grades(state.plan.policy, suite) or _has_targets(run.only(held).rows):
        return False
    tuned = run.only(opened.rows["id"]).rows
    if tuned.height and (surely or _has_targets(tuned)):
        judged = suite.only(held).rows
        return _has_targets(tuned) and (judged.is_empty() or _has_targets(judged))
    unsealed = any(isinstance(event, Unsealing) and event.fields for event in state.since)
    is_log = run.table.format == "Inspect" if surely else run.table.metrics is not None
    return unsealed and is_log and _has_targets(opened.rows)


def _require_single_rows(run: Run, policy: Policy) -> None:
    """The engine refuses only rows that differ, which a lasting look could not say."""
    if (
        policy.trials is None
        and run.table.aggregate is None
        and run.rows["id"].is_duplicated().any()
    ):
        raise Refusal(
            "it has several rows for one held-out case",
            "No look was spent. Keep one, or say how repeats count with --trials.",
            run.name,
        )
