"""Registering a plan and its split: `seal`, and `next`, which does so under a new name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from msgspec import Struct, structs

from heldout.baselines import edits
from heldout.baselines import store as saves
from heldout.core.findings import Finding, Refusal
from heldout.core.report import Note, in_words
from heldout.holdout import corpus, feasibility, input_loader, sides, status, vault
from heldout.holdout import plan as plans
from heldout.holdout import state as events
from heldout.holdout.budget import Outlook, Releases
from heldout.holdout.corpus import Corpus, KeyFile
from heldout.holdout.filter import as_series, ids_are_inputs
from heldout.holdout.matcher import HoldoutMatcher
from heldout.holdout.plan import Plan, SplitRule, as_tuple
from heldout.holdout.project import Project
from heldout.holdout.seal import Seal, file_digest, keyed
from heldout.holdout.sides import Balance
from heldout.holdout.state import State, independent, judged, next_generation, shortfall
from heldout.holdout.submission import trained_on_digest
from heldout.readers.source import locate
from heldout.schema import names
from heldout.schema.suite import Suite
from heldout.stats.clusters import MIN_CLUSTERS
from heldout.storage import files, repository


@dataclass(frozen=True, kw_only=True)
class SealOptions:
    """What the user asked of `seal` or `next`, beyond the plan."""

    recipients: tuple[str, ...] = ()
    key: KeyFile = None
    seen: bool = False
    redraw: str | None = None
    hold_new: bool = False


@dataclass(frozen=True)
class SealDraft:
    """`suite` has the new sides, and is None if the cases stayed shut in their vault.

    `saved` has the newly held-out cases that each saved baseline covers, by its name.
    """

    seal: Seal
    suite: Suite | None = None
    vault: bytes | None = None
    added: int = 0
    altered: int = 0
    trained_on: str | None = None
    saved: Mapping[str, set[str]] = field(default_factory=dict)


def _draft(project: Project, plan: Plan, state: State | None, options: SealOptions) -> SealDraft:
    """Return the seal that the plan and today's corpus would give. Nothing is written."""
    old = state.seal if state else Seal(cases=[])
    sides_now = next_generation(old) if state and state.renews(plan) else old
    given = vault.public_keys(options.recipients) if options.recipients else ()
    recipients = tuple(given) or old.recipients
    changes = given or options.redraw or sides_now != old
    if old.vault and not (changes or _needs_opening(project, plan, old, options)):
        return _exposed_if_seen(SealDraft(old), options)
    cases = _corpus(project, plan, state, options.key, vaulted=bool(recipients))
    earlier = sides_now.cases
    if cases.secret and not old.vault:
        contents = keyed([case.content for case in earlier], cases.secret)
        inputs = keyed([case.input for case in earlier], cases.secret)
        earlier = [
            structs.replace(case, content=content, input=text)
            for case, content, text in zip(earlier, contents, inputs, strict=True)
        ]
    sided = sides.assign(
        cases, plan, earlier, redraw=options.redraw is not None, hold_new=options.hold_new
    )
    sealed = Seal(vault=old.vault, recipients=recipients, cases=sided.cases)
    suite = cases.suite.with_sides(as_series(sealed.ids(held_out=True)))
    encrypted = None
    if cases.secret and (
        recipients != old.recipients or _held_out_contents(sealed) != _held_out_contents(old)
    ):
        encrypted = corpus.close_vault(suite.side(True), cases.secret, recipients)
        sealed = structs.replace(sealed, vault=file_digest(encrypted))
    fresh = {case.id for case in sealed.live if case.held_out and not case.exposed}
    saved = _saved_cases(project, suite, fresh - set(old.ids(held_out=True)))
    drafted = SealDraft(sealed, suite, encrypted, sided.added, sided.altered, saved=saved)
    return _exposed_if_seen(drafted, options)


