"""The recorded ways to see something of the held-out cases: `peek` and `unseal`."""

from collections.abc import Sequence

import polars as pl
from msgspec import Struct

from heldout.cycle.look import blinding, must_pass, status
from heldout.cycle.look.blinding import Blinded
from heldout.cycle.look.submission import Submission
from heldout.cycle.look.trial import Trial
from heldout.cycle.record import events
from heldout.cycle.record.plan import flags_as_keys
from heldout.cycle.record.project import Project
from heldout.cycle.record.state import State
from heldout.cycle.screen import corpus
from heldout.cycle.screen.corpus import Corpus, KeyFile
from heldout.cycle.screen.ids import as_series
from heldout.model.changes import Outcome
from heldout.model.errors import Refusal, listed
from heldout.readers import Data, Suite
from heldout.readers.tables.table import Record


class Result(Struct, frozen=True):
    id: str
    baseline: float | None
    candidate: float | None
    baseline_outcome: Outcome
    candidate_outcome: Outcome


class Peeked(Struct, frozen=True, kw_only=True):
    """`opened` counts the cases, with their groups, that are on the optimize side from now on."""

    cycle: str
    state: str
    opened: int
    cases: list[Result]
    next: str


@flags_as_keys()
def peek(
    project: Project,
    baseline: Data,
    candidate: Data,
    *,
    reason: str,
    ids: Sequence[str] | None,
    key: KeyFile = None,
) -> Peeked:
    """The results of these held-out cases, or with None of all. A wrong file voids nothing."""
    require_reason(reason)
    state = project.sealed()
    held_out = state.seal.ids(held_out=True)
    if others := sorted(set(ids or ()) - set(held_out)):
        raise Refusal(
            f"no held-out case has the id {listed(others)}",
            "Nothing was recorded. `heldout compare` shows the optimize side.",
        )
    asked = _require_some(sorted(set(held_out if ids is None else ids)))
    given = Submission.read(project, state, baseline, candidate)
    suite = Corpus.read(project, state, key).checked(state)[0]
    trial = Trial.of_peek(state, suite, given, asked)
    evaluation = trial.discreetly() if state.plan.lasting else trial.rehearse()
    after = _record(project, state, suite, reason, None if ids is None else tuple(asked))
    if trial.vaulted or evaluation is None:
        try:
            evaluation = trial.run()
        except Refusal as refusal:
            remedy = f"{refusal.remedy} The peek was recorded."
            raise Refusal(refusal.problem, remedy, refusal.where) from None
    rows = evaluation.rows.filter(pl.col("id").is_in(asked)).select(Result.__struct_fields__)
    return Peeked(
        cycle=state.plan.cycle,
        state=after.phase,
        opened=len(held_out) - len(after.seal.ids(held_out=True)),
        cases=[Result(*row) for row in rows.iter_rows()],
        next=status.next_step(after),
    )


def unseal_inputs(project: Project, key: KeyFile = None, reason: str | None = None) -> Blinded:
    """The id and input of each case that a look needs. Other fields might give an answer away."""
    state = project.sealed()
    suite, records = _held_out(project, state, key)
    # Once a cycle has ended, its cases are wanted for a peek or to repeat its look.
    if state.phase == "open":
        needed = set(state.judged_ids) | set(must_pass.marked(suite))
        records = [record for record in records if record["id"] in needed]
    if not records:
        raise Refusal("every held-out case is spent", status.next_step(state))
    given = blinding.inputs_of(project, state.plan, records)
    project.record(state, lambda _: events.Unsealing(fields=given.fields, reason=reason))
    return given


def unseal_answers(project: Project, reason: str, key: KeyFile = None) -> list[Record]:
    """The held-out cases in full, which is a peek at all of them."""
    require_reason(reason)
    state = project.sealed()
    suite, records = _held_out(project, state, key)
    _record(project, state, suite, reason, None)
    return records


def require_reason(reason: str) -> None:
    if not reason.strip():
        raise Refusal("the reason is blank", "Say why, for whoever reads the ledger.")


def _require_some(ids: list[str]) -> list[str]:
    if not ids:
        raise Refusal("no case is held out any more", "See `heldout status`.")
    return ids


def _held_out(project: Project, state: State, key: KeyFile) -> tuple[Suite, list[Record]]:
    ids = as_series(_require_some(state.seal.ids(held_out=True)))
    suite = Corpus.read(project, state, key, records=True).checked(state)[0]
    return suite, corpus.records_of(suite.only(ids))


def _record(
    project: Project, state: State, suite: Suite, reason: str, ids: tuple[str, ...] | None
) -> State:
    after = project.record_after(state, events.Peek(reason=reason, cases=ids))
    if after.seal.vault:
        corpus.write_open_side(project, suite, after.seal)
    return after
