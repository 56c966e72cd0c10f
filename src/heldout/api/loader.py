"""Users' cases and results as commands and the Python API may see them.

Held-out cases are gone before anything is computed from them, counted or refused.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from heldout.baselines import comparison
from heldout.core.findings import Finding, Refusal
from heldout.core.options import Files, Reading
from heldout.core.policy import Policy, Side
from heldout.engine.measure import Loaded
from heldout.engine.selection import Scope
from heldout.holdout.filter import as_series
from heldout.holdout.input_loader import InputLoader, Tables, grades, labels, trained_on
from heldout.readers import Data, Table, columns
from heldout.readers.questions import Question
from heldout.readers.source import is_saved
from heldout.schema import keys
from heldout.schema.case_ids import NoIdField
from heldout.schema.run import Run
from heldout.schema.suite import Suite

if TYPE_CHECKING:
    from heldout.holdout.corpus import KeyFile
    from heldout.holdout.matcher import HoldoutMatcher


def load(
    results: Mapping[str, Data],
    files: Files,
    policy: Policy,
    *,
    with_text: bool = False,
    within: "HoldoutMatcher | None" = None,
    to_run: bool = False,
) -> Loaded:
    """Read any number of runs, by label, and the files that go with them. `within` applies too.

    `to_run` says that the cases have yet to be run: they are kept whole, and a field that the user
    named may be one of the results to come.
    """
    if to_run:
        return _load(results, files, policy, Tables(), with_text, within, to_run=True)
    with loading(results, files, policy, with_text=with_text, within=within) as loaded:
        return loaded


@contextmanager
def loading(
    results: Mapping[str, Data],
    files: Files,
    policy: Policy,
    *,
    with_text: bool = False,
    within: "HoldoutMatcher | None" = None,
) -> Iterator[Loaded]:
    """As `load`. A question about the reading, here or in the block, gets tried choices."""
    tables = Tables()
    try:
        yield _settled(results, files, policy, tables, with_text, within)
    except Refusal as refusal:
        from heldout.api.choices import Request, offer

        tables.is_searching = True
        offer(
            refusal,
            Request(results, files, policy),
            lambda each: _settled(each.results, each.files, each.policy, tables, False, within),
        )
        raise


def _settled(
    results: Mapping[str, Data],
    files: Files,
    policy: Policy,
    tables: Tables,
    with_text: bool,
    within: "HoldoutMatcher | None",
) -> Loaded:
    """Load with the case and the trial that are stated or named, or else that the data force."""
    read = partial(_load, results, policy=policy, tables=tables, with_text=with_text, within=within)
    loaded, missing, forced = None, None, set()
    try:
        loaded = read(files)
    except NoIdField as refusal:
        if files.id_field is not None:
            raise
        missing = refusal
    is_open = loaded and loaded.runs and loaded.sealed_cases is None
    runs = list(loaded.runs.values()) if loaded and is_open else []
    if missing or (runs and files.id_field is None and keys.is_id_in_doubt(runs)):
        tables.is_searching = True
        inputs = InputLoader([*results.values(), *files.paths], files, within, tables)
        saves = _read_saves(results, inputs, policy).values()
        plain = {label: data for label, data in results.items() if not is_saved(data)}
        if key := inputs.find_key(plain, files.cases, policy, saves):
            files, forced = replace(files, id_field=key), {"id"}
            loaded = read(files)
    if loaded is None:
        raise missing or AssertionError
    is_unstated = policy.trials is None and "trial" not in files.roles and not loaded.sealed_cases
    if is_unstated and (trial := keys.trial_field(loaded.runs.values())):
        loaded = read(replace(files, field=(*files.field, f"trial={trial}")))
        forced.add("trial")
    marked = {
        label: replace(run, table=replace(run.table, forced=frozenset(forced)))
        for label, run in loaded.runs.items()
    }
    return replace(loaded, runs=marked)


def _load(
    results: Mapping[str, Data],
    files: Files,
    policy: Policy,
    tables: Tables,
    with_text: bool,
    within: "HoldoutMatcher | None",
    *,
    to_run: bool = False,
) -> Loaded:
    stated = files
    if first_save := next(filter(is_saved, results.values()), None):
        from heldout.baselines.reference import with_saved_options

        files, policy = with_saved_options(files, policy, first_save)
    inputs = InputLoader([*results.values(), *files.paths], files, within, tables)
    suite = None
    if files.cases is not None:
        suite = inputs.suite(files.cases, metric=policy.metric, keep_records=to_run)
    # Without --cases a seal's own corpus may serve, and its cases may have oracles.
    keep_text = with_text or grades(policy, suite) or (not suite and inputs.has_oracles())
    saves = _read_saves(results, inputs, policy)
    keep_text |= any("oracle" in run.rows.columns for run in saves.values())
    plain = {label: data for label, data in results.items() if label not in saves}
    try:
        read = saves | inputs.runs(plain, policy, keep_text=keep_text)
    except Question as question:
        if inputs.screens:  # Held-out rows may have shaped its answers.
            question.answers = ()
        raise
    runs = {label: read[label] for label in results}
    if not to_run:
        inputs.require_id_field([*runs.values(), *([suite] if suite else [])], stated)
    withheld = inputs.withheld()
    withheld.require_open(policy.split)
    warnings = tuple(withheld.notes(list(runs.values()), suite) if runs or suite else ())
    (judged, trusted), scope = labels(files), Scope(trained_on=trained_on(files))
    if withheld:
        runs = {k: comparison.screen_with_anchors(run, withheld.run) for k, run in runs.items()}
        suite = withheld.suite(suite) if suite else withheld.suite_for(list(runs.values()))
        judged, trusted = withheld.labels(judged), withheld.labels(trusted)
        policy = replace(policy, split="optimize")
    elif runs:
        warnings += tuple(inputs.unsealed_plans())
    if to_run and suite and "baseline" in runs and (saves or policy.shared_cases):
        from heldout.baselines.changes import worth_running

        scope = worth_running(runs["baseline"], suite, scope)
    return Loaded(
        runs=runs,
        suite=suite,
        labels=judged,
        trusted=trusted,
        scope=scope,
        policy=policy,
        findings=warnings,
        recall=comparison.recall_doubts,
        sealed_cases=len(inputs.screens[0].state.judged) if inputs.screens else None,
    )


def _read_saves(results: Mapping[str, Data], inputs: InputLoader, policy: Policy) -> dict[str, Run]:
    if not (named := {label: data for label, data in results.items() if is_saved(data)}):
        return {}
    from heldout.baselines import reference

    return {label: reference.read(inputs.taken, data, policy) for label, data in named.items()}


def load_suite(
    cases: Data, reading: Reading, *, keep_records: bool = False, side: Side | None = None
) -> Suite:
    """A suite. Under a seal it has only the optimize cases, and any other `side` is refused.

    What the user should be told is in the table's `notes`.
    """
    inputs = InputLoader([cases], reading)
    suite = inputs.suite(cases, keep_records=keep_records)
    inputs.require_id_field([suite])
    withheld = inputs.withheld()
    withheld.require_open(side)
    return _noted(withheld.suite(suite) if withheld else suite, withheld.notes(suite=suite))


def load_sides(cases: Data, reading: Reading) -> Suite:
    """A suite with both of its sides, as any seal stores them, for listing ids."""
    inputs = InputLoader([cases], reading)
    suite = _sided(inputs, cases)
    if (owner := inputs.owner(cases)) and owner.state.seal.vault:
        held_out = as_series(owner.state.seal.ids(held_out=True))
        absent = held_out.filter(~held_out.is_in(suite.rows["id"].implode())).to_frame()
        rows = pl.concat([suite.rows, absent], how="diagonal").sort("id")
        if absent.height:
            note = "The held-out cases are in a vault, so they have an id and no other field."
            suite = replace(suite, table=replace(suite.table, notes=(*suite.table.notes, note)))
        return replace(suite, rows=rows).with_sides(held_out)
    return suite


def _sided(inputs: InputLoader, cases: Data) -> Suite:
    suite = inputs.suite(cases)
    inputs.require_id_field([suite])
    withheld = inputs.withheld()
    notes = [note for note in withheld.notes(suite=suite) if note.code != "held_out_cases"]
    if withheld:
        withheld.require_own_ids(inputs.reading.id_field, suite.name)
        ids = suite.rows["id"]
        sealed = ids.filter(~ids.is_in(withheld.unsealed.implode()))
        suite = suite.only(sealed).with_sides(withheld.held_out)
    return _noted(suite, notes)


def _noted(suite: Suite, notes: Iterable[Finding]) -> Suite:
    return replace(suite, table=replace(suite.table, notes=tuple(n.message for n in notes)))


def load_protected(
    cases: Data, reading: Reading, key: "KeyFile"
) -> "tuple[Suite, HoldoutMatcher | None]":
    """Both sides in full, for code that prints no held-out text, and any seal that gave the sides.

    A vault is decrypted in memory, with the key file or the environment.
    """
    from heldout.holdout.corpus import Corpus, require_no_key

    inputs = InputLoader([cases], reading)
    if (owner := inputs.owner(cases)) and owner.state.seal.vault:
        return Corpus.read(owner.project, owner.state, key).suite, owner
    require_no_key(key)
    return _sided(inputs, cases), next(iter(inputs.withheld().screens), None)


def open_ids(ids: Iterable[str]) -> set[str]:
    """Those of some saved cases that no seal holds out."""
    inputs, rows = (
        InputLoader([]),
        as_series(list(ids)).to_frame("id").with_row_index(columns.PLACE),
    )
    run = inputs.taken(Table(name="the saves", format="ids", rows=rows))
    return set((withheld.run(run) if (withheld := inputs.withheld()) else run).ids)


def refuse_if_sealed(paths: Sequence[Data], ids: Iterable[str]) -> None:
    """For code that reads records of its own: refuse them if a seal holds out any of their ids."""
    screens = InputLoader(paths).screens
    given = as_series(list(ids) if screens else [])
    for screen in screens:
        if given.is_in(screen.held_out.implode()).any():
            raise Refusal.of("records_sealed", screen.name)


def batch_reader(cases: Data, reading: Reading, policy: Policy) -> Callable[[Data, str], Run]:
    """Return a reader of a run's batches. It keeps only the cases asked for, which are open."""
    return partial(InputLoader([cases], reading).run, policy=policy, keep_text=True)


def require_fields(reading: Reading, read: Sequence[Run | Suite]) -> None:
    InputLoader([], reading).require_id_field(read)