def _saved_cases(project: Project, suite: Suite, ids: set[str]) -> dict[str, set[str]]:
    """Return those of these cases whose results each saved baseline holds, by its name.

    A case that asks something else is another suite's, with the same id.
    """
    found: dict[str, set[str]] = {}
    folder = (repository.root_of(project.root) or project.root) / saves.FOLDER
    if not (paths := sorted(folder.glob("*/[!.]*.json")) if ids else []):
        return found
    digests = edits.digests(suite.only(as_series(sorted(ids))).rows, "cases")
    asked = {key: digests[key] for key in digests.keys() & {"cases input", "cases question"}}
    for path in paths:
        save = saves.SaveFile.at(path).read()[0]
        shared = ids & set(save.ids)
        if covered := shared - edits.find_edited(save.digests_by_id(), asked, shared).ids:
            found.setdefault(path.parent.name, set()).update(covered)
    return found


def _needs_opening(project: Project, plan: Plan, old: Seal, options: SealOptions) -> bool:
    """Without a key, a cycle can still open on the cases that a vault already has."""
    if vault.has_key(options.key):
        return True
    if not corpus.has_plain(project, plan):
        return False
    return not set(corpus.plain(project, plan).rows["id"]) <= {case.id for case in old.live}


def _held_out_contents(sealed: Seal) -> set[tuple[str, str | None]]:
    return {(case.id, case.content) for case in sealed.live if case.held_out}


def _exposed_if_seen(drafted: SealDraft, options: SealOptions) -> SealDraft:
    if not (options.seen or drafted.saved):
        return drafted
    saved = set().union(*drafted.saved.values())
    groups = {case.group for case in drafted.seal.live if case.id in saved}
    cases = [
        structs.replace(case, exposed=case.held_out)
        if options.seen or (case.group in groups and not case.retired)
        else case
        for case in drafted.seal.cases
    ]
    sealed = structs.replace(drafted.seal, cases=cases)
    return replace(drafted, seal=sealed)


def _corpus(
    project: Project, plan: Plan, state: State | None, key: KeyFile, *, vaulted: bool
) -> Corpus:
    """Once there is a vault, the plan's file only adds cases to it or replaces them."""
    if state is None or state.seal.vault is None:
        corpus.require_no_key(key)
        suite = corpus.plain(project, plan, records=vaulted)
        if not vaulted:
            return Corpus(suite)
        return Corpus(corpus.as_stored(suite, plan), vault.new_secret())
    secret, hidden = corpus.open_vault(project, state.seal.vault, key)
    records = []
    if project.store.optimize.exists() or not corpus.has_plain(project, plan):
        records = corpus.open_records(project, state)
    records += hidden
    if corpus.has_plain(project, plan):
        records += corpus.records_of(corpus.plain(project, plan, records=True))
    return Corpus(corpus.of_records(records, plan), secret)


def looks_spent(state: State | None, plan: Plan) -> int:
    """Return the looks that the fresh cases would have behind them, once this plan is sealed."""
    return state.used if state and not state.renews(plan) else 0


def _checked_draft(
    project: Project, plan: Plan, state: State | None, options: SealOptions
) -> SealDraft:
    if state is not None:
        _require_amendable(project, plan, state, options)
    elif options.redraw is not None:
        raise Refusal.of("nothing_to_redraw")
    if options.hold_new and (state is None or options.redraw is not None):
        raise Refusal.of("new_cases_unused")
    with plans.in_table("gate", str(project.plan_path)):
        names.require_for_checks(plan.policy.checks)
    drafted = _draft(project, plan, state, options)
    _require_own_cases(project, plan, drafted)
    trained_on = trained_on_digest(input_loader.trained_on(plan.files(project.base)))
    if looks_spent(state, plan) and state and trained_on != state.sealing.trained_on:
        raise Refusal.of("plan_fixed.trained_on", str(project.plan_path))
    return replace(drafted, trained_on=trained_on)


