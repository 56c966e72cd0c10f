"""`compare`, `rank`, `power` and `save_baseline`, as Python functions."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Unpack

from heldout import engine
from heldout.commands import loader
from heldout.commands.keywords import CompareKeywords, PowerKeywords, ScoringKeywords
from heldout.commands.report import RankingReport, Report, ranking_report_of, report_of
from heldout.cycle.screen import door
from heldout.model.files import Files, Reading
from heldout.model.policy import Measurement, Policy, Rates
from heldout.readers import Data, is_path

if TYPE_CHECKING:
    from heldout.commands.baselines.saving import Kept
    from heldout.commands.sizing import Power
    from heldout.cycle.screen.screen import Screen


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
        candidate: The results of the changed system.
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
    files = files_of(given, cases=cases)
    return run_comparison(baseline, candidate, files, Policy.of(given), with_text=include_text)


def files_of(options: dict[str, Any], **named: Any) -> Files:
    """The files that go with the runs, and the ways of reading them, taken out of `options`."""
    labels, trusted, trained_on = (
        options.pop(k, None) for k in ("labels", "trusted", "trained_on")
    )
    return _files(
        options,
        labels=_as_files(labels),
        trusted=trusted,
        trained_on=_as_rows(trained_on),
        **named,
    )


def _files(options: dict[str, Any], **named: Any) -> Files:
    """The named files, and the ways of reading them, which are taken out of `options`."""
    return Reading.of(_taken(options, Reading)).into(Files, **named)


def _taken(options: dict[str, Any], kind: type[Reading | Rates]) -> dict[str, Any]:
    return {field.name: options.pop(field.name, None) for field in fields(kind)}


def _as_files(labels: Data) -> tuple[Data, ...]:
    """No file, one, or a list of paths."""
    several = isinstance(labels, list | tuple) and all(map(is_path, labels))
    return () if labels is None else tuple(labels) if several else (labels,)


def _as_rows(ids: Data) -> Data:
    """A collection of ids as rows. A file or a data frame stays as it is."""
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
    within: "Screen | None" = None,
) -> Report:
    results = {"baseline": baseline, "candidate": candidate}
    loaded = loader.load(results, files, policy, with_text=with_text, within=within)
    evaluation = engine.evaluate(loaded.pair(*results), loaded.policy, with_text=with_text)
    named = door.named(baseline, candidate, files)
    listing = evaluation.listing if with_text else None  # It keeps both runs in memory.
    return report_of(evaluation.findings, evaluation.rows, listing, inputs=named)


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
    from heldout.commands.ranking import labelled, rank_runs

    named = runs if isinstance(runs, Mapping) else labelled([runs] if is_path(runs) else runs)
    given = dict(options)
    files = _files(given, cases=cases, trained_on=_as_rows(trained_on))
    policy = Measurement.of(given).asking()
    return ranking_report_of(rank_runs({str(k): v for k, v in named.items()}, files, policy))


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
    from heldout.commands.sizing import size_up

    given = dict(options)
    files, rates = _files(given, cases=cases), _taken(given, Rates)
    policy = Measurement.of(given).asking(margin=margin, min_delta=min_delta)
    return size_up(pilots, files, policy, Rates.of(rates))


def save_baseline(
    name: str,
    *runs: Data,
    cases: Data | None = None,
    labels: Data | None = None,
    anchor: bool = False,
    include_text: bool = False,
    **options: Unpack[ScoringKeywords],
) -> "Kept":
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
    from heldout.commands.baselines.saving import save

    given = dict(options)
    files = _files(given, cases=cases, labels=_as_files(labels))
    return save(name, runs, files, Measurement.of(given), anchor=anchor, with_text=include_text)
