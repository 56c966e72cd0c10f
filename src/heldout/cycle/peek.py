"""The recorded ways to see something of the held-out cases: `peek` and `unseal`."""

from collections.abc import Sequence

from msgspec import Struct

from heldout.cycle import corpus, events, status
from heldout.cycle.corpus import Corpus, KeyFile, as_series
from heldout.cycle.plan import several
from heldout.cycle.project import Project
from heldout.cycle.state import State
from heldout.cycle.submission import Submission
from heldout.cycle.trial import Trial
from heldout.errors import Refusal, listed
from heldout.findings import Outcome
from heldout.readers import Data, Suite, cells, names
from heldout.readers.table import Record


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
    evaluation = trial.rehearse()
    after = _record(project, state, suite, reason, None if ids is None else tuple(asked))
    if trial.vaulted:
        try:
            evaluation = trial.run()
        except Refusal as refusal:
            remedy = f"{refusal.remedy} The peek was recorded."
            raise Refusal(refusal.problem, remedy, refusal.where) from None
    rows = evaluation.rows.select(Result.__struct_fields__)
    return Peeked(
        cycle=state.plan.cycle,
        state=after.phase,
        opened=len(held_out) - len(after.seal.ids(held_out=True)),
        cases=[Result(*row) for row in rows.iter_rows()],
        next=status.next_step(after),
    )


def unseal_inputs(project: Project, key: KeyFile = None, reason: str | None = None) -> list[Record]:
    """Each held-out case's id and input. Any other field might give its answer away."""
    state = project.sealed()
    records = [_flat(record) for record in _held_out(project, state, key)[1]]
    fields = _input_fields(project, state, sorted(set().union(*records)))
    project.record(lambda _: events.Unsealing(fields=fields, reason=reason))
    return [{k: record[k] for k in ("id", *fields) if k in record} for record in records]


def _flat(record: Record) -> Record:
    """The entries of `metadata` are fields like any other."""
    nested = record.get("metadata")
    if not isinstance(nested, dict):
        return record
    return nested | {name: value for name, value in record.items() if name != "metadata"}


def _input_fields(project: Project, state: State, present: list[str]) -> tuple[str, ...]:
    answers = {"expected", "oracle", *names.SUITE_ALIASES["expected"]}
    allowed = [name for name in present if cells.normal_name(name) not in answers]
    usual = ("input", *names.SUITE_ALIASES["input"])
    fields = several(state.plan.input_fields) or tuple(
        name for name in allowed if cells.normal_name(name) in usual or allowed == ["id"]
    )
    if not fields or not set(fields) <= set(allowed):
        raise Refusal(
            "input_fields must name the fields of a case that a system is given, and no answer",
            f"Choose from {listed(allowed, 30)}, then run `heldout seal`. A harness that needs "
            "only the ids gets them from `heldout split CASES --side heldout --format ids`.",
            str(project.plan_path),
        )
    return fields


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
    return suite, corpus.records_of(corpus.only(suite, ids))


def _record(
    project: Project, state: State, suite: Suite, reason: str, ids: tuple[str, ...] | None
) -> State:
    after = project.record_after(state, events.Peek(reason=reason, cases=ids))
    if after.seal.vault:
        corpus.write_open_side(project, suite, after.seal)
    return after