def _require_amendable(project: Project, plan: Plan, state: State, options: SealOptions) -> None:
    old, where = state.plan, str(project.plan_path)
    changed = "; ".join(plans.changes(old, plan))
    if plan.cycle != old.cycle and plan.cycle in state.names:
        project.require_latest_plan(state, plan)
        raise Refusal.of("cycle_name_taken", name=plan.cycle)
    if plan.split != old.split and options.redraw is None:
        raise Refusal.of("plan_fixed.split", where, changed=changed)
    if old.ledger is not None and plan.ledger != old.ledger:
        raise Refusal.of("plan_fixed.ledger", where)
    budgets = {(each.looks, each.lasting, each.policy.alpha) for each in (plan, old)}
    if looks_spent(state, plan) and len(budgets) > 1:
        key = "plan_fixed.lasting" if old.lasting else "plan_fixed.looks"
        raise Refusal.of(key, where, spent=state.used, looks=old.looks)
    fixed = state.phase == "open" and state.looks and plan.cycle == old.cycle
    if changed and fixed and not old.may_become(plan):
        raise Refusal.of("plan_fixed", where, changed=changed)


def _require_own_cases(project: Project, plan: Plan, drafted: SealDraft) -> None:
    """A second project inside or beside a sealed one would give its cases a second budget."""
    cases = locate(project.base / plan.cases)[0]
    for other in Project.above([project.root, cases]):
        if other == project or (matcher := HoldoutMatcher.of(other)) is None:
            continue
        theirs = {c.id for c in matcher.state.seal.cases if c.held_out}
        inputs = {c.input for c in matcher.state.seal.cases if c.held_out} - {None}
        if matcher.is_corpus(project.base / plan.cases) or any(
            c.id in theirs or c.input in inputs for c in drafted.seal.live
        ):
            raise Refusal.of("already_sealed.elsewhere", str(cases), folder=other.store.folder)


def _uncommitted_split(
    project: Project, plan: Plan, state: State | None, options: SealOptions
) -> Refusal | None:
    """Return the refusal of a seed or fraction that is not committed, if there is one."""
    rule, usual = plan.split, SplitRule()
    chosen = (rule.seed, rule.fraction) != (usual.seed, usual.fraction)
    if chosen and (not state or options.redraw) and not repository.is_committed(project.plan_path):
        return Refusal.of("plan_not_committed", str(project.plan_path))
    return None


def _why_none_could_pass(plan: Plan, drafted: SealDraft) -> Refusal | None:
    """Return why no candidate could ever pass on this hold-out, if none could."""
    held_out = sum(case.held_out and not case.clone for case in drafted.seal.live)
    if held_out < (fewest := plan.budget.fewest_cases()):
        return Refusal.of("hold_out_too_small", cases=held_out, fewest=fewest)
    if not drafted.seal.ids(held_out=False):
        return Refusal.of("all_held_out")
    name = plan.policy.cluster
    values = sides.field(drafted.suite.side(True), name) if name and drafted.suite else None
    if values is not None and (clusters := values.n_unique()) < MIN_CLUSTERS:
        return Refusal.of(
            "hold_out_too_small.clusters", clusters=clusters, name=name, min_clusters=MIN_CLUSTERS
        )
    if drafted.suite and (plan.policy.require_slice or plan.policy.min_delta):
        return feasibility.obstacle_in_cases(plan, drafted.suite.side(True))
    return None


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
        releases_a_year: For a lasting hold-out.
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
    releases_a_year: Releases | None
    balance: list[Balance]
    vault: str | None
    warnings: list[Note]
    next: str


def seal(
    project: Project,
    options: SealOptions,
    *,
    dry_run: bool = False,
    by: Sequence[tuple[str, ...]] = (),
) -> Summary:
    plan, state = project.read_plan(), project.current()
    drafted = _checked_draft(project, plan, state, options)
    obstacle = _uncommitted_split(project, plan, state, options) or _why_none_could_pass(
        plan, drafted
    )
    asked = [*by, *filter(None, map(as_tuple, (plan.split.group, plan.split.stratify)))]
    spread = sides.balances(drafted.suite, asked) if drafted.suite else []
    if dry_run:
        step = str(obstacle) if obstacle else Finding("step.seal").message
        return _summary(project, plan, drafted, state, state, step, spread)
    if obstacle:
        raise obstacle
    after = _register(project, plan, state, drafted, options)
    return _summary(project, plan, drafted, state, after, status.next_step(after).message, spread)


