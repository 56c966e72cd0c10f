"""`compare`, `rank`, `power`, `run` and `save_baseline`, as Python functions."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import Executor
from dataclasses import fields, replace
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Unpack

import msgspec

from heldout.api import loader
from heldout.api.keywords import CompareKeywords, PowerKeywords, RunKeywords, ScoringKeywords
from heldout.baselines import comparison
from heldout.core import progress
from heldout.core.findings import Refusal
from heldout.core.options import Files, Reading, RunOptions
from heldout.core.policy import Measurement, Policy, PowerOptions
from heldout.engine.describe import evaluate
from heldout.readers import Data, is_path
from heldout.readers.source import is_saved, locate
from heldout.report.escape import inert
from heldout.report.objects import RankingReport, Report, named_inputs, report_of
from heldout.schema.suite import Case

if TYPE_CHECKING:
    from heldout.api.sizing import Power
    from heldout.baselines.saving import SaveResult
    from heldout.holdout.matcher import HoldoutMatcher


def compare(
    baseline: Data,
    candidate: Data,
    *,
    cases: Data | None = None,
    labels: Data | None = None,
    trusted: Data | None = None,
    trained_on: Data | None = None,
    include_text: bool = False,
    **options: Unpack[CompareKeywords],
) -> Report:
    """Did the candidate really do better than the baseline?

    Every file may be a path, a Polars or pandas data frame, or a list of dicts. A run may also be
    a mapping from id to score, a Series, or a list of scores in the order of the cases.

    Args:
        baseline: The results of the system as it was.
        candidate: The results of the changed system; or a mapping from names to the results of
            several, the best of which is judged.
        cases: The suite. It owns the denominator. Default: every case of either run.
        labels: A judge's grades for cases with the judge oracle: a file, or a list of paths.
        trusted: Trusted labels for a random subset of cases, to correct a judge's bias.
        trained_on: Ids that the candidate was tuned on: a file, or a collection of ids.
        include_text: Put inputs and outputs into the report's list of changed cases.
        **options: The other flags of `heldout compare`, with underscores: `metric`, `gate`,
            `margin`, `cluster`, `trials`, `split`, `guard=["cost:10%"]` and so on. `metric` may
            be a function from one arm's rows, a list of dicts, to a number; so may the metric in
            `guard=[(f, 0.02)]`, `also`, `floor` and `ceiling`.

    Returns:
        A report whose `verdict` is "pass", "fail" or "insufficient". Only a pass is true.

    Raises:
        Refusal: If the input cannot be trusted. It says where, why and what to do.
    """
    given = {**options, "labels": labels, "trusted": trusted, "trained_on": trained_on}
    files = _all_files(given, cases=cases)
    return run_comparison(baseline, candidate, files, Policy.of(given), with_text=include_text)


def _all_files(options: dict[str, Any], **named: Any) -> Files:
    """Return the files that go with a pair of runs, taking them out of `options`."""
    labels, trained_on = _as_files(options.pop("labels", None)), options.pop("trained_on", None)
    named |= {"trusted": options.pop("trusted", None), "trained_on": _as_rows(trained_on)}
    return _files(options, labels=labels, **named)


def _files(options: dict[str, Any], **named: Any) -> Files:
    """Return the named files, taking the ways of reading them out of `options`."""
    return Reading.of(_take(options, Reading)).into(Files, **named)


def _take(options: dict[str, Any], kind: type[Reading | PowerOptions]) -> dict[str, Any]:
    return {field.name: options.pop(field.name, None) for field in fields(kind)}


def _as_files(labels: Data) -> tuple[Data, ...]:
    """Return the files of `labels`: none, one, or a list of paths."""
    several = isinstance(labels, list | tuple) and all(map(is_path, labels))
    return () if labels is None else tuple(labels) if several else (labels,)


def _as_rows(ids: Data) -> Data:
    """Return a collection of ids as rows. A file or a data frame stays as it is."""
    if not isinstance(ids, list | tuple | set | frozenset) and len(getattr(ids, "shape", ())) != 1:
        return ids
    return [row if isinstance(row, Mapping) else {"id": row} for row in ids] or None


def run_comparison(
    baseline: Data,
    candidate: Data,
    files: Files,
    policy: Policy,
    *,
    with_text: bool = False,
    within: "HoldoutMatcher | None" = None,
) -> Report:
    if _holds_runs(candidate):
        return _compare_several(baseline, candidate, files, policy, with_text, within)
    results = {"baseline": baseline, "candidate": candidate}
    with loader.loading(results, files, policy, with_text=with_text, within=within) as loaded:
        evaluation = evaluate(
            loaded.pair(*results), loaded.policy, with_text=with_text, measure=comparison.measure
        )
    named = named_inputs(baseline, candidate, files)
    listing = evaluation.listing if with_text else None  # It keeps both runs in memory.
    return report_of(evaluation.report, evaluation.rows, listing, inputs=named)


def _holds_runs(data: Data) -> bool:
    """Return whether this is a mapping from names to runs, and not one from ids to scores."""
    values = list(data.values()) if isinstance(data, Mapping) else []
    if all(isinstance(value, str) for value in values):
        is_distinct = len(set(values)) == len(values)
        return is_distinct and any(is_saved(v) or os.path.exists(locate(v)[0]) for v in values)
    return all(is_path(value) or isinstance(value, Sized) for value in values)


def _compare_several(
    baseline: Data,
    candidates: Mapping[str, Data],
    files: Files,
    policy: Policy,
    with_text: bool,
    within: "HoldoutMatcher | None",
) -> Report:
    from heldout.engine import race

    if len(candidates) > 1:
        race.require_fit(policy, files)
    labels = {str(name): f"candidate {name}" for name in candidates}
    results = {"baseline": baseline} | dict(zip(labels.values(), candidates.values(), strict=True))
    with loader.loading(results, files, policy, with_text=with_text, within=within) as loaded:
        pairs = {name: loaded.pair("baseline", label) for name, label in labels.items()}
        found = race.best_of(pairs, loaded.policy, comparison.measure, with_text=with_text)
    assert found.report.race is not None
    paths = {name: named_inputs(None, results[each])["candidate"] for name, each in labels.items()}
    named = named_inputs(baseline, paths[found.report.race.leader], files)
    named["candidates"] = list(paths.values())
    return report_of(found.report, found.rows, found.listing if with_text else None, inputs=named)


def rank(
    runs: Mapping[str, Data] | Sequence[Data],
    *,
    cases: Data | None = None,
    trained_on: Data | None = None,
    **options: Unpack[ScoringKeywords],
) -> RankingReport:
    """Rank many runs, and say which cannot be told from the best.

    Args:
        runs: The runs, by name or as a list.
        cases: The suite. It owns the denominator. Default: every case of any run.
        trained_on: Ids that a run was tuned on: a file, or a collection of ids.
        **options: The other flags of `heldout rank`, with underscores.

    Raises:
        Refusal: If the input cannot be trusted.
    """
    from heldout.baselines.changes import on_shared_cases
    from heldout.engine import ranking

    named = runs if isinstance(runs, Mapping) else name_runs([runs] if is_path(runs) else runs)
    given = dict(options)
    files = _files(given, cases=cases, trained_on=_as_rows(trained_on))
    policy = Measurement.of(given).asking()
    if len(named) < 2:
        raise Refusal.of("too_few_runs")
    with loader.loading({str(name): run for name, run in named.items()}, files, policy) as loaded:
        shared, scope = on_shared_cases(loaded.runs, loaded.suite, loaded.scope)
        ranked = ranking.rank(shared, replace(loaded, scope=scope), loaded.policy)
    for each in shared.values():
        comparison.require_saved_direction(each, ranked.metric, ranked.lower_is_better)
    return RankingReport(**msgspec.structs.asdict(ranked))


def power(
    *pilots: Data,
    cases: Data | None = None,
    margin: float | None = None,
    min_delta: float = 0.0,
    **options: Unpack[PowerKeywords],
) -> "Power":
    """How many cases a question needs, and how small a gain a suite can detect.

    Args:
        *pilots: A baseline and a candidate run to measure the noise on, or nothing.
        cases: A suite, to learn what it and its held-out side can detect.
        margin: Ask about the no_worse gate with this margin.
        min_delta: The gain that the better gate must show.
        **options: The other flags of `heldout power`: `gain`, `discordant`, `looks` and so on.

    Returns:
        The fields that `heldout power --format json` prints, as attributes.

    Raises:
        Refusal: If the question has no answer, or the input cannot be trusted.
    """
    from heldout.api.sizing import size_up

    given = dict(options)
    files, rates = _files(given, cases=cases), _take(given, PowerOptions)
    policy = Measurement.of(given).asking(margin=margin, min_delta=min_delta)
    return size_up(pilots, files, policy, PowerOptions.of(rates))


def save_baseline(
    name: str,
    *runs: Data,
    cases: Data | None = None,
    labels: Data | None = None,
    anchor: bool = False,
    include_text: bool = False,
    **options: Unpack[ScoringKeywords],
) -> "SaveResult":
    """Save a system's results as the latest of `@name`, to compare changes with.

    Args:
        name: The baseline's name, such as "main".
        *runs: Its results, in any form that `compare` takes. Several are repeats of one system.
        cases: The suite, so that later edits to its cases are noticed.
        labels: A judge's grades of this run, as the baseline.
        anchor: Measure drift from this save on. Default: only for the first save.
        include_text: Also keep the outputs, to show them or to grade them again.
        **options: The other flags of `heldout baseline save`, with underscores.

    Returns:
        The fields that `heldout baseline save --format json` prints, as attributes.

    Raises:
        Refusal: If the input cannot be trusted. Nothing is saved then.
    """
    from heldout.baselines.saving import draft

    given = dict(options)
    files = _files(given, cases=cases, labels=_as_files(labels))
    load = partial(loader.load, with_text=include_text)
    how = Measurement.of(given)
    return draft(name, runs, files, how, load, anchor=anchor, with_text=include_text).write()


def run(
    baseline: Callable[[Case], Any] | Data,
    candidate: Callable[[Case], Any] | Mapping[str, Callable[[Case], Any]],
    *,
    cases: Data,
    against: Data | None = None,
    concurrency: int = 1,
    executor: Executor | None = None,
    include_text: bool = False,
    **options: Unpack[RunKeywords],
) -> Report:
    """Run both systems on as many cases as a verdict takes.

    An arm is a plain or async function from a `Case` to a score, an output as text, or a row; or to
    a list of those with one for each trial. An exception or an exit is an error hole. However many
    looks it takes, the chance of a false pass is at most alpha.

    Args:
        baseline: The system as it was, or its stored results.
        candidate: The changed system; or a mapping from names to several, which then race.
        cases: The suite: a path, a data frame, or a list of dicts or of `Case`s.
        against: The baseline's stored results, so that its function runs only on what they lack.
        concurrency: The most calls at a time, over all systems.
        executor: Makes the calls instead, such as a process pool or Dask's `get_executor()`.
        include_text: Put inputs and outputs into the report's list of changed cases.
        **options: The other flags of `heldout run`, with underscores: `work`, `order_seed`,
            `max_cases`, `gate`, `margin` and so on.

    Raises:
        Refusal: If the input cannot be trusted. It says where, why and what to do.
    """
    # Here, since a plain comparison would take a twentieth longer to start.
    from heldout.runner.function import Caller
    from heldout.runner.job import Job
    from heldout.runner.systems import by_role

    named = candidate if isinstance(candidate, Mapping) else {}
    functions: list[Any] = list(named.values()) or [candidate]
    if not all(map(callable, functions)):
        raise Refusal.of("candidate_not_function")
    if against is not None and not callable(baseline):
        raise Refusal.of("one_baseline")
    rest: dict[str, Any] = dict(options)
    given = {field.name: rest.pop(field.name, None) for field in fields(RunOptions)}
    how = RunOptions.of(given | {"work": given["work"] and os.fspath(given["work"])})
    if how.timeout is not None:
        raise Refusal.of("timeout_for_function")
    if how.reserve and how.work is None:
        raise Refusal.of("top_up_needs_work.python")
    if isinstance(cases, list | tuple | Iterator):
        cases = [_row(case) if isinstance(case, Case) else case for case in cases]
    files = _all_files(rest, cases=cases)
    job = Job(
        systems=by_role(baseline if callable(baseline) else None, functions),
        names=list(map(str, named)),
        against=against if callable(baseline) else baseline,
        files=files,
        policy=Policy.of(rest),
        how=how,
        loader=loader,
        with_text=include_text,
    )
    with Caller(concurrency, executor) as caller, progress.hearing(_log):
        return job.run(caller)


def _log(line: str, lasting: bool) -> None:
    logging.getLogger("heldout").log(logging.WARNING if lasting else logging.INFO, inert(line))


def _row(case: Case) -> dict[str, Any]:
    known = {"input": case.input, "expected": case.expected}
    metadata = {name: value for name, value in case.metadata.items() if name != "is_held_out"}
    return (
        metadata | {"id": case.id} | {k: value for k, value in known.items() if value is not None}
    )


def name_runs(runs: Sequence[Data]) -> dict[str, Data]:
    """Return the runs, named by the parts of their paths that tell them apart."""
    parts = [
        PurePath(os.fspath(run)).parts if is_path(run) else (f"run {number}",)
        for number, run in enumerate(runs, 1)
    ]
    if repeated := {path for path in parts if parts.count(path) > 1}:
        raise Refusal.of("run_given_twice", repeated=(PurePath(*p) for p in repeated))
    for end, rest in ((0, slice(1, None)), (-1, slice(-1))):
        while all(len(path) > 1 for path in parts) and len({path[end] for path in parts}) == 1:
            parts = [path[rest] for path in parts]
    return {PurePath(*path).as_posix(): run for path, run in zip(parts, runs, strict=True)}
