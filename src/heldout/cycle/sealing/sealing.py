"""Registering a plan and its split: `seal`, and `next`, which does so under a new name."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from heldout.cycle.look import forecast, reach, status
from heldout.cycle.record import events, repository
from heldout.cycle.record import plan as plans
from heldout.cycle.record.plan import Plan, several
from heldout.cycle.record.project import Project
from heldout.cycle.record.state import State, independent, judged, shortfall
from heldout.cycle.screen import corpus
from heldout.cycle.screen.ids import ids_are_inputs
from heldout.cycle.sealing import admission, balance, relatives
from heldout.cycle.sealing.balance import Balance
from heldout.cycle.sealing.draft import Draft, Request
from heldout.model import phrases
from heldout.model.errors import Refusal, quoted
from heldout.model.findings import Note
from heldout.render import files


class Summary(Struct, frozen=True, kw_only=True):
    """What a seal holds, or would.

    Attributes:
        recorded: False for a dry run, and when nothing had changed.
        judged: The held-out cases that a look would cover.
        needed: How many more of them it takes before any candidate can pass.
        state: That of the cycle. Only in an open one is there a look to spend.
        looks: Those that the plan affords in all.
        detectable_gain: For yes/no scores on which the arms differ one time in five, the least
            gain that a look shows four times in five.
    """

    cycle: str
    recorded: bool
    optimize: int
    held_out: int
    added: int
    judged: int
    needed: int
    state: str
    lasting: bool
    looks: int
    detectable_gain: float | None
    balance: list[Balance]
    vault: str | None
    warnings: list[Note]
    next: str


def seal(
    project: Project,
    request: Request,
    *,
    dry_run: bool = False,
    by: Sequence[tuple[str, ...]] = (),
) -> Summary:
    plan, state = project.read_plan(), project.current()
    drafted = admission.checked_draft(project, plan, state, request)
    obstacle = admission.uncommitted(project, plan, state, request) or admission.hopeless(
        plan, drafted
    )
    asked = [*by, *filter(None, map(several, (plan.split.group, plan.split.stratify)))]
    spread = balance.of(drafted.suite, asked) if drafted.suite else []
    if dry_run:
        step = str(obstacle) if obstacle else "Run `heldout seal` to register this split."
        return _summary(project, plan, drafted, state, state, step, spread)
    if obstacle:
        raise obstacle
    after = _register(project, plan, state, drafted, request)
    return _summary(project, plan, drafted, state, after, status.next_step(after), spread)


def open_next(project: Project, name: str, request: Request) -> Summary:
    """Open a cycle on the plan and the corpus as they are now, even with too few fresh cases."""
    if not name.strip():
        raise Refusal("the cycle's name is blank", "Give one, such as prompt-2.")
    state = project.sealed()
    if name in state.names and (name != state.plan.cycle or state.looks or state.phase != "open"):
        raise admission.name_taken(name)
    text = plans.renamed(project.plan_path, name)
    plan = plans.parse(text, str(project.plan_path))
    drafted = admission.checked_draft(project, plan, state, request)
    after = _register(project, plan, state, drafted, request)
    files.write_all({str(project.plan_path): text})
    return _summary(project, plan, drafted, state, after, status.next_step(after), [])


def _warnings(project: Project, plan: Plan, drafted: Draft, before: State | None) -> Iterator[Note]:
    cluster, group = plan.policy.cluster, several(plan.split.group)
    if group and cluster is None:
        message = (
            "Grouped cases still count as independent. If they are not, set cluster in [gate]."
        )
        yield Note("groups_unclustered", message)
    if cluster is not None and drafted.suite and relatives.field(drafted.suite, cluster) is None:
        message = (
            f"No case has the cluster field {quoted(cluster)}. Unless it follows from the ids, "
            f"add it to {plan.cases}: the gate takes no clusters from a column of the runs."
        )
        yield Note("clusters_unsealed", message)
    elif cluster is not None and not group:
        message = f"Clusters may lie on both sides. To test on new ones, set group = {cluster!r}."
        yield Note("clusters_ungrouped", message)
    if drafted.suite and plan.policy.pooled:
        for why in reach.doubts(plan, drafted.suite.side(True)):
            yield Note("out_of_reach", f"{why} Unless runs have a column so named, none can pass.")
    if drafted.suite and drafted.suite.table.positional:
        yield Note("positional_ids", "The ids are only positions, so the order must never change.")
    if drafted.altered:
        cases = phrases.count(drafted.altered, "held-out case was", "held-out cases were")
        yield Note(
            "held_out_altered", f"{cases} edited or removed. Every later report will say so."
        )
    if drafted.seal.vault and drafted.suite and ids_are_inputs(drafted.suite):
        message = "The ids are the cases' inputs, and a vault hides no id. Give the cases others."
        yield Note("ids_are_inputs", message)
    looked = before and not before.sealing.vaulted and (before.looks or before.earlier_looks)
    if drafted.seal.vault and looked:
        yield Note(
            "earlier_looks_unverifiable",
            "The vault replaces the earlier seals, so `heldout verify` cannot recompute the "
            "reports of earlier looks. Their receipts still hold.",
        )
    if drafted.seal.vault and corpus.has_plain(project, plan):
        yield corpus.clear_note(plan)
        if drafted.suite is None:
            message = (
                f"Edits to the cases in {plan.cases} were not read: that takes the vault's key."
            )
            yield Note("edits_unread", message)


def _register(
    project: Project, plan: Plan, state: State | None, drafted: Draft, request: Request
) -> State:
    """The ledger never names a file that is not there, and no case is opened before it says so."""
    store, sealed = project.store, drafted.seal
    same = state and (state.plan, state.seal, state.sealing.trained_on) == (
        plan,
        sealed,
        drafted.trained_on,
    )
    if state and same and not request.redraw:
        store.write_seal(store.read_seal(state.sealing.seal))  # Only the spare may be left.
        after = state
    else:
        if drafted.vault and sealed.vault:
            store.write(store.vault_path(sealed.vault), drafted.vault)
        event = events.Sealing(
            plan=plan,
            plan_digest=plan.digest,
            seal=store.write_seal(sealed),
            commit=repository.commit(project.root),
            seen=request.seen,
            altered=drafted.altered,
            redraw=request.redraw,
            trained_on=drafted.trained_on,
            vaulted=sealed.vault is not None,
        )
        unkeyed = state.entries if state and sealed.vault and not state.seal.vault else ()
        after = project.record_after(state, event)
        if after.sealing.seal == event.seal and not after.since:
            after.seal = sealed  # Spares reading it back.
        for earlier in map(events.of, unkeyed):  # Their digests would confirm a guessed answer.
            if isinstance(earlier, events.Sealing):
                store.remove_seal(earlier.seal)
    if sealed.vault and drafted.suite:
        corpus.write_open_side(project, drafted.suite, sealed)
    return after


def _summary(
    project: Project,
    plan: Plan,
    drafted: Draft,
    before: State | None,
    state: State | None,
    step: str,
    spread: list[Balance],
) -> Summary:
    sealed, used = drafted.seal, admission.looks_spent(state, plan)
    covered = judged(sealed, plan)
    needed = shortfall(covered, plan, used)
    phase = state.phase if state and state.plan.cycle == plan.cycle else "open"
    outlook = forecast.Outlook()
    if phase == "open" and not needed:
        outlook = forecast.of(plan, independent(covered), used)
    return Summary(
        cycle=plan.cycle,
        recorded=state is not before,
        optimize=len(sealed.ids(held_out=False)),
        held_out=len(sealed.ids(held_out=True)),
        added=drafted.added,
        judged=len(covered),
        needed=needed,
        state=phase,
        lasting=plan.lasting,
        looks=plan.most_looks,
        detectable_gain=outlook.gain,
        balance=spread,
        vault=sealed.vault and str(project.store.vault_path(sealed.vault)),
        warnings=[*_warnings(project, plan, drafted, before), *outlook.warnings],
        next=step,
    )