def open_next(project: Project, name: str, options: SealOptions) -> Summary:
    """Open a cycle on the plan and the corpus as they are now, even with too few fresh cases."""
    if not name.strip():
        raise Refusal.of("bad_plan.cycle")
    state = project.sealed()
    if name in state.names and (name != state.plan.cycle or state.looks or state.phase != "open"):
        raise Refusal.of("cycle_name_taken", name=name)
    text = plans.with_cycle_name(project.plan_path, name)
    plan = plans.parse(text, str(project.plan_path))
    drafted = _checked_draft(project, plan, state, options)
    after = _register(project, plan, state, drafted, options)
    files.write_all({str(project.plan_path): text})
    return _summary(project, plan, drafted, state, after, status.next_step(after).message, [])


def _warnings(
    project: Project, plan: Plan, drafted: SealDraft, before: State | None
) -> Iterator[Finding]:
    cluster, group = plan.policy.cluster, as_tuple(plan.split.group)
    if group and cluster is None:
        yield Finding("groups_unclustered.seal")
    if cluster is not None and drafted.suite and sides.field(drafted.suite, cluster) is None:
        yield Finding("clusters_unsealed", cluster=cluster, cases=plan.cases)
    elif cluster is not None and not group:
        yield Finding("clusters_ungrouped", cluster=cluster)
    if drafted.suite and plan.policy.pooled:
        for why in feasibility.too_small_by_name(plan, drafted.suite.side(True)):
            yield Finding("out_of_reach", why=why)
    if drafted.suite and drafted.suite.table.positional:
        yield Finding("positional_ids.seal")
    for name, ids in drafted.saved.items():
        yield Finding("seen_in_save", name=name, cases=len(ids))
    if drafted.altered:
        yield Finding("held_out_altered", cases=drafted.altered)
    if drafted.seal.vault and drafted.suite and ids_are_inputs(drafted.suite):
        yield Finding("ids_are_inputs")
    looked = before and not before.sealing.vaulted and (before.looks or before.earlier_looks)
    if drafted.seal.vault and looked:
        yield Finding("earlier_looks_unverifiable")
    if drafted.seal.vault and corpus.has_plain(project, plan):
        yield Finding("clear_original", cases=plan.cases)
        if drafted.suite is None:
            yield Finding("edits_unread", cases=plan.cases)


def _register(
    project: Project, plan: Plan, state: State | None, drafted: SealDraft, options: SealOptions
) -> State:
    """Write the files, then the ledger's entry that names them, and only then the open cases."""
    store, sealed = project.store, drafted.seal
    same = state and (state.plan, state.seal, state.sealing.trained_on) == (
        plan,
        sealed,
        drafted.trained_on,
    )
    if state and same and not options.redraw:
        store.write_seal(store.read_seal(state.sealing.seal))  # Only the user's copy may be left.
        after = state
    else:
        if drafted.vault and sealed.vault:
            store.write(store.vault_path(sealed.vault), drafted.vault)
        event = events.Sealing(
            plan=plan,
            plan_digest=plan.digest,
            seal=store.write_seal(sealed),
            commit=repository.commit(project.root),
            seen=options.seen,
            altered=drafted.altered,
            redraw=options.redraw,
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
    drafted: SealDraft,
    before: State | None,
    state: State | None,
    step: str,
    spread: list[Balance],
) -> Summary:
    sealed, used = drafted.seal, looks_spent(state, plan)
    covered = judged(sealed, plan)
    needed = shortfall(covered, plan, used)
    phase = state.phase if state and state.plan.cycle == plan.cycle else "open"
    outlook, releases = Outlook(), None
    if phase == "open" and not needed:
        outlook = plan.budget.outlook(independent(covered), used)
        releases = plan.budget.releases(independent(covered), independent(sealed.live), used)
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
        looks=plan.budget.looks,
        detectable_gain=outlook.gain,
        releases_a_year=releases,
        balance=spread,
        vault=sealed.vault and str(project.store.vault_path(sealed.vault)),
        warnings=[*in_words([*_warnings(project, plan, drafted, before), *outlook.warnings])],
        next=step,
    )
