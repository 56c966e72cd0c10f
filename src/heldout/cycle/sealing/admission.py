"""What may be sealed: no second draw, no second budget, and no hold-out that cannot pass."""

from dataclasses import replace

from heldout.cycle.look import reach
from heldout.cycle.look.submission import trained_on_digest
from heldout.cycle.record import plan as plans
from heldout.cycle.record import repository
from heldout.cycle.record.plan import Plan, SplitRule
from heldout.cycle.record.project import Project
from heldout.cycle.record.state import State, fewest_cases
from heldout.cycle.screen import door
from heldout.cycle.screen.screen import Screen
from heldout.cycle.sealing import relatives
from heldout.cycle.sealing.draft import Draft, Request, draft
from heldout.model import phrases
from heldout.model.errors import Refusal, quoted
from heldout.readers.files.source import locate
from heldout.stats.clusters import MIN_CLUSTERS


def name_taken(name: str) -> Refusal:
    return Refusal(f"there has already been a cycle {quoted(name)}", "Choose a new name.")


def looks_spent(state: State | None, plan: Plan) -> int:
    """The looks that the fresh cases would have behind them, once this plan is sealed."""
    return state.used if state and not state.renews(plan) else 0


def checked_draft(project: Project, plan: Plan, state: State | None, request: Request) -> Draft:
    if state is not None:
        _require_amendable(project, plan, state, request)
    elif request.redraw is not None:
        raise Refusal("nothing is sealed, so there is nothing to redraw", "Leave out --redraw.")
    if request.hold_new and (state is None or request.redraw is not None):
        raise Refusal(
            "--new-cases is for cases that join a split which is already drawn",
            "Leave it out. To hold out more from the start, raise fraction under [split].",
        )
    drafted = draft(project, plan, state, request)
    _require_own_cases(project, plan, drafted)
    trained_on = trained_on_digest(door.trained_on(plan.files(project.base)))
    if looks_spent(state, plan) and state and trained_on != state.sealing.trained_on:
        raise Refusal(
            "trained_on decides which cases count, so it cannot change between their looks",
            "Put it back as it was.",
            str(project.plan_path),
        )
    return replace(drafted, trained_on=trained_on)


def _require_amendable(project: Project, plan: Plan, state: State, request: Request) -> None:
    old, where = state.plan, str(project.plan_path)
    changed = "; ".join(plans.changes(old, plan))
    if plan.cycle != old.cycle and plan.cycle in state.names:
        project.require_latest_plan(state, plan)
        raise name_taken(plan.cycle)
    if plan.split != old.split and request.redraw is None:
        raise Refusal(
            f"[split] has changed, but the split is drawn once: {changed}",
            "Undo the edit, or draw again with `heldout seal --redraw --reason TEXT`; cases that "
            "were open then count as exposed.",
            where,
        )
    if old.ledger is not None and plan.ledger != old.ledger:
        raise Refusal("a shared ledger cannot move", "Put [ledger] back as it was.", where)
    budgets = {(each.looks, each.lasting, each.policy.alpha) for each in (plan, old)}
    if looks_spent(state, plan) and len(budgets) > 1:
        until = "the next generation" if old.lasting else f"all {old.looks:,} are spent"
        raise Refusal(
            f"these cases have had {phrases.count(state.used, 'look')}, so looks, lasting and "
            f"alpha are fixed until {until}",
            "Put them back as they were.",
            where,
        )
    fixed = state.phase == "open" and state.looks and plan.cycle == old.cycle
    if changed and fixed and not old.may_become(plan):
        raise Refusal(
            f"the plan cannot change after a look: {changed}",
            "Undo the edit, or open a cycle under it with `heldout next NAME`.",
            where,
        )


def _require_own_cases(project: Project, plan: Plan, drafted: Draft) -> None:
    """A second project inside or beside a sealed one would give its cases a second budget."""
    cases = locate(project.base / plan.cases)[0]
    for other in Project.above([project.root, cases]):
        if other == project or (screen := Screen.of(other)) is None:
            continue
        theirs = {c.id for c in screen.state.seal.cases if c.held_out}
        inputs = {c.input for c in screen.state.seal.cases if c.held_out} - {None}
        if screen.is_corpus(project.base / plan.cases) or any(
            c.id in theirs or c.input in inputs for c in drafted.seal.live
        ):
            raise Refusal(
                f"these cases, or their ids, are already sealed in {other.store.folder}",
                "`heldout next NAME` opens another cycle in that project. Unrelated cases belong "
                "outside its folder.",
                str(cases),
            )


def uncommitted(
    project: Project, plan: Plan, state: State | None, request: Request
) -> Refusal | None:
    """Why the plan may not draw the split that it asks for, if it may not."""
    rule, usual = plan.split, SplitRule()
    chosen = (rule.seed, rule.fraction) != (usual.seed, usual.fraction)
    if chosen and (not state or request.redraw) and not repository.is_committed(project.plan_path):
        return Refusal(
            "to choose its own seed or fraction, the plan must be committed in git as it now "
            "stands, since trying several could pick a flattering split",
            "Commit the plan, or remove seed and fraction.",
            str(project.plan_path),
        )
    return None


def hopeless(plan: Plan, drafted: Draft) -> Refusal | None:
    """Why no candidate could ever pass on this hold-out, if none could."""
    held_out = sum(case.held_out and not case.clone for case in drafted.seal.live)
    more = "Add cases, or raise fraction under [split]."
    if held_out < (fewest := fewest_cases(plan)):
        return Refusal(
            f"the hold-out is too small ever to pass: it would have "
            f"{phrases.count(held_out, 'independent case')}, and a pass takes {fewest:,}",
            more,
        )
    if not drafted.seal.ids(held_out=False):
        return Refusal("every case would be held out", "Use finer groups, or a smaller fraction.")
    name = plan.policy.cluster
    values = relatives.field(drafted.suite.side(True), name) if name and drafted.suite else None
    if values is not None and (clusters := values.n_unique()) < MIN_CLUSTERS:
        return Refusal(
            f"the hold-out has too few clusters ever to pass: {clusters} by {quoted(name)}, and a "
            f"pass takes {MIN_CLUSTERS}",
            f"{more} Or cluster by a finer field.",
        )
    if drafted.suite and (plan.policy.require_slice or plan.policy.min_delta):
        return reach.of_plan(plan, drafted.suite.side(True))
    return None
