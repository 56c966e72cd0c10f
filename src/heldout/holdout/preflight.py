"""The checks before a look. None tells of a held-out score, so their refusals cost no look."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl
from msgspec import structs

from heldout import readers
from heldout.core import phrases
from heldout.core.findings import Finding, Refusal
from heldout.core.options import ROLES
from heldout.core.policy import Policy
from heldout.engine.criteria import MustPass
from heldout.engine.describe import Evaluation
from heldout.engine.pairing import measure
from heldout.holdout import budget, evaluation, feasibility, input_loader, last_pass, masking
from heldout.holdout import state as events
from heldout.holdout.filter import as_series
from heldout.holdout.plan import as_tuple
from heldout.holdout.project import Project
from heldout.holdout.state import State, Unsealing
from heldout.holdout.submission import Submission
from heldout.readers import Data, cells, columns
from heldout.readers.source import locate
from heldout.schema import names
from heldout.schema.run import Run
from heldout.schema.suite import Suite


def must_pass_ids(source: Suite | Run) -> pl.Series:
    ids, marks = source.rows["id"], columns.lookup(source.rows, "must_pass")
    return ids.clear() if marks is None else ids.filter(cells.as_numbers(marks)[0] == 1)


def must_pass_outside_look(state: State, suite: Suite, runs: tuple[Run, ...] = ()) -> list[str]:
    """Return the must_pass cases that a look would not cover."""
    ids = set(pl.concat([must_pass_ids(suite), *map(must_pass_ids, runs)])) & set(suite.rows["id"])
    return sorted(ids - set(state.judged_ids))


def require_rows(state: State, suite: Suite, given: Submission) -> None:
    ids = pl.Series(must_pass_outside_look(state, suite, given.runs), dtype=pl.String)
    if missing := sorted(set(ids) - set(given.covered(ids))):
        raise Refusal.of("must_pass_not_run", cases=len(missing), missing=missing)


def _require_open_cases_pass(
    state: State, suite: Suite, given: Submission, optimize: Evaluation | None
) -> None:
    """Refuse for what the other cases show: a doubt about a whole run, or a failed must_pass."""
    require_rows(state, suite, given)
    if optimize and (failure := MustPass.failure(optimize.decision.evidence)):
        raise Refusal.of("must_pass_failed_early", **failure.params)
    if optimize and optimize.rows.height >= state.independent:  # A few cases may be unlike the run.
        doubts = optimize.decision.evidence.run_doubts
        require_no_doubt(map(masking.without_values, doubts), state.plan.policy)
    opened = set(state.seal.ids(held_out=False))
    if not (spent := set(must_pass_outside_look(state, suite, given.runs)) - opened):
        return
    inputs = given.alone(suite, given.covered(pl.Series(sorted(spent | opened))))
    with masking.refusals("among the spent cases"):
        failure = MustPass.failure(measure(inputs, replace(state.policy(), split="all")).evidence)
    if failure:
        raise Refusal.of("must_pass_failed_early.spent", **failure.params)


def check_open_side(
    state: State, suite: Suite, given: Submission, *, closing: bool
) -> tuple[Evaluation | None, list[Finding]]:
    """Return the optimize side and what was found, unless that side rules out a pass."""
    found = list(_inspect_runs(state, suite, given))
    optimize = evaluation.optimize_side(state, state.policy(closing=closing), suite, given)
    _require_open_cases_pass(state, suite, given, optimize)
    return optimize, [*found, *last_pass.check(state, optimize, closing=closing)]


def check_files(
    state: State, suite: Suite, given: Submission, *, closing: bool
) -> tuple[Evaluation | None, list[Finding]]:
    """As `check_open_side`, and refuse two files whose held-out rows could not give a pass."""
    given.require_coverage(state)
    optimize, found = check_open_side(state, suite, given, closing=closing)
    policy = state.policy(closing=closing)
    judged = as_series(state.judged_ids)
    for role, run in zip(ROLES, given.runs, strict=True):
        if (
            not policy.trust_holes
            and feasibility.unscored(run, judged, policy, suite, with_flags=False).all()
        ):
            raise Refusal.of("no_held_out_scores", role=role)
        if run.table.metrics is not None and _lacks_targets(state, suite, run, surely=True):
            raise Refusal.of("scored_without_answers", run.name)
        if state.plan.budget.one_bit:
            _require_single_rows(run.only(judged), policy)
    feasibility.require_feasible(state, policy, suite, given, optimize)
    return optimize, found


def require_no_doubt(doubts: Iterable[Finding], policy: Policy) -> None:
    """Refuse a look that one of these findings would keep from passing."""
    for doubt in doubts:
        if doubt.kind == "doubt" and doubt.code not in policy.accept:
            raise Refusal.of("cannot_pass.doubt", doubt=doubt, code=doubt.code)


def _inspect_runs(state: State, suite: Suite, given: Submission) -> Iterator[Finding]:
    """Yield the answers and fields that only the runs supply, and so could have chosen.

    Raises:
        Refusal: If such a field decides how much each case weighs.
    """
    policy = state.plan.policy
    grades = policy.oracle or policy.extract or policy.reads_outputs
    graded = grades and not set(names.ANSWER_ROLES) & set(suite.rows.columns)
    named = [*policy.case_fields, *(names.ANSWER_ROLES if graded else ())]
    for name in dict.fromkeys(named):
        before, after = (columns.lookup(run.rows, name) for run in given.runs)
        if columns.lookup(suite.rows, name) is not None or (before is None and after is None):
            continue
        binding = {policy.weight: "weight", policy.balance: "balance", policy.cluster: "cluster"}
        if state.plan.concentrated_gain == "hold":
            binding |= dict.fromkeys(policy.slice_fields, "slice")
        if kind := binding.get(name):
            raise Refusal.of("unsealed_grouping", kind=kind, name=name, cases=state.plan.cases)
        # The engine holds the candidate's values to the baseline's, wherever that has any.
        unchecked = before is None or not before.count()
        key = "unsealed_field.candidate" if unchecked else "unsealed_field"
        yield Finding(key, name=name, cases=state.plan.cases)
    answered = _has_targets(given.candidate.only(as_series(state.judged_ids)).rows)
    if answered and _lacks_targets(state, suite, given.baseline, surely=False):
        yield Finding("no_targets.baseline")


def warnings(
    state: State, policy: Policy, suite: Suite, given: Submission, optimize: Evaluation | None
) -> Iterator[Finding]:
    """Yield what `gate --check` adds: whatever makes the look likely to be wasted."""
    if given.runs[0].name == given.runs[1].name:
        yield Finding("same_run")
    if any(_lacks_targets(state, suite, run, surely=False) for run in given.runs):
        yield Finding("no_targets")
    judged = as_series(state.judged_ids)
    holes = feasibility.unscored(given.baseline, judged, policy, suite, with_flags=True)
    if holes.any() and not policy.trust_holes:
        yield Finding("baseline_holes")
    if optimize and policy.rule.test == "interval":
        cases, basis = state.independent, budget.forecast_basis(optimize.decision)
        if basis.n and budget.tenths(optimize.decision, cases) < 5:
            gain = phrases.change(basis.gain, basis.sample.metric.rate)
            yield Finding("unlikely_to_pass", gain=gain, cases=cases)


def _has_targets(rows: pl.DataFrame) -> bool:
    return "expected" in rows.columns and cells.as_ids(rows["expected"]).is_not_null().any()


def _lacks_targets(state: State, suite: Suite, run: Run, *, surely: bool) -> bool:
    """Return whether the run's scorer seems to have had only `unseal --inputs-only` to go by."""
    opened, held = suite.side(False), as_series(state.judged_ids)
    if input_loader.grades(state.plan.policy, suite) or _has_targets(run.only(held).rows):
        return False
    optimize = run.only(opened.rows["id"]).rows
    if optimize.height and (surely or _has_targets(optimize)):
        judged = suite.only(held).rows
        return _has_targets(optimize) and (judged.is_empty() or _has_targets(judged))
    unsealed = any(isinstance(event, Unsealing) and event.fields for event in state.since)
    is_log = run.table.format == "Inspect" if surely else run.table.metrics is not None
    return unsealed and is_log and _has_targets(opened.rows)


