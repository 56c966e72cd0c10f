"""The seal that a plan and today's corpus would give. Nothing is written here."""

import dataclasses
from dataclasses import dataclass

from msgspec.structs import replace

from heldout.holdout import corpus, seal, sides, vault
from heldout.holdout.corpus import Corpus, KeyFile
from heldout.holdout.filter import as_series
from heldout.holdout.plan import Plan
from heldout.holdout.project import Project
from heldout.holdout.seal import Seal
from heldout.holdout.state import State, renewed
from heldout.schema.suite import Suite


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked of `seal` or `next`, beyond the plan."""

    recipients: tuple[str, ...] = ()
    key: KeyFile = None
    seen: bool = False
    redraw: str | None = None
    hold_new: bool = False


@dataclass(frozen=True)
class Draft:
    """`suite` has the new sides, and is None if the cases stayed shut in their vault."""

    seal: Seal
    suite: Suite | None = None
    vault: bytes | None = None
    added: int = 0
    altered: int = 0
    trained_on: str | None = None


def draft(project: Project, plan: Plan, state: State | None, request: Request) -> Draft:
    old = state.seal if state else Seal(cases=[])
    sides_now = renewed(old) if state and state.renews(plan) else old
    given = vault.public_keys(request.recipients) if request.recipients else ()
    recipients = tuple(given) or old.recipients
    changes = given or request.redraw or sides_now != old
    if old.vault and not (changes or _needs_opening(project, plan, old, request)):
        return _exposed_if_seen(Draft(old), request)
    cases = _corpus(project, plan, state, request.key, vaulted=bool(recipients))
    earlier = sides_now.cases
    if cases.secret and not old.vault:
        contents = seal.keyed([case.content for case in earlier], cases.secret)
        inputs = seal.keyed([case.input for case in earlier], cases.secret)
        earlier = [
            replace(case, content=content, input=text)
            for case, content, text in zip(earlier, contents, inputs, strict=True)
        ]
    sided = sides.assign(
        cases, plan, earlier, redraw=request.redraw is not None, hold_new=request.hold_new
    )
    sealed = Seal(vault=old.vault, recipients=recipients, cases=sided.cases)
    suite = cases.suite.with_sides(as_series(sealed.ids(held_out=True)))
    encrypted = None
    if cases.secret and (
        recipients != old.recipients or _held_out_contents(sealed) != _held_out_contents(old)
    ):
        encrypted = corpus.close_vault(suite.side(True), cases.secret, recipients)
        sealed = replace(sealed, vault=seal.file_digest(encrypted))
    return _exposed_if_seen(Draft(sealed, suite, encrypted, sided.added, sided.altered), request)


def _needs_opening(project: Project, plan: Plan, old: Seal, request: Request) -> bool:
    """Without a key, a cycle can still open on the cases that a vault already has."""
    if vault.has_key(request.key):
        return True
    if not corpus.has_plain(project, plan):
        return False
    return not set(corpus.plain(project, plan).rows["id"]) <= {case.id for case in old.live}


def _held_out_contents(sealed: Seal) -> set[tuple[str, str | None]]:
    return {(case.id, case.content) for case in sealed.live if case.held_out}


def _exposed_if_seen(drafted: Draft, request: Request) -> Draft:
    if not request.seen:
        return drafted
    cases = [replace(case, exposed=case.held_out) for case in drafted.seal.cases]
    sealed = replace(drafted.seal, cases=cases)
    return dataclasses.replace(drafted, seal=sealed)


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