def _require_single_rows(run: Run, policy: Policy) -> None:
    """Refuse any repeated row. The engine refuses only those that differ, which tells of scores."""
    if (
        policy.trials is None
        and run.table.aggregate is None
        and run.rows["id"].is_duplicated().any()
    ):
        raise Refusal.of("repeated_held_out_rows", run.name)


def scan(
    project: Project, state: State, suite: Suite, runs: Sequence[Data]
) -> tuple[set[str], list[Finding]]:
    """Return the judged cases that have leaked, now or earlier, and the limits of the scan."""
    known = {case.id for case in state.judged if case.leaked}
    found, notes = _search(project, state, suite, set(state.judged_ids), runs)
    return known | found, notes


def record(project: Project, suite: Suite, suspects: Collection[str]) -> set[str]:
    """Record the suspects that the plan's own scan finds. Gives all that now count as leaked."""
    state = project.sealed()
    held_out = set(state.seal.ids(held_out=True))
    found = _search(project, state, suite, held_out, ())[0] & set(suspects)
    known = {case.id for case in state.seal.live if case.leaked}
    if found - known:
        project.record_after(state, events.LeakFound(cases=tuple(sorted(found - known))))
    return (found | known) & set(suspects)


def _search(
    project: Project, state: State, suite: Suite, ids: set[str], runs: Sequence[Data]
) -> tuple[set[str], list[Finding]]:
    rule = state.plan.leaks
    if not rule.against:
        return set(), []
    from heldout import leaks
    from heldout.leaks import search

    texts = leaks.texts_of(suite, rule.field)
    own = [project.base / state.plan.cases, *filter(readers.is_path, runs)]
    scanned = leaks.scan(
        {case: text for case, text in texts.items() if case in ids},
        [project.base / path for path in as_tuple(rule.against)],
        threshold=rule.threshold or leaks.THRESHOLD,
        ignore=[locate(path)[0] for path in own],
        others=[text for case, text in texts.items() if case not in ids],
    )
    if not scanned.cases or not scanned.files:
        raise Refusal.of("leak_scan_empty", str(project.plan_path))
    # A note may be shown for free, so none counts the cases that match a file or an open case.
    blind = structs.replace(scanned, leaks=[], templated=0)
    return set(scanned.ids), list(search.notes(blind))
